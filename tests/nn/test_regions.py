"""The R-CNN line's parts against plain loops."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxdet import UserError, ops
from jaxdet.nn import Features, regions
from jaxdet.nn.regions.proposals import ProposalHead, score_all, score_sampled
from jaxdet.nn.regions.sparse import map_real
from jaxdet.structures import Proposals
from tests.blocks.examples import plain_iou

TRUTH = np.float32([[10, 10, 50, 60], [70, 20, 120, 50], [0, 100, 200, 200]])  # the last is a crowd
OBJECTS = ops.pad_objects(TRUTH, [2, 0, 1], ignore=[False, False, True], capacity=5)
OBJECTS = jax.tree.map(jnp.asarray, replace(OBJECTS, boxes=np.where(OBJECTS.valid[:, None], OBJECTS.boxes, np.nan)))
BOXES = np.float32(TRUTH[np.arange(90) % 3] + np.random.default_rng(0).normal(0, 7, (90, 4)))
BOXES[::9] += [0, 0, 90, 0]


@partial(jax.jit, static_argnames="count")
def draw(boxes, valid, objects=OBJECTS, count=100):
    candidates = regions.with_objects(Proposals(boxes, valid), objects)
    options = {"positive_fraction": 0.5, "positive_iou": 0.6, "negative_iou": 0.5, "least_iou": 0.3}
    return regions.sample_boxes(jax.random.key(0), candidates, objects, count=count, **options)


@pytest.fixture(scope="module")
def samples():
    return draw(BOXES, np.arange(90) > 0)


def test_candidates_are_labelled_by_their_best_overlap(samples):
    drawn, candidates = jax.device_get(samples), np.concatenate([BOXES, TRUTH[:2]])
    overlaps = plain_iou(candidates, TRUTH[:2])
    positives = [row for row in range(1, 92) if overlaps[row].max() >= 0.6]
    negatives = [row for row in range(1, 92) if 0.3 <= overlaps[row].max() < 0.5]
    first, total = len(positives), len(positives) + len(negatives)
    assert (sorted(drawn.candidate[:first]), sorted(drawn.candidate[first:total])) == (positives, negatives)
    assert (drawn.positive == (np.arange(100) < first)).all() and (drawn.valid == (np.arange(100) < total)).all()
    best = overlaps[drawn.candidate[:first]].argmax(axis=1)
    assert drawn.labels.tolist() == [*np.array([2, 0])[best], *[-1] * (100 - first)]
    assert_allclose(drawn.targets[:first], TRUTH[best])
    assert_allclose(drawn.boxes[:total], candidates[drawn.candidate[:total]])


@pytest.mark.slow
def test_an_image_with_only_a_crowd_gives_the_boxes_outside_it_as_negatives():
    drawn = draw(BOXES, np.ones(90, bool), replace(OBJECTS, valid=OBJECTS.ignore))
    assert not drawn.positive.any()
    assert sorted(drawn.candidate[drawn.valid]) == [row for row in range(90) if row % 3 != 2]


def test_the_draw_is_balanced_and_does_not_depend_on_padding():
    plain, padded = draw(BOXES, np.ones(90, bool), count=8), draw(BOXES.repeat(2, 0), np.arange(180) % 2 == 1, count=8)
    assert plain.valid.all() and plain.positive.sum() == 4
    assert_allclose(padded.boxes, plain.boxes)


def wanted_deltas(box, target):
    sides = box[2:] - box[:2]
    shift = (target[:2] + target[2:] - box[:2] - box[2:]) / 2 / sides
    return np.array([*10 * shift, *5 * np.log((target[2:] - target[:2]) / sides)])


@pytest.mark.parametrize("columns", [3, 1])
def test_the_losses_are_fast_rcnns(samples, columns):
    rng, drawn = np.random.default_rng(1), jax.device_get(samples)
    logits, deltas = rng.standard_normal((100, 4), np.float32), rng.standard_normal((100, 4, columns), np.float32)
    terms = jax.jit(partial(regions.region_losses, beta=1))(regions.RegionOutputs(logits, deltas), samples)
    expected = np.zeros((2, 100))
    for row in np.flatnonzero(drawn.valid):
        label = drawn.labels[row]  # -1, the last slot, is the background
        expected[0, row] = np.log(np.exp(logits[row]).sum()) - logits[row, label]
        if label >= 0:
            error = np.abs(deltas[row, :, label % columns] - wanted_deltas(drawn.boxes[row], drawn.targets[row]))
            expected[1, row] = np.where(error < 1, error**2 / 2, error - 0.5).sum()
    assert_allclose([terms["classification"], terms["box"]], expected, rtol=1e-4, atol=1e-5)


def test_training_targets_decode_to_the_objects(samples):
    drawn, scores, deltas = jax.device_get(samples), np.zeros((100, 3), np.float32), np.zeros((100, 4, 3), np.float32)
    for row in np.flatnonzero(drawn.positive):
        scores[row, drawn.labels[row]] = 0.9 - drawn.labels[row] / 10
        deltas[row, :, drawn.labels[row]] = wanted_deltas(drawn.boxes[row], drawn.targets[row])
    select = partial(regions.select_regions, score_threshold=0.05, iou_threshold=0.5, max_detections=5)
    found = jax.jit(select)(scores, deltas, Proposals(drawn.boxes, drawn.valid), np.array([200, 200]))
    assert found.valid.sum() == 2 and found.labels[:2].tolist() == [0, 2]
    assert_allclose(found.boxes[:2], TRUTH[[1, 0]], atol=1e-3)


def maps_of(seed, *shapes):
    """Maps of noise, of which the last two rows and the last column are padding."""
    rng = np.random.default_rng(seed)
    return [Features(jnp.array(rng.normal(size=(1, h, w, 3))), jnp.array([[h - 2, w - 1]])) for h, w in shapes]


@pytest.mark.parametrize("method", ["align", "max"])
def test_pooling_at_an_images_edge_does_not_read_the_padding(method):
    (padded,), boxes = maps_of(0, (8, 9)), np.float32([[[20, 12, 32, 24], [0, 0, 32, 24]]])
    pool = jax.jit(
        lambda x: regions.pool_regions({2: x}, jnp.array(boxes), jnp.ones((1, 2), bool), side=3, method=method)
    )
    assert_allclose(pool(padded), pool(Features.whole(padded.values[:, :6, :8])), rtol=1e-5)


def test_max_pooling_of_a_pyramid_is_refused():
    pyramid = dict(enumerate(maps_of(0, (8, 8), (4, 4))))
    with pytest.raises(UserError, match=r"model\.pooling"):
        regions.pool_regions(pyramid, jnp.ones((1, 1, 4)), jnp.ones((1, 1), bool), side=2, method="max")


def test_windows_give_the_sampled_anchors_what_the_whole_maps_do():
    head, maps = ProposalHead(anchors=2, channels=4, depth=2), maps_of(1, (7, 6), (4, 3))
    rng, shapes = np.random.default_rng(0), jax.eval_shape(head.init, jax.random.key(0), maps[0])
    variables = jax.tree.map(lambda like: rng.standard_normal(like.shape, np.float32), shapes)
    anchors = np.flatnonzero(np.concatenate([np.ravel(each.mask) for each in maps]).repeat(2))

    def both(head, maps):
        return score_all(head, maps), score_sampled(head, maps, jnp.array(anchors)[None])

    whole, sampled = jax.jit(partial(head.apply, method=both))(variables, maps)
    for part, levels in zip(sampled, zip(*whole, strict=True), strict=True):
        assert_allclose(part, np.concatenate(levels, axis=1)[:, anchors], rtol=1e-4, atol=1e-4)


def test_skipping_empty_places_keeps_values_and_gradients(lowering_target):
    rng = np.random.default_rng(0)
    weights, x, labels = rng.normal(size=(4, 3)), rng.normal(size=(600, 3)), rng.integers(0, 4, 600)

    def head(weights, x, labels):
        return jnp.tanh(x * weights[labels])

    @partial(jax.jit, static_argnums=0)
    def with_gradients(apply, weights, x, labels, real):
        values, pull_back = jax.vjp(lambda weights, x: apply(head, weights, x, labels, real), weights, x)
        return values, *pull_back(jnp.cos(x))

    def plainly(head, weights, x, labels, real):
        return head(weights, x, labels) * real[:, None]

    for share in (0, 0.5, 1):
        inputs = weights, x, labels, rng.random(600) < share
        for ours, expected in zip(with_gradients(map_real, *inputs), with_gradients(plainly, *inputs), strict=True):
            assert_allclose(ours, expected, rtol=1e-4, atol=1e-5)
