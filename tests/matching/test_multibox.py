"""SSD's matching and mining against plain loops."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxdet import matching, ops
from tests.blocks.examples import plain_iou, random_boxes


@pytest.mark.parametrize("distinct", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("seed", range(4))
def test_each_object_claims_its_best_anchor(seed, distinct, lowering_target):
    anchors, boxes = random_boxes(seed, 60), random_boxes(seed + 10, 12, "clustered")
    boxes[-1], boxes[-2] = boxes[0] + 0.5, 1000 + boxes[1]  # one that competes for an anchor, and one that touches none
    usable = np.arange(60) % 7 != seed
    overlaps = plain_iou(boxes, anchors) * usable

    owners = {}
    for row, iou in enumerate(overlaps):
        free = [anchor for anchor in range(60) if iou[anchor] > 0 and not (distinct and anchor in owners)]
        if free:
            owners[max(free, key=iou.__getitem__)] = row
    expected = np.where(overlaps.max(axis=0) >= 0.5, overlaps.argmax(axis=0), -1)
    expected[list(owners)] = list(owners.values())

    objects = ops.pad_objects(boxes, np.arange(12), capacity=16)
    matches = matching.match_multibox(anchors, objects, positive=0.5, distinct=distinct, anchor_valid=usable)
    assert_array_equal(matching.gather_targets(matches, objects).labels, expected)
    assert_array_equal(matches.negative, usable & (expected < 0))


def test_a_crowd_is_neither_claimed_nor_background():
    objects = ops.pad_objects([[0, 0, 50, 50]], [0], ignore=[True], capacity=2)
    matches = matching.match_multibox([[0, 0, 50, 50], [60, 60, 70, 70]], objects, positive=0.5)
    assert (matches.positive.tolist(), matches.negative.tolist()) == ([False, False], [False, True])


@pytest.mark.slow
def test_1500_small_objects_all_get_an_anchor(lowering_target):
    anchors = ops.grid_anchors(ops.cell_anchors([21, 31], [0.5, 2]), (38, 38), stride=8)
    corners = np.random.default_rng(0).uniform(0, 295, (1500, 2))
    objects = ops.pad_objects(np.hstack([corners, corners + 5]), np.zeros(1500, int), capacity=1500)
    matches = matching.match_multibox(anchors, objects, positive=0.5)
    assert len(np.unique(matches.index[matches.positive])) == 1500


@pytest.mark.parametrize("positives", [0, 1, 9, 30, 90])
def test_mining_keeps_what_a_stable_sort_would(positives):
    rng = np.random.default_rng(positives)
    losses = rng.normal(0, 3, 200).round().astype(np.float32)  # many ties, both signs, and zeros of both signs
    losses[-3:] = np.nan, -np.inf, 1e30
    positive = np.arange(200) < positives
    negative = ~positive & (np.arange(200) % 9 > 0)
    mined = matching.mine_hard_negatives(losses, matching.Matches(np.zeros(200, int), positive, negative))
    ranked = [row for row in np.argsort(-np.nan_to_num(losses, nan=np.inf), kind="stable") if negative[row]]
    assert np.flatnonzero(mined.negative).tolist() == sorted(ranked[: 3 * positives])
