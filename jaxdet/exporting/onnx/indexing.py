"""Any gather or scatter as one of whole rows, with its indices clamped or dropped as JAX does."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_MODES = lax.GatherScatterMode


class _Rows(NamedTuple):
    """An array as a table, and the rows that windows at some starts cover."""

    table: Array  # [rows, *the axes that every window spans whole]
    order: list[int]  # the array's axes: those that index the table, then the others
    numbers: Array  # [*starts, *the window's indexed axes]
    inside: Array  # whether each window lay in the array before it was clamped


def gather(
    x: Array, starts: Array, *, dimension_numbers: Any, slice_sizes: Any, mode: Any, fill_value: Any, **_: Any
) -> Any:
    """`lax.gather`."""
    offset_axes, collapsed, started, batched, start_batches = dimension_numbers
    rows = _rows(x, starts, slice_sizes, started, dict(zip(batched, start_batches, strict=True)))
    numbers = lax.GatherDimensionNumbers(tuple(range(1, rows.table.ndim)), (0,), (0,))
    taken = lax.gather(
        rows.table, rows.numbers.reshape(-1, 1), numbers, (1, *rows.table.shape[1:]), mode=_MODES.PROMISE_IN_BOUNDS
    )
    kept = [axis for axis in rows.order if axis not in (*collapsed, *batched)]
    taken = taken.reshape((*starts.shape[:-1], *(slice_sizes[axis] for axis in kept)))
    if mode == _MODES.FILL_OR_DROP:
        taken = jnp.where(rows.inside.reshape(starts.shape[:-1] + (1,) * len(kept)), taken, x.dtype.type(fill_value))
    return jnp.moveaxis(taken, range(taken.ndim - len(kept), taken.ndim), _places(kept, offset_axes))


def scatter(
    kind: Callable, x: Array, starts: Array, updates: Array, *, dimension_numbers: Any, mode: Any, **_: Any
) -> Array:
    """`lax.scatter` or a relative. Updates that are dropped go to a spare row."""
    window_axes, inserted, started, batched, start_batches = dimension_numbers
    spanned = [axis for axis in range(x.ndim) if axis not in (*inserted, *batched)]
    lengths = {axis: updates.shape[place] for axis, place in zip(spanned, window_axes, strict=True)}
    window = [lengths.get(axis, 1) for axis in range(x.ndim)]
    table, order, index, inside = _rows(x, starts, window, started, dict(zip(batched, start_batches, strict=True)))

    kept = [axis for axis in order if axis in spanned]
    updates = jnp.moveaxis(updates, _places(kept, window_axes), range(updates.ndim - len(kept), updates.ndim))
    count, each = table.shape[0], table.shape[1:]
    if mode == _MODES.FILL_OR_DROP:
        index, table = jnp.where(inside, index, count), lax.concatenate([table, jnp.zeros((1, *each), x.dtype)], 0)
    numbers = lax.ScatterDimensionNumbers(tuple(range(1, table.ndim)), (0,), (0,))
    table = kind(table, index.reshape(-1, 1), updates.reshape(-1, *each), numbers, mode=_MODES.PROMISE_IN_BOUNDS)
    table = lax.slice_in_dim(table, 0, count) if mode == _MODES.FILL_OR_DROP else table
    return jnp.moveaxis(table.reshape([x.shape[axis] for axis in order]), range(x.ndim), order)


def dynamic_slice(x: Array, *starts: Array, slice_sizes: Sequence[Any]) -> Array:
    """`lax.dynamic_slice`."""
    axes, options = tuple(range(x.ndim)), {"mode": _MODES.CLIP, "fill_value": None}
    numbers = lax.GatherDimensionNumbers(axes, (), axes)
    return gather(x, _vector(starts), dimension_numbers=numbers, slice_sizes=slice_sizes, **options)


def dynamic_update_slice(x: Array, update: Array, *starts: Array) -> Array:
    """`lax.dynamic_update_slice`."""
    axes = tuple(range(x.ndim))
    numbers = lax.ScatterDimensionNumbers(axes, (), axes)
    return scatter(lax.scatter, x, _vector(starts), update, dimension_numbers=numbers, mode=_MODES.CLIP)


def _vector(numbers: Sequence[Array]) -> Array:
    return lax.concatenate([lax.reshape(number, (1,)) for number in numbers], 0)


def _places(axes: Sequence[int], places: Sequence[int]) -> list[int]:
    """Where each of `axes` lies, given that in rising order they lie at `places`."""
    return [int(places[sorted(axes).index(axis)]) for axis in axes]


def _rows(x: Array, starts: Array, window: Sequence[Any], started: Sequence[int], batches: dict[int, int]) -> _Rows:
    # A window that spans an axis whole can only start at 0, so that axis need not index the table.
    whole = [axis for axis in range(x.ndim) if axis not in batches and window[axis] == x.shape[axis]]
    indexed = [axis for axis in range(x.ndim) if axis not in whole]
    lead, ones = starts.shape[:-1], (1,) * len(indexed)

    def counting(length: Any, place: int) -> Array:
        lengths = [length if axis == place else 1 for axis in range(len(lead + ones))]
        return lax.broadcasted_iota(np.int32, lengths, place)

    # These are `lax`'s own functions because tracing `jax.numpy`'s with a symbolic shape takes many times as long.
    terms, inside = [], []
    for place, axis in enumerate(indexed):
        stride = math.prod(x.shape[later] for later in indexed[place + 1 :])
        steps = [counting(x.shape[axis], batches[axis])] if axis in batches and x.shape[axis] != 1 else []
        steps += [counting(window[axis], len(lead) + place)] if window[axis] != 1 else []
        terms += [_times(step, stride) for step in steps]
    for number, axis in enumerate(started):
        start = starts if len(started) == 1 else lax.index_in_dim(starts, number, -1)
        start = lax.reshape(lax.convert_element_type(start, np.int32), lead + ones)
        clamped = lax.min(lax.max(start, np.int32(0)), jnp.asarray(x.shape[axis] - window[axis], np.int32))
        inside.append(lax.eq(clamped, start))
        if axis in indexed:
            terms.append(_times(clamped, math.prod(x.shape[later] for later in indexed if later > axis)))
    index = reduce(lax.add, terms) if terms else np.int32(0)
    index = lax.broadcast_in_dim(index, (*lead, *(window[axis] for axis in indexed)), range(np.ndim(index)))
    shape = math.prod(x.shape[axis] for axis in indexed), *(x.shape[axis] for axis in whole)
    return _Rows(
        lax.reshape(lax.transpose(x, indexed + whole), shape), indexed + whole, index, reduce(lax.bitwise_and, inside)
    )


def _times(x: Array, factor: Any) -> Array:
    return x if factor == 1 else lax.mul(x, jnp.asarray(factor, np.int32))
