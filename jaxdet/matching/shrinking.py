"""Matching a map's cells to the quadrilaterals whose middles they lie in."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdet.errors import UserError
from jaxdet.matching.chunks import fold_object_chunks, update_best_objects
from jaxdet.matching.matches import Matches
from jaxdet.ops.arguments import Scalar, building_block
from jaxdet.ops.loops import varying_like
from jaxdet.ops.quads import quad_area, shrink_quads
from jaxdet.structures import Objects


@building_block
def match_by_shrinking(
    points: Float[Array, "n 2"],
    objects: Objects,
    *,
    shrink: Scalar = 0.3,
    least_side: Scalar = 0.0,
    anchor_valid: Bool[Array, "n"] | None = None,
) -> Matches:
    """EAST's targets (arXiv:1704.03155): a point is positive for an object if it is inside its `ops.shrink_quads`.

    Of several objects it takes the smallest, and then the first. The other points are negative, unless they are inside
    the whole quad of an ignore region or not `anchor_valid`. With `least_side` at the points' spacing, a thin object
    does not fall between them. Only the part of a quad inside its object's box counts, since a crop or a mosaic cuts
    boxes and leaves quads whole.

    >>> import dataclasses
    >>> objects = ops.pad_objects([[0, 0, 20, 10]], [0], capacity=1)
    >>> objects = dataclasses.replace(objects, quads=ops.rotated_to_quads([[10, 5, 20, 10, 0]]))
    >>> matching.match_by_shrinking([[2, 5], [4, 5], [10, 8]], objects).positive.tolist()
    [False, True, False]
    """
    if objects.quads is None or objects.quads.shape != (len(objects.valid), 4, 2):
        found = None if objects.quads is None else list(objects.quads.shape)
        raise UserError(f"match_by_shrinking: `objects.quads` must be [{len(objects.valid)}, 4, 2], not {found}")
    points, quads = jax.lax.stop_gradient((points, objects.quads.astype(points.dtype)))
    regions = jnp.where(objects.ignore[:, None, None], quads, shrink_quads(quads, shrink=shrink, least_side=least_side))
    areas, x, y = quad_area(quads), points[:, 0], points[:, 1]

    def visit(state: tuple[Array, Array, Array], rows: Array, real: Array) -> tuple[Array, Array, Array]:
        smallest, index, covered = state
        x0, y0, x1, y1 = objects.boxes[rows].T[..., None]
        inside = jax.vmap(_holds, (0, None, None))(regions[rows], x, y)
        inside &= real[:, None] & (x >= x0) & (x <= x1) & (y >= y0) & (y <= y1)
        costs = jnp.where(inside & ~objects.ignore[rows, None], areas[rows, None], jnp.inf)
        return *update_best_objects(smallest, index, costs, rows), covered | inside.any(axis=0)

    start = jnp.full(len(x), jnp.inf, areas.dtype), jnp.zeros(len(x), jnp.int32), jnp.zeros(len(x), bool)
    start = varying_like(start, points, objects, regions)
    smallest, index, covered = fold_object_chunks(visit, start, objects.valid, anchor_count=len(x))
    usable = True if anchor_valid is None else anchor_valid
    return Matches(index, usable & (smallest < jnp.inf), usable & ~covered)


def _holds(quad: Float[Array, "4 2"], x: Array, y: Array) -> Array:
    """A point is inside if a ray from it to the right crosses an odd number of sides."""
    inside = jnp.zeros(x.shape, bool)
    for i in range(4):
        (x0, y0), (x1, y1) = quad[i - 1], quad[i]
        inside ^= ((y0 > y) != (y1 > y)) & ((x - x0) * jnp.abs(y1 - y0) < jnp.abs(y - y0) * (x1 - x0))
    return inside
