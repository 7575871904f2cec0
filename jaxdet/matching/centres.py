"""Matching a pyramid's cells to the objects whose centres are near them."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxdet.errors import UserError
from jaxdet.matching.chunks import fold_object_chunks, update_best_objects
from jaxdet.matching.matches import Matches
from jaxdet.matching.threshold import on_ignore_region
from jaxdet.ops.arguments import Scalar, building_block
from jaxdet.ops.loops import varying_like
from jaxdet.ops.overlaps import Corners
from jaxdet.structures import Objects


@building_block
def match_by_centre(
    anchors: Float[Array, "n 4"],
    objects: Objects,
    *,
    level_sizes: tuple[int, ...],
    radius: Scalar = 1.5,
    reach: Scalar = 8.0,
    anchor_valid: Bool[Array, "n"] | None = None,
) -> Matches:
    """FCOS's centre sampling (arXiv:2006.09214). Anchors are cells, one stride wide, and `level_sizes` counts them.

    A cell is positive for an object if its centre is inside the object, less than `radius` strides from the object's
    centre along both axes, and between `reach / 2` and `reach` strides from the object's farthest edge. The first level
    has no lower limit and the last no upper one. Of several objects it takes the smallest, and then the first. The
    other cells are negative, unless they are on an ignore region or not `anchor_valid`.

    >>> cells = ops.grid_anchors(ops.cell_anchors([8], [1]), (1, 6), stride=8)
    >>> objects = ops.pad_objects([[0, 0, 40, 8]], [0], capacity=2)
    >>> matching.match_by_centre(cells, objects, level_sizes=(6,)).positive.tolist()
    [False, True, True, True, False, False]
    """
    if sum(level_sizes) != len(anchors):
        raise UserError(
            f"match_by_centre: `level_sizes` add up to {sum(level_sizes)}, but there are {len(anchors)} anchors"
        )
    anchors, boxes = jax.lax.stop_gradient((anchors, objects.boxes))
    usable = jnp.ones(len(anchors), bool) if anchor_valid is None else anchor_valid
    cells, level = Corners.of(anchors), np.repeat(np.arange(len(level_sizes)), level_sizes)
    x, y, stride = (cells.x0 + cells.x1) / 2, (cells.y0 + cells.y1) / 2, cells.x1 - cells.x0
    least = jnp.where(level == 0, 0, reach / 2 * stride)
    most = jnp.where(level == len(level_sizes) - 1, jnp.inf, reach * stride)

    def visit(state: tuple[Array, Array], rows: Array, real: Array) -> tuple[Array, Array]:
        box = Corners.of_rows(boxes[rows])
        inside = (x > box.x0) & (x < box.x1) & (y > box.y0) & (y < box.y1)
        offset = jnp.maximum(jnp.abs(x - (box.x0 + box.x1) / 2), jnp.abs(y - (box.y0 + box.y1) / 2))
        farthest = jnp.maximum(jnp.maximum(x - box.x0, box.x1 - x), jnp.maximum(y - box.y0, box.y1 - y))
        eligible = real[:, None] & inside & (offset < radius * stride) & (farthest > least) & (farthest < most)
        return update_best_objects(*state, jnp.where(eligible, box.area(), jnp.inf), rows)

    start = jnp.full(len(anchors), jnp.inf, jnp.result_type(anchors, boxes)), jnp.zeros(len(anchors), jnp.int32)
    start = varying_like(start, anchors, objects)
    smallest, index = fold_object_chunks(visit, start, objects.valid & ~objects.ignore, anchor_count=len(anchors))
    positive = usable & (smallest < jnp.inf)
    return Matches(index, positive, usable & ~positive & ~on_ignore_region(anchors, objects))
