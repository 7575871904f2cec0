"""Cases that can be worked out on paper. tests/blocks/test_torchvision.py has the random ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxdet import ops
from jaxdet.platforms import lowered_for
from tests.blocks.examples import random_boxes

COORDINATES = np.stack(np.meshgrid(np.arange(30) + 0.5, np.arange(20) + 0.5), axis=-1).astype(np.float32)


@pytest.mark.parametrize("sampling_ratio", [2, *(pytest.param(ratio, marks=pytest.mark.slow) for ratio in (3, None))])
def test_bins_of_a_ramp_hold_their_centres(sampling_ratio, lowering_target):
    boxes = np.float32([[4, 6, 52, 30], [11, 3, 12, 5.5], [np.nan] * 4])
    options = {"output_size": (2, 3), "spatial_scale": 0.5, "sampling_ratio": sampling_ratio, "aligned": True}
    pooled, backward = jax.vjp(lambda f: ops.roi_align(f, boxes, valid=[True, True, False], **options), COORDINATES)
    for (x0, y0, x1, y1), bins in zip(boxes[:2] / 2, np.asarray(pooled), strict=False):
        centres = np.meshgrid(np.linspace(x0, x1, 7)[1::2], np.linspace(y0, y1, 5)[1::2])
        assert_allclose(bins, np.stack(centres, axis=-1), rtol=1e-5)
    assert not np.asarray(pooled)[2].any()

    # The operator is linear, so its gradient is its transpose.
    weights = np.random.default_rng(0).random(pooled.shape, np.float32)
    assert_allclose(np.vdot(backward(weights)[0], COORDINATES), np.vdot(weights, pooled), rtol=1e-5)


@pytest.mark.slow
def test_a_huge_box_costs_no_more_than_the_map(lowering_target):
    boxes = [[0, 0, 3000, 2000], [-1e9, -1e9, 1e9, 1e9], [0, 0, np.inf, np.inf], [np.nan] * 4]
    options = {"output_size": 1, "spatial_scale": 1, "sampling_ratio": None, "aligned": True}
    pooled = np.ravel(ops.roi_align(np.ones((20, 30, 1)), boxes, **options))
    assert_allclose(pooled[:2], [21 * 31 / 6e6, 0], rtol=1e-4, atol=1e-12)
    assert np.isnan(pooled[3])


def test_max_pooling_of_negative_features():
    features = jnp.asarray(-COORDINATES, jnp.bfloat16)
    boxes, valid = [[2, 3, 9, 9], [40, 40, 50, 50], [2, 3, 9, 9]], [True, True, False]
    pooled = ops.roi_pool(features, boxes, output_size=1, spatial_scale=1, valid=valid)
    assert pooled.dtype == jnp.bfloat16
    assert np.reshape(pooled, (3, 2)).tolist() == [[-2.5, -3.5], [0, 0], [0, 0]]


@pytest.mark.slow
def test_whole_cells_are_the_same_in_a_batch():
    """With a reciprocal, seven sevenths of three cells come to just over three, and the last bin takes in a fourth."""
    pool = jax.vmap(lambda boxes: ops.roi_pool(COORDINATES, boxes, output_size=7, spatial_scale=1))
    pooled = jax.jit(pool)(np.float32([[[1, 0, 3, 2]], [[5, 4, 7, 6]]]))
    assert pooled[:, 0, -1, -1].tolist() == [[3.5, 2.5], [7.5, 6.5]]


@pytest.mark.slow
@pytest.mark.parametrize("sampling_ratio", [1, 2, 3, None])
def test_gpu_target_equals_cpu_target_on_a_padded_pyramid(sampling_ratio):
    rng = np.random.default_rng(0)
    pyramid = [rng.standard_normal((3, 200 // stride, 300 // stride, 2), np.float32) for stride in (4, 8)]
    boxes = np.stack([random_boxes(seed, 100) for seed in range(3)]) * 1.2 - 20  # some cross the edge of the map
    valid = rng.random((3, 100)) < [[0], [0.3], [1]]
    boxes[~valid] = np.nan
    output_gradient = rng.standard_normal((3, 100, 5, 4, 2), np.float32)
    options = {"output_size": (5, 4), "spatial_scales": (1 / 4, 1 / 8), "aligned": True, "canonical_size": 90}
    options |= {"sampling_ratio": sampling_ratio, "map_sizes": np.array([[44, 70], [22, 35]])}

    def pool_with_gradients(target):
        pool = jax.vmap(lambda maps, boxes, valid: ops.multilevel_roi_align(maps, boxes, valid=valid, **options))
        with lowered_for(target):
            pooled, backward = jax.vjp(lambda maps: pool(maps, boxes, valid), pyramid)
            return pooled, *backward(output_gradient)[0]

    for actual, expected in zip(pool_with_gradients("gpu"), pool_with_gradients("cpu"), strict=True):
        assert np.any(expected)
        assert_allclose(actual, expected, atol=1e-5, equal_nan=False)
