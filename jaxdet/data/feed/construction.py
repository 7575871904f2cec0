"""Builds the feed that a config describes, for the trainer and for `create_tf_dataset`."""

import math
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from jaxdet import detectors
from jaxdet.data.canvases import round_up
from jaxdet.data.feed.staging import Feed
from jaxdet.data.proposals import ProposalRule
from jaxdet.data.resize import ResizeRule
from jaxdet.data.table import Table
from jaxdet.messages import say

_WINDOWS_HOLD = 0.9  # of the objects; a few very large ones should not set the cost of every step


def create_feed(
    config: ConfigDict, table: Table, rule: ResizeRule, proposals: ProposalRule | None, *, augment: bool = True
) -> Feed:
    """Returns this host's feed of `table`, with the targets that the config's detector needs."""
    module = detectors.build(config, num_classes=1)
    return Feed(
        table,
        rule,
        augment=_with_room_in_windows(config.augment.to_dict(), table, rule) if augment else {},
        batch_size=config.train.batch_size,
        seed=config.seed,
        mask_side=module.mask_side,
        num_keypoints=module.num_keypoints,
        keypoint_mirror=module.keypoint_mirror,
        has_quads=module.has_quads,
        proposals=proposals.for_table(table) if proposals else None,
        proposal_count=config.proposals.count,
        process_index=jax.process_index(),
        process_count=jax.process_count(),
    )


def box_sizes(table: Table, rule: ResizeRule) -> Float[np.ndarray, "n 2"]:
    """The widths and heights on the canvas of the boxes that are trained on."""
    sizes, image = np.unique(table.sizes, axis=0, return_inverse=True)
    zoom = np.array([rule.resized(*size) for size in sizes.tolist()]) / sizes
    boxes = table.clipped_boxes()
    return ((boxes[:, 2:] - boxes[:, :2]) * zoom[image.ravel()[table.image_rows()], ::-1])[table.usable()]


def _with_room_in_windows(augment: dict[str, Any], table: Table, rule: ResizeRule) -> dict[str, Any]:
    """Windows keep the image's scale, so an object that is larger than they are would never be seen whole."""
    if not (augment["square"] and augment["windows"] and table.usable().any()):
        return augment
    side = round_up(math.ceil(np.quantile(box_sizes(table, rule).max(axis=1), _WINDOWS_HOLD)))
    if side > augment["square"] and jax.process_index() == 0:
        say(f"The objects are large, so the data raises augment.square to {side}; a lower image_size trains sooner")
    return augment | {"square": max(side, augment["square"])}
