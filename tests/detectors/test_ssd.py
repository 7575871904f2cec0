"""SSD, SSDLite and RFBNet against the papers' definitions, worked in plain loops."""

import itertools
import re
from dataclasses import replace
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdet
from jaxdet import UserError
from jaxdet.config import load_config
from jaxdet.data.resize import ResizeRule
from jaxdet.detectors import Census, flatten, nest, variable_shapes
from jaxdet.inference import Model
from jaxdet.nn import Features, Mode
from jaxdet.nn.lowering import lowered_for
from jaxdet.nn.necks import rfb
from jaxdet.weights import initial_variables, vgg
from tests.blocks.examples import plain_iou, plain_nms
from tests.detectors.test_retinanet import BOXES, LABELS, batch_on

NARROW = {"ssd": 1, "rfbnet": 1, "ssdlite": 0.1}


def random_values(shapes):
    rng = np.random.default_rng(0)

    def random(path, shape):
        if len(shape) == 4:
            return rng.normal(0, 1.3 * np.prod(shape[:3]) ** -0.5, shape)
        return rng.uniform(0.5, 1.5, shape) if path.endswith(("var", "scale")) else rng.normal(0.1, 0.2, shape)

    return nest({path: random(path, each.shape).astype(np.float32) for path, each in shapes.items()})


def tiny_config(family, **fields):
    fields = {"backbone.width": NARROW[family], "neck.channels": 4, "candidates": 30, "max_detections": 25} | fields
    return load_config(f"{family}:shapes", {f"model.{name}": value for name, value in fields.items()})


@cache
def tiny(family):
    module = jaxdet.build(tiny_config(family), num_classes=2)
    return module, random_values(variable_shapes(module))


@partial(jax.jit, static_argnums=0)
def run(module, variables, batch):
    with lowered_for("portable"):  # the quickest to compile
        apply = partial(module.apply, variables)
        losses, _ = apply(batch, method="loss", mutable=["batch_stats"])
        found, _ = apply(batch.images, batch.size * batch.image_valid[:, None], True, mutable=["batch_stats"])
        return found, losses, apply(batch.images, batch.size, method="detect")


def predictions(found):
    logits = np.concatenate([found.logits[0], found.background[0]], axis=1).astype(float)
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True), found.deltas[0], found.anchors[0]


@pytest.mark.parametrize(
    ("name", "side", "count"), [("ssd", 300, 8732), ("ssd:ssd512", 512, 24564), ("rfbnet", 300, 11620)]
)
def test_the_numbers_of_default_boxes_are_the_published_ones(name, side, count):
    module = jaxdet.build(name, num_classes=20)
    images, size = np.zeros((1, side, side, 3), np.uint8), np.full((1, 2), side)
    with lowered_for("portable"):
        found, _ = jax.eval_shape(module.init_with_output, jax.random.key(0), images, size)
    assert found.logits.shape == (1, count, 20)


@pytest.mark.slow
def test_default_boxes_are_the_papers():
    module, variables = tiny("ssd")
    found = jax.device_get(run(module, variables, batch_on((64, 64)))[0])
    expected = []
    for level, (grid, spacing) in enumerate([((6, 8), (8, 8)), ((3, 4), (16, 16)), ((2, 2), (30, 22.5))]):
        scale, between = module.scales[level], np.sqrt(module.scales[level] * module.scales[level + 1])
        shapes = [(scale, 1), (between, 1), (scale, 2), (scale, 1 / 2)]
        for row, column, (side, ratio) in itertools.product(*map(range, grid), shapes):
            centre = np.array([column + 0.5, row + 0.5]) * spacing
            half = side * np.array([60 * ratio**0.5, 45 / ratio**0.5]) / 2
            expected.append([*centre - half, *centre + half])
    np.testing.assert_allclose(found.anchors[found.valid], expected, atol=1e-4)


