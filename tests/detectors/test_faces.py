"""FaceBoxes and DSFD against the papers' definitions, worked in plain loops."""

import itertools
import re
from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdet
from jaxdet import UserError, ops
from jaxdet.config import load_config
from jaxdet.detectors import Census, flatten, variable_shapes
from jaxdet.nn import Features, Mode
from jaxdet.nn.backbones.rapid import RapidLayers
from jaxdet.nn.lowering import lowered_for
from jaxdet.nn.multibox.heads import Head
from jaxdet.nn.necks.enhance import FeatureEnhance
from jaxdet.nn.necks.inception import Inception
from tests.blocks.examples import plain_iou, plain_nms
from tests.detectors.test_retinanet import BOXES, LABELS, batch_on
from tests.detectors.test_ssd import fitted_detections, plain_decoding, plain_loss, random_values, run

TINY = {
    "faceboxes": {
        "backbone.first_filters": 2,
        "backbone.second_filters": 2,
        "neck.branch_channels": 2,
        "neck.depth": 0,
    },
    "dsfd": {"backbone.width": 2, "neck.channels": 4, "neck.extra_channels": 2, "first_weight": 0.5},
}
FAMILIES = ["faceboxes", pytest.param("dsfd", marks=pytest.mark.full)]


def tiny_module(family, **fields):
    fields = TINY[family] | {"candidates": 40, "max_detections": 25} | fields
    return jaxdet.build(load_config(f"{family}:shapes", {f"model.{k}": v for k, v in fields.items()}), num_classes=2)


@cache
def tiny(family):
    module = tiny_module(family, least_side=20) if family == "faceboxes" else tiny_module(family)
    with lowered_for("portable"):
        return module, random_values(variable_shapes(module))


@cache
def outputs(family):
    return jax.device_get(run(*tiny(family), batch_on((64, 64))))


def grid(stride):
    """The cells over the 45x60 image."""
    return itertools.product(range(0, 45, stride), range(0, 60, stride))


@pytest.mark.slow
def test_faceboxes_tiles_its_two_smallest_anchors_four_times_and_twice_each_way():
    expected = []
    for stride, kinds in ((32, [(32, 4), (64, 2), (128, 1)]), (64, [(256, 1)]), (128, [(512, 1)])):
        for (top, left), (side, count) in itertools.product(grid(stride), kinds):
            for row, column in itertools.product(range(count), repeat=2):
                x, y = left + (column + 0.5) * stride / count, top + (row + 0.5) * stride / count
                expected.append([x - side / 2, y - side / 2, x + side / 2, y + side / 2])
    found = outputs("faceboxes")[0]
    np.testing.assert_array_equal(found.anchors[found.valid], expected)


@pytest.mark.full
def test_dsfds_first_shot_has_anchors_of_half_the_size():
    for shot, sizes in zip(outputs("dsfd")[0], [(8, 16, 32, 64, 128), (16, 32, 64, 128, 256)], strict=True):
        expected = []
        for stride, size in zip((4, 8, 16, 32, 64), sizes, strict=True):
            for top, left in grid(stride):
                centre, half = np.array([left, top]) + stride / 2, size * np.array([1.5**-0.5, 1.5**0.5]) / 2
                expected.append([*centre - half, *centre + half])
        np.testing.assert_allclose(shot.anchors[shot.valid], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "side", "count"),
    [("faceboxes", 1024, 21_824), pytest.param("dsfd:vgg16", 640, 34_125, marks=pytest.mark.full)],
)
def test_the_numbers_of_anchors_are_the_published_ones(name, side, count):
    images, size = np.zeros((1, side, side, 3), np.uint8), np.full((1, 2), side)
    with lowered_for("portable"):
        found, _ = jax.eval_shape(jaxdet.build(name, num_classes=1).init_with_output, jax.random.key(0), images, size)
    assert getattr(found, "second", found).logits.shape == (1, count, 1)


@pytest.mark.slow
def test_faceboxes_loss_is_the_papers():
    found, losses, _ = outputs("faceboxes")
    np.testing.assert_allclose([losses["classification"], losses["box"]], plain_loss(found, 0.35), rtol=1e-4)


