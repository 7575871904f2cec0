"""Models and backbones that Darknet trained."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from jaxdet import detectors
from jaxdet.data.problems import naming
from jaxdet.data.resize import ResizeRule
from jaxdet.detectors import nest
from jaxdet.errors import UserError
from jaxdet.inference.model_folder import Model
from jaxdet.messages import say
from jaxdet.weights.coco_names import COCO_NAMES, spells_coco
from jaxdet.weights.darknet_files import Layer, WeightsFile, stored_layers
from jaxdet.weights.importing import named_classes

THRESHOLD = 0.25  # Darknet's default for showing a detection


def import_darknet(definition: Path | ConfigDict, weights: Path, names: Sequence[str] | None = None) -> Model:
    """The model of a `.cfg` file, or of one of the YOLO configs, with a `.weights` file that fits it exactly."""
    # Listing the published weights imports this file, and should not wait for Darknet's layers.
    from jaxdet.weights.darknet_cfg import read_cfg

    file = WeightsFile(weights)
    if isinstance(definition, ConfigDict):
        source, rule = definition.name, ResizeRule.from_config(definition)
        module = detectors.build(definition, num_classes=_count_classes(definition, file))
    else:
        source, (module, rule) = str(definition), read_cfg(definition)
    with naming(source):
        layers = stored_layers(module)
    if fault := file.misfit(layers):
        raise UserError(f"{weights} does not fit {source}: {fault}. Give the definition that it was trained with")
    if names and tuple(names) != COCO_NAMES and spells_coco(names):
        say("These are COCO's classes, so they get COCO's spelling, such as motorcycle for motorbike.")
        names = COCO_NAMES
    classes = named_classes(names, module.num_classes)
    return Model(module, nest(file.variables(layers)), rule, *classes, THRESHOLD, config_name=Path(source).name)


def backbone_variables(module: detectors.Detector, weights: Path) -> dict[str, np.ndarray]:
    """The first layers, from a file that was cut off after the backbone or later, such as `darknet53.conv.74`."""
    file, layers = WeightsFile(weights), stored_layers(module)
    backbone = [layer for layer in layers if layer.path.startswith("backbone/")]
    ends = list(accumulate(layer.values for layer in layers))
    if file.values not in ends[max(len(backbone) - 1, 0) :]:
        raise UserError(
            f"backbone_weights {weights} does not fit the model's first layers: {file.misfit(backbone or layers)}. "
            "To start from a whole detector, use `jaxdet import_weights` and then --init"
        )
    return file.variables(layers[: ends.index(int(file.values)) + 1])


def _count_classes(config: ConfigDict, file: WeightsFile) -> int:
    """The number that comes nearest to the file's length, as each class adds as many values."""
    one, two = (_values(stored_layers(detectors.build(config, num_classes=count))) for count in (1, 2))
    return max(1 + round((file.values - one) / (two - one)), 1)


def _values(layers: list[Layer]) -> int:
    return sum(layer.values for layer in layers)
