"""MTCNN's pyramid, samples and losses against plain loops."""

import itertools
from dataclasses import replace
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, special

from jaxdet import ops
from jaxdet.config import load_config
from jaxdet.nn.cascade.networks import P_NET, Stage, Verdict
from jaxdet.nn.cascade.samples import draw_samples, sample_losses
from jaxdet.nn.cascade.search import scan_pyramid
from jaxdet.nn.cascade.windows import Mipmap, decode_points, decode_shifts
from jaxdet.nn.lowering import lowered_for
from jaxdet.training.fitting import untrained_model
from jaxdet.training.inputs import read_data

IMAGE = np.random.default_rng(0).integers(0, 256, (101, 150, 3), np.uint8)
IMAGE[:30, :40] |= 208  # bright enough to pass at the coarse levels too
CANVAS = np.pad(IMAGE, ((0, 27), (0, 42), (0, 0)), constant_values=255)
SIZE = np.int32(IMAGE.shape[:2])
LEAST = 200.05  # no sampled pixel is within rounding of it


@cache
def shrunk(factor):
    if factor == 1:
        return IMAGE.astype(float)
    rows, columns = SIZE // factor
    return np.floor(shrunk(factor // 2)[: 2 * rows, : 2 * columns].reshape(rows, 2, columns, 2, 3).mean((1, 3)) + 0.5)


def plain_crop(x, y, width, side):
    factor = 2 ** max(int(np.log2(width / side)), 0)
    image = shrunk(factor)
    places = np.array([y, x])[:, None, None] + (np.indices((side, side)) + 0.5) * width / side
    planes = [ndimage.map_coordinates(plane, places / factor - 0.5, order=1, mode="nearest") for plane in image.T.mT]
    return np.stack(planes, -1) * ((places >= 0) & (places < SIZE[:, None, None])).all(0)[..., None]


def test_a_crop_is_bilinear_in_the_nearest_copy_and_black_outside_the_image():
    squares = [(10.3, 20.6, 7), (5, 5, 20), (-9, 70, 41), (100, -20, 130)]
    windows = np.float32([(x, y, x + width, y + width) for x, y, width in squares])
    crops = jax.jit(lambda windows, *image: Mipmap.of(*image).crop(windows, 12))(windows, CANVAS, SIZE)
    assert_allclose(crops, [plain_crop(*square, 12) for square in squares], atol=0.01)


def brightest_corner(crops):
    """Stands in for P-Net: a window's logit follows its first pixel, and its shifts are that pixel and its last."""
    first, last = crops[:, :-11:2, :-11:2].reshape(-1, 3), crops[:, 11::2, 11::2].reshape(-1, 3)
    return Verdict((first[:, :1] - LEAST) / 50, jnp.concatenate([first, last[:, :1]], axis=1), first[:, None, :2])


@pytest.mark.slow
def test_the_tiled_pyramid_equals_one_window_at_a_time():
    expected = []
    for level in range(9):
        width = 20 / 0.709**level
        for y, x in itertools.product(*(np.arange(0, length - width + 0.01, width / 6) for length in SIZE)):
            if (crop := plain_crop(x, y, width, 12))[0, 0, 0] > LEAST:
                expected.append([crop[0, 0, 0], x, y, x + width, y + width, *crop[0, 0], crop[-1, -1, 0], level])
    expected = np.array(sorted(expected, reverse=True))[:, 1:]
    assert len(expected) > 50 and expected[:, 0].max() > 32 * 20 / 6 and expected[:, -1].max() > 1

    def scan(canvas, size, room):
        options = {"min_size": 20, "factor": 0.709, "threshold": 0.5, "room": room}
        found, levels, overflow = scan_pyramid(brightest_corner, Mipmap.of(canvas, size), canvas.shape[:2], **options)
        return jnp.column_stack([found.windows, found.shifts, levels]), found.valid, overflow

    for room in (len(expected), 20):
        rows, valid, overflow = jax.jit(scan, static_argnums=2)(CANVAS, SIZE, room)
        assert valid.all() and overflow == (room < len(expected))
        assert np.abs(expected[:room, None] - np.asarray(rows)).max(2).min(1).max() < 0.02


def test_p_net_slides_and_its_cpu_form_equals_the_plain_one():
    network, rng = Stage(P_NET, 1, jnp.float32), np.random.default_rng(0)
    image = np.float32(IMAGE[None, :16, :16])
    shapes = jax.eval_shape(network.init, jax.random.key(0), image)
    weights = jax.tree.map(lambda like: np.float32(rng.normal(0, 0.3, like.shape)), shapes)  # some slopes are negative
    windows = np.stack([image[0, y : y + 12, x : x + 12] for y in (0, 2, 4) for x in (0, 2, 4)])
    with lowered_for("portable"):
        expected = jax.jit(network.apply)(weights, windows)
    with lowered_for("cpu"):
        jax.tree.map(partial(assert_allclose, atol=1e-4), jax.jit(network.apply)(weights, image), expected)


BOXES = np.float32([[10, 10, 40, 50], [100, 20, 124, 50], [70, 5, 76, 11], [60, 60, 150, 101]])
SQUARES = np.float32([[5, 10, 45, 50], [97, 20, 127, 50], [70, 5, 76, 11]])
POINTS = np.concatenate([BOXES[:, None, :2] + np.arange(10).reshape(5, 2), np.ones((4, 5, 1))], axis=2, dtype="f")
POINTS[1, 3:] = 0
OBJECTS = ops.pad_objects(BOXES, [2, 0, 1, 0], ignore=[False, False, False, True], capacity=4)
MISTAKES = np.float32([[x, 62, x + 21, 83] for x in range(30)])


@pytest.fixture(scope="module")
def draw():
    options = {"count": 40, "positive_share": 0.2, "min_size": 20}
    compiled = jax.jit(partial(draw_samples, jax.random.key(0), **options))

    def call(size=SIZE, valid=OBJECTS.valid):
        objects = replace(OBJECTS, valid=valid, keypoints=POINTS)
        return jax.device_get(compiled(objects, size, MISTAKES, np.arange(30) < 25))

    return call


@pytest.mark.slow
def test_samples_have_the_papers_overlaps_and_their_targets_decode(draw):
    samples = draw()
    assert [kind.sum() for kind in (samples.positive, samples.part, samples.negative)] == [8, 8, 24]
    overlaps = np.asarray(ops.box_iou(samples.windows, SQUARES))
    best, owner, matched = overlaps.max(1), overlaps.argmax(1), samples.positive | samples.part
    assert best[samples.positive].min() >= 0.65 > best[samples.part].max()
    assert best[samples.part].min() >= 0.4 and best[samples.negative].max() < 0.3
    assert set(owner[matched]) == {0, 1}  # the third is too small for the pyramid
    assert (samples.labels == OBJECTS.labels[owner])[matched].all()
    assert (samples.labelled == (POINTS[owner, :, 2] > 0) & matched[:, None]).all()
    assert_allclose(jax.jit(decode_shifts)(samples.shifts, samples.windows)[matched], BOXES[owner[matched]], atol=1e-4)
    points = jax.jit(decode_points)(samples.points, samples.windows)
    assert_allclose(points[samples.labelled], POINTS[owner, :, :2][samples.labelled], atol=1e-4)

    negatives = samples.windows[samples.negative]
    in_crowd = np.clip(np.minimum(negatives, BOXES[3])[:, 2:] - np.maximum(negatives, BOXES[3])[:, :2], 0, None)
    assert (in_crowd.prod(1) < ops.box_area(negatives) / 2).all()
    taken = (negatives[:, None] == MISTAKES).all(2).any(0)
    assert taken[:25].sum() >= 10 and not taken[25:].any()


def test_an_image_with_no_objects_gives_negatives_and_a_filler_nothing(draw):
    empty, filler = draw(valid=np.zeros(4, bool)), draw(size=np.int32([0, 0]))
    assert empty.negative.sum() == 24 and not (empty.positive | empty.part | empty.labelled.any(1)).any()
    assert not (filler.positive | filler.part | filler.negative).any()
    assert all(np.isfinite(column).all() for column in (*empty, *filler))


@pytest.mark.parametrize("classes", [1, 3])
def test_losses_equal_a_plain_loop(draw, classes):
    samples, rng = jax.tree.map(jnp.asarray, draw()), np.random.default_rng(0)
    verdict = Verdict(*(jnp.float32(rng.normal(size=(40, *shape))) for shape in ([classes], [4], [5, 2])))
    found = jax.jit(partial(sample_losses, hard_share=0.7))(verdict, samples)

    entropies, boxes, landmarks = [], [], []
    for said, sample in zip(*(map(type(x), *jax.device_get(x)) for x in (verdict, samples)), strict=True):
        if sample.positive or sample.negative:
            slot = 0 if sample.negative else 1 + sample.labels * (classes > 1)
            entropies.append(-special.log_softmax([0, *said.logits])[slot])
        if sample.positive or sample.part:
            boxes.append(np.sum((said.shifts - sample.shifts) ** 2))
            landmarks.append(np.sum((said.points - sample.points)[sample.labelled] ** 2))
    assert len(entropies) == 32
    for name, terms in {"class": sorted(entropies)[-23:], "box": boxes, "landmarks": landmarks}.items():
        assert_allclose(found[name], (sum(terms), len(terms)), rtol=1e-5)


def test_training_says_when_no_landmarks_are_labelled(capsys):
    config = load_config("mtcnn:shapes")
    for points, warned in (({}, True), ({"keypoints": POINTS[:1]}, False)):
        examples = [{"image": IMAGE + shade, "boxes": BOXES[:1], "labels": ["face"], **points} for shade in range(2)]
        data = read_data({"train": examples[:1], "val": examples[1:]}, config, {})
        untrained_model(config, data, keep_anchors=False, keep_limits=True)
        assert ("labels have no keypoints" in "".join(capsys.readouterr())) == warned
        module = untrained_model(config, data, keep_anchors=True, keep_limits=True).module
        layers = ("onet/conv1", "onet/dense", "onet/points", "onet/classes", "onet/shifts", "rnet/dense")
        frozen = [layer for layer in layers if module.parameter_group(f"{layer}/kernel") == "frozen"]
        assert frozen == (["onet/conv1", "onet/dense", "onet/points"] if warned else [])
