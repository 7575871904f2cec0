import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxdet import ops


def plain_pool(features, gradient, edge, size):
    pooled, pulled = np.zeros_like(features), np.zeros_like(features)
    for y, x, channel in np.ndindex(*size, features.shape[2]):
        farthest_first = {
            "top": [(row, x) for row in reversed(range(y, size[0]))],
            "left": [(y, column) for column in reversed(range(x, size[1]))],
            "bottom": [(row, x) for row in range(y + 1)],
            "right": [(y, column) for column in range(x + 1)],
        }[edge]
        winner = max(farthest_first, key=features[..., channel].__getitem__)
        pooled[y, x, channel] = features[*winner, channel]
        pulled[*winner, channel] += gradient[y, x, channel]
    return pooled, pulled


@pytest.mark.slow
def test_corner_pooling_and_its_gradient_equal_a_plain_loop(lowering_target):
    """The values are often tied, most are negative, and the padding holds NaN."""
    rng, size, edges = np.random.default_rng(0), (6, 5), ("top", "left", "bottom", "right")
    features, gradient = np.float32(rng.integers(-5, 3, (2, 7, 7, 3)))
    features[size[0] :] = features[:, size[1] :] = np.nan

    def both(features, edge):
        pooled, pull = jax.vjp(lambda x: ops.corner_pool.__wrapped__(x, edge=edge, map_size=jnp.array(size)), features)
        return pooled, *pull(gradient)

    results = jax.jit(lambda features: [both(features, edge) for edge in edges])(features)
    assert_array_equal(results, [plain_pool(features, gradient, edge, size) for edge in edges])


def test_a_nan_reaches_every_cell_that_sees_it():
    pooled = ops.corner_pool([[[1], [np.nan], [3], [2]]], edge="right")
    assert_array_equal(pooled.ravel(), [1, np.nan, np.nan, np.nan])
