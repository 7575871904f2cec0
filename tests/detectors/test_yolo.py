"""The YOLOs as whole detectors, and the layers that only they have."""

import re
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdet
from jaxdet import Batch, UserError, matching, ops
from jaxdet.config import load_config
from jaxdet.detectors import Census, nest, variable_shapes
from jaxdet.nn import Features
from jaxdet.nn.dropout import drop_block, dropout
from jaxdet.nn.yolo import layers
from jaxdet.nn.yolo.stacks import pooling_pyramid

SMALLEST = {
    "yolov1": {"backbone.max_stages": 1, "head_channels": (4,), "head_strides": (2,), "hidden": 8, "local": 2},
    "yolov2": {"backbone.max_stages": 2, "channels": 4, "head_depth": 0, "passthrough_order": "adjacent"},
    "yolov4": {"backbone.blocks": (1, 1, 1), "channels": 8, "drop_block": 0.0},
    "yolov5": {"backbone.blocks": (1, 1, 1), "channels": 16},
}


def built(name, fields=(), num_classes=2):
    return jaxdet.build(load_config(name, {f"model.{k}": v for k, v in dict(fields).items()}), num_classes=num_classes)


def batch_on(canvas, real):
    """One 32x60 image with two objects, repeated, on a canvas of noise."""
    count = len(real)
    images = np.random.default_rng(1).integers(0, 256, (count, *canvas, 3), np.uint8)
    images[:, :32, :60] = np.random.default_rng(2).integers(0, 256, (32, 60, 3))
    objects = ops.batch_objects([[[4, 6, 40, 30], [30, 10, 60, 32]]] * count, [[1, 0]] * count, capacity=3)
    keys = jax.vmap(jax.random.key)(np.zeros(count, np.uint32))
    return Batch(images, np.tile([32, 60], (count, 1)), np.array(real), np.arange(count), keys, objects)


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n == "yolov1" else pytest.mark.full) for n in SMALLEST])
@pytest.mark.slow
def test_padding_and_filler_change_nothing_and_no_objects_is_finite(name):
    module, rng = built(f"{name}:shapes", SMALLEST[name] | {"backbone.width": 1 / 16}), np.random.default_rng(0)

    def random(shape):
        return rng.normal(0, np.prod(shape[:-1]) ** -0.5, shape) if len(shape) > 1 else rng.uniform(0.2, 0.6, shape)

    variables = nest({path: random(like.shape).astype(np.float32) for path, like in variable_shapes(module).items()})

    @jax.jit
    def run(batch):
        def total(params):
            terms, _ = module.apply(variables | {"params": params}, batch, method="loss", mutable=["batch_stats"])
            return sum(total / jnp.maximum(count, 1) for total, count in terms.values())

        found = module.apply(variables, batch.images[:1], batch.size[:1], method="detect")
        return *jax.value_and_grad(total)(variables["params"]), found.scores, found.boxes[0, 0]

    plain, padded = batch_on((32, 64), [True]), batch_on((64, 96), [True, False])
    loss, grads, *found = jax.device_get(run(plain))
    padded_loss, padded_grads, *padded_found = jax.device_get(run(padded))
    assert padded_loss == pytest.approx(loss, rel=1e-4)
    flat = partial(jax.tree.reduce, np.append)
    assert np.linalg.norm(flat(padded_grads) - flat(grads)) < 5e-3 * np.linalg.norm(flat(grads))
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-3), padded_found, found)

    objects = replace(plain.objects, valid=plain.objects.valid & False, boxes=plain.objects.boxes * np.nan)
    assert np.isfinite(flat(run(replace(plain, objects=objects))[:2])).all()


@pytest.mark.parametrize("match", [matching.match_by_shape, matching.match_by_ratio])
def test_1500_objects_all_get_an_anchor(match):
    corners = 8 * np.indices((50, 30)).reshape(2, -1).T + 1
    objects = ops.pad_objects(np.hstack([corners, corners + 5]), np.zeros(1500, int), capacity=1600)
    matches = match(np.float32([[6, 6], [90, 90]]), objects, grid_shape=(30, 50), stride=8)
    assert set(np.asarray(matches.index)[np.asarray(matches.positive)].tolist()) == set(range(1500))


