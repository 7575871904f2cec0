"""The exact solver for one-to-one assignment."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdet.matching.parallel_assignment import solve_in_parallel, solve_valid_rows
from jaxdet.ops.arguments import building_block
from jaxdet.ops.loops import fold_rows, varying_like
from jaxdet.platforms import is_accelerator_target


@building_block
def hungarian(
    cost: Float[Array, "targets queries"], *, valid: Bool[Array, "targets"] | None = None
) -> Int[Array, "targets"]:
    """Each `valid` target's query in the assignment of least total cost, and -1 where it has none.

    With more targets than queries, every query is used. The work follows the number of valid targets, and the other
    rows may hold anything. `+inf` forbids a pair. Where SciPy would raise, for NaN or `-inf` in a valid row or for
    forbidden pairs that leave no full assignment, every target gets -1.

    >>> matching.hungarian([[1, 2, 9], [1, 8, 9], [0, 0, 0]], valid=[True, True, False]).tolist()
    [1, 0, -1]
    """
    targets, queries = cost.shape
    if cost.size == 0:
        return jnp.full(targets, -1, jnp.int32)
    cost = jax.lax.stop_gradient(cost)
    valid = jnp.ones(targets, bool) if valid is None else valid
    solve = solve_in_parallel if is_accelerator_target() else _solve
    solve_rows = solve_valid_rows if is_accelerator_target() else lambda cost, valid: _solve(cost, valid)[0]
    if targets <= queries:
        return solve_rows(cost, valid)
    # The solver gives every row a column, so the shorter side must be the rows. The solve that is not needed has none.
    tall = valid.sum() > queries
    transposed = solve(jnp.where(valid, cost.T, jnp.inf), jnp.full(queries, tall))[1]
    return jnp.where(tall, transposed, solve_rows(cost, valid & ~tall))


class _Solution(NamedTuple):
    column_of: Array
    row_of: Array
    price: Array  # each column's dual variable; a matched row's follows from its pair being tight
    failed: Array


class _Search(NamedTuple):
    """Dijkstra's search from a new row to a free column, over costs less prices."""

    distance: Array
    came_from: Array
    settled: Array
    column: Array  # the nearest one that is not settled
    nearest: Array  # its distance; not finite if the search has failed


def _solve(cost: Array, wanted: Array) -> tuple[Array, Array]:
    """Shortest augmenting paths (Jonker and Volgenant, 1987), one for each wanted row."""
    rows, columns = cost.shape
    unmatched = jnp.full(rows, -1, jnp.int32), jnp.full(columns, -1, jnp.int32)
    start = varying_like(_Solution(*unmatched, jnp.zeros(columns, cost.dtype), jnp.array(False)), cost, wanted)
    solution = fold_rows(lambda old, row, real: _add_row(cost, old, row[0], real[0]), start, wanted, chunk=1)
    return jnp.where(solution.failed, -1, solution.column_of), jnp.where(solution.failed, -1, solution.row_of)


def _add_row(cost: Array, old: _Solution, new_row: Array, real: Array) -> _Solution:
    index = jnp.arange(cost.shape[1], dtype=jnp.int32)
    free = old.row_of < 0

    def survey(distance: Array, came_from: Array, settled: Array) -> _Search:
        remaining = jnp.where(settled, jnp.inf, distance)
        nearest = jnp.where(jnp.isnan(remaining), -jnp.inf, remaining).min()
        # Among equals a free column ends the search soonest.
        rank = jnp.where(remaining == nearest, jnp.where(free, index, index + len(index)), 2 * len(index))
        return _Search(distance, came_from, settled, rank.min() % len(index), nearest)

    def extend(search: _Search) -> _Search:
        row, settled = old.row_of[search.column], search.settled | (index == search.column)
        reduced = cost[row] - old.price
        through = search.nearest + (reduced - reduced[search.column])
        shorter = ~settled & (through < search.distance)
        return survey(jnp.where(shorter, through, search.distance), jnp.where(shorter, row, search.came_from), settled)

    def alive(search: _Search) -> Array:
        return real & jnp.isfinite(search.nearest)

    start = survey(cost[new_row] - old.price, jnp.full_like(index, new_row), jnp.zeros_like(free))
    search = jax.lax.while_loop(lambda s: alive(s) & ~free[s.column], extend, varying_like(start, old))

    def flip(path: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        column, column_of, row_of = path
        row = search.came_from[column]
        return column_of[row], column_of.at[row].set(column), row_of.at[column].set(row)

    end = jnp.where(alive(search), search.column, -1)
    _, column_of, row_of = jax.lax.while_loop(lambda path: path[0] >= 0, flip, (end, old.column_of, old.row_of))
    price = old.price + jnp.where(search.settled, search.distance - search.nearest, 0)
    return _Solution(column_of, row_of, price, old.failed | (real & ~alive(search)))