def test_faceboxes_does_not_train_on_a_face_under_20_pixels():
    batch = batch_on((64, 64))

    def positives(height):
        objects = replace(batch.objects, boxes=np.float32([[BOXES[0], [30, 20, 60, 20 + height]]]))
        return run(*tiny("faceboxes"), replace(batch, objects=objects))[1]["box"][1]

    found = outputs("faceboxes")[0]
    assert positives(19.9) == (plain_iou(found.anchors[found.valid], BOXES[:1]) >= 0.35).sum() < positives(20)


@pytest.mark.full
def test_dsfds_loss_is_the_sum_of_two_shots_that_are_matched_apart():
    (first, second), losses, _ = outputs("dsfd")
    for prefix, shot, weight in (("first_", first, 0.5), ("", second, 1)):
        ours = [losses[f"{prefix}classification"], losses[f"{prefix}box"]]
        np.testing.assert_allclose(ours, np.multiply(plain_loss(shot, 0.4), [weight, 1]), rtol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_detection_keeps_the_best_candidates_of_all_classes_and_says_that_it_left_some_out(family):
    (module, variables), batch, detections = tiny(family), batch_on((64, 64)), outputs(family)[2]
    with lowered_for("portable"):  # again, as batch norm makes prediction differ from training
        found = jax.device_get(jax.jit(module.apply)(variables, batch.images, batch.size))
    found = getattr(found, "second", found)
    chances, boxes = plain_decoding(found)
    rows, labels = np.divmod(np.argsort(-chances[:, :2].ravel())[:40], 2)
    kept = plain_nms(boxes[rows], chances[rows, labels], 0.3, labels)[:25]
    np.testing.assert_allclose(detections.scores[detections.valid], chances[rows, labels][kept], rtol=1e-4)
    np.testing.assert_allclose(detections.boxes[detections.valid], boxes[rows][kept], atol=1e-3)
    assert detections.labels[detections.valid].tolist() == labels[kept].tolist() and detections.overflow.all()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_the_outputs_that_the_loss_asks_for_decode_to_the_objects(family):
    found = outputs(family)[0]
    labels, boxes = fitted_detections(tiny(family)[0], getattr(found, "second", found), batch_on((64, 64)).objects)
    np.testing.assert_array_equal(labels, LABELS)
    np.testing.assert_allclose(boxes, BOXES, atol=1e-3)


@pytest.mark.full
@pytest.mark.parametrize("family", TINY)
def test_a_crowd_of_700_is_decoded_whole_with_the_default_limits(family):
    module = jaxdet.build(family, num_classes=1)
    corners = np.indices((28, 25)).reshape(2, -1).T * 36.0 + 5
    faces = np.float32(np.c_[corners, corners + np.array([26, 31])])
    images, size = np.zeros((1, 928, 1024, 3), np.uint8), np.array([[928, 1024]])
    network, variables = tiny(family)
    with lowered_for("portable"):
        found = jax.jit(network.apply)(variables, images, size)
    found = getattr(found, "second", found)
    objects = jax.tree.map(lambda each: each[None], ops.pad_objects(faces, [0] * 700, capacity=700))
    module = module.clone(least_negatives=found.valid.size)
    _, boxes = fitted_detections(module, found._replace(logits=found.logits[..., :1]), objects, size[0], steps=10)
    assert len(boxes) == 700 and plain_iou(faces, boxes).max(axis=1).min() > 0.999
    assert module.fitted_to(Census(1968)).max_detections >= 1968


@pytest.mark.full
@pytest.mark.parametrize("family", TINY)
def test_neither_the_canvas_nor_a_filler_image_changes_the_results(family):
    _, losses, found = outputs(family)
    _, padded_losses, padded = jax.device_get(run(*tiny(family), batch_on((139, 171), real=(True, False))))
    np.testing.assert_allclose(jax.tree.leaves(padded_losses), jax.tree.leaves(losses), rtol=1e-4)
    assert found.valid.sum() > 2
    np.testing.assert_allclose(padded.scores[:1], found.scores, atol=1e-5)
    np.testing.assert_allclose(padded.boxes[:1], found.boxes, atol=1e-2)


def applied(block, *inputs):
    """A block's random variables, and its output for maps that are given as arrays."""

    def arguments():
        return [Features.whole(jnp.asarray(x[None])) if isinstance(x, np.ndarray) else x for x in inputs]

    variables = random_values(flatten(jax.eval_shape(lambda: block.init(jax.random.key(0), *arguments()))))
    return variables, jax.jit(lambda variables: block.apply(variables, *arguments()))(variables)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def taps(x, side, stride=1, dilation=1, fill=0):
    padded = np.pad(x, [(side // 2 * dilation,) * 2] * 2 + [(0, 0)], constant_values=fill)
    return [
        padded[i * dilation :, j * dilation :][: x.shape[0] : stride, : x.shape[1] : stride]
        for i, j in np.ndindex(side, side)
    ]


def conv(x, params, stride=1, dilation=1):
    kernel = params["kernel"]
    pairs = zip(taps(x, len(kernel), stride, dilation), kernel.reshape(-1, *kernel.shape[2:]), strict=True)
    return sum(seen @ weights for seen, weights in pairs) + params.get("bias", 0)


def norm_relu(x, params, statistics):
    return ((x - statistics["mean"]) / np.sqrt(statistics["var"] + 1e-5) * params["scale"] + params["bias"]).clip(0)


def test_the_rapid_layers_are_the_papers_figure():
    x = noise(70, 90, 3)
    variables, maps = applied(RapidLayers(3, 4), x, Mode())
    params, statistics = variables["params"], variables["batch_stats"]
    for number, side, stride in ((1, 7, 4), (2, 5, 2)):
        assert len(params[f"conv{number}"]["kernel"]) == side
        x = conv(x, params[f"conv{number}"], stride)
        x = norm_relu(np.concatenate([x, -x], axis=-1), params[f"norm{number}"], statistics[f"norm{number}"])
        x = np.max(taps(x, 3, 2, fill=-np.inf), axis=0)
    np.testing.assert_allclose(maps[-1].values[0], x, atol=1e-4)


def test_an_inception_module_is_the_papers_figure():
    x = noise(5, 6, 8)
    variables, ours = applied(Inception(4), x, Mode())
    params, statistics = variables["params"], variables["batch_stats"]

    def layers(x, *names):
        for name in names:
            x = norm_relu(conv(x, params[name]["conv"]), params[name]["norm"], statistics[name]["norm"])
        return x

    pooled = conv(np.mean(taps(x, 3), axis=0), params["pooled_conv"])
    pooled = norm_relu(pooled, params["pooled_norm"], statistics["pooled_norm"])
    ends = [layers(x, "point0"), pooled, layers(x, "near0", "near1"), layers(x, "far0", "far1", "far2")]
    np.testing.assert_allclose(ours.values[0], np.concatenate(ends, axis=-1), atol=1e-4)


def test_a_feature_enhance_module_is_the_papers_figure():
    x, above = noise(9, 10, 4), noise(5, 5, 3)
    variables, ours = applied(FeatureEnhance(6, 3), x, above)
    params = variables["params"]
    product = conv(x, params["own"]) * conv(above, params["above"]).repeat(2, axis=0).repeat(2, axis=1)[:9]
    ends = np.split(product, 3, axis=-1)
    for branch, layer in ((1, 1), (2, 1), (2, 2), (3, 1), (3, 2), (3, 3)):
        ends[branch - 1] = conv(ends[branch - 1], params[f"branch{branch}_{layer}"], dilation=3).clip(0)
    np.testing.assert_allclose(ours.values[0], np.concatenate(ends, axis=-1), atol=1e-4)


def test_max_out_takes_the_largest_of_the_background_logits():
    x = noise(3, 4, 2)
    variables, (_, background, _) = applied(Head(1, 2, backgrounds=3), x, Mode())
    logits = conv(x, variables["params"]["background"]).reshape(12, 3)
    np.testing.assert_allclose(background[0, :, 0], logits.max(axis=1), atol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_fine_tuning_knows_every_class_filter(family):
    module, variables = tiny(family)
    assert {f"params/{path}" for path in module.class_parameters} == {p for p in flatten(variables) if "/classes/" in p}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"backbone.dilate_last": True}, "DSFD needs a backbone with maps at strides 4 to 32"),
        ({"neck.channels": 2}, "model.neck needs 3 or more `channels`"),
    ],
)
def test_a_mistake_is_named(fields, message):
    with pytest.raises(UserError, match=re.escape(message)), lowered_for("portable"):
        variable_shapes(tiny_module("dsfd", **fields))
