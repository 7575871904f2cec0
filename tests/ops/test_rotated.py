"""Rotated boxes and quadrilaterals, against Shapely, OpenCV and plain loops."""

import cv2
import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose

from jaxdet import UserError, ops
from tests.blocks.examples import plain_corners, plain_nms, random_rotated

N = 64  # every case has this many, so that each function compiles once
LIMITS = ("max_candidates", "max_detections")


def shapely_iou(a, b):
    a, b = (shapely.polygons(np.float64(quads)) for quads in (a, b))
    shared = shapely.area(shapely.intersection(a[:, None], b))
    return shared / np.maximum(shapely.area(a)[:, None] + shapely.area(b) - shared, 1e-30)


def shapely_rotated_iou(a, b):
    return shapely_iou(plain_corners(a), plain_corners(b))


def moved(boxes, along=0, across=0, longer=1, thicker=1, turn=0):
    """The boxes, shifted by shares of their own sides."""
    x, y, width, height, angle = np.float64(boxes).T
    centre = x + 1j * y + (along * width + 1j * across * height) * np.exp(1j * angle)
    return np.float32([centre.real, centre.imag, width * longer, height * thicker, angle + turn]).T


def related_boxes(seed, aspect, offset, moves=True):
    """Pairs that are identical, nested, crossing, touching, or share part of an edge, in every mixture."""
    rng = np.random.default_rng(seed)
    a = random_rotated(seed, N) + np.float32([offset, offset, 0, 0, 0])
    a[:, 3], a[: N // 4, 4] = a[:, 2] / aspect, np.pi / 2 * rng.integers(-2, 3, N // 4)
    along, across = rng.choice([0, 0, 0, 0.25, -0.5, 1], (2, N)) * moves
    turn = rng.choice([0, 0, 0, 0, 0.3, np.pi / 2, np.pi, 0.5 / aspect], N) * (rng.random(N) < 0.7) * moves
    return a, moved(a, along, across, *rng.choice([1, 1, 0.5], (2, N)), turn)


def random_quads(seed):
    """A corner in each quarter round a centre, so many are concave and none crosses itself."""
    rng = np.random.default_rng(seed)
    corners = rng.uniform(1, 20, (N, 4)) * np.exp(0.5j * np.pi * (np.arange(4) + rng.random((N, 4))))
    corners = corners * np.exp(7j * rng.random((N, 1))) + rng.uniform(0, 20, (N, 1))
    return np.float32(np.stack([corners.real, corners.imag], axis=-1))


@pytest.mark.parametrize(
    ("aspect", "offset", "moves"),
    [(1, 0, True), (4, 0, True), (0.01, 0, True), (3000, 0, True), (4, 1e6, True), (3000, 1e4, True), (1e6, 0, False)],
)
def test_rotated_iou_equals_shapely(aspect, offset, moves):
    for seed in range(3):
        a, b = related_boxes(seed, aspect, offset, moves)
        assert_allclose(ops.rotated_iou(a, b), shapely_rotated_iou(a, b), atol=1e-4)
        assert_allclose(np.diag(ops.rotated_iou(a, a)), 1, atol=1e-6)


@pytest.mark.parametrize(("aspect", "offset"), [(1, 0), (4, 0), (0.01, 0), (1e3, 0), (1e5, 0), (4, 1e6), (1e3, 3e3)])
def test_quad_iou_equals_shapely_in_either_order(aspect, offset):
    for seed in range(3):
        a, b = (np.float32(plain_corners(boxes)) for boxes in related_boxes(seed, aspect, offset))
        expected = shapely_iou(a, b)
        assert_allclose(ops.quad_iou(a, b), expected, atol=1e-4)
        assert_allclose(ops.quad_iou(a[:, ::-1], np.roll(b, 1, axis=1)), expected, atol=1e-4)


def test_concave_quads_and_triangles_are_exact():
    a, b = random_quads(0), random_quads(1).round()
    b[:8, 3] = b[:8, 2]
    polygons = shapely.polygons(np.float64(a))
    assert (shapely.area(shapely.convex_hull(polygons)) > shapely.area(polygons) + 1).sum() > 10
    assert_allclose(ops.quad_iou(a, b), shapely_iou(a, b), atol=1e-5)
    shared = shapely.area(shapely.intersection(polygons[:, None], shapely.polygons(np.float64(b))))
    assert_allclose(ops.quad_intersection(a, b), shared, atol=1e-3)


def test_shapes_that_are_apart_or_empty_give_exactly_zero():
    a = random_rotated(0, N)
    for b in (moved(a, along=1.01), moved(a, across=-3, turn=0.1), moved(a, thicker=0), 0 * a):
        quads = [np.float32(plain_corners(boxes)) for boxes in (a, b)]
        for iou, (first, second) in ((ops.rotated_iou, (a, b)), (ops.quad_iou, quads)):
            assert not np.diag(iou(first, second)).any()
            assert not np.diag(iou(second, first)).any()
    assert not ops.rotated_iou(0 * a, 0 * a).any()
    assert not ops.quad_iou(*np.zeros((2, N, 4, 2), np.float32)).any()
    assert not ops.rotated_iou(a, moved(a, longer=-1, thicker=-1)).any()


def test_corners_are_opencvs_and_convert_back():
    boxes = random_rotated(0, N)
    quads = np.asarray(ops.rotated_to_quads(boxes))
    expected = [cv2.boxPoints(((x, y), (w, h), np.degrees(angle))) for x, y, w, h, angle in boxes.tolist()]
    assert_allclose(quads, np.roll(expected, -1, axis=1), atol=1e-4)  # OpenCV starts at the bottom left
    for order in ([0, 1, 2, 3], [0, 3, 2, 1]):
        assert_allclose(ops.quads_to_rotated(quads[:, order]), boxes, atol=1e-4)


def test_the_rectangle_round_a_quad_is_the_least():
    quads = random_quads(2)
    quads[0], quads[1, 2:], quads[2, 3] = 5, quads[1, :2], quads[2, 2]  # a point, a line and a triangle
    boxes = np.asarray(ops.quads_to_rotated(quads))
    points = shapely.multipoints(np.float64(quads))
    assert_allclose(boxes[:, 2] * boxes[:, 3], shapely.area(shapely.oriented_envelope(points)), atol=1e-3)
    assert shapely.covers(shapely.polygons(plain_corners(boxes + np.float32([0, 0, 1e-3, 1e-3, 0]))), points).all()


@pytest.mark.parametrize("form", ["cpu", pytest.param("tiled", marks=pytest.mark.full)])
@pytest.mark.slow
def test_rotated_nms_keeps_what_a_plain_loop_keeps(form):
    rng = np.random.default_rng(0)
    boxes, labels, valid = random_rotated(0, 600, side=150), rng.integers(2, size=600), rng.random(600) < 0.9
    scores = rng.standard_normal(600, np.float32).round(1)
    boxes[-50:] = boxes[:50]
    table, rows = shapely_rotated_iou(boxes, boxes), np.arange(600)
    for threshold in np.float32([0, 0.1, 0.4]):
        expected = plain_nms(rows, scores, threshold, labels, valid, iou=lambda row, _: table[row])
        options = {"iou_threshold": np.asarray(threshold), "max_detections": 600, "form": form}
        masked = np.where(valid[:, None], boxes, np.nan)
        kept, real = map(np.asarray, ops.rotated_nms(masked, scores, labels=labels, valid=valid, **options))
        assert kept[real].tolist() == expected


def test_crops_equal_opencvs_warp_in_either_order():
    rng = np.random.default_rng(0)
    image = cv2.resize(rng.integers(0, 256, (10, 12, 3), np.uint8), (48, 40))
    quads = np.float32(plain_corners(random_rotated(0, 12)) + rng.uniform(-1, 1, (12, 4, 2)))
    upright = np.float32([[0, 0], [20, 0], [20, 8], [0, 8]])
    # OpenCV's coordinates are those of pixels' centres, and it may round its samples to 1/32 of a pixel.
    maps = [cv2.getPerspectiveTransform(quad - 0.5, upright - 0.5) for quad in quads]
    expected = np.array([cv2.warpPerspective(np.float32(image), each, (20, 8)) for each in maps])
    assert (expected == 0).any()
    for order in ([0, 1, 2, 3], [0, 3, 2, 1]):
        error = np.abs(ops.crop_quads(image, quads[:, order], output_size=(8, 20)) - expected)
        assert error.max() < 255 / 32
        assert error.mean() < 0.3

    quads[0], quads[1], quads[2], quads[3] = upright + 7, [[7, 7], [27, 7], [9, 9], [7, 15]], 0, np.nan
    crops = np.asarray(ops.crop_quads(image, quads, output_size=(8, 20)))
    assert_allclose(crops[:2], [image[7:15, 7:27]] * 2, atol=1e-3)
    assert np.isfinite(crops).all()
    with pytest.raises(UserError, match="`image` is empty"):
        ops.crop_quads(image[:0], quads, output_size=8)


def plain_merging(boxes, scores, threshold):
    runs = []
    for row in zip(np.float64(boxes), scores, strict=True):
        last = None
        for box, score in zip(*row, strict=True):
            if score > 0 and last is not None and shapely_rotated_iou(last[None, :5], box[None]) > threshold:
                forms = [[*box[:2], *box[2:4][:: (-1) ** abs(k)], box[4] + k * np.pi / 2] for k in range(-4, 5)]
                nearest = np.array(min(forms, key=lambda form: abs(form[4] - last[4])))
                last[:] = *((last[:5] * last[5] + nearest * score) / (last[5] + score)), last[5] + score
            elif score > 0:
                runs.append(last := np.array([*box, score]))
    return np.array(runs)


@pytest.mark.parametrize("short_of", [None, *(pytest.param(name, marks=pytest.mark.full) for name in LIMITS)])
@pytest.mark.slow
def test_locality_aware_nms_equals_a_plain_loop_and_says_when_a_limit_bites(short_of):
    rng = np.random.default_rng(0)
    words = random_rotated(1, 12, side=120)
    boxes = words[rng.integers(12, size=(9, 4)).repeat(4, axis=1)] + rng.normal(0, [1, 1, 1, 0.5, 0.05], (9, 16, 5))
    boxes[:, ::3] = boxes[:, ::3][..., [0, 1, 3, 2, 4]] + [0, 0, 0, 0, np.pi / 2]  # the same rectangles
    scores, valid = rng.random((9, 16), np.float32), rng.random((9, 16)) < 0.7
    valid[0], valid[1] = False, True
    runs = plain_merging(boxes, scores * valid, 0.2)
    kept = runs[plain_nms(runs[:, :5], runs[:, 5], 0.2, iou=shapely_rotated_iou)]
    assert 8 < len(kept) < 20 < len(runs) < 50 < valid.sum()

    limits = {name: len(rows) - (name == short_of) for name, rows in zip(LIMITS, (runs, kept), strict=True)}
    masked = np.float32(np.where(valid[..., None], boxes, np.nan))
    merged = ops.locality_aware_nms(masked, scores, valid=valid, iou_threshold=0.2, **limits)
    assert merged.overflow == (short_of is not None)
    shown = len(kept) - (short_of is not None)
    assert_allclose(np.c_[merged.boxes, merged.votes][:shown], kept[:shown], atol=1e-4)
