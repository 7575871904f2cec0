"""Pooling tables of feature rows over bins: the work behind every RoI operator.

A bin's samples are taken a few at a time, in passes. Boxes go in small chunks, each of one table and of a similar
number of samples, so that tables need not be joined and one large box does not set the cost of all. On an accelerator
the tables are joined, and with a fixed number of samples all boxes are pooled in one step.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Inexact

from jaxdet.ops.loops import most, varying_like
from jaxdet.platforms import is_accelerator_target, is_cpu_target

# Boxes to a chunk. A CPU wants their rows in its cache, and an accelerator wants few steps.
_CHUNKS = {"cpu": 2, "default": 64}
_SCATTER_CHUNK_COUNT = 8  # on an accelerator, if every tap has a weight
_MIN_SCATTER_CHUNK_SIZE = 4096  # taps


class Axis(NamedTuple):
    """Samples along one axis, as `[boxes, bins]` arrays. Sample `i` is at `origin + (i + 0.5) * size / samples`."""

    origin: Array
    size: Array
    samples: Array
    first: Array  # the samples before this one, and those after the next `visits`, add nothing
    visits: Array
    length: Array  # the feature map's, without its padding


class Bins(NamedTuple):
    """Cell `y, x` of a bin's feature map is row `base + y * width + x` of its box's table."""

    y: Axis
    x: Axis
    base: Array  # [boxes, y bins, x bins]
    table: Array  # [boxes]; -1 for a box that is left out
    width: Array  # [boxes]


def average(tables: list[Inexact[Array, "_ c"]], bins: Bins, samples: int | None) -> Inexact[Array, "n h w c"]:
    """The mean of each bin's bilinear samples. `samples` is their number on each axis, if all bins have the same."""
    dtype = jnp.result_type(*tables)
    if bins.base.size == 0 or tables[0].size == 0:
        return jnp.zeros((*bins.base.shape, tables[0].shape[1]), dtype)
    tables, bins = varying_like(([table.astype(dtype) for table in tables], bins), tables, bins)
    return _average(tables, bins, samples, tuple(map(len, tables)))


