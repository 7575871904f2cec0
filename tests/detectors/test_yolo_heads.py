"""Each YOLO's assignment, loss and decoding, against plain loops over the papers' definitions."""

import itertools
import math
from functools import partial

import jax
import numpy as np
import pytest
from scipy.special import expit, logit, softmax

from jaxdet import ops
from jaxdet.nn.yolo.logistic_heads import AnchorHead, NeighbourHead
from jaxdet.nn.yolo.outputs import Predictions
from jaxdet.nn.yolo.squared_heads import CellHead, RegionHead
from tests.blocks.examples import plain_iou

ROWS, COLUMNS, CLASSES = 4, 5, 3
STRIDE = np.array([12.0, 10.0])  # across, then down
FRAME = STRIDE * (COLUMNS, ROWS)
ANCHORS = np.array([[4.0, 5.0], [12.0, 16.0], [26.0, 18.0]])
FLAT = tuple(ANCHORS.ravel().tolist())
# The second and third share a cell and an anchor. The fourth suits the smallest anchor, and the last is a crowd.
BOXES = np.array([[1, 2, 28, 21], [33, 17, 46, 35], [35, 19, 46, 34], [50, 1, 55, 6], [0, 24, 30, 40]], np.float32)
LABELS = [2, 0, 1, 1, 0]
OBJECTS = ops.pad_objects(BOXES, LABELS, ignore=[False] * 4 + [True], capacity=7)
PLACES = list(itertools.product(range(ROWS), range(COLUMNS), range(2)))

WEIGHTS = {"box_weight": 1.5, "object_weight": 3.0, "class_weight": 0.7}
SQUARED = WEIGHTS | {"no_object_weight": 0.5}
HEADS = {
    "v1": CellHead(**SQUARED),
    "v2": RegionHead(anchors=FLAT[2:], ignore_iou=0.3, rescore=True, settling_steps=5, **SQUARED),
    "v3": AnchorHead(anchors=FLAT, mask=(1, 2), ignore_iou=0.3, **WEIGHTS),
    "v4": AnchorHead(
        anchors=FLAT, mask=(1, 2), ignore_iou=0.3, centre_scale=1.2, match_iou=0.213, box_loss="ciou", **WEIGHTS
    ),
    "v5": NeighbourHead(anchors=FLAT, mask=(1, 2), **WEIGHTS),
}


def predictions(version, seed=0):
    rng, grid = np.random.default_rng(seed), (ROWS, COLUMNS, 2)
    draw = partial(rng.normal, 0.45, 0.2) if version == "v1" else partial(rng.normal, 0, 0.6)
    arrays = draw((*grid, 4)), draw(grid), draw((ROWS, COLUMNS, 1 if version == "v1" else 2, CLASSES))
    geometry = np.ones((ROWS, COLUMNS, 1), bool), np.float32(STRIDE[::-1]), np.int32(FRAME[::-1])
    return Predictions(*(array.astype(np.float32) for array in arrays), *geometry)


@partial(jax.jit, static_argnums=0)
def run(head, found, step=0):
    slope = jax.grad(lambda offsets: head.loss(found._replace(offsets=offsets), OBJECTS, step).box)(found.offsets)
    return head.boxes(found), head.scores(found), head.loss(found, OBJECTS, step), slope


def plain_box(version, t, row, column, anchor):
    scale = {"v4": 1.2, "v5": 2}.get(version, 1)
    within = t[:2] if version == "v1" else scale * expit(t[:2]) - (scale - 1) / 2
    growth = (2 * expit(t[2:])) ** 2 if version == "v5" else np.exp(t[2:])
    sides = t[2:] ** 2 * FRAME if version == "v1" else ANCHORS[anchor + 1] * growth
    centre = (np.array([column, row]) + within) * STRIDE
    return np.concatenate([centre - sides / 2, centre + sides / 2])


def iou(a, b):
    return plain_iou([a], [b]).item()


def centre_and_sides(box):
    return (box[:2] + box[2:]) / 2, box[2:] - box[:2]


def plain_assignment(version, found, boxes):
    """The object of each positive row, column and anchor."""
    claims = []
    for number, box in enumerate(BOXES[:4]):
        centre, sides = centre_and_sides(box)
        (column, row), within = (centre // STRIDE).astype(int), centre / STRIDE % 1
        fits = [iou([0, 0, *sides], [0, 0, *anchor]) for anchor in ANCHORS]
        for anchor in range(2):
            best = anchor == np.argmax(fits[1:]) if version == "v2" else anchor + 1 == np.argmax(fits)
            ratio = max(*(sides / ANCHORS[anchor + 1]), *(ANCHORS[anchor + 1] / sides))
            if version == "v1":
                claims.append(((sides.prod(),), (row, column, anchor), number))
            elif version == "v5" and ratio < 4:
                across, down = np.where(within < 0.5, -1, 1)
                for y, x in ((row, column), (row, column + across), (row + down, column)):
                    claims.append((((y, x) == (row, column), -ratio), (y, x, anchor), number))
            elif version != "v5" and (best or (version == "v4" and fits[anchor + 1] > 0.213)):
                claims.append(((best, fits[anchor + 1]), (row, column, anchor), number))
    owners = {place: number for _, place, number in sorted(claims) if place in PLACES}
    if version != "v1":
        return owners

    def merit(place):
        centre, sides = centre_and_sides(BOXES[owners[place]])
        distance = np.linalg.norm(found.offsets[place] - [*(centre / STRIDE % 1), *np.sqrt(sides / FRAME)])
        return iou(boxes[place], BOXES[owners[place]]), -distance

    return {place: owners[place] for place in owners if merit(place) > merit((*place[:2], 1 - place[2]))}


def cross_entropy(logits, targets):
    return -np.sum(targets * np.log(expit(logits)) + (1 - targets) * np.log(1 - expit(logits)))


def complete_iou_loss(a, b):
    (centre, sides), (other_centre, other_sides) = centre_and_sides(a), centre_and_sides(b)
    diagonal = np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2])
    v = 4 / math.pi**2 * (math.atan2(*sides) - math.atan2(*other_sides)) ** 2
    return 1 - iou(a, b) + np.sum((centre - other_centre) ** 2) / np.sum(diagonal**2) + v**2 / (1 - iou(a, b) + v)


