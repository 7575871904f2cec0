"""Whole detectors compute the same losses and gradients under every lowering target."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdet
from jaxdet import Batch, Objects, detectors
from jaxdet.config import load_config
from jaxdet.nn.lowering import lowered_for
from tests.exporting.models import random_variables

CLASS_COUNT = 3
FAMILY_NAMES = ("retinanet", "faster_rcnn", "mask_rcnn", "detr", "dfine", "yolov5")
CI_FAMILIES = ("retinanet",)
FAMILIES = [
    pytest.param(family, marks=pytest.mark.slow if family in CI_FAMILIES else pytest.mark.full)
    for family in FAMILY_NAMES
]


def create_batch(canvas_size, mask_size, dtype):
    """Two images with noise on their padding, different object counts, and one ignore region."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (2, canvas_size, canvas_size, 3), np.uint8)
    corners = rng.uniform(0, 14, (2, 6, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(8, 16, corners.shape)], axis=-1).astype(dtype)
    valid, ignore = np.arange(6) < np.array([[5], [2]]), np.arange(6) == np.array([[3], [-1]])
    objects = Objects(boxes, rng.integers(0, CLASS_COUNT, (2, 6), np.int32), valid, ignore)
    if mask_size:
        objects = replace(objects, masks=rng.random((2, 6, mask_size, mask_size)).round().astype(dtype), has_mask=valid)
    sizes, keys = np.int32([[64, 59], [31, 45]]) * canvas_size // 64, jax.random.split(jax.random.key(0), 2)
    return Batch(images, sizes, np.ones(2, bool), np.arange(2, dtype=np.int32), keys, objects)


def create_loss_function(family, canvas_size, dtype):
    """Returns `compute_loss`, and its arguments: random variables and a batch."""
    config = load_config(family, {"image_size": canvas_size}, shapes=True)
    module = detectors.build(config, num_classes=CLASS_COUNT, dtype=dtype)
    variables = jax.tree.map(lambda values: values.astype(dtype), random_variables(module))
    batch = create_batch(canvas_size, module.mask_side, dtype)

    def compute_loss(variables, batch):
        terms, updated = module.apply(variables, batch, method="loss", mutable=["batch_stats"])
        means = {name: total / jnp.maximum(count, 1) for name, (total, count) in terms.items()}
        return sum(means.values()), (means, updated)

    return compute_loss, variables, batch


def assert_targets_agree(function, arguments, tolerance):
    """`tolerance` is relative to each array's largest magnitude, or to 1e-3 if that is larger."""
    results = {}
    for target in ("cpu", "gpu", "tpu"):
        with lowered_for(target):
            results[target] = jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})(*arguments)
    for target in ("gpu", "tpu"):
        for (path, expected), actual in zip(
            jax.tree.leaves_with_path(results["cpu"]), jax.tree.leaves(results[target]), strict=True
        ):
            assert np.isfinite(expected).all()
            atol = tolerance * max(np.abs(expected).max(), 1e-3)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, err_msg=f"{target}: {path}")
    return results["cpu"]


@pytest.mark.parametrize("family", FAMILIES)
def test_losses_and_batch_statistics_agree_in_float32(family):
    # On a smaller canvas the last batch norms see six positions, which amplifies float32's rounding.
    compute_loss, variables, batch = create_loss_function(family, 192, jnp.float32)
    loss, _ = assert_targets_agree(compute_loss, [variables, batch], 1e-4)
    assert loss > 0


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_agree_in_float64(family):
    with jax.enable_x64():
        compute_loss, variables, batch = create_loss_function(family, 64, jnp.float64)

        def compute_gradients(variables, batch):
            return jax.grad(lambda params: compute_loss(variables | {"params": params}, batch)[0])(variables["params"])

        gradients = assert_targets_agree(compute_gradients, [variables, batch], 1e-6)
    assert np.mean([np.any(gradient) for gradient in jax.tree.leaves(gradients)]) > 0.7


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILY_NAMES)
def test_it_learns_the_shapes_under_the_gpu_target_in_bfloat16(family, tmp_path):
    with lowered_for("gpu"):
        run = jaxdet.train(family, workdir=tmp_path, overrides={"train.precision": "bfloat16"})
    assert run.metrics["AP50"] >= 0.6
