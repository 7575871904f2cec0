"""Non-maximum suppression, a tile of candidates at a time.

Both forms settle a tile of the best candidates among themselves, and stop once they have enough. They differ in how
they find the next tile. Neither holds more than a tile's overlaps in memory.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdet.ops.arguments import Scalar, building_block, check_choice, check_count
from jaxdet.ops.loops import fold_rows, most, true_first, varying_like
from jaxdet.ops.overlaps import Corners
from jaxdet.ops.ranking import highest
from jaxdet.platforms import is_accelerator_target, is_cpu_target

_CPU_TILE = 128
_CPU_CHUNK = 8
_MIN_TILE_SIZE, _MAX_TILE_SIZE = 512, 2048  # of the tiled form; only accelerators go above the minimum
_PASSES_PER_ITERATION = 8  # on an accelerator, where each test of a loop's condition is a host round trip

_Rule = Callable[[Any, Any], Array]


@building_block
def nms(
    boxes: Float[Array, "n 4"],
    scores: Float[Array, "n"],
    *,
    iou_threshold: Scalar,
    max_detections: int,
    labels: Int[Array, "n"] | None = None,
    valid: Bool[Array, "n"] | None = None,
    distance_power: float | None = None,
    over: Literal["union", "smaller"] = "union",
    form: Literal["cpu", "tiled"] | None = None,
) -> tuple[Int[Array, "k"], Bool[Array, "k"]]:
    """Greedy non-maximum suppression: `max_detections` indices by falling score, and which of them are real.

    A box is dropped if its IoU with a kept box is above `iou_threshold`; with `labels`, only a kept box of its own
    class counts. Ties go to the lower index. A NaN score ranks first, so that it shows. The places left over hold 0.

    With `distance_power` it is DIoU-NMS (arXiv:1911.08287), which spares boxes whose centres are apart: the IoU is
    first lowered by (distance between centres / diagonal of the enclosing box)², to that power. With
    `over="smaller"` the intersection is divided by the smaller box's area, so a box inside another is dropped too.

    Both values of `form` give the same result. By default the platform that the code is lowered for chooses.

    >>> boxes = [[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]]
    >>> indices, real = ops.nms(boxes, [0.8, 0.9, 0.7], iou_threshold=0.5, max_detections=3)
    >>> indices.tolist(), real.tolist()
    ([1, 2, 0], [True, True, False])
    """
    check_choice("over", over, ("union", "smaller"))

    def overlap(a: Corners, b: Corners) -> Array:
        share = a.iou(b) if over == "union" else jnp.maximum(a.share_inside(b), b.share_inside(a))
        return share if distance_power is None else share - a.separation(b) ** distance_power

    return suppress(Corners.of(boxes), scores, overlap, iou_threshold, max_detections, labels, valid, form)


def suppress[Shapes](
    shapes: Shapes,
    scores: Float[Array, "n"],
    overlap: Callable[[Shapes, Shapes], Array],
    threshold: Scalar,
    max_detections: int,
    labels: Int[Array, "n"] | None = None,
    valid: Bool[Array, "n"] | None = None,
    form: Literal["cpu", "tiled"] | None = None,
    unroll: int = _CPU_CHUNK,
) -> tuple[Int[Array, "k"], Bool[Array, "k"]]:
    """`nms` for any kind of shape. `shapes` is a tuple of columns, such as `Corners`.

    `overlap(better, worse)` must broadcast, and a CPU compiles it `unroll` times.
    """
    check_count("max_detections", max_detections)
    check_choice("form", form, (None, "cpu", "tiled"))
    if len(scores) == 0:
        return jnp.zeros(max_detections, jnp.int32), jnp.zeros(max_detections, bool)
    shapes, scores, threshold = jax.lax.stop_gradient((shapes, scores, threshold))
    # From here on, -inf marks a box that is out of the running.
    scores = jnp.nan_to_num(jnp.where(scores == 0, 0, scores), nan=jnp.inf, posinf=jnp.inf)
    if valid is not None:
        scores = jnp.where(valid, scores, -jnp.inf)
    candidates = _Candidates(shapes, labels)
    scores = varying_like(scores, candidates, threshold)

    def too_close(a: Shapes, b: Shapes) -> Array:
        return overlap(a, b) > threshold

    if form == "cpu" or (form is None and is_cpu_target()):
        kept = _sweep(candidates, scores, too_close, max_detections, unroll)
    else:
        kept = _tiled(candidates, scores, too_close, max_detections)
    real = jnp.arange(max_detections) < kept.total
    return jnp.where(real, kept.indices[:max_detections], 0), real


class _Candidates(NamedTuple):
    shapes: Any
    labels: Array | None

    def take(self, index: object) -> "_Candidates":
        return jax.tree.map(lambda column: column[index], self)

    def suppress(self, others: "_Candidates", too_close: _Rule) -> Array:
        hit = too_close(self.shapes, others.shapes)
        return hit if self.labels is None else hit & (self.labels == others.labels)


class _Kept(NamedTuple):
    indices: Array
    total: Array

    @classmethod
    def empty(cls, limit: int, tile_size: int, like: Array) -> "_Kept":
        room = limit + tile_size  # a whole tile is written at a time
        return varying_like(cls(jnp.zeros(room, jnp.int32), jnp.int32(0)), like)

    def extended(self, indices: Array, keep: Array) -> "_Kept":
        joined = jax.lax.dynamic_update_slice(self.indices, indices[true_first(keep)], [self.total])
        return _Kept(joined, self.total + keep.sum(dtype=jnp.int32))


def _settle(tile: _Candidates, alive: Array, too_close: _Rule) -> Array:
    """Which boxes of a ranked tile survive each other.

    A box survives if no better survivor suppresses it. Each pass of that rule fixes at least one more rank for good,
    so its only fixed point is the greedy result.
    """
    rank = jnp.arange(len(alive))
    beats = (tile.take((..., None)).suppress(tile, too_close) & (rank[:, None] < rank)).astype(jnp.float32)

    def revise(state: tuple[Array, Array]) -> tuple[Array, Array]:
        keep = alive & (state[0].astype(jnp.float32) @ beats == 0)
        return keep, (keep != state[0]).any()

    return jax.lax.while_loop(lambda state: state[1], revise, (alive, alive.any()))[0]


def _settle_packed(tile: _Candidates, alive: Array, too_close: _Rule) -> Array:
    """`_settle` for accelerators: the matrix holds one bit for each pair, and an iteration makes several passes."""
    rank = jnp.arange(len(alive))
    suppresses = _pack_bits(tile.take((..., None)).suppress(tile, too_close) & (rank[:, None] < rank))

    def run_passes(state: tuple[Array, Array]) -> tuple[Array, Array]:
        keep = state[0]
        for _ in range(_PASSES_PER_ITERATION):
            previous, keep = keep, alive & ~(suppresses & _pack_bits(keep[:, None])).any(axis=0)
        return keep, most(keep != previous)

    return jax.lax.while_loop(lambda state: state[1], run_passes, run_passes((alive, alive)))[0]


def _pack_bits(mask: Bool[Array, "n m"]) -> Array:
    """Packs each 32 rows of `mask` into one row of uint32."""
    mask = jnp.pad(mask, ((0, -len(mask) % 32), (0, 0))).reshape(-1, 32, mask.shape[1])
    return (mask.astype(jnp.uint32) << jnp.arange(32, dtype=jnp.uint32)[:, None]).sum(axis=1, dtype=jnp.uint32)


def _sweep(candidates: _Candidates, scores: Array, too_close: _Rule, limit: int, chunk: int) -> _Kept:
    """For CPUs, which sort slowly: picks the best tile of what is left, and sweeps the rest with its survivors."""
    size = min(_CPU_TILE, len(scores))

    def step(state: tuple[Array, _Kept, Array]) -> tuple[Array, _Kept, Array]:
        scores, kept, _ = state
        best, indices = highest(scores, size)
        tile = candidates.take(indices)
        keep = _settle(tile, best > -jnp.inf, too_close)
        kept = kept.extended(indices, keep)
        more = (kept.total < limit) & (best[-1] > -jnp.inf) & (size < len(scores))

        def strike(scores: Array, rows: Array, real: Array) -> Array:
            survivors = tile.take(jnp.where(real, rows, rows[0]))
            hits = [survivors.take(i).suppress(candidates, too_close) for i in range(len(rows))]
            return jnp.where(functools.reduce(jnp.logical_or, hits), -jnp.inf, scores)

        return fold_rows(strike, scores.at[indices].set(-jnp.inf), keep & more, chunk=chunk), kept, more

    start = scores, _Kept.empty(limit, size, scores), varying_like(jnp.array(True), scores)
    return jax.lax.while_loop(lambda state: state[2], step, start)[1]


def _tiled(candidates: _Candidates, scores: Array, too_close: _Rule, limit: int) -> _Kept:
    """For accelerators and export: sorts once, and tests each tile against all that is kept."""
    on_accelerator = is_accelerator_target()
    size = min(max(2 * limit, _MIN_TILE_SIZE), _MAX_TILE_SIZE if on_accelerator else _MIN_TILE_SIZE, len(scores))
    settle, max_kept = _settle_packed if on_accelerator else _settle, min(limit, len(scores))
    order = jnp.argsort(scores, descending=True, stable=True).astype(jnp.int32)
    tiles = jnp.pad(order, (0, -len(order) % size)).reshape(-1, size)
    count = (scores > -jnp.inf).sum()

    def is_unfinished(state: tuple[Array, _Kept]) -> Array:
        return (state[0] * size < count) & (state[1].total < limit)

    def step(state: tuple[Array, _Kept], *, is_first: bool = False) -> tuple[Array, _Kept]:
        i, kept = state
        tile, alive = candidates.take(tiles[i]), (i * size + jnp.arange(size) < count) & is_unfinished(state)
        if not is_first:
            earlier = candidates.take(kept.indices[:max_kept]).take((..., None))
            alive &= ~(earlier.suppress(tile, too_close) & (jnp.arange(max_kept)[:, None] < kept.total)).any(axis=0)
        return i + 1, kept.extended(tiles[i], settle(tile, alive, too_close))

    state = jnp.int32(0), _Kept.empty(limit, size, scores)
    if not on_accelerator:
        return jax.lax.while_loop(is_unfinished, step, state)[1]
    state = step(state, is_first=True)
    return (state if len(tiles) == 1 else jax.lax.while_loop(lambda s: most(is_unfinished(s)), step, state))[1]
