"""Keypoints and quadrilaterals: from examples to the table, and through every augmentation."""

import dataclasses

import numpy as np
import pytest

from jaxdet.data import fingerprint, open_dataset
from jaxdet.data.quads import clockwise, quads_of
from jaxdet.data.resize import ResizeRule
from jaxdet.errors import UserError
from tests.data.test_feed import EVERYTHING, RULE, feed_of, prepare

MIRROR = (1, 0, 2, 4, 3)
FACE = np.array([(0.3, 0.3), (0.7, 0.3), (0.5, 0.5), (0.35, 0.8), (0.65, 0.8)])  # in shares of the image
QUAD = np.array([(0.2, 0.1), (0.9, 0.25), (0.8, 0.9), (0.1, 0.7)])


def mapped(height, width, **changes):
    """An image whose red and green say where in it a pixel is, with one object."""
    y, x = (np.indices((height, width)) + 0.5) / [[[height]], [[width]]]
    image = np.rint(255 * np.stack([x, y, np.ones_like(x)], -1)).astype(np.uint8)
    keypoints, quad = FACE * (width, height), QUAD * (width, height)
    example = {"image": image, "boxes": [[*quad.min(0), *quad.max(0)]], "labels": ["a"]}
    return example | {"keypoints": [keypoints], "quads": [quad]} | changes


def turn(a, b, c):
    return (b - a)[0] * (c - a)[1] - (b - a)[1] * (c - a)[0]


@pytest.mark.parametrize(
    ("rule", "ssd_crop"),
    [(RULE, False), pytest.param(ResizeRule(50, 70, False, fit="stretch"), True, marks=pytest.mark.full)],
)
@pytest.mark.slow
def test_points_move_with_their_pixels(rule, ssd_crop):
    augment = {**EVERYTHING, "colour": 0.0, "ssd_crop": ssd_crop, "scale": (0.8, 2.0)}
    examples = [mapped(60 + row, 80 - row) for row in range(16)]
    feed = feed_of(examples, rule, augment=augment, num_keypoints=5, keypoint_mirror=MIRROR, has_quads=True)
    flips, lost, overhanging, errors = set(), 0, 0, []
    for batch in map(prepare, feed.batches(0, 6)):
        objects = batch.objects
        assert not objects.keypoints[~objects.valid].any() and not objects.quads[~objects.valid].any()
        for image, row in np.argwhere(objects.valid):
            quad, points, box = objects.quads[image, row], objects.keypoints[image, row], objects.boxes[image, row]
            assert turn(*quad[:3]) > 0 and quad[0, 0] < quad[1, 0] and quad[0, 1] < quad[3, 1]
            highest = quad[:, 1].argmin()  # the first corner, unless the image is mirrored
            mirrored = highest == 1
            flips.add((highest, abs(quad[1, 1] - quad[0, 1]) > abs(quad[2, 1] - quad[3, 1])))
            overhanging += (quad.min(0) < box[:2] - 1).any()
            lost += (points[:, 2] == 0).sum()
            assert not points[points[:, 2] == 0].any()
            whole = np.ptp(quad, axis=0) / np.ptp(QUAD, axis=0)
            for index in np.flatnonzero(points[:, 2]):
                assert (box[:2] <= points[index, :2] + 1e-3).all() and (points[index, :2] <= box[2:] + 1e-3).all()
                x, y = np.clip(points[index, :2], box[:2] + 0.5, box[2:] - 0.5).astype(int)
                errors.append(
                    (batch.images[image, y, x, :2] / 255 - FACE[MIRROR[index] if mirrored else index]) * whole
                )
    assert len(flips) == 4 and lost and overhanging
    assert np.abs(errors).max() < 1.2  # pixels


def test_data_without_them_gives_unlabelled_points_and_corners():
    polygon = [[10, 30, 30, 40, 40, 20, 20, 10]]  # anticlockwise
    example = mapped(50, 50, keypoints=None, quads=None)
    table = open_dataset([example]).table("all")
    assert table.keypoints is None and table.quads is None
    feed = feed_of([example], ResizeRule(50, 50, False), augment={}, num_keypoints=3, has_quads=True)
    objects = prepare(next(feed.batches(0, 1))).objects
    assert objects.keypoints.shape[2:] == (3, 3) and not objects.keypoints.any()
    np.testing.assert_allclose(objects.quads[0, 0], [[5, 5], [45, 5], [45, 45], [5, 45]], atol=1e-4)
    outlined = dataclasses.replace(table, segmentations=[polygon])
    assert quads_of(outlined).tolist() == [[[10, 30], [20, 10], [40, 20], [30, 40]]]


def test_the_detector_and_the_labels_must_agree():
    with pytest.raises(UserError, match="has 5 keypoints for each object, but this detector learns 17"):
        feed_of([mapped(50, 50)], RULE, augment={}, num_keypoints=17)
    with pytest.raises(UserError, match=r"keypoint_mirror.*augment.flip"):
        feed_of([mapped(50, 50)], RULE, augment={"flip": 0.5}, num_keypoints=5)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 2, 1), (0, 1, 3, 2), (0, 2, 1, 3), (0, 2, 3, 1), (0, 3, 1, 2)])
def test_corners_in_any_order_go_clockwise_from_the_first(order):
    np.testing.assert_array_equal(clockwise(QUAD[None, order]), [QUAD])


def test_a_concave_quadrilateral_keeps_its_outline():
    dart = np.array([[[0.0, 0], [10, 5], [0, 10], [4, 5]]])
    np.testing.assert_array_equal(clockwise(dart), dart)


def test_they_follow_their_objects_through_the_table():
    examples = [mapped(40, 40, labels=["b"]), mapped(50, 50, keypoints=None, quads=None), mapped(60, 60)]
    table = open_dataset(examples, classes=["a"]).table("all").take(np.array([2, 0, 1]))
    np.testing.assert_allclose(table.keypoints, [np.c_[60 * FACE, [2] * 5], np.zeros((5, 3))])
    np.testing.assert_allclose(table.quads, [60 * QUAD, [[5, 5], [45, 5], [45, 45], [5, 45]]])
    edits = ({}, {"keypoints": [FACE]}, {"quads": [QUAD]})
    assert len({fingerprint(open_dataset([mapped(40, 40, **edit)]).table("all")) for edit in edits}) == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"keypoints": FACE}, r'example 1: "keypoints" needs the shape \[1, points, 2\]'),
        ({"keypoints": [[[1, 2], [3]]]}, '"keypoints" needs'),
        ({"keypoints": [FACE[:3]]}, "have 3 and 5 keypoints"),
        ({"quads": [QUAD[:3]]}, 'example 1: "quads" needs four finite corners'),
        ({"quads": [QUAD * np.nan]}, '"quads" needs'),
    ],
)
def test_bad_examples_are_named(changes, message):
    with pytest.raises(UserError, match=message):
        open_dataset([mapped(40, 40), mapped(40, 40, **changes)]).table("all")
