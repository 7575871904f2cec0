import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdet.nn.levels import best_of_each_level, sum_focal_loss


@pytest.mark.parametrize("count", [7, 200])
def test_each_level_gives_its_highest_scores_with_ties_at_the_lower_index(count, lowering_target):
    rng = np.random.default_rng(0)
    scores = [np.float32(rng.integers(-9, 9, (row_count, 3))) for row_count in (60, 9, 2)]
    scores[1][2:] = -np.inf
    row_ids = [100 * level + np.arange(len(each)) for level, each in enumerate(scores)]

    actual = jax.jit(best_of_each_level, static_argnums=2)(row_ids, scores, count)

    orders = [np.argsort(-each.ravel(), stable=True)[:count] for each in scores]
    expected = [
        (ids[order // 3], each.ravel()[order], order % 3)
        for ids, each, order in zip(row_ids, scores, orders, strict=True)
    ]
    for column, parts in zip(actual, zip(*expected, strict=True), strict=True):
        np.testing.assert_array_equal(column, np.concatenate(parts))


def test_focal_loss_over_levels_equals_the_formula(lowering_target):
    rng = np.random.default_rng(0)
    logits, labels, included = rng.normal(size=(11, 3)), rng.integers(-1, 3, 11), rng.random(11) < 0.7
    levels = jnp.split(jnp.float32(logits), [6, 10])

    actual = sum_focal_loss(levels, jnp.array(labels), jnp.array(included), alpha=0.25, gamma=2.0)

    is_target = labels[:, None] == np.arange(3)
    probability = 1 / (1 + np.exp(np.where(is_target, -logits, logits)))
    expected = -np.where(is_target, 0.25, 0.75) * (1 - probability) ** 2 * np.log(probability)
    np.testing.assert_allclose(actual, expected[included].sum(), rtol=1e-5)
