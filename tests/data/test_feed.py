import dataclasses
import subprocess
import sys

import jax
import numpy as np
import pytest
from PIL import Image

from jaxdet.data.feed import Feed, Staged
from jaxdet.data.memory import table_from_examples
from jaxdet.data.resize import ResizeRule
from jaxdet.errors import UserError

RULE = ResizeRule(64, 96, False)
EVERYTHING = {"flip": 0.5, "vertical_flip": 0.5, "scale": (0.5, 2.0), "crop": 0.6, "mosaic": 0.6}
compiled_prepare = jax.jit(Staged.prepare)


def prepare(staged):
    batch = compiled_prepare(staged)
    return jax.device_get(dataclasses.replace(batch, key=jax.random.key_data(batch.key)))


def feed_of(examples, rule=RULE, **options):
    table = table_from_examples(examples, split="train")
    return Feed(table, rule, **{"augment": {}, "batch_size": len(examples), "seed": 0, **options})


def painted(count):
    """Images of several sizes, in which class `c` is a rectangle of 255 in channel `c`."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        height = rng.integers(60, 90)
        image = np.zeros((height, height * 3 // 2, 3), np.uint8)
        boxes = [(x, y, x + rng.integers(8, 30), y + rng.integers(8, 30)) for x, y in rng.integers(0, (60, 30), (3, 2))]
        for channel, (x0, y0, x1, y1) in enumerate(boxes):
            image[y0:y1, x0:x1, channel] = 255
        yield {"image": image, "boxes": boxes, "labels": [0, 1, 2]}


def coverage(box, shape):
    x, y = np.arange(shape[1]), np.arange(shape[0])[:, None]
    across = np.clip(box[2] - x, 0, 1) - np.clip(box[0] - x, 0, 1)
    return across * (np.clip(box[3] - y, 0, 1) - np.clip(box[1] - y, 0, 1))


@pytest.mark.parametrize("antialias", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_boxes_move_with_their_pixels(antialias):
    feed = feed_of(list(painted(16)), dataclasses.replace(RULE, antialias=antialias), augment=EVERYTHING)
    batches = [prepare(staged) for staged in feed.batches(0, 4)]
    for batch in batches:
        for row, (image, (height, width)) in enumerate(zip(batch.images, batch.size, strict=True)):
            objects = jax.tree.map(
                lambda column, row=row, batch=batch: column[row][batch.objects.valid[row]], batch.objects
            )
            expected = np.zeros(image.shape)
            for box, label in zip(objects.boxes, objects.labels, strict=True):
                expected[..., label] += coverage(box, image.shape)
            # Interpolation blurs an edge; a shift by one pixel would put all of a pixel wrong.
            assert abs(image / 255 - expected).max() < 0.7
            assert not image[height:].any() and not image[:, width:].any()
            assert (objects.boxes >= 0).all() and (objects.boxes <= [width, height] * 2).all()
    assert max(batch.objects.valid.sum(1).max() for batch in batches) > 3  # mosaics
    assert len({tuple(size) for batch in batches for size in batch.size}) > 5  # zooms and crops


def test_without_augmentation_an_example_is_only_resized():
    image = np.random.default_rng(0).integers(0, 256, (32, 44, 3), np.uint8)
    batch = prepare(next(feed_of([{"image": image, "boxes": [[1, 2, 30, 20.5]], "labels": [2]}]).batches(0, 1)))
    assert batch.size.tolist() == [[64, 88]] and batch.images.shape == (1, 64, 96, 3)
    np.testing.assert_allclose(batch.images[0, :, :88], Image.fromarray(image).resize((88, 64), Image.BILINEAR), atol=1)
    np.testing.assert_allclose(batch.objects.boxes[batch.objects.valid], [[2, 4, 60, 41]], atol=1e-4)
    assert batch.objects.labels[batch.objects.valid].tolist() == [2]


def test_flips_mirror_exactly_at_their_chances():
    image = np.random.default_rng(0).integers(0, 256, (64, 80, 3), np.uint8)
    feed = feed_of([{"image": image, "boxes": [], "labels": []}] * 200, augment={"flip": 0.5, "vertical_flip": 0.2})
    images = prepare(next(feed.batches(0, 1))).images[:, :, :80]
    counts = [(images == image[::y, ::x]).all((1, 2, 3)).sum() for y in (1, -1) for x in (1, -1)]
    assert sum(counts) == 200
    np.testing.assert_allclose(counts, [80, 80, 20, 20], atol=15)


@pytest.mark.slow
def test_an_object_cropped_to_a_sliver_is_ignored():
    example = {"image": np.zeros((64, 64, 3), np.uint8), "boxes": [[0, 0, 20, 64]], "labels": [0]}
    objects = prepare(next(feed_of([example] * 100, augment={"scale": (2, 2)}).batches(0, 1))).objects
    shown = (objects.boxes[:, 0, 2:] - objects.boxes[:, 0, :2]).prod(1) / (40 * 128)
    assert objects.valid[:, 0].tolist() == (shown > 0).tolist()
    assert objects.ignore[:, 0].tolist() == ((shown > 0) & (shown < 0.25)).tolist()
    assert shown.min() == 0 and shown.max() > 0.25 and objects.ignore.any()


@pytest.mark.slow
def test_colour_varies_but_keeps_grey_grey_and_the_padding_black():
    image = np.full((64, 80, 3), 100, np.uint8)
    image[:, 40:] = (200, 60, 60)
    feed = feed_of([{"image": image, "boxes": [], "labels": []}] * 32, augment={"colour": 0.4})
    images = prepare(next(feed.batches(0, 1))).images
    grey, red = images[:, 0, 0], images[:, 0, 79]
    assert np.ptp(grey, axis=1).max() < 1e-3 and np.ptp(grey) > 40
    assert (red.argmax(1) == 0).all() and (red[:, 1] > red[:, 2]).any() and (red[:, 1] < red[:, 2]).any()
    assert images.min() >= 0 and images.max() <= 255 and not images[:, :, 80:].any()


@pytest.mark.slow
def test_hosts_devices_and_resuming_give_the_same_batch():
    examples, options = list(painted(22)), {"augment": EVERYTHING, "batch_size": 16}
    whole = list(feed_of(examples, **options).batches(0, 4))[3]
    hosts = [next(feed_of(examples, process_index=i, process_count=2, **options).batches(3, 4)) for i in (0, 1)]
    jax.tree.map(np.testing.assert_array_equal, whole, jax.tree.map(lambda *parts: np.concatenate(parts), *hosts))
    expected, second_half = jax.tree.map(lambda leaf: leaf[8:], prepare(whole)), prepare(hosts[1])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), expected, second_half)
    assert whole.image_valid.sum() == 11 and not whole.objects.valid[~whole.image_valid].any()


@pytest.mark.slow
def test_all_of_1500_objects_are_kept_and_bad_boxes_are_clipped_or_left_out():
    image = np.zeros((64, 64, 3), np.uint8)
    crowded = {"image": image, "boxes": [[i % 60, i // 60, i % 60 + 2, i // 60 + 2] for i in range(1500)]}
    faulty = {"image": image, "boxes": [[5, 5, 5, 9], [-8, 50, 10, 99], [70, 0, 80, 9], [1, 1, 9, 9]]}
    feed = feed_of([{**crowded, "labels": [0] * 1500}, {**faulty, "labels": [0, 1, 2, 3], "ignore": [0, 0, 0, 1]}])
    batch = prepare(next(feed.batches(0, 1)))
    many, few = (
        jax.tree.map(lambda column, row=row: column[row][batch.objects.valid[row]], batch.objects)
        for row in batch.index.argsort()
    )
    assert many.boxes.tolist() == crowded["boxes"] and batch.objects.valid.shape == (2, feed.capacity)
    assert few.boxes.tolist() == [[0, 50, 10, 64], [1, 1, 9, 9]]
    assert (few.labels.tolist(), few.ignore.tolist()) == ([1, 3], [False, True])


@pytest.mark.slow
def test_any_sizes_need_one_shape_for_each_canvas():
    sizes = [(1, 1), (40, 8000), (300, 200), (1500, 2000), *((50 + i, 70 + 3 * i) for i in range(20))]
    examples = [{"image": np.full((*size, 3), 9, np.uint8), "boxes": [], "labels": []} for size in sizes]
    feed = feed_of(examples, RULE.fitted_to(np.array(sizes), 2), batch_size=4)
    batches = list(feed.batches(0, 2 * feed.steps_per_epoch))
    assert len({(staged.canvas, staged.pixels.shape) for staged in batches}) == len(feed.canvases) <= 2
    for batch in map(prepare, batches):
        np.testing.assert_allclose(batch.images.sum((1, 2, 3)), 27 * batch.size.prod(1), rtol=1e-3)


def test_it_lowers_for_accelerators_with_no_matrix_product_or_callback():
    staged = next(feed_of(list(painted(2)), augment={**EVERYTHING, "colour": 0.3}).batches(0, 1))
    text = compiled_prepare.trace(staged).lower(lowering_platforms=("tpu", "cuda")).as_text()
    assert "gather" in text and "dot_general" not in text and "callback" not in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"augment": {"flip": 50}}, "augment.flip is 50"),
        ({"augment": {"scale": (2, 1)}}, "augment.scale"),
        ({"augment": {"scale": 0.5}}, "augment.scale"),
        ({"batch_size": 3, "process_count": 2}, "3 cannot be shared by 2 hosts"),
    ],
)
def test_impossible_settings_are_named(options, message):
    with pytest.raises(UserError, match=message):
        feed_of(list(painted(2)), **options)


@pytest.mark.slow
def test_data_in_memory_needs_no_tensorflow():
    script = """
import sys
from jaxdet.data import feed, resize, shapes
rule = resize.ResizeRule(128, 128, False)
batches = feed.Feed(shapes.shapes_table("val"), rule, augment={}, batch_size=2, seed=0).batches(0, 1000)
sys.exit(next(batches).pixels.size == 0 or "tensorflow" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