def plain_loss(found, positive_iou):
    """The classification and box terms for `BOXES`, each with the number of positives."""
    chances, deltas, anchors = (each[found.valid[0]] for each in predictions(found))
    overlaps = plain_iou(anchors, BOXES)
    owners = {row: overlaps[row].argmax() for row in np.flatnonzero(overlaps.max(axis=1) >= positive_iou)}
    owners |= {overlaps[:, owner].argmax(): owner for owner in range(2)}

    entropy = misfit = 0
    for row, owner in owners.items():
        box, anchor = BOXES[owner], anchors[row]
        sides = anchor[2:] - anchor[:2]
        shift = (box[:2] + box[2:] - anchor[:2] - anchor[2:]) / 2 / sides
        error = np.abs(deltas[row] - [*shift / 0.1, *np.log((box[2:] - box[:2]) / sides) / 0.2])
        misfit += np.where(error < 1, error**2 / 2, error - 0.5).sum()
        entropy -= np.log(chances[row, LABELS[owner]])
    background = sorted(chances[row, -1] for row in range(len(anchors)) if row not in owners)
    entropy -= np.log(background[: 3 * len(owners)]).sum()
    return (entropy, len(owners)), (misfit, len(owners))


@pytest.mark.parametrize("family", ["ssd", pytest.param("rfbnet", marks=pytest.mark.full)])
@pytest.mark.slow
def test_the_loss_is_the_papers(family):
    found, losses, _ = jax.device_get(run(*tiny(family), batch_on((64, 64))))
    np.testing.assert_allclose([losses["classification"], losses["box"]], plain_loss(found, 0.5), rtol=1e-4)


def plain_decoding(found):
    chances, deltas, anchors = (each[found.valid[0]] for each in predictions(found))
    sides = anchors[:, 2:] - anchors[:, :2]
    centres, halves = anchors[:, :2] + sides * (0.5 + 0.1 * deltas[:, :2]), sides * np.exp(0.2 * deltas[:, 2:]) / 2
    return chances, np.hstack([centres - halves, centres + halves]).clip(0, [60, 45, 60, 45])


def test_detection_keeps_each_classs_best_candidates_and_suppresses():
    found, _, detections = jax.device_get(run(*tiny("ssd"), batch_on((64, 64))))
    chances, boxes = plain_decoding(found)
    rows, labels = np.argsort(-chances[:, :2], axis=0)[:30].ravel(), np.tile([0, 1], 30)
    kept = plain_nms(boxes[rows], chances[rows, labels], 0.45, labels)[:25]
    np.testing.assert_allclose(detections.scores[detections.valid], chances[rows, labels][kept], rtol=1e-4)
    np.testing.assert_allclose(detections.boxes[detections.valid], boxes[rows][kept], atol=1e-3)
    np.testing.assert_array_equal(detections.labels[detections.valid], labels[kept])


def fitted_detections(module, found, objects, size=(45, 60), steps=200):
    """The sure detections' labels, falling, and boxes, from the outputs that minimise the first image's loss."""

    @jax.jit
    def fitted(found, objects):
        def loss(outputs):
            return sum(module._image_loss(found._replace(**outputs), objects)[0].values())

        def descend(_, outputs):
            return jax.tree.map(lambda value, slope: value - slope, outputs, jax.grad(loss)(outputs))

        start = {name: 0 * getattr(found, name) for name in ("logits", "background", "deltas")}
        outputs = jax.lax.fori_loop(0, steps, descend, start)
        return module._image_detections(found._replace(**outputs), jnp.array(size))

    detections = jax.device_get(fitted(*jax.tree.map(lambda each: each[0], (found, objects))))
    sure = np.flatnonzero(detections.scores > 0.5)
    sure = sure[np.argsort(-detections.labels[sure])]
    return detections.labels[sure], detections.boxes[sure]


@pytest.mark.slow
def test_the_deltas_that_the_loss_asks_for_decode_to_the_objects():
    (module, variables), batch = tiny("ssd"), batch_on((64, 64))
    labels, boxes = fitted_detections(module, run(module, variables, batch)[0], batch.objects)
    np.testing.assert_array_equal(labels, LABELS)
    np.testing.assert_allclose(boxes, BOXES, atol=1e-3)


@pytest.mark.parametrize(
    "family", ["ssd", *(pytest.param(name, marks=pytest.mark.full) for name in ("ssdlite", "rfbnet"))]
)
@pytest.mark.slow
def test_neither_the_canvas_nor_a_filler_image_changes_the_results(family):
    _, losses, found = jax.device_get(run(*tiny(family), batch_on((64, 64))))
    _, padded_losses, padded = jax.device_get(run(*tiny(family), batch_on((75, 97), real=(True, False))))
    np.testing.assert_allclose(jax.tree.leaves(padded_losses), jax.tree.leaves(losses), rtol=1e-4)
    assert found.valid.sum() > 10
    np.testing.assert_allclose(padded.scores[:1], found.scores, atol=1e-5)
    np.testing.assert_allclose(padded.boxes[:1], found.boxes, atol=1e-2)


