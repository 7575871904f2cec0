import jax
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from jaxdet import matching

KINDS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "tied": lambda rng, shape: rng.integers(3, size=shape),
    "constant": lambda rng, shape: np.ones(shape),
    "products": lambda rng, shape: np.outer(rng.permutation(shape[0]), rng.permutation(shape[1])),  # long paths
    "large costs": lambda rng, shape: np.where(rng.random(shape) < 0.3, 1e9, rng.random(shape)),
    "forbidden": lambda rng, shape: np.where(rng.random(shape) < 0.3, np.inf, rng.random(shape)),
}
solve = jax.jit(jax.vmap(lambda cost, valid: matching.hungarian(cost, valid=valid)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "shape", [(20, 45), *(pytest.param(shape, marks=pytest.mark.slow) for shape in [(30, 30), (45, 20)])]
)
def test_cost_is_optimal(shape, kind, lowering_target):
    rng = np.random.default_rng(0)
    costs = np.float32([KINDS[kind](rng, shape) for _ in range(40)])
    masks = rng.random((40, shape[0])) < np.linspace(0, 1.3, 40)[:, None]
    costs[~masks] = np.nan
    for cost, valid, query in zip(np.float64(costs), masks, np.asarray(solve(costs, masks)), strict=True):
        matched = query >= 0
        assert not matched[~valid].any()
        assert len(set(query[matched])) == matched.sum() == min(valid.sum(), shape[1])
        least = cost[valid][linear_sum_assignment(cost[valid])].sum()
        assert cost[matched, query[matched]].sum() == pytest.approx(least, abs=1e-5)


@pytest.mark.parametrize("shape", [(20, 45), pytest.param((45, 20), marks=pytest.mark.slow)])
def test_a_fault_ends_the_solver_and_shows(shape, lowering_target):
    costs = np.random.default_rng(0).random((40, *shape), np.float32)
    costs[0, 3, 4], costs[1, 19, 0], costs[2, 0, 7], costs[3], costs[4] = np.nan, -np.inf, -np.nan, np.inf, np.nan
    costs[5, 1:, 1:] = np.inf
    unmatched = (np.asarray(solve(costs, np.ones((40, shape[0]), bool))) == -1).all(axis=1)
    assert unmatched.tolist() == [True] * 6 + [False] * 34


def test_equal_costs_give_each_target_the_first_free_query(lowering_target):
    valid = np.tile(np.arange(20) % 3 > 0, (40, 1))
    expected = np.where(valid, valid.cumsum(axis=1) - 1, -1)
    np.testing.assert_array_equal(solve(np.ones((40, 20, 45), np.float32), valid), expected)


@pytest.mark.slow
def test_valid_counts_on_both_sides_of_the_small_matrix_size_are_solved(lowering_target):
    rng = np.random.default_rng(0)
    costs = rng.random((4, 200, 150), np.float32)
    masks = np.stack([rng.permutation(200) < count for count in (5, 128, 129, 160)])
    for cost, valid, actual in zip(costs, masks, np.asarray(solve(costs, masks)), strict=True):
        rows, columns = linear_sum_assignment(cost[valid])
        expected = np.full(200, -1)
        expected[np.flatnonzero(valid)[rows]] = columns
        np.testing.assert_array_equal(actual, expected)
