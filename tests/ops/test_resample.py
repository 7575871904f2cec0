from functools import partial

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec
from PIL import Image

from jaxdet.ops.resample import resample

IMAGE = np.random.default_rng(0).uniform(0, 255, (60, 80, 1)).astype(np.float32)


def test_a_window_that_overhangs_is_zero_outside_and_never_reads_the_padding(lowering_target):
    padded = np.pad(IMAGE, ((0, 4), (0, 4), (0, 0)), constant_values=np.nan)
    crop = jax.jit(partial(resample, shape=(20, 30)))(
        padded, np.int32([60, 80]), np.float32([50, 25]), np.float32([1, -1])
    )
    np.testing.assert_array_equal(crop, np.pad(IMAGE[50:, 24::-1], ((0, 10), (0, 5), (0, 0))))


@pytest.mark.parametrize("devices", [1, 4])
@pytest.mark.slow
def test_each_example_has_its_own_filter_width(devices, lowering_target):
    origins, steps = (
        np.float32([(0, 0), (3.5, 7.25), (10, 1), (0, 0)]),
        np.float32([(0.5, 1), (2, 3), (1.3, 7), (7, 1)]),
    )
    one = partial(resample, IMAGE, np.int32([60, 80]), shape=(8, 10), antialias=True)
    mesh, each = Mesh(np.array(jax.devices()[:devices]), "devices"), PartitionSpec("devices")
    views = jax.jit(jax.shard_map(jax.vmap(one), mesh=mesh, in_specs=each, out_specs=each))(origins, steps)
    for view, (y, x), (down, across) in zip(np.asarray(views), origins, steps, strict=True):
        box = (x, y, x + 10 * across, y + 8 * down)
        np.testing.assert_allclose(
            view[..., 0], Image.fromarray(IMAGE[..., 0]).resize((10, 8), Image.BILINEAR, box), atol=5e-3
        )