def plain_positive(version, t, objectness, classes, box, number, anchor):
    centre, sides = centre_and_sides(BOXES[number])
    within, wanted, overlap = centre / STRIDE % 1, np.eye(CLASSES)[LABELS[number]], iou(box, BOXES[number])
    if version == "v1":
        coded = [*within, *np.sqrt(sides / FRAME)]
        return np.array([np.sum((t - coded) ** 2), (objectness - overlap) ** 2, np.sum((classes - wanted) ** 2)]) / 2
    growth = np.sum((t[2:] - np.log(sides / ANCHORS[anchor + 1])) ** 2) / 2
    if version == "v2":
        misfit = np.sum((expit(t[:2]) - within) ** 2) / 2 + growth
        return np.array([misfit, (expit(objectness) - overlap) ** 2 / 2, -np.log(softmax(classes) @ wanted)])
    misfit = (2 - np.prod(sides / FRAME)) * (cross_entropy(t[:2], within) + growth)
    misfit = misfit if version == "v3" else complete_iou_loss(box, BOXES[number])
    present = cross_entropy(objectness, overlap if version == "v5" else 1)
    return np.array([misfit, present, cross_entropy(classes, wanted)])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("version", HEADS)
@pytest.mark.slow
def test_decoding_and_loss_equal_a_plain_loop(version, seed):
    found, step = predictions(version, seed), 4 * seed
    boxes, scores, terms, _ = jax.device_get(run(HEADS[version], found, step))
    owners, totals, spared = plain_assignment(version, found, boxes), np.zeros(3), 0
    for place in PLACES:
        t, objectness = found.offsets[place].astype(float), float(found.objectness[place])
        box, classes = plain_box(version, t, *place), found.classes[(*place[:2], 0) if version == "v1" else place]
        np.testing.assert_allclose(boxes[place], box, atol=1e-4)
        chances = {"v1": classes.clip(0, 1), "v2": softmax(classes)}.get(version, expit(classes))
        confidence = np.clip(objectness, 0, 1) if version == "v1" else expit(objectness)
        np.testing.assert_allclose(scores[place], confidence * chances, atol=1e-6)

        if place in owners:
            totals += plain_positive(version, t, objectness, classes, box, owners[place], place[2]) * [1.5, 3, 0.7]
            continue
        if version == "v2" and step < 5:
            totals[0] += 0.01 * (np.sum((expit(t[:2]) - 0.5) ** 2) + np.sum(t[2:] ** 2)) / 2
        in_crowd = np.prod((np.minimum(box[2:], BOXES[4, 2:]) - np.maximum(box[:2], BOXES[4, :2])).clip(0))
        near = version in ("v2", "v3", "v4") and max(iou(box, other) for other in BOXES[:4]) >= 0.3
        if near or in_crowd >= np.prod(box[2:] - box[:2]) / 2:
            spared += 1
        elif version in ("v1", "v2"):
            totals[1] += 0.5 * (objectness if version == "v1" else expit(objectness)) ** 2 / 2
        else:
            totals[1] += 3 * cross_entropy(objectness, 0)
    assert spared > 0
    assert terms.positives == len(owners) >= 2
    np.testing.assert_allclose(terms[:3], totals, rtol=2e-5)


@pytest.mark.parametrize("version", HEADS)
def test_the_training_targets_decode_to_the_objects(version):
    found = predictions(version)
    owners = plain_assignment(version, found, np.asarray(run(HEADS[version], found, 9)[0]))
    for (row, column, anchor), number in owners.items():
        centre, sides = centre_and_sides(BOXES[number])
        within, scale = centre / STRIDE - (column, row), {"v4": 1.2, "v5": 2}.get(version, 1)
        growth = sides / ANCHORS[anchor + 1]
        coded = [*logit((within - 0.5) / scale + 0.5), *(logit(growth**0.5 / 2) if version == "v5" else np.log(growth))]
        found.offsets[row, column, anchor] = [*within, *np.sqrt(sides / FRAME)] if version == "v1" else coded

    boxes, _, terms, slope = jax.device_get(run(HEADS[version], found, 9))
    for place, number in owners.items():
        np.testing.assert_allclose(boxes[place], BOXES[number], atol=1e-4)
    # YOLOv3's cross entropy has its least value there, which is not zero.
    assert (np.abs(slope).max() if version == "v3" else terms.box) < 1e-4