@pytest.mark.slow
def test_an_image_with_no_objects_is_trained_on_and_a_filler_keeps_gradients_finite():
    (module, variables), batch = tiny("ssd"), batch_on((64, 64), real=(True, False))
    batch = replace(batch, objects=replace(batch.objects, valid=~batch.objects.valid))
    with lowered_for("portable"):
        gradient = jax.grad(lambda *inputs: sum(total for total, _ in module.apply(*inputs, method="loss").values()))
        grads = flatten(jax.jit(gradient)(variables, batch))
    assert all(np.isfinite(each).all() for each in grads.values())
    assert sum(grads[f"params/heads_{level}/background/bias"].sum() for level in range(3)) < 0


@pytest.mark.parametrize(
    ("branches", "stride", "layout"),
    [
        (rfb.RFB, 2, [("1x1/2", 2), ("1x1 3x3/2", 3), ("1x1 3x3 3x3/2", 5)]),
        (rfb.RFB_S, 1, [("1x1", 1), ("1x1 3x1", 3), ("1x1 1x3", 3), ("1x1 1x3 3x1", 5)]),
    ],
)
def test_a_receptive_field_block_is_the_papers_figure(branches, stride, layout):
    block, pixels = rfb.ReceptiveFieldBlock(branches, 6, stride), np.random.default_rng(0).normal(size=(13, 12, 16))
    x = Features.whole(jnp.asarray(pixels[None]))
    variables = random_values(flatten(jax.eval_shape(lambda x: block.init(jax.random.key(0), x, Mode()), x)))

    def layer(x, name, window, dilation=1):
        params, statistics = variables["params"][name], variables["batch_stats"][name]["norm"]
        rows, columns, step = int(window[0]), int(window[2]), 2 if window.endswith("/2") else 1
        assert params["conv"]["kernel"].shape[:2] == (rows, columns)
        padded = np.pad(x, [(rows // 2 * dilation,) * 2, (columns // 2 * dilation,) * 2, (0, 0)])
        y = sum(
            padded[i * dilation :, j * dilation :][: x.shape[0], : x.shape[1]] @ params["conv"]["kernel"][i, j]
            for i, j in np.ndindex(rows, columns)
        )[::step, ::step]
        return (y - statistics["mean"]) / np.sqrt(statistics["var"] + 1e-5) * params["norm"]["scale"] + params["norm"][
            "bias"
        ]

    ends = []
    for number, (windows, dilation) in enumerate(layout):
        y = pixels
        for depth, window in enumerate(windows.split(), 1):
            y = layer(y, f"branch{number}_{depth}", window).clip(0)
        ends.append(layer(y, f"branch{number}_dilated", "3x3", dilation))
    expected = (layer(np.concatenate(ends, axis=-1), "mix", "1x1") + layer(pixels, "shortcut", f"1x1/{stride}")).clip(0)
    ours = jax.jit(lambda variables, x: block.apply(variables, x, Mode()))(variables, x)
    np.testing.assert_allclose(ours.values[0], expected, atol=1e-4)


@pytest.mark.full
def test_fine_tuning_keeps_the_background_and_the_classes_that_share_a_name():
    module, variables = tiny("ssd")
    init, config = Model(module, variables, ResizeRule(64, 64, True), ("cat", "dog"), (0, 1)), tiny_config("ssd")
    new = initial_variables(jaxdet.build(config, num_classes=3), config, class_names=["dog", "ox", "fox"], init=init)
    for level, leaf in itertools.product(range(3), ("kernel", "bias")):
        old_head, new_head = (each["params"][f"heads_{level}"] for each in (variables, new))
        np.testing.assert_array_equal(new_head["classes"][leaf][..., 0::3], old_head["classes"][leaf][..., 1::2])
        np.testing.assert_array_equal(new_head["background"][leaf], old_head["background"][leaf])


@pytest.mark.parametrize("names", [("pre_logits.fc1", "pre_logits.fc2"), ("classifier.0", "classifier.3")])
def test_fc6_and_fc7_are_cut_from_the_classifier(names):
    fc6, fc7, bias = np.arange(8 * 2 * 49).reshape(8, 2, 7, 7), np.arange(64).reshape(8, 8, 1, 1), np.arange(8)
    stored = (fc6, fc7) if names[0].startswith("pre") else (fc6.reshape(8, -1), fc7.reshape(8, -1))
    state = {
        f"{n}.{leaf}": a for n, w in zip(names, stored, strict=True) for leaf, a in (("weight", w), ("bias", bias))
    }
    cut = vgg.derived(state, ["fc6.weight", "fc7.weight"])
    np.testing.assert_array_equal(cut["fc6.weight"], fc6[np.ix_([0, 4], [0, 1], [0, 3, 6], [0, 3, 6])])
    np.testing.assert_array_equal(cut["fc7.weight"], fc7[np.ix_([0, 4], [0, 4], [0], [0])])
    assert cut["fc7.bias"].tolist() == [0, 4] and not vgg.derived(state, ["features.0.weight"])


@pytest.mark.parametrize(
    ("family", "frozen", "trained"),
    [
        ("ssd", ["conv1_1/kernel", "conv3_3/bias"], ["conv4_1/kernel", "fc6/kernel"]),
        ("ssdlite", ["stem/conv/kernel", "stage1_1_expand/conv/kernel", "last/norm/bias"], ["stage2_0_squeeze/bias"]),
    ],
)
def test_the_small_recipes_freeze_the_first_stages(family, frozen, trained):
    module = jaxdet.build(f"{family}:small", num_classes=2)
    groups = [module.parameter_group(f"backbone/{path}") for path in frozen + trained]
    assert groups == ["frozen"] * len(frozen) + ["backbone"] * len(trained)


def test_limits_rise_for_dense_images():
    module = jaxdet.build("ssd", num_classes=2)
    assert module.fitted_to(Census(93)) == module
    dense = module.fitted_to(Census(1500))
    assert min(dense.max_detections, dense.candidates) >= 1500


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"scales": "0.2,0.4"}, "model.scales is (0.2, 0.4); it must be 4 numbers"),
        ({"boxes_per_cell": "4,4,5"}, "it must be numbers from [2, 4, 6]"),
        ({"strides": "8,0"}, "model.strides is (8, 0)"),
        ({"pixel_mean": "0.5,0.5"}, "it must be three numbers"),
        ({"neck.channels": "4,4"}, "one number for each of model.neck's 4 maps"),
        ({"neck.halvings": 0}, "the image is too small for model.neck"),
    ],
)
def test_a_mistake_is_named(fields, message):
    module = jaxdet.build(tiny_config("ssd", **fields), num_classes=2)
    with pytest.raises(UserError, match=re.escape(message)), lowered_for("portable"):
        jax.eval_shape(module.init, jax.random.key(0), np.zeros((1, 32, 32, 3)), np.full((1, 2), 32))


@pytest.mark.peer
@pytest.mark.full
@pytest.mark.parametrize("family", ["ssdlite", "ssd"])
def test_the_imagenet_backbones_give_timms_features(family, peer):
    config = load_config(f"{family}:small")
    module = jaxdet.build(config, num_classes=2)
    variables = {name: tree["backbone"] for name, tree in initial_variables(module, config, class_names="ab").items()}
    pixels = np.random.default_rng(0).integers(0, 256, (1, 64, 96, 3), np.uint8)

    @jax.jit
    def features(variables, pixels, size):
        x = Features.from_images(
            pixels, size, dtype="float32", mean=module.pixel_mean, deviation=module.pixel_deviation
        )
        with lowered_for("portable"):
            return module.backbone.apply(variables, x, Mode())[3].values

    ours = np.asarray(features(variables, pixels, np.array([[64, 96]])))
    ours = ours.reshape(1, 2, 2, 3, 2, -1).max(axis=(2, 4)) if family == "ssd" else ours  # timm's VGG ends with a pool
    theirs = peer("timm_backbone", (config.backbone_weights.removeprefix("timm/"), pixels))
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * theirs.max())
