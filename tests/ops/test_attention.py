import itertools
import math

import jax
import numpy as np
import pytest

from jaxdet import UserError, ops

SHAPES, SAMPLES = ((3, 5), (2, 1), (1, 2)), (3, 0, 2)
RNG = np.random.default_rng(0)
# Some samples lie partly or wholly off their map.
ARRAYS = RNG.normal(size=(19, 2, 3)), RNG.uniform(-0.4, 1.4, (6, 2, 5, 2)), RNG.normal(size=(6, 2, 5))


def plain(values, locations, attention):
    levels, result = np.split(values, np.cumsum([h * w for h, w in SHAPES])[:-1]), np.zeros((6, 2, 3))
    for query, head, sample in np.ndindex(attention.shape):
        level = np.repeat(range(len(SHAPES)), SAMPLES)[sample]
        height, width = SHAPES[level]
        x, y = locations[query, head, sample] * (width, height)
        for row, column in itertools.product(range(height), range(width)):
            share = math.prod(max(1 - abs(gap), 0) for gap in (x - column - 0.5, y - row - 0.5))
            result[query, head] += attention[query, head, sample] * share * levels[level][row * width + column, head]
    return result


def test_values_and_gradients_equal_a_plain_loop(lowering_target):
    result, backward = jax.vjp(
        lambda *arrays: ops.deformable_attention(*arrays, level_shapes=SHAPES, level_samples=SAMPLES), *ARRAYS
    )
    np.testing.assert_allclose(result, plain(*ARRAYS), atol=1e-5)
    incoming = RNG.normal(size=result.shape).astype(np.float32)
    for place, gradient in enumerate(backward(incoming)):
        for step in RNG.normal(0, 1e-7, (4, *gradient.shape)):
            moved = [array + step if n == place else array for n, array in enumerate(ARRAYS)]
            change = np.vdot(plain(*moved) - plain(*ARRAYS), incoming)
            assert np.vdot(np.asarray(gradient), step) == pytest.approx(change, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "value"),
    [("level_shapes", ((3, 5), (2, 2), (1, 2))), ("level_shapes", ((19,),)), ("level_samples", (3, 2))],
)
def test_levels_that_do_not_fit_are_named(name, value):
    with pytest.raises(UserError, match=name):
        ops.deformable_attention(*ARRAYS, **{"level_shapes": SHAPES, "level_samples": SAMPLES, name: value})


def test_gradients_of_bfloat16_values_accumulate_in_float32(lowering_target):
    locations, attention = np.full((1000, 1, 1, 2), 0.5), np.ones((1000, 1, 1))

    def compute_total(values):
        return ops.deformable_attention(values, locations, attention, level_shapes=((1, 1),), level_samples=(1,)).sum()

    assert jax.grad(compute_total)(np.ones((1, 1, 1), jax.numpy.bfloat16)).item() == 1000  # bfloat16 stalls at 256