def maximum(table: Inexact[Array, "rows c"], bins: Bins) -> Inexact[Array, "n h w c"]:
    """The largest of each bin's whole cells, or 0 if it has none. The first of equals takes the gradient."""
    shape = table.shape[1:]
    if bins.base.size == 0 or table.size == 0:
        return jnp.zeros(bins.base.shape + shape, table.dtype)
    values = jax.lax.stop_gradient(table)

    def search(bins: Bins) -> Array:
        def visit(i: Array, j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            # A bin that is smaller than others repeats its last cell.
            y, x = (_position(a, jnp.minimum(k, a.visits - 1)[..., None]) for a, k in ((bins.y, i), (bins.x, j)))
            rows = _rows(bins, _cell(bins.y, y), _cell(bins.x, x))
            found = _take(values, rows[..., 0])
            better = (found > state[0]) | jnp.isnan(found) | (state[1] < 0)
            return jnp.where(better, found, state[0]), jnp.where(better, rows, state[1])

        start = jnp.zeros(bins.base.shape + shape, table.dtype), jnp.full(bins.base.shape + shape, -1, jnp.int32)
        return _passes(visit, varying_like(start, values, bins), bins, None, group=1)[1]

    rows = _fill(search, varying_like(jnp.zeros(bins.base.shape + shape, jnp.int32), values, bins), bins, 0)
    filled = (bins.y.visits > 0)[:, :, None, None] & (bins.x.visits > 0)[:, None, :, None]
    return jnp.where(filled, table[rows, jnp.arange(table.shape[1])], 0)


def divide(a: Array, b: Array | int) -> Array:
    """A true division. XLA would multiply by a reciprocal, whose rounding moves samples across the map's edge."""
    # A divisor that depends on `a` is no broadcast, even under `vmap`, so it has no reciprocal to share.
    return a / jnp.where(jnp.isnan(a), a, b).astype(a.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _average(tables: list[Array], bins: Bins, samples: int | None, lengths: tuple[int, ...]) -> Array:
    def pool(table: Array, bins: Bins) -> Array:
        def visit(i: Array, j: Array, total: Array) -> Array:
            rows, weights = _taps(bins, i, j, samples)
            return sum((_take(table, rows[..., t]) * weights[..., t, None] for t in range(rows.shape[-1])), total)

        start = jnp.zeros(bins.base.shape + table.shape[1:], jnp.result_type(table, bins.y.origin))
        return _passes(visit, varying_like(start, table), bins, samples, group=2).astype(table.dtype)

    if is_accelerator_target():
        tables, bins = [jnp.concatenate(tables)], _address_joined_table(bins, lengths)
    if samples and len(tables) == 1:
        return pool(tables[0], bins)
    pooled = varying_like(jnp.zeros(bins.base.shape + tables[0].shape[1:], tables[0].dtype), tables)
    for number, table in enumerate(tables):
        pooled = _fill(functools.partial(pool, table), pooled, bins, number)
    return pooled


def _average_forward(
    tables: list[Array], bins: Bins, samples: int | None, lengths: tuple[int, ...]
) -> tuple[Array, Bins]:
    return _average(tables, bins, samples, lengths), bins


def _average_backward(
    samples: int | None, lengths: tuple[int, ...], bins: Bins, gradient: Array
) -> tuple[list[Array], None]:
    """Adds into each table in place, where automatic differentiation would fill a table for every tap."""

    def spread(total: Array, boxes: Array, bins: Bins) -> Array:
        incoming = gradient.at[boxes].get(mode="fill", fill_value=0)[..., None, :]

        def visit(i: Array, j: Array, total: Array) -> Array:
            rows, weights = _taps(bins, i, j, samples)
            return total.at[rows].add(incoming * weights[..., None], mode="promise_in_bounds")

        return _passes(visit, total, bins, samples, group=2)

    def create_zeros(length: int) -> Array:
        return varying_like(jnp.zeros((length, gradient.shape[-1]), jnp.result_type(gradient, bins.y.origin)), gradient)

    if is_accelerator_target():
        bins, total = _address_joined_table(bins, lengths), create_zeros(sum(lengths))
        scatter = functools.partial(_scatter_distinct_taps, gradient, bins, samples)
        total = _passes(scatter, total, bins, samples, group=2) if samples else _fold(spread, total, bins, 0)
        totals = [total[start:end] for start, end in itertools.pairwise(np.cumsum([0, *lengths]))]
    else:
        totals = [_fold(spread, create_zeros(length), bins, number) for number, length in enumerate(lengths)]
    return [total.astype(gradient.dtype) for total in totals], None


_average.defvjp(_average_forward, _average_backward)


def _address_joined_table(bins: Bins, lengths: tuple[int, ...]) -> Bins:
    """The same bins in the concatenation of tables with these `lengths`."""
    offsets = jnp.asarray(np.cumsum([0, *lengths[:-1]]), jnp.int32)[jnp.maximum(bins.table, 0)]
    return bins._replace(base=bins.base + offsets[:, None, None], table=jnp.minimum(bins.table, 0))


def _scatter_distinct_taps(gradient: Array, bins: Bins, samples: int | None, i: Array, j: Array, total: Array) -> Array:
    """Adds one pass's gradient to `total`, with one update for each distinct cell of a bin.

    Atomic additions dominate the backward pass on a GPU. A bin's samples often share cells, so merging their weights
    leaves about 9 of 16 taps, and a box that is not valid has none.
    """
    rows, weights = _taps(bins, i, j, samples, merge=True)
    taps_per_bin, tap_count = rows.shape[-1], rows.size
    rows, weights, gradient = rows.ravel(), weights.ravel(), jax.lax.collapse(gradient, 0, -1)
    chunk_size = min(max(-(-tap_count // _SCATTER_CHUNK_COUNT), _MIN_SCATTER_CHUNK_SIZE), tap_count)

    positions = jnp.cumsum(weights != 0, dtype=jnp.int32)
    chunks = jnp.full(tap_count + -tap_count % chunk_size, tap_count, jnp.int32)
    chunks = chunks.at[jnp.where(weights != 0, positions - 1, len(chunks))].set(
        jnp.arange(tap_count, dtype=jnp.int32), mode="drop", unique_indices=True
    )
    chunks = chunks.reshape(-1, chunk_size)

    def scatter_chunk(index: Array | int, total: Array) -> Array:
        taps = jnp.minimum(chunks[index], tap_count - 1)
        updates = _take(gradient, taps // taps_per_bin) * _take(weights, taps)[:, None]
        return total.at[jnp.where(chunks[index] < tap_count, _take(rows, taps), len(total))].add(updates, mode="drop")

    if len(chunks) == 1:
        return scatter_chunk(0, total)
    return jax.lax.fori_loop(0, -(-most(positions[-1]) // chunk_size), scatter_chunk, total)


def _passes[Tree](
    visit: Callable[[Array, Array, Tree], Tree], state: Tree, bins: Bins, samples: int | None, *, group: int
) -> Tree:
    """Calls `visit` with the first sample, on each axis, of every square of `group` by `group` samples."""
    if samples and samples <= group:
        return visit(jnp.int32(0), jnp.int32(0), state)
    down, across = (-(-(samples or most(axis.visits)) // group) for axis in (bins.y, bins.x))
    return jax.lax.fori_loop(0, down * across, lambda k, s: visit(k // across * group, k % across * group, s), state)


def _taps(bins: Bins, i: Array, j: Array, samples: int | None, *, merge: bool = False) -> tuple[Array, Array]:
    """The rows and weights of one pass, as `[boxes, y bins, x bins, taps]`.

    With `merge`, the first of a bin's taps on a cell takes the weights of the others, which become 0.
    """
    group = jnp.arange(1 if samples == 1 else 2)
    (y, y_weights), (x, x_weights) = _interpolate(bins.y, i + group), _interpolate(bins.x, j + group)
    if merge:
        y_weights, x_weights = _merge_weights(y, y_weights), _merge_weights(x, x_weights)
    weights = y_weights[:, :, None, :, None] * x_weights[:, None, :, None, :]
    return _rows(bins, y, x), weights.reshape(*bins.base.shape, -1)


def _merge_weights(cells: Array, weights: Array) -> Array:
    same_cell = cells[..., :, None] == cells[..., None, :]
    is_repeat = (same_cell & np.tri(cells.shape[-1], k=-1, dtype=bool)).any(axis=-1)
    return jnp.where(is_repeat, 0, jnp.where(same_cell, weights[..., None, :], 0).sum(axis=-1))


def _interpolate(axis: Axis, visit: Array) -> tuple[Array, Array]:
    """The two cells around each sample. A sample more than one cell outside the map counts as zero."""
    position, length = _position(axis, visit), axis.length[..., None]
    skipped = (visit >= axis.visits[..., None]) | (position < -1) | (position > length)
    position = jnp.clip(position, 0, length - 1)
    low = jnp.floor(position)
    shares = [jnp.where(skipped, 0, share / axis.samples[..., None]) for share in (low + 1 - position, position - low)]
    return _cell(axis, jnp.concatenate([low, low + 1], axis=-1)), jnp.concatenate(shares, axis=-1)


def _position(axis: Axis, visit: Array) -> Array:
    origin, size, samples, first = (field[..., None] for field in (axis.origin, axis.size, axis.samples, axis.first))
    return origin + divide((first + visit + 0.5) * size, samples)


def _cell(axis: Axis, position: Array) -> Array:
    return jnp.maximum(jnp.minimum(position.astype(jnp.int32), axis.length[..., None] - 1), 0)


def _rows(bins: Bins, y: Array, x: Array) -> Array:
    width = bins.width[:, None, None, None, None]
    rows = bins.base[..., None, None] + y[:, :, None, :, None] * width + x[:, None, :, None, :]
    return rows.reshape(*bins.base.shape, -1)


def _take(table: Array, rows: Array) -> Array:
    return table.at[rows].get(mode="promise_in_bounds")


def _fold(step: Callable[[Array, Array, Bins], Array], state: Array, bins: Bins, table: int) -> Array:
    """Applies `step(state, boxes, their bins)` to chunks of one table's boxes.

    The last chunk is filled with boxes that are out of range and have no visits.
    """
    count, mine = len(bins.table), bins.table == table
    order = jnp.argsort(bins.y.visits.max(axis=1) * bins.x.visits.max(axis=1) * mine + mine, descending=True)
    order = jnp.where(mine[order], order, count)

    size = _CHUNKS["cpu" if is_cpu_target() else "default"]
    chunks = jnp.pad(order, (0, -count % size), constant_values=count).reshape(-1, size)

    def body(i: Array, state: Array) -> Array:
        return step(state, chunks[i], jax.tree.map(lambda x: x.at[chunks[i]].get(mode="fill", fill_value=0), bins))

    return jax.lax.fori_loop(0, -(-most(mine.sum()) // size), body, state)


def _fill(function: Callable[[Bins], Array], results: Array, bins: Bins, table: int) -> Array:
    return _fold(lambda results, boxes, bins: results.at[boxes].set(function(bins), mode="drop"), results, bins, table)
