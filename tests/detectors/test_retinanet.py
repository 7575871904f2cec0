"""RetinaNet against the paper's definitions, worked in plain loops."""

import itertools
from functools import partial

import jax
import numpy as np
import pytest

import jaxdet
from jaxdet import Batch, Objects
from jaxdet.config import load_config
from jaxdet.detectors import Census, nest, variable_shapes

BOXES, LABELS = np.array([[4, 6, 40, 36], [30, 20, 60, 44]], np.float32), np.array([1, 0])


@pytest.fixture(scope="module")
def model():
    fields = {"backbone.depth": 10, "backbone.width": 2, "neck.channels": 4, "head_depth": 1}
    module = jaxdet.build(load_config("retinanet", {f"model.{k}": v for k, v in fields.items()}), num_classes=2)
    rng = np.random.default_rng(0)

    def random(path, shape):
        if len(shape) == 4:
            return rng.normal(0, np.prod(shape[:3]) ** -0.5, shape)
        return rng.uniform(0.5, 1.5, shape) if path.endswith(("var", "scale")) else rng.normal(0.1, 0.2, shape)

    return module, nest({path: random(path, s.shape).astype(np.float32) for path, s in variable_shapes(module).items()})


def batch_on(canvas, real=(True,)):
    """One 45x60 image with two objects, repeated, on a canvas of noise."""
    count = len(real)
    images = np.random.default_rng(1).integers(0, 256, (count, *canvas, 3), np.uint8)
    images[:, :45, :60] = np.random.default_rng(2).integers(0, 256, (45, 60, 3))
    valid = np.ones((count, 2), bool)
    objects = Objects(np.tile(BOXES, (count, 1, 1)), np.tile(LABELS, (count, 1)), valid, ~valid)
    return Batch(images, np.tile([45, 60], (count, 1)), np.array(real), np.arange(count), None, objects)


@partial(jax.jit, static_argnums=0)
def run(module, variables, batch):
    apply = partial(module.apply, variables)
    return (
        apply(batch.images, batch.size),
        apply(batch, method="loss"),
        apply(batch.images, batch.size, method="detect"),
    )


def iou(a, b):
    overlap = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return overlap / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - overlap)


@pytest.mark.slow
def test_anchors_and_losses_are_the_papers(model):
    levels, losses, _ = jax.device_get(run(*model, batch_on((64, 64))))
    logits, deltas, ours = (np.concatenate([level[part][0] for level in levels]) for part in range(3))

    anchors = []
    for stride in (8, 16, 32, 64, 128):
        cells = range(-(-64 // stride))
        for row, column, ratio, third in itertools.product(cells, cells, (0.5, 1, 2), range(3)):
            half = 2 * stride * 2 ** (third / 3) * np.array([ratio**-0.5, ratio**0.5])
            centre = (np.array([column, row]) + 0.5) * stride
            anchors.append(np.concatenate([centre - half, centre + half]))
    np.testing.assert_allclose(ours, anchors, atol=1e-3)

    overlaps = np.array([[iou(anchor, box) for box in BOXES] for anchor in anchors])
    assert overlaps.max(axis=0).min() > 0.5  # so no object needs its best anchor rescued
    focal = misfit = 0
    for anchor, overlap, logit, delta in zip(anchors, overlaps, logits, deltas, strict=True):
        positive, box = overlap.max() >= 0.5, BOXES[overlap.argmax()]
        if positive or overlap.max() < 0.4:
            for label, p in enumerate(1 / (1 + np.exp(-logit))):
                alpha, right = (0.25, p) if positive and label == LABELS[overlap.argmax()] else (0.75, 1 - p)
                focal -= alpha * (1 - right) ** 2 * np.log(right)
        if positive:
            sides = anchor[2:] - anchor[:2]
            shift = (box[:2] + box[2:] - anchor[:2] - anchor[2:]) / 2 / sides
            error = np.abs(delta - [*shift, *np.log((box[2:] - box[:2]) / sides)])
            misfit += np.where(error < 1 / 9, 4.5 * error**2, error - 1 / 18).sum()
    positives = (overlaps.max(axis=1) >= 0.5).sum()
    np.testing.assert_allclose(losses["classification"], (focal, positives), rtol=1e-4)
    np.testing.assert_allclose(losses["box"], (misfit, positives), rtol=1e-4)


@pytest.mark.slow
def test_neither_the_canvas_nor_a_filler_image_changes_the_results(model):
    _, losses, found = jax.device_get(run(*model, batch_on((64, 64))))
    _, padded_losses, padded = jax.device_get(run(*model, batch_on((96, 160), real=(True, False))))
    np.testing.assert_allclose(jax.tree.leaves(padded_losses), jax.tree.leaves(losses), rtol=1e-5)
    assert found.valid.sum() > 20
    np.testing.assert_allclose(padded.scores[:1], found.scores, atol=1e-5)
    np.testing.assert_allclose(padded.boxes[:1], found.boxes, atol=1e-2)


def test_the_stem_the_first_stage_and_batch_norm_are_frozen(model):
    expected = {
        "backbone/stem_conv/kernel": "frozen",
        "backbone/stage1_0_1_conv/kernel": "frozen",
        "backbone/stage2_0_1_conv/kernel": "backbone",
        "backbone/stage4_0_1_norm/scale": "frozen",
        "neck/p3/kernel": "head",
        "classifier/output/bias": "head",
    }
    assert {path: model[0].parameter_group(path) for path in expected} == expected


def test_limits_rise_for_dense_images(model):
    assert model[0].fitted_to(Census(93)).max_detections == 100
    assert model[0].fitted_to(Census(1500)).max_detections >= 1500
