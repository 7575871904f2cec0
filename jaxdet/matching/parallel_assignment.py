"""The assignment solver's accelerator form, which augments along many shortest paths in each iteration.

Each column has a price, which is 0 while it is free, and a matched row holds its column of lowest cost plus price.
That invariant makes the matching optimal for its rows. A phase matches more rows and preserves the invariant:

1. Bellman-Ford relaxations of the whole matrix find each row's distance to the nearest free column.
2. Each column's price rises by its row's distance, so all shortest paths have zero reduced cost.
3. The paths form trees whose roots are free columns. Trees are disjoint, so each augments one of its unmatched rows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdet.ops.loops import most, true_first, varying_like
from jaxdet.ops.ranking import reduce_min_with_index

_RELAXATIONS_PER_ITERATION = 8  # each is one kernel; most phases of DETR's matching need no more
_SMALL_ROW_COUNT = 128


class _State(NamedTuple):
    column_of_row: Int[Array, "rows"]
    row_of_column: Int[Array, "columns"]
    prices: Float[Array, "columns"]
    distances: Float[Array, "rows"]  # to a free column, as far as this phase has relaxed them
    next_columns: Int[Array, "rows"]  # the first column on that path
    failed: Bool[Array, ""]


def solve_valid_rows(cost: Float[Array, "rows columns"], valid: Bool[Array, "rows"]) -> Int[Array, "rows"]:
    """Each valid row's column, or -1. There must be no more valid rows than columns.

    Problems with few valid rows are solved in a small matrix, so their cost does not follow the padding.
    """
    row_count, max_valid_count = len(valid), min(cost.shape)
    if row_count <= min(max_valid_count, _SMALL_ROW_COUNT):
        return solve_in_parallel(cost, valid)[0]
    order, valid_count = true_first(valid), valid.sum()
    columns, previous_size = jnp.full(row_count, -1, jnp.int32), 0
    for size in sorted({min(_SMALL_ROW_COUNT, max_valid_count), max_valid_count}):
        rows = order[:size]
        selected = valid[rows] & (previous_size < valid_count) & (valid_count <= size)
        columns, previous_size = columns.at[rows].max(solve_in_parallel(cost[rows], selected)[0]), size
    return columns


def solve_in_parallel(
    cost: Float[Array, "rows columns"], valid: Bool[Array, "rows"]
) -> tuple[Int[Array, "rows"], Int[Array, "columns"]]:
    """Each row's column and each column's row, or -1. All are -1 if some valid row cannot be matched."""
    row_count, column_count = cost.shape
    # A row that holds -inf has no finite reduced cost, so it fails like a row whose pairs are all forbidden.
    cost = jnp.where(jnp.isnan(cost), -jnp.inf, cost)

    def get_pending_rows(state: _State) -> Array:
        return valid & (state.column_of_row < 0) & ~state.failed

    initial = _State(
        column_of_row=jnp.full(row_count, -1, jnp.int32),
        row_of_column=jnp.full(column_count, -1, jnp.int32),
        prices=jnp.zeros(column_count, cost.dtype),
        distances=jnp.full(row_count, jnp.inf, cost.dtype),
        next_columns=jnp.zeros(row_count, jnp.int32),
        failed=jnp.array(False),
    )
    final = jax.lax.while_loop(
        lambda state: most(get_pending_rows(state)),
        lambda state: _run_iteration(cost, state, get_pending_rows(state)),
        varying_like(initial, cost, valid),
    )
    return jnp.where(final.failed, -1, final.column_of_row), jnp.where(final.failed, -1, final.row_of_column)


def _run_iteration(cost: Float[Array, "rows columns"], state: _State, pending: Bool[Array, "rows"]) -> _State:
    """Relaxes the distances, and ends the phase if they have converged. One loop thus serves phases of any length."""
    rows, columns = (jnp.arange(size, dtype=jnp.int32) for size in cost.shape)
    reduced_cost = cost + state.prices
    reduced_cost -= reduced_cost.min(axis=1, keepdims=True)
    reduced_cost = jnp.where(jnp.isnan(reduced_cost), jnp.inf, reduced_cost)

    def get_column_distances(distances: Array) -> Array:
        return jnp.where(state.row_of_column < 0, 0, _take(distances, jnp.maximum(state.row_of_column, 0)))

    distances, next_columns = state.distances, state.next_columns
    for _ in range(_RELAXATIONS_PER_ITERATION):
        relaxed, best_columns = reduce_min_with_index(reduced_cost + get_column_distances(distances), columns, axis=1)
        # Only a strict improvement changes a path, which keeps cycles of zero reduced cost out of the trees.
        improved = relaxed < distances
        distances, next_columns = relaxed, jnp.where(improved, best_columns, next_columns)

    # Longer distances affect no pending row. Capping them keeps prices small beside forbidden or very costly pairs.
    max_distance = distances.max(where=pending, initial=0)
    converged = ~(improved & (state.column_of_row >= 0) & (distances < max_distance)).any()
    augments = converged & (max_distance < jnp.inf)
    on_path = _find_augmenting_rows(next_columns, state.row_of_column, pending) & augments
    column_of_row = jnp.where(on_path, next_columns, state.column_of_row)
    return _State(
        column_of_row=column_of_row,
        row_of_column=jnp.where(column_of_row[:, None] == columns, rows[:, None], -1).max(axis=0),
        prices=state.prices + jnp.where(augments, jnp.minimum(get_column_distances(distances), max_distance), 0),
        distances=jnp.where(converged, jnp.inf, distances),
        next_columns=next_columns,
        failed=state.failed | (converged & ~augments),
    )


def _find_augmenting_rows(
    next_columns: Int[Array, "rows"], row_of_column: Int[Array, "columns"], pending: Bool[Array, "rows"]
) -> Bool[Array, "rows"]:
    """The rows on the path from each tree's first pending row to its root, by pointer doubling."""
    rows = jnp.arange(len(pending), dtype=jnp.int32)
    parents = _take(row_of_column, next_columns)
    ancestors, paths = jnp.where(parents < 0, rows, parents), rows[:, None] == rows
    for _ in range((len(rows) - 1).bit_length()):
        ancestors, paths = _take(ancestors, ancestors), paths | _take(paths, ancestors)
    roots = _take(next_columns, ancestors)
    is_first = pending & ~(pending & (rows < rows[:, None]) & (roots == roots[:, None])).any(axis=1)
    return (is_first[:, None] & paths).any(axis=0)


def _take(values: Array, indices: Array) -> Array:
    return values.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
