"""FCOS against the paper's definitions, worked in plain loops."""

import itertools

import jax
import numpy as np
import pytest

import jaxdet
from jaxdet import Batch, ops
from jaxdet.config import load_config
from jaxdet.detectors import nest, variable_shapes

# The middle three compete for cells, and the last is a crowd.
BOXES = np.float32([[2, 3, 59, 44], [9, 9, 39, 39], [21, 13, 43, 35], [19, 11, 45, 37], [46, 0, 60, 18]])
LABELS, REACH = np.array([1, 1, 0, 1, 0]), 2.5


@pytest.fixture(scope="module")
def run():
    fields = {"backbone.depth": 10, "backbone.width": 2, "neck.channels": 4, "neck.max_level": 5, "head_depth": 0}
    config = load_config("fcos", {f"model.{name}": value for name, value in (fields | {"reach": REACH}).items()})
    module, rng = jaxdet.build(config, num_classes=2), np.random.default_rng(0)

    def random(path, shape):
        if len(shape) == 4:
            return rng.normal(0, np.prod(shape[:3]) ** -0.5, shape)
        return rng.uniform(0.5, 1.5, shape) if "var" in path or "scale" in path else rng.normal(0.5, 0.2, shape)

    variables = nest({path: np.float32(random(path, like.shape)) for path, like in variable_shapes(module).items()})
    images = rng.integers(0, 256, (2, 96, 64, 3), np.uint8)
    objects = ops.batch_objects([BOXES] * 2, [LABELS] * 2, ignore=[np.arange(5) == 4] * 2, capacity=6)
    # One 45x60 image on a larger canvas of noise, beside a filler.
    batch = Batch(images, np.tile([45, 60], (2, 1)), np.array([True, False]), np.arange(2), None, objects)

    def everything(variables, batch):
        inputs = variables, batch.images, batch.size
        losses = module.apply(variables, batch, method="loss")
        return module.apply(*inputs), losses, module.apply(*inputs, method="detect")

    levels, losses, found = jax.device_get(jax.jit(everything)(variables, batch))
    cells = [
        (
            stride,
            (np.array([column, row]) + 0.5) * stride,
            *(part[0, row * 64 // stride + column] for part in level[:3]),
        )
        for stride, level in zip((8, 16, 32), levels, strict=True)
        for row, column in itertools.product(range(64 // stride), repeat=2)
    ]
    return cells, losses, found


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def area(box):
    return np.prod(np.maximum(box[2:] - box[:2], 0))


def shared(a, b):
    return area(np.r_[np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:])])


def wanted_by(box, stride, point):
    distances = np.r_[point - box[:2], box[2:] - point]
    least, most = {8: (0, 8 * REACH), 16: (8 * REACH, 16 * REACH), 32: (16 * REACH, np.inf)}[stride]
    near = np.abs(point - (box[:2] + box[2:]) / 2).max() < 1.5 * stride
    return near and distances.min() > 0 and least < distances.max() < most


@pytest.mark.slow
def test_the_losses_are_the_papers(run):
    cells, losses, _ = run
    focal = misfit = entropy = weight = 0
    positives, contested, skipped = [], 0, 0
    for stride, point, logits, distances, centreness in cells:
        wanting = [number for number in range(4) if wanted_by(BOXES[number], stride, point)]
        contested += len(wanting) > 1
        own = min(wanting, key=lambda number: area(BOXES[number]), default=None)
        if own is None and shared(np.r_[point - stride / 2, point + stride / 2], BOXES[4]) >= stride**2 / 2:
            skipped += 1
            continue
        for label, p in enumerate(sigmoid(logits)):
            alpha, right = (0.25, p) if own is not None and label == LABELS[own] else (0.75, 1 - p)
            focal -= alpha * (1 - right) ** 2 * np.log(right)
        if own is not None:
            box, guess = BOXES[own], np.r_[point - distances[:2], point + distances[2:]]
            (left, top), (right, bottom) = point - box[:2], box[2:] - point
            central = np.sqrt(min(left, right) / max(left, right) * min(top, bottom) / max(top, bottom))
            union = area(box) + area(guess) - shared(box, guess)
            hull = area(np.r_[np.minimum(box[:2], guess[:2]), np.maximum(box[2:], guess[2:])])
            misfit += central * (2 - shared(box, guess) / union - union / hull)
            entropy -= central * np.log(sigmoid(centreness[0])) + (1 - central) * np.log(sigmoid(-centreness[0]))
            weight += central
            positives.append(stride)
    assert contested and skipped and set(positives) == {8, 16, 32}
    np.testing.assert_allclose(losses["classification"], (focal, len(positives)), rtol=1e-4)
    np.testing.assert_allclose(losses["box"], (misfit, weight), rtol=1e-4)
    np.testing.assert_allclose(losses["centreness"], (entropy, len(positives)), rtol=1e-4)


@pytest.mark.slow
def test_each_detection_is_a_cells_box_scored_by_class_and_centreness(run):
    cells, _, found = run
    scored = [
        [*np.clip(np.r_[point - distances[:2], point + distances[2:]], 0, [60, 45, 60, 45]), score, label]
        for _, point, logits, distances, centreness in cells
        for label, score in enumerate(np.sqrt(sigmoid(logits) * sigmoid(centreness)))
    ]
    ours = np.c_[found.boxes[0], found.scores[0], found.labels[0]][found.valid[0]]
    assert len(ours) > 20 and ours[0, 4] == pytest.approx(max(row[4] for row in scored))
    assert np.abs(ours[:, None] - scored).max(axis=2).min(axis=1).max() < 1e-4
