"""Fits a config's detector to its training data: the classes, the room for objects, and perhaps the anchors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxdet import detectors
from jaxdet.data.feed.construction import box_sizes
from jaxdet.data.keypoints import keypoints_of
from jaxdet.data.reading.labels import split_role
from jaxdet.inference import Model
from jaxdet.messages import warn
from jaxdet.training import hosts
from jaxdet.training.inputs import Data
from jaxdet.training.recorded_settings import restore_detector


def untrained_model(
    config: ConfigDict,
    data: Data,
    *,
    keep_anchors: bool,
    keep_limits: bool,
    recorded: Mapping[str, Any] | None = None,
    is_resumed: bool = False,
) -> Model:
    """The model with no weights yet. Says which settings the data changed, and warns of any that are too low.

    `recorded` has the detector's settings in a run that is being resumed, which are not fitted again. A run that
    `is_resumed` keeps its frozen layers, even if it recorded no settings.
    """
    module = detectors.build(config, num_classes=len(data.train.class_names))
    most = max(int(np.diff(table.starts).max()) for table in (data.train, data.val))
    has_keypoints = not module.num_keypoints or bool(keypoints_of(data.train, module.num_keypoints)[..., 2].any())
    if recorded is None:
        if not (is_resumed or keep_anchors or config.backbone_weights):
            module = _unfreeze_backbone(module)
        sizes = None if keep_anchors else box_sizes(data.train, data.rule)
        fitted = module.fitted_to(detectors.Census(0 if keep_limits else most, sizes, has_keypoints or is_resumed))
    else:
        fitted = module = restore_detector(module, recorded, config)
    before, after = detectors.settings_of(module), detectors.settings_of(fitted)
    if raised := [f"model.{name} to {value}" for name, value in after.items() if value != before[name]]:
        hosts.tell(f"The data, with up to {most:,} objects in an image, sets {' and '.join(raised)}")
    if (shortfall := fitted.shortfall(most)) and hosts.is_lead():
        warn(shortfall)
    if not (has_keypoints or keep_anchors) and hosts.is_lead():
        warn("the labels have no keypoints and the run starts from random weights, so its keypoints will be arbitrary")
    return Model(
        fitted,
        variables={},
        resize=data.rule,
        class_names=data.train.class_names,
        metric=config.train.metric,
        config_name=config.name,
        held_out=tuple(data.val.digests()) if data.held_out or split_role(data.val.split) == "test" else (),
        proposals=data.proposals,
    )


def _unfreeze_backbone(module: detectors.Detector) -> detectors.Detector:
    """A recipe freezes pretrained layers. Random ones must train."""
    backbone: Any = getattr(module, "backbone", None)
    unfrozen = {"frozen_stages": 0, "frozen_norm": False}
    if not (changes := {name: value for name, value in unfrozen.items() if getattr(backbone, name, value)}):
        return module
    hosts.tell(f"The backbone starts from random weights, so model.backbone's {' and '.join(changes)} are switched off")
    return module.clone(backbone=backbone.clone(**changes))
