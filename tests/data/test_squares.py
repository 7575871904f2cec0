"""The square crops of the face detectors."""

from functools import partial

import jax
import numpy as np
import pytest

from jaxdet import ops
from jaxdet.data.augment import Augmentation
from jaxdet.data.augment.squares import sample_square
from jaxdet.errors import UserError
from tests.data.test_feed import RULE, feed_of, painted, prepare

CORNER = np.array([900, 600, 900, 600])
FACES = np.array([[100, 100, 125, 136], [700, 400, 800, 544], [400, 0, 440, 40]])  # the last is ignored


@partial(jax.jit, static_argnums=(1, 2))
def sample(objects, anchor_sampling, windows):
    one = partial(sample_square, side=320, anchor_sampling=anchor_sampling, windows=windows)
    return jax.vmap(one, (0, None, None))(jax.random.split(jax.random.key(0), 4000), CORNER[1::-1], objects)


def squares(anchor_sampling, windows, ignore=(False, False, True)):
    """The patches in pixels, their sides, and which of the faces each holds whole."""
    objects = ops.pad_objects(FACES / CORNER, [0, 0, 0], ignore=list(ignore), capacity=4)
    patches = np.asarray(sample(objects, anchor_sampling, windows)) * CORNER
    sides = patches[:, 2:] - patches[:, :2]
    np.testing.assert_allclose(sides[:, 0], sides[:, 1], rtol=1e-4)
    margins = (FACES - patches[:, None]) * [1, 1, -1, -1]
    return patches, sides[:, 0], (margins > -0.01).all(-1)


@pytest.mark.parametrize("ignore", [(False, False, True), (True, True, True)])
@pytest.mark.slow
def test_with_no_object_to_pick_a_square_is_the_largest_or_from_three_tenths_of_that(ignore):
    patches, sides, _ = squares(float(all(ignore)), 0.0, ignore)
    assert (patches > -0.01).all() and (patches < CORNER + 0.01).all()
    smaller = sides[sides < 599.99]
    assert len(smaller) / len(sides) == pytest.approx(4 / 5, abs=0.02)
    np.testing.assert_allclose(np.quantile(smaller, [0, 0.5, 1]), [180, 390, 600], atol=12)


def test_anchor_sampling_brings_a_face_near_an_anchor_at_most_one_above_its_own():
    for face, extent, anchors in ((0, 30, [16, 32, 64]), (1, 120, [16, 32, 64, 128, 256])):
        _, sides, held = squares(1.0, 0.0, np.arange(3) != face)
        sizes = extent * 320 / sides
        assert held[sides > 144, face].all() and sizes.min() >= 7.99 and sizes.max() <= 2.001 * anchors[-1]
        for size in (12, 24, 48, 96, 200):  # each anchor is as likely, and spreads evenly from half to twice itself
            below = np.mean([np.clip((size / anchor - 0.5) / 1.5, 0, 1) for anchor in anchors])
            assert (sizes < size).mean() == pytest.approx(below, abs=0.025)


def test_windows_keep_the_scale_and_most_hold_a_face_that_is_not_ignored():
    patches, sides, held = squares(0.0, 1.0)
    np.testing.assert_allclose(sides, 320, rtol=1e-4)
    assert (patches > -0.01).all() and (patches < CORNER + 0.01).all()
    assert (abs(held[:, :2].mean(0) - 0.4) < 0.04).all() and 0.1 < (~held.any(1)).mean() < 0.25


@pytest.mark.full
def test_images_of_any_shape_share_one_square_canvas_and_their_boxes_stay_on_their_pixels():
    augment = {"square": 48, "anchor_sampling": 0.3, "windows": 0.3, "flip": 0.5}
    feed = feed_of(list(painted(24)), RULE, augment=augment)
    assert feed.canvases == [(48, 48)]
    batch, checked = prepare(next(feed.batches(0, 1))), 0
    assert (batch.size == 48).all()
    boxes = batch.objects.boxes
    for row, slot in np.argwhere(batch.objects.valid & (boxes[..., 2:] - boxes[..., :2] > 6).all(-1)):
        rows, columns = np.nonzero(batch.images[row, ..., batch.objects.labels[row, slot]] > 190)
        seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(seen, boxes[row, slot], atol=3)
        checked += 1
    assert checked > 15
    shown = (batch.images > 190).any((1, 2))  # an object that is cut short is ignored, and never background
    assert batch.objects.valid[:, :3][shown].all() and batch.objects.ignore.any()


@pytest.mark.parametrize(
    "fields", [{"square": -1}, {"square": 64, "ssd_crop": True}, {"anchor_sampling": 0.6, "windows": 0.6}]
)
def test_impossible_settings_are_named(fields):
    with pytest.raises(UserError, match=f"config.augment.{next(iter(fields))}"):
        Augmentation(**fields)
