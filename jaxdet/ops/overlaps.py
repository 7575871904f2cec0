"""IoU and its relatives, between all pairs of boxes (`box_*`) or between boxes in the same place (`aligned_*`).

A box whose corners are out of order is empty.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdet.ops.arguments import building_block


def _chooser(prefer: Callable[[Array, Array], Array], like: Callable[[Array, Array], Array]) -> Callable:
    """`like`, with its gradient, but in one CPU instruction: it need not pass on a NaN, since the areas do."""
    choose = jax.custom_jvp(lambda a, b: jnp.where(prefer(a, b), a, b))
    choose.defjvp(functools.partial(jax.jvp, like))
    return choose


larger, smaller = _chooser(jnp.greater, jnp.maximum), _chooser(jnp.less, jnp.minimum)


class Corners(NamedTuple):
    """Boxes as four arrays that broadcast together. Loops read these far more quickly than rows of four."""

    x0: Array
    y0: Array
    x1: Array
    y1: Array

    @classmethod
    def of(cls, boxes: Float[Array, "*batch 4"]) -> "Corners":
        return cls(*(boxes[..., i] for i in range(4)))

    @classmethod
    def of_rows(cls, boxes: Float[Array, "m 4"]) -> "Corners":
        """`[m, 1]` arrays, which broadcast against `n` other boxes. XLA then lays out `[m, n]` results row by row."""
        return cls(*(boxes[:, i][:, None] for i in range(4)))

    def area(self) -> Array:
        # The outer clamp keeps the product out of a fused multiply-add. Rounding then equals torchvision's, and so
        # do ties between overlaps.
        return _at_least_zero(_at_least_zero(self.x1 - self.x0) * (self.y1 - self.y0))

    def intersection(self, other: "Corners") -> Array:
        near = larger(self.x0, other.x0), larger(self.y0, other.y0)
        return Corners(*near, smaller(self.x1, other.x1), smaller(self.y1, other.y1)).area()

    def union(self, other: "Corners") -> Array:
        return self.area() + other.area() - self.intersection(other)

    def hull(self, other: "Corners") -> "Corners":
        near = jnp.minimum(self.x0, other.x0), jnp.minimum(self.y0, other.y0)
        return Corners(*near, jnp.maximum(self.x1, other.x1), jnp.maximum(self.y1, other.y1))

    def iou(self, other: "Corners") -> Array:
        return ratio(self.intersection(other), self.union(other))

    def share_inside(self, other: "Corners") -> Array:
        return ratio(self.intersection(other), self.area())

    def squared_distance(self, other: "Corners") -> Array:
        """Between the centres."""
        dx, dy = (self.x0 - other.x0) + (self.x1 - other.x1), (self.y0 - other.y0) + (self.y1 - other.y1)
        return (dx**2 + dy**2) / 4

    def separation(self, other: "Corners") -> Array:
        """(Distance between the centres / diagonal of the enclosing box)²."""
        hull = self.hull(other)
        return ratio(self.squared_distance(other), (hull.x1 - hull.x0) ** 2 + (hull.y1 - hull.y0) ** 2)


@building_block
def box_area(boxes: Float[Array, "*batch 4"]) -> Float[Array, "*batch"]:
    """Width times height.

    >>> ops.box_area([[0, 0, 4, 2], [4, 2, 0, 0]]).tolist()
    [8.0, 0.0]
    """
    return Corners.of(boxes).area()


@building_block
def aligned_iou(a: Float[Array, "*#batch 4"], b: Float[Array, "*#batch 4"]) -> Float[Array, "*batch"]:
    """Intersection over union; 0 where both boxes are empty.

    >>> float(ops.aligned_iou([0, 0, 4, 2], [0, 0, 2, 2]))
    0.5
    """
    return Corners.of(a).iou(Corners.of(b))


@building_block
def aligned_giou(a: Float[Array, "*#batch 4"], b: Float[Array, "*#batch 4"]) -> Float[Array, "*batch"]:
    """Generalised IoU (arXiv:1902.09630): IoU less the share of the enclosing box that neither box covers.

    >>> float(ops.aligned_giou([0, 0, 1, 1], [3, 0, 4, 1]))
    -0.5
    """
    first, second = Corners.of(a), Corners.of(b)
    hull = first.hull(second).area()
    return first.iou(second) - ratio(hull - first.union(second), hull)


@building_block
def aligned_diou(a: Float[Array, "*#batch 4"], b: Float[Array, "*#batch 4"]) -> Float[Array, "*batch"]:
    """Distance IoU (arXiv:1911.08287): IoU less (distance between centres / diagonal of the enclosing box)².

    >>> float(ops.aligned_diou([0, 0, 2, 2], [2, 2, 4, 4]))
    -0.25
    """
    first, second = Corners.of(a), Corners.of(b)
    return first.iou(second) - first.separation(second)


@building_block
def aligned_ciou(a: Float[Array, "*#batch 4"], b: Float[Array, "*#batch 4"]) -> Float[Array, "*batch"]:
    """Complete IoU (arXiv:1911.08287): DIoU less `alpha * v`, where `v` measures the difference in shape.

    `v = 4 / pi² * (atan(w / h) - atan(w' / h'))²`, and `alpha = v / (1 - IoU + v)` takes no gradient.

    >>> float(ops.aligned_ciou([0, 0, 4, 4], [1, 1, 3, 3]))
    0.25
    """
    v = 4 / math.pi**2 * (_slant(a) - _slant(b)) ** 2
    alpha = jax.lax.stop_gradient(ratio(v, 1 - aligned_iou(a, b) + v))
    return aligned_diou(a, b) - alpha * v


@building_block
def box_iou(a: Float[Array, "n 4"], b: Float[Array, "m 4"]) -> Float[Array, "n m"]:
    """`aligned_iou` of every pair.

    >>> ops.box_iou([[0, 0, 4, 2]], [[0, 0, 2, 2], [5, 5, 6, 6]]).tolist()
    [[0.5, 0.0]]
    """
    return aligned_iou(a[:, None], b)


@building_block
def box_giou(a: Float[Array, "n 4"], b: Float[Array, "m 4"]) -> Float[Array, "n m"]:
    """`aligned_giou` of every pair."""
    return aligned_giou(a[:, None], b)


@building_block
def box_diou(a: Float[Array, "n 4"], b: Float[Array, "m 4"]) -> Float[Array, "n m"]:
    """`aligned_diou` of every pair."""
    return aligned_diou(a[:, None], b)


@building_block
def box_ciou(a: Float[Array, "n 4"], b: Float[Array, "m 4"]) -> Float[Array, "n m"]:
    """`aligned_ciou` of every pair."""
    return aligned_ciou(a[:, None], b)


def _at_least_zero(x: Array) -> Array:
    return jnp.where(x <= 0, 0, x)


def ratio(part: Array, whole: Array) -> Array:
    """`part / whole`, for a part that vanishes with the whole."""
    # The gradient squares the divisor, so one that is nearly zero is as bad as zero.
    return part / jnp.where(whole < 1e-18, 1, whole)


def _slant(boxes: Array) -> Array:
    width, height = (_at_least_zero(boxes[..., i + 2] - boxes[..., i]) for i in range(2))
    return jnp.arctan2(width, jnp.where(width + height < 1e-9, 1, height))
