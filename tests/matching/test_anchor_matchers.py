from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxdet import Objects, matching, ops
from jaxdet.platforms import lowered_for
from tests.blocks.examples import plain_iou, random_boxes

ANCHORS, LEVELS = random_boxes(100, 700), (500, 195, 5)


def plain_threshold(iou, anchors, boxes):
    rescued = ((iou == iou.max(axis=1, keepdims=True)) & (iou > 0)).any(axis=0)
    return iou.argmax(axis=0), (iou.max(axis=0) >= 0.5) | rescued, iou.max(axis=0) < 0.4


def plain_atss(iou, anchors, boxes):
    centres, level = (anchors[:, :2] + anchors[:, 2:]) / 2, np.repeat(range(3), LEVELS)[-len(anchors) :]
    wanted = np.full_like(iou, -1)
    for i, box in enumerate(boxes):
        order = np.argsort(np.linalg.norm(centres - (box[:2] + box[2:]) / 2, axis=1))
        near = np.concatenate([order[level[order] == k][:9] for k in range(3)])
        for j in near:
            inside = min(*(centres[j] - box[:2]), *(box[2:] - centres[j])) > 0.01
            if inside and iou[i, j] >= iou[i, near].mean() + iou[i, near].std(ddof=1):
                wanted[i, j] = iou[i, j]
    return wanted.argmax(axis=0), wanted.max(axis=0) >= 0, True


def by_threshold(objects, usable):
    return matching.match_by_threshold(ANCHORS, objects, positive=0.5, negative=0.4, anchor_valid=usable)


def by_atss(objects, usable):
    return matching.match_atss(ANCHORS, objects, level_sizes=LEVELS, anchor_valid=usable)


