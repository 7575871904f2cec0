"""Losses on boxes and their deltas."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdet import ops
from jaxdet.ops.arguments import Scalar, building_block

BoxLoss = Callable[[Array, Array], Array]
"""From predicted boxes and their targets, both `[n, 4]`, to each one's loss."""


@building_block
def smooth_l1_loss(
    predictions: Float[Array, "*shape"], targets: Float[Array, "*shape"], *, beta: Scalar
) -> Float[Array, "*shape"]:
    """Fast R-CNN's loss (arXiv:1504.08083): `d² / (2 beta)` where `|d| < beta`, else `|d| - beta / 2`. 0 gives L1.

    >>> losses.smooth_l1_loss([0.5, 3], [0, 0], beta=1).tolist()
    [0.125, 2.5]
    """
    difference = predictions - targets
    distance = difference * jnp.sign(difference)  # unlike `abs`, this has no slope at a perfect prediction
    near = distance < beta
    return jnp.where(near, distance**2 / jnp.where(near, 2 * beta, 1), distance - beta / 2)


@building_block
def iou_loss(boxes: Float[Array, "*batch 4"], targets: Float[Array, "*batch 4"]) -> Float[Array, "*batch"]:
    """`1 - ops.aligned_iou`.

    >>> losses.iou_loss([[0, 0, 4, 1]], [[0, 0, 1, 1]]).tolist()
    [0.75]
    """
    return 1 - ops.aligned_iou(boxes, targets)


@building_block
def giou_loss(boxes: Float[Array, "*batch 4"], targets: Float[Array, "*batch 4"]) -> Float[Array, "*batch"]:
    """`1 - ops.aligned_giou`, which also draws together boxes that do not touch."""
    return 1 - ops.aligned_giou(boxes, targets)


@building_block
def diou_loss(boxes: Float[Array, "*batch 4"], targets: Float[Array, "*batch 4"]) -> Float[Array, "*batch"]:
    """`1 - ops.aligned_diou`."""
    return 1 - ops.aligned_diou(boxes, targets)


@building_block
def ciou_loss(boxes: Float[Array, "*batch 4"], targets: Float[Array, "*batch 4"]) -> Float[Array, "*batch"]:
    """`1 - ops.aligned_ciou`."""
    return 1 - ops.aligned_ciou(boxes, targets)


def box_loss_of(setting: str | BoxLoss) -> BoxLoss:
    """The loss that a config names, or the user's own function that it holds."""
    named = {"iou": iou_loss, "giou": giou_loss, "diou": diou_loss, "ciou": ciou_loss}
    return named[setting] if isinstance(setting, str) else setting
