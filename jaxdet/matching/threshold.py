"""Matching anchors to objects by thresholds on their IoU."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdet.errors import UserError
from jaxdet.matching.chunks import fold_object_chunks, update_best_objects
from jaxdet.matching.matches import Matches
from jaxdet.ops.arguments import Scalar, building_block
from jaxdet.ops.loops import fold_large_chunks, fold_rows, varying_like
from jaxdet.ops.overlaps import Corners, ratio
from jaxdet.platforms import is_accelerator_target
from jaxdet.structures import Objects

_CHUNK = 4
_IGNORE_CHUNK_SIZE = 16  # on accelerators; few images have more ignore regions
_MIN_IGNORED_FRACTION = 0.5  # of an anchor's area


@building_block
def match_by_threshold(
    anchors: Float[Array, "n 4"],
    objects: Objects,
    *,
    positive: Scalar,
    negative: Scalar,
    rescue: bool = True,
    anchor_valid: Bool[Array, "n"] | None = None,
) -> Matches:
    """Gives each anchor the object that it overlaps most, as Faster R-CNN (arXiv:1506.01497) and RetinaNet do.

    An anchor is positive if that IoU is at least `positive`, and negative if it is under `negative`. Ties go to the
    first object. With `rescue`, each object's best anchors are positive too, unless they do not touch it; as in
    torchvision, a rescued anchor keeps its own best object. An anchor on an ignore region is never negative, and one
    that is not `anchor_valid` is neither.

    >>> objects = ops.pad_objects([[0, 0, 10, 10]], [7], capacity=4)
    >>> anchors = [[0, 0, 10, 9], [0, 0, 10, 4.5], [20, 20, 30, 30]]
    >>> matches = matching.match_by_threshold(anchors, objects, positive=0.5, negative=0.4)
    >>> matches.positive.tolist(), matches.negative.tolist()
    ([True, False, False], [False, False, True])
    """
    if isinstance(positive, int | float) and isinstance(negative, int | float) and negative > positive:
        raise UserError(f"match_by_threshold: `negative` ({negative}) must not be above `positive` ({positive})")
    anchors, boxes = jax.lax.stop_gradient((anchors, objects.boxes))
    usable = jnp.ones(len(anchors), bool) if anchor_valid is None else anchor_valid
    corners = Corners.of(jnp.where(usable[:, None], anchors, 0))

    def visit(state: tuple[Array, Array, Array], rows: Array, real: Array) -> tuple[Array, Array, Array]:
        best, index, rescued = state
        overlaps = Corners.of(jnp.where(real[:, None], boxes[rows], 0)[:, None]).iou(corners)
        highest = overlaps.max(axis=1, initial=0)
        for row, iou, most in zip(rows, overlaps, highest, strict=True):
            index, best = jnp.where(iou > best, row, index), jnp.where(iou > best, iou, best)
            if rescue:
                rescued |= (iou == most) & (most > 0)
        return best, index, rescued

    def visit_chunk(state: tuple[Array, ...], rows: Array, row_valid: Array) -> tuple[Array, ...]:
        """Handles objects and ignore regions together, so that one loop serves both."""
        best, index, rescued, ignored = state
        chunk = Corners.of_rows(jnp.where(row_valid[:, None], boxes[rows], 0))
        is_region = objects.ignore[rows, None]
        overlaps = ratio(chunk.intersection(corners), jnp.where(is_region, corners.area(), chunk.union(corners)))
        negated_best, index = update_best_objects(-best, index, jnp.where(is_region, 0, -overlaps), rows)
        if rescue:
            highest = overlaps.max(axis=1, initial=0, keepdims=True)
            rescued |= (overlaps == jnp.where(~is_region & (highest > 0), highest, -1)).any(axis=0)
        return -negated_best, index, rescued, ignored | (is_region & (overlaps >= _MIN_IGNORED_FRACTION)).any(axis=0)

    wanted = objects.valid & ~objects.ignore
    first = jnp.argmax(jnp.append(wanted, False)).astype(jnp.int32)
    start = jnp.zeros(len(anchors), jnp.result_type(anchors, boxes)), jnp.full(len(anchors), first), usable & False
    start = varying_like(start, corners, objects)
    if is_accelerator_target():
        state: tuple[Array, ...] = (*start, start[2])
        best, index, rescued, ignored = fold_object_chunks(visit_chunk, state, objects.valid, anchor_count=len(anchors))
    else:
        best, index, rescued = fold_rows(visit, start, wanted, chunk=_CHUNK)
        ignored = on_ignore_region(anchors, objects)
    is_positive = usable & wanted.any() & ((best >= positive) | rescued)
    is_negative = usable & ~is_positive & ((best < negative) | ~wanted.any())
    return Matches(index, is_positive, is_negative & ~ignored)


@building_block
def on_ignore_region(anchors: Float[Array, "n 4"], objects: Objects) -> Bool[Array, "n"]:
    """Which anchors have at least half their area inside one ignore region, such as a crowd.

    >>> crowd = ops.pad_objects([[0, 0, 100, 100]], [0], ignore=[True], capacity=4)
    >>> matching.on_ignore_region([[10, 10, 20, 20], [90, 90, 120, 120]], crowd).tolist()
    [True, False]
    """
    anchors, boxes = jax.lax.stop_gradient((anchors, objects.boxes))
    corners = Corners.of(anchors)

    def visit(inside: Array, rows: Array, real: Array) -> Array:
        fractions = corners.share_inside(Corners.of_rows(boxes[rows]))
        return inside | (real[:, None] & (fractions >= _MIN_IGNORED_FRACTION)).any(axis=0)

    start = varying_like(jnp.zeros(len(anchors), bool), anchors, objects)
    if is_accelerator_target():
        return fold_large_chunks(visit, start, objects.valid & objects.ignore, chunk_size=_IGNORE_CHUNK_SIZE)
    return fold_rows(visit, start, objects.valid & objects.ignore, chunk=1)