@pytest.mark.parametrize(
    ("match", "plain"), [(by_threshold, plain_threshold), pytest.param(by_atss, plain_atss, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("seed", range(6))
def test_equals_a_plain_version(match, plain, seed, lowering_target):
    rng = np.random.default_rng(seed)
    boxes, valid, ignore = random_boxes(seed, 30), rng.random(30) < 0.15 * (seed + 1), rng.random(30) < 0.2
    boxes[-1], boxes[-2] = [900, 900, 950, 950], boxes[-3]  # one that no anchor touches, and a tie
    boxes[~valid] = np.nan
    start = (0, 200, 497)[seed % 3]
    matches = jax.device_get(match(Objects(boxes, np.arange(30), valid, ignore), np.arange(700) >= start))

    anchors, rows = ANCHORS[start:], np.flatnonzero(valid & ~ignore)
    index, positive, negative = plain(plain_iou(boxes[rows], anchors), anchors, boxes[rows])
    for region in boxes[valid & ignore]:
        sides = (np.minimum(anchors[:, 2:], region[2:]) - np.maximum(anchors[:, :2], region[:2])).clip(0)
        negative &= sides.prod(axis=1) < (anchors[:, 2:] - anchors[:, :2]).prod(axis=1) / 2
    assert positive.any()
    assert_array_equal(matches.positive, np.pad(positive, (start, 0)))
    assert_array_equal(matches.negative, np.pad(negative & ~positive, (start, 0)))
    assert_array_equal(matches.index[matches.positive], rows[index[positive]])


@pytest.mark.parametrize("match", [by_threshold, pytest.param(by_atss, marks=pytest.mark.slow)])
def test_no_objects_makes_every_anchor_negative(match, lowering_target):
    matches = match(ops.pad_objects([], [], capacity=30), np.ones(700, bool))
    assert np.all(matches.negative)
    assert not np.any(matches.positive)


def test_an_object_in_a_crowd_is_still_learnt(lowering_target):
    objects = ops.pad_objects([[0, 0, 99, 99], [10, 10, 20, 20]], [1, 2], ignore=[True, False], capacity=3)
    anchors = [[10, 10, 20, 21], [50, 50, 60, 60], [0, 0, 99, 99], [95, 95, 120, 120]]
    matches = matching.match_by_threshold(anchors, objects, positive=0.5, negative=0.4)
    assert matches.negative.tolist() == [False, False, False, True]
    targets = matching.gather_targets(matches, objects)
    assert targets.labels.tolist() == [2, -1, -1, -1]
    assert targets.boxes.tolist() == [[10, 10, 20, 20]] + [[0] * 4] * 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "match",
    [
        partial(matching.match_by_threshold, positive=0.5, negative=0.4),
        partial(matching.match_atss, level_sizes=LEVELS),
        partial(matching.match_by_centre, level_sizes=LEVELS),
        partial(matching.match_multibox, positive=0.5),
        partial(matching.match_multibox, positive=0.5, distinct=False),
        lambda anchors, objects, anchor_valid: matching.match_by_shrinking(anchors[:, :2], objects),
    ],
    ids=["threshold", "atss", "center", "multibox", "multibox_shared", "shrinking"],
)
def test_gpu_target_equals_cpu_target_for_a_batch_that_spans_several_chunks(match):
    rng = np.random.default_rng(0)
    boxes = np.stack([random_boxes(seed, 150)[rng.integers(150, size=300)] for seed in range(3)])  # with duplicates
    valid, ignore = rng.random((3, 300)) < [[0], [0.05], [0.95]], rng.random((3, 300)) < 0.1
    boxes[~valid] = np.nan
    quads = boxes[..., [[0, 1], [2, 1], [2, 3], [0, 3]]]
    objects = Objects(boxes, np.zeros((3, 300), int), valid, ignore, quads=quads)

    def match_batch(target):
        with lowered_for(target):
            return jax.vmap(lambda each: match(ANCHORS, each, anchor_valid=np.arange(700) % 9 > 0))(objects)

    expected = match_batch("cpu")
    assert expected.positive[1:].any(axis=1).all()
    jax.tree.map(assert_array_equal, match_batch("gpu"), expected)


@pytest.mark.slow
def test_the_last_of_1500_objects_is_matched(lowering_target):
    boxes = np.arange(1500)[:, None] * [10, 0, 10, 0] + [0, 0, 8, 8]
    objects = ops.pad_objects(boxes, np.arange(1500), capacity=1500)
    matches = matching.match_by_threshold(boxes + 1, objects, positive=0.7, negative=0.3)
    assert_array_equal(matching.gather_targets(matches, objects).labels, np.arange(1500))


def some_matches(positives, negatives):
    rank = np.random.default_rng(0).permutation(200)
    return matching.Matches(np.zeros(200, int), rank < positives, rank >= 200 - negatives)


@pytest.mark.parametrize(("have", "want"), [((40, 150), (8, 24)), ((3, 150), (3, 29)), ((40, 5), (8, 5))])
def test_balanced_samples_are_uniform(have, want):
    keys, matches = jax.random.split(jax.random.key(0), 1000), some_matches(*have)
    samples = jax.vmap(lambda key: matching.sample_balanced(key, matches, count=32, positive_fraction=0.25))(keys)
    for name, total, count in zip(("positive", "negative"), have, want, strict=True):
        taken, among = np.asarray(getattr(samples, name)), getattr(matches, name)
        assert (taken[:, among].sum(axis=1) == count).all()
        assert not taken[:, ~among].any()
        assert np.abs(taken[:, among].mean(axis=0) - count / total).max() < 0.06


@pytest.mark.parametrize(("have", "count"), [((10, 150), 30), ((60, 100), 100), ((0, 150), 2)])
def test_hard_negatives_have_the_highest_losses(have, count):
    matches, losses = some_matches(*have), np.random.default_rng(1).standard_normal(200, np.float32)
    mined = matching.mine_hard_negatives(jnp.asarray(losses), matches, minimum=2)
    assert_array_equal(np.sort(losses[mined.negative]), np.sort(losses[matches.negative])[-count:])
    assert_array_equal(mined.positive, matches.positive)
