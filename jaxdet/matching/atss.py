"""Adaptive training sample selection."""

import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdet.errors import UserError
from jaxdet.matching.matches import Matches
from jaxdet.matching.threshold import on_ignore_region
from jaxdet.ops.arguments import building_block, check_count
from jaxdet.ops.boxes import encode_distances
from jaxdet.ops.loops import fold_large_chunks, fold_rows, varying_like
from jaxdet.ops.overlaps import aligned_iou
from jaxdet.ops.ranking import top_k
from jaxdet.platforms import is_accelerator_target
from jaxdet.structures import Objects

_MARGIN = 0.01  # how far inside its object an anchor's centre must lie, in pixels
_ACCELERATOR_CHUNK_SIZE = 32


@building_block
def match_atss(
    anchors: Float[Array, "n 4"],
    objects: Objects,
    *,
    level_sizes: tuple[int, ...],
    candidates: int = 9,
    anchor_valid: Bool[Array, "n"] | None = None,
) -> Matches:
    """ATSS (arXiv:1912.02424), which sets a threshold for each object. `level_sizes` counts each level's anchors.

    An object's candidates are the `candidates` anchors of each level whose centres are nearest to its own. One is
    positive if its centre is inside the object and its IoU is at least their mean plus their sample standard deviation.
    An anchor that two objects want goes to the one it overlaps more. The others are negative, unless they are on an
    ignore region or not `anchor_valid`.

    >>> anchors = ops.grid_anchors(ops.cell_anchors([8], [1]), (1, 4), stride=8)
    >>> objects = ops.pad_objects([[7, 0, 16, 8]], [0], capacity=2)
    >>> matching.match_atss(anchors, objects, level_sizes=(4,)).positive.tolist()
    [False, True, False, False]
    """
    check_count("candidates", candidates)
    if sum(level_sizes) != len(anchors):
        raise UserError(f"match_atss: `level_sizes` add up to {sum(level_sizes)}, but there are {len(anchors)} anchors")
    anchors, boxes = jax.lax.stop_gradient((anchors, objects.boxes))
    usable = jnp.ones(len(anchors), bool) if anchor_valid is None else anchor_valid
    if len(anchors) == 0:
        return Matches(jnp.zeros(0, jnp.int32), usable, usable)
    centres = (anchors[:, :2] + anchors[:, 2:]) / 2
    levels = list(itertools.pairwise([0, *itertools.accumulate(level_sizes)]))

    def select_candidates(box: Array) -> tuple[Array, Array, Array]:
        """One object's candidate anchors, their IoUs, and which of them pass its threshold."""
        x, y = (box[:2] + box[2:]) / 2
        nearness = jnp.where(usable, -((centres[:, 0] - x) ** 2) - (centres[:, 1] - y) ** 2, -jnp.inf)
        near = jnp.concatenate([a + top_k(nearness[a:b], min(candidates, b - a))[1] for a, b in levels])
        iou = aligned_iou(anchors[near], box)
        inside = encode_distances(box, centres[near]).min(axis=1) > _MARGIN
        return near, iou, usable[near] & inside & _stands_out(iou, usable[near])

    def visit_chunk(state: tuple[Array, Array], rows: Array, row_valid: Array) -> tuple[Array, Array]:
        best, index = state
        near, iou, passes = jax.vmap(select_candidates)(boxes[rows])
        iou = jnp.where(row_valid[:, None] & passes, iou, -1)
        new_best = best.at[near].max(iou)
        winners = jnp.where(iou == new_best[near], rows[:, None], len(boxes))
        return new_best, jnp.where(new_best > best, jnp.full_like(index, len(boxes)).at[near].min(winners), index)

    def visit(state: tuple[Array, Array], rows: Array, real: Array) -> tuple[Array, Array]:
        best, index = state
        near, iou, passes = select_candidates(boxes[rows[0]])
        wins = real[0] & passes & (iou > best[near])
        won = jnp.where(wins, near, len(anchors))
        return best.at[won].set(iou, mode="drop"), index.at[won].set(rows[0], mode="drop")

    start = jnp.full(len(anchors), -1, jnp.result_type(anchors, boxes)), jnp.zeros(len(anchors), jnp.int32)
    start = varying_like(start, anchors, objects, usable)
    mask = objects.valid & ~objects.ignore
    if is_accelerator_target():
        best, index = fold_large_chunks(visit_chunk, start, mask, chunk_size=_ACCELERATOR_CHUNK_SIZE)
    else:
        best, index = fold_rows(visit, start, mask, chunk=1)
    return Matches(index, best >= 0, usable & (best < 0) & ~on_ignore_region(anchors, objects))


def _stands_out(iou: Array, counted: Array) -> Array:
    # Measured from the highest, equal overlaps have a mean and a spread of exactly zero, and so all pass.
    gap = iou - iou.max(where=counted, initial=0)
    spread = jnp.where(counted.sum() > 1, gap.std(where=counted, ddof=1), 0)
    return gap >= gap.mean(where=counted) + spread
