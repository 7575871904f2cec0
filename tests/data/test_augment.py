"""Stretching, SSD's patches, several image sizes, and masks and proposals under every augmentation."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from jaxdet import ops
from jaxdet.data.augment.example import MEAN_COLOUR, Augmentation, _place
from jaxdet.data.augment.patches import sample_patch
from jaxdet.data.resize import ResizeRule
from jaxdet.errors import UserError
from tests.blocks.examples import plain_iou
from tests.data.test_feed import EVERYTHING, RULE, feed_of, painted, prepare

STRETCH = ResizeRule(50, 70, False, fit="stretch")


def with_wedges(count):
    """Images in which class `c` is a right triangle of 255 in channel `c`: no flip leaves it the same."""
    for example in painted(count):
        masks = np.zeros((3, *example["image"].shape[:2]), bool)
        for mask, (x0, y0, x1, y1) in zip(masks, example["boxes"], strict=True):
            mask[y0:y1, x0:x1] = np.linspace(0, 1, y1 - y0)[:, None] >= np.linspace(0, 1, x1 - x0)
        yield {**example, "image": 255 * masks.transpose(1, 2, 0).astype(np.uint8), "masks": masks}


@pytest.mark.parametrize(
    ("rule", "ssd_crop"),
    [
        (RULE, False),
        (STRETCH, True),
        *(pytest.param(*case, marks=pytest.mark.full) for case in [(RULE, True), (STRETCH, False)]),
    ],
)
@pytest.mark.slow
def test_masks_and_proposals_move_with_their_pixels(rule, ssd_crop):
    examples = list(with_wedges(16))
    proposals = [np.float32(example["boxes"]) for example in examples]
    augment = {**EVERYTHING, "ssd_crop": ssd_crop, "scale": (0.8, 2.0)}
    feed = feed_of(examples, rule, augment=augment, mask_side=32, proposals=proposals, proposal_count=8)
    errors = []
    for batch in map(prepare, feed.batches(0, 3)):
        objects = batch.objects
        assert (objects.has_mask == objects.valid).all()
        assert (objects.boxes <= np.tile(batch.size[:, None, ::-1], 2)).all()
        np.testing.assert_array_equal(batch.proposals.boxes[objects.valid], objects.boxes[objects.valid])
        assert batch.proposals.valid[objects.valid].all()
        assert ssd_crop or (batch.proposals.valid == objects.valid).all()
        assert rule is RULE or (batch.images.shape[1:3] == (50, 70) and (batch.size == (50, 70)).all())
        for row, slot in np.argwhere((objects.boxes[..., 2:] - objects.boxes[..., :2] > 8).all(-1)):
            channel = Image.fromarray(batch.images[row, ..., objects.labels[row, slot]] / 255)
            seen = channel.resize((32, 32), Image.BILINEAR, box=objects.boxes[row, slot].tolist())
            errors.append(np.abs(seen - objects.masks[row, slot]).mean())
    # Interpolation blurs the edges of objects this small. A mask that missed a flip would be out by 0.5.
    assert len(errors) > 30 and max(errors) < 0.15 and np.mean(errors) < 0.06


def test_stretching_is_pillows_resize_and_whole_levels_are_whole():
    image = np.random.default_rng(0).integers(0, 256, (32, 101, 3), np.uint8)
    rule = dataclasses.replace(STRETCH, antialias=True, whole_levels=True)
    batch = prepare(next(feed_of([{"image": image, "boxes": [[0, 8, 101, 16]], "labels": [0]}], rule).batches(0, 1)))
    error = batch.images[0] - Image.fromarray(image).resize((70, 50), Image.BILINEAR)
    assert set(np.unique(error)) <= {-1, 0, 1} and (error == 0).mean() > 0.98
    np.testing.assert_allclose(batch.objects.boxes[0, 0], [0, 12.5, 70, 25], atol=1e-4)


@pytest.mark.slow
def test_a_stretched_crop_fills_the_canvas_and_a_shrunk_image_lies_anywhere_on_the_mean_colour():
    examples = [{"image": np.full((40, 40, 3), 255, np.uint8), "boxes": [[0, 0, 40, 40]], "labels": [0]}] * 30
    batch = prepare(next(feed_of(examples, STRETCH, augment={"crop": 0.5, "scale": (0.6, 0.6)}).batches(0, 1)))
    boxes = batch.objects.boxes[:, 0].astype(int)
    assert (boxes[:, 2:] - boxes[:, :2] == (42, 30)).all() and len(np.unique(boxes, axis=0)) > 20
    for image, (x0, y0, x1, y1) in zip(batch.images, boxes, strict=True):
        expected = np.tile(MEAN_COLOUR, (50, 70, 1))
        expected[y0:y1, x0:x1] = 255
        np.testing.assert_allclose(image, expected, atol=1e-3)


def plain_patch(rng, size, boxes):
    """SSD's sampling as its Caffe code goes about it: each sampler has its own trials."""
    view = rng.uniform(1, 4) if rng.random() < 0.5 else 1
    origin = rng.random(2) * (1 - view)
    choices, centres = [np.r_[origin, origin + view]], (boxes[:, :2] + boxes[:, 2:]) / 2
    for least in (0, 0.1, 0.3, 0.5, 0.7, 0.9):
        sides = view * rng.uniform(0.3, 1, (50, 2))
        low = origin + rng.random((50, 2)) * (view - sides)
        for trial, ious in zip(trials := np.hstack([low, low + sides]), plain_iou(trials, boxes), strict=True):
            held = (ious >= least) & ((centres > trial[:2]) & (centres < trial[2:])).all(1)
            if held.any() and 0.5 <= (trial[2] - trial[0]) * size[1] / ((trial[3] - trial[1]) * size[0]) <= 2:
                choices.append(trial)
                break
    return choices[rng.integers(len(choices))]


