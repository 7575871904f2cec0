"""EAST against the paper's definitions, worked in plain loops, and its decoder on its own targets."""

import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose

from jaxdet import UserError, matching, ops
from jaxdet.data import open_dataset
from jaxdet.detectors.east import EAST, Maps
from jaxdet.metrics.columns import Predictions, Truth
from jaxdet.metrics.icdar import icdar_scores
from tests.blocks.examples import plain_corners

# A large word, a small one across it, a thin one, a steep one, and an ignored region that holds the thin one.
WORDS = np.array([[30, 21, 50, 25, 0.3], [33, 20, 26, 13, -0.5], [25, 53, 30, 5, 0], [66, 30, 41, 15, 1.3]])
WORDS = np.vstack([WORDS, [27, 54, 45, 15, 0.1]])
LABELS, IGNORE, SHAPE = np.array([0, 1, 1, 0, 0]), np.arange(5) == 4, (16, 20)


def objects_of(quads, labels, ignore, capacity):
    boxes = np.concatenate([quads.min(axis=1), quads.max(axis=1)], axis=1)
    padded = np.pad(np.float32(quads), ((0, capacity - len(quads)), (0, 0), (0, 0)))
    return replace(ops.pad_objects(boxes, labels, ignore=ignore, capacity=capacity), quads=padded)


def plain_target(point):
    """The word that a cell is positive for, its distances to that word's edges, and the word's angle."""
    for row in np.argsort(WORDS[:4, 2] * WORDS[:4, 3]):
        x, y, width, height, angle = WORDS[row]
        outline = shapely.Polygon(plain_corners(WORDS)[row])
        if outline.buffer(-min(0.3 * height, (height - 4) / 2), join_style="mitre").contains(point):
            upright = [x, y, width, height, angle] if angle < np.pi / 4 else [x, y, height, width, angle - np.pi / 2]
            corners = plain_corners([upright])[0]
            return row, [shapely.LineString(corners[[i - 1, i]]).distance(point) for i in range(4)], upright[4]
    return None


@pytest.mark.slow
def test_the_losses_equal_a_plain_loop():
    rng = np.random.default_rng(0)
    logits, geometry = rng.normal(size=(*SHAPE, 2)), rng.uniform([1, 1, 1, 1, -1], [20, 20, 20, 20, 1], (*SHAPE, 5))
    valid = np.arange(SHAPE[1]) < np.full((SHAPE[0], 1), 18)
    module = EAST(num_classes=2, entropy_weight=3.0, dice_weight=0.5, geometry_weight=2.0)
    maps, objects = Maps(logits, geometry, valid, 4), objects_of(plain_corners(WORDS), LABELS, IGNORE, 7)
    terms = jax.jit(module.image_loss)(maps, objects)

    box, turn, scored, words = [], [], [], set()
    for row, column in itertools.product(range(SHAPE[0]), range(18)):
        point, (*predicted, angle) = shapely.Point(4 * column + 2, 4 * row + 2), geometry[row, column]
        if target := plain_target(point):
            areas = [(left + right) * (top + bottom) for left, top, right, bottom in (predicted, target[1])]
            left, top, right, bottom = np.minimum(predicted, target[1])
            shared = (left + right) * (top + bottom)
            box.append(-np.log(shared / (sum(areas) - shared)))
            turn.append(1 - np.cos(angle - target[2]))
            words.add(target[0])
        if target or not shapely.Polygon(plain_corners(WORDS)[4]).contains(point):
            scored.append(
                [1 / (1 + np.exp(-logits[row, column])), np.arange(2) == (LABELS[target[0]] if target else -1)]
            )
    assert words == {0, 1, 2, 3}
    p, y = np.moveaxis(scored, 1, 0)
    beta = 1 - y.mean()
    weights = beta * y + (1 - beta) * (1 - y)
    balanced = (weights * -np.log(np.where(y, p, 1 - p))).sum() / weights.sum()
    dice = 1 - (2 * (p * y).sum(axis=0) + 1) / ((p + y).sum(axis=0) + 1)

    means = {name: total / count for name, (total, count) in terms.items()}
    found = means["box"], means["angle"], means["text"] + means["background"], means["dice"]
    assert_allclose(found, [2 * np.mean(box), 20 * np.mean(turn), 3 * balanced, 0.5 * dice.mean()], rtol=1e-4)