def test_the_data_sets_the_anchors_and_limits_but_a_model_keeps_its_anchors():
    module, sizes = built("yolov2"), np.array([[10.0, 20], [30, 30], [80, 40], [100, 200], [300, 300]])
    fitted = module.fitted_to(Census(1500, np.repeat(sizes, 7, axis=0)))
    assert fitted.anchors == tuple(sizes.ravel())
    assert min(fitted.max_detections, fitted.candidates) >= 1500
    assert module.fitted_to(Census(3)) == module
    assert built("yolov3").fitted_to(Census(3, sizes)) == built("yolov3")
    assert "model.side" in built("yolov1").shortfall(50)


@pytest.mark.parametrize(("size", "millions"), [("n", 1.9), ("s", 7.2), ("m", 21.2), ("l", 46.5), ("x", 86.7)])
@pytest.mark.slow
def test_yolov5_has_its_published_sizes(size, millions):
    shapes = variable_shapes(built(f"yolov5:{size}", num_classes=80))
    count = sum(like.size for path, like in shapes.items() if path.startswith("params"))
    assert count / 1e6 == pytest.approx(millions, abs=0.07)


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("yolov2", {"anchors": (1.0, 2.0, 3.0)}, "give a width and a height"),
        ("yolov2", {"backbone.max_stages": 1}, "needs 2 maps"),
        ("yolov3", {"scales": 2}, "9 pairs; 2 scales of 3 take 3 to 6"),
        ("yolov4", {"centre_scales": (1.1,)}, "one number for each of the 3 scales"),
        ("yolov5", {"object_weights": (1.0,)}, "one number for each of the 3 scales"),
        ("yolov5", {"max_ratio": 5}, "at most 4"),
        ("yolov1", {"head_strides": (1,)}, "one number for each layer"),
        ("yolov1", {"dropout": 1}, "less than 1"),
    ],
)
def test_a_bad_setting_is_named(name, fields, message):
    with pytest.raises(UserError, match=re.escape(message)):
        variable_shapes(built(f"{name}:shapes", fields))


def test_mish_and_its_gradient():
    x = np.array([-100, -5, -0.3, 0, 0.7, 9, 14.9, 16, 100])
    factor = np.tanh(np.logaddexp(0, x))
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(layers.mish)))(jnp.float32(x))
    np.testing.assert_allclose(values, x * factor, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(slopes, factor + x * (1 - factor**2) / (1 + np.exp(-x)), atol=1e-5)


def test_layers_that_move_cells():
    values = np.random.default_rng(0).normal(size=(1, 14, 16, 4)).astype(np.float32)

    @jax.jit
    def run(x):
        return pooling_pyramid(x).values, layers.reorganise(x, 2, "adjacent").values, layers.average_to(x, 2).values

    pooled, passed, averaged = jax.device_get(run(Features.whole(jnp.array(values))))
    for row, column in ((0, 0), (6, 7), (13, 9)):
        windows = [values[0, max(row - r, 0) : row + r + 1, max(column - r, 0) : column + r + 1] for r in (6, 4, 2, 0)]
        np.testing.assert_array_equal(pooled[0, row, column], np.ravel([each.max(axis=(0, 1)) for each in windows]))
    np.testing.assert_array_equal(passed[0, 3, 5], values[0, 6:8, 10:12].ravel())
    np.testing.assert_allclose(averaged[0, 1, 0], values[0, 7:, :8].mean(axis=(0, 1)), atol=1e-6)


@pytest.mark.slow
def test_dropout_keeps_the_mean_and_drop_block_removes_whole_squares():
    @jax.jit
    def run(keys):
        ones = Features.whole(jnp.ones((2, 30, 30, 32)))
        return dropout(ones.values, keys, rate=0.3), drop_block(ones, keys, rate=0.1, side=3).values

    single, blocks = jax.device_get(run(jax.random.split(jax.random.key(0))))
    assert ((single == 0).mean(), single.mean()) == pytest.approx((0.3, 1), abs=0.01)
    assert ((blocks == 0).mean(), blocks.mean()) == pytest.approx((0.1, 1), abs=0.015)
    assert (blocks[0] != blocks[1]).any()
    windows = partial(np.lib.stride_tricks.sliding_window_view, window_shape=(3, 3), axis=(1, 2))
    in_a_square = windows(windows(blocks == 0).all(axis=(4, 5))).any(axis=(4, 5))
    np.testing.assert_array_equal(in_a_square, blocks[:, 2:-2, 2:-2] == 0)