@pytest.mark.slow
def test_ssds_patches_are_distributed_as_a_plain_loops():
    boxes, size, rng = (
        np.float32([[0.1, 0.2, 0.7, 0.9], [0.8, 0.1, 0.9, 0.3]]),
        np.array([60, 100]),
        np.random.default_rng(0),
    )
    objects = ops.pad_objects(boxes, [0, 0], capacity=4)
    ours = jax.jit(jax.vmap(lambda key: sample_patch(key, size, objects)))(jax.random.split(jax.random.key(0), 4000))
    theirs = np.array([plain_patch(rng, size, boxes) for _ in range(1000)])

    def shares(patches):
        sides, iou = patches[:, 2:] - patches[:, :2], plain_iou(patches, boxes).max(1)
        tests = [*(iou >= least for least in (0.1, 0.3, 0.5, 0.7)), *(sides > 1).T, *(sides > 2).T, *(patches < 0).T]
        return np.mean(tests, 1)

    np.testing.assert_allclose(shares(np.asarray(ours)), shares(theirs), atol=0.05)


@pytest.mark.slow
def test_ssds_patch_keeps_objects_by_their_centres():
    image = np.zeros((50, 70, 3), np.uint8)
    image[24:26, 14:16] = 255  # the first object's centre
    examples = [{"image": image, "boxes": [[0, 0, 30, 50], [40, 10, 66, 40]], "labels": [0, 1]}] * 200
    batch = prepare(next(feed_of(examples, STRETCH, augment={"ssd_crop": True}).batches(0, 1)))
    kept, brightest = batch.objects.valid[:, 0], batch.images.max((1, 2, 3))
    assert batch.objects.valid.any(1).all() and not batch.objects.ignore.any() and 10 < (~kept).sum() < 100
    inner = batch.images[:, 3:-3, 3:-3].max((1, 2, 3))
    padded = (batch.images == MEAN_COLOUR).all(-1).any((1, 2))
    assert kept[inner > 200].all() and (brightest[kept & ~padded] > 200).all()
    assert 0.3 < padded.mean() < 0.55


@pytest.mark.parametrize(("rule", "canvases"), [(STRETCH, [(25, 35), (100, 140)]), (RULE, [(32, 64), (128, 160)])])
def test_the_image_size_changes_every_ten_steps_as_the_seed_says(rule, canvases):
    options = {"augment": {"sizes": (25, 100)}, "batch_size": 2}
    feed = feed_of(list(painted(5)), rule, **options)
    batches = list(feed.batches(0, 120))
    drawn = np.array([staged.canvas for staged in batches]).reshape(12, 10, 2)
    assert (drawn == drawn[:, :1]).all() and sorted(set(map(tuple, drawn[:, 0]))) == canvases == feed.canvases
    assert all((staged.size[..., 0] + 2 >= {25: 25, 32: 25}.get(staged.canvas[0], 100)).all() for staged in batches)
    assert all((staged.size <= staged.canvas).all() for staged in batches)
    resumed = [staged.canvas for staged in feed_of(list(painted(5)), rule, **options).batches(37, 120)]
    other = [staged.canvas for staged in feed_of(list(painted(5)), rule, seed=1, **options).batches(37, 120)]
    assert resumed == [staged.canvas for staged in batches[37:]] != other


@pytest.mark.parametrize("sizes", [(0, 32), (32.5,), 32])
def test_impossible_sizes_are_named(sizes):
    with pytest.raises(UserError, match=r"augment\.sizes"):
        feed_of(list(painted(2)), augment={"sizes": sizes})


def test_a_resized_crop_keeps_its_aspect_ratio_and_fits_the_uncropped_size():
    size, draws = jnp.array([[100, 200]]), jnp.array([[0, 1, 0.4, 0, 0, 1, 1]])  # keeps 50 rows and 160 columns
    for resize_crops, expected_size, zoom in ((False, [50, 160], 1), (True, [63, 200], 1.25)):
        augmentation = Augmentation(crop=0.5, resize_crops=resize_crops)
        placement, new_size = _place(size, size[0], draws, jnp.zeros(2), augmentation, stretch=False)
        np.testing.assert_allclose(new_size, expected_size, atol=1)
        np.testing.assert_allclose(placement.extent, size * zoom)