@pytest.mark.full
def test_an_image_with_no_words_gives_finite_gradients():
    module, objects = EAST(num_classes=1, dice_weight=1.0), objects_of(np.zeros((0, 4, 2)), [], [], 2)

    def loss(logits, geometry):
        terms = module.image_loss(Maps(logits, geometry, jnp.ones((2, 3), bool), 4), objects)
        return sum(total / jnp.maximum(count, 1) for total, count in terms.values())

    by_logits, by_geometry = jax.jit(jax.grad(loss, (0, 1)))(jnp.zeros((2, 3, 1)), jnp.ones((2, 3, 5)))
    assert (by_logits > 0).all()
    assert not by_geometry.any()


def test_the_part_of_a_word_that_a_mosaic_hides_is_no_target():
    objects = objects_of(plain_corners([[20, 5, 40, 10, 0]]), [0], [False], 1)
    objects = replace(objects, boxes=np.float32([[0, 0, 20, 10]]))
    matches = matching.match_by_shrinking([[10, 5], [30, 5]], objects)
    assert (matches.positive.tolist(), matches.negative.tolist()) == ([True, False], [False, True])
    with pytest.raises(UserError, match=r"`objects\.quads`"):
        matching.match_by_shrinking([[10, 5]], replace(objects, quads=None))


def decoder_of_targets(module, size):
    @jax.jit
    def decode(objects):
        shape = size[0] // 4, size[1] // 4
        blank = Maps(jnp.zeros((*shape, module.num_classes)), jnp.zeros((*shape, 5)), jnp.ones(shape, bool), 4)
        classes, geometry, _ = module.image_targets(blank, objects)
        return module.image_detections(blank._replace(logits=40 * classes - 20, geometry=geometry), jnp.array(size))

    return lambda objects: jax.device_get(decode(objects))


@pytest.mark.full
def test_targets_decode_to_the_words():
    rows = [0, 2, 3]
    objects = objects_of(plain_corners(WORDS[rows]), LABELS[rows], IGNORE[rows], 4)
    found = decoder_of_targets(EAST(num_classes=2, max_detections=5), (64, 72))(objects)
    assert found.valid.tolist() == [True] * 3 + [False] * 2
    assert not found.overflow
    assert (np.diff(found.scores) <= 0).all() and found.scores[2] > 0.5

    order = np.argsort(found.quads[:3, :, 0].mean(axis=1))[[1, 0, 2]]
    expected = plain_corners(WORDS[rows])
    expected[2] = np.roll(expected[2], 1, axis=0)  # a steep word starts at the corner that is top left on the screen
    assert_allclose(found.quads[order], expected, atol=1e-3)
    assert_allclose(found.boxes[order], np.clip(objects.boxes[:3], 0, [72, 64, 72, 64]), atol=1e-3)
    assert found.labels[order].tolist() == LABELS[rows].tolist()


@pytest.mark.real_data
def test_targets_decode_to_icdars_words(shared_data):
    table = open_dataset(shared_data / "icdar2015").table("all")
    decode, parts = decoder_of_targets(EAST(num_classes=1), (720, 1280)), []
    for image in range(len(table)):
        rows = table.rows(image)
        found = decode(objects_of(table.quads[rows], table.labels[rows], table.difficult[rows], 128))
        assert not found.overflow
        columns = {name: getattr(found, name)[found.valid] for name in ("boxes", "labels", "scores", "quads")}
        parts.append(Predictions(images=np.full(found.valid.sum(), image), **columns))
    columns = {name: getattr(table, name) for name in ("boxes", "labels", "quads", "crowd", "difficult")}
    scores = icdar_scores(Predictions.concatenate(parts), Truth(images=table.image_rows(), **columns), ["text"])
    print(scores)
    assert scores["F"] >= 0.95
