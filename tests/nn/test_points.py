"""ExtremeNet's parts, on cases worked out on paper and against plain loops."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image, ImageDraw

from jaxdet.detectors.extremenet import ExtremeNet
from jaxdet.nn.points import grouping
from jaxdet.nn.points.extremes import extreme_points, octagons
from jaxdet.nn.points.maps import PointMaps, Points
from jaxdet.structures import Detections
from tests.detectors.plain_points import Point, plain_groups


def test_extreme_points_lie_on_the_edges_and_in_the_middle_of_flat_sides():
    drawn = [
        ".1..99..",  # a blur is no part of the mask
        "5...99..",
        "....999.",
        "....999.",
        "....999.",
        "....99..",
        "55..9999",  # two runs reach the bottom, and the fuller counts
        "........",
    ]
    mask = np.float32([[int(cell) for cell in row.replace(".", "0")] for row in drawn]) / 9
    points = jax.jit(extreme_points)(jnp.stack([mask, 0 * mask]), jnp.float32([[10, 20, 18, 36]] * 2))
    assert points[:, 0].tolist() == [[10, 23], [15, 20], [18, 33], [16, 36]]
    assert points[:, 1].tolist() == [[10, 28], [14, 20], [18, 28], [14, 36]]


def test_an_octagon_is_the_polygon_through_its_points_quarter_edges():
    points = jnp.float32([[[0, 40], [70, 0], [80, 120], [4, 160]]])  # two of them too near a corner for a whole quarter
    corners = [(0, 60), (0, 20), (60, 0), (80, 0), (80, 100), (80, 140), (14, 160), (0, 160)]
    picture = Image.new("F", (1600, 1600))
    ImageDraw.Draw(picture).polygon([(20 * x, 10 * y) for x, y in corners], fill=1)
    mask = jax.jit(octagons, static_argnums=2)(points, jnp.float32([[0, 0, 80, 160]]), 16)[0]
    assert_allclose(mask, np.asarray(picture.reduce(100)), atol=0.07)


def test_aggregation_stops_where_a_score_rises(lowering_target):
    line = jnp.float32([3, 1, 2, 2, 5, 4, 6])[None, :, None]
    summed = jax.jit(partial(grouping.aggregate_edges, axis=1, weight=0.5))(line)
    assert summed.ravel().tolist() == [3.5, 1, 3.5, 3.5, 9.5, 4, 8]


def test_a_box_around_three_others_is_a_ghost():
    boxes = jnp.float32([[0, 0, 30, 10], [0, 0, 10, 10], [10, 0, 20, 10], [20, 0, 30, 10], [0, 0, 30, 10]])
    found = Detections(boxes, jnp.full(5, 0.5), jnp.array([0, 0, 0, 0, 1]), jnp.ones(5, bool), False)
    assert jax.jit(grouping.without_ghosts)(found).tolist() == [0.25, 0.5, 0.5, 0.5, 0.5]


@pytest.mark.parametrize(("each", "at_once"), [(9, 500), pytest.param(40, grouping._AT_ONCE, marks=pytest.mark.full)])
def test_grouping_finds_the_best_of_all_groups(each, at_once, monkeypatch):
    """The scores are in eighths, so that many are tied. With few at once, the last block is not full."""
    monkeypatch.setattr(grouping, "_AT_ONCE", at_once)
    rng, count = np.random.default_rng(0), each * each // 2
    scores, labels = np.float32(rng.integers(1, 9, (4, each)) / 8), rng.integers(2, size=(4, each))
    cells = rng.integers(0, 10, (4, each, 2)) + np.array([[0, 4], [4, 0], [8, 4], [4, 8]])[:, None]
    places, centres = (
        np.float32(4 * (cells + rng.random(cells.shape))),
        np.float32(rng.choice([-9, 0, 99], (18, 18, 2))),
    )
    points = Points(*map(jnp.asarray, (scores, labels, cells, places, np.zeros(4))))
    group = jax.jit(partial(grouping.group_by_centre, stride=4, centre_threshold=0.1, count=count))
    found = group(points, centres, np.array([18, 18]))

    plain = [list(map(Point, scores[kind], labels[kind], *cells[kind].T, *places[kind].T)) for kind in range(4)]
    expected = sorted(plain_groups(plain, centres, (18, 18), 4, 0.1), key=lambda row: -row[5])
    assert len(expected) > count and found.overflow
    assert_allclose(np.c_[found.boxes, found.labels, found.scores], expected[:count], rtol=1e-6)


@pytest.mark.full
@pytest.mark.parametrize("peaks", [40, 100])
def test_decoding_eight_images_of_80_classes_takes_under_a_gigabyte(peaks):
    """That is from the maps of 512 px images to the detections, with the maps themselves."""

    def decode(logits, offsets, size):
        return ExtremeNet(num_classes=80, peaks=peaks).decode(PointMaps(logits, offsets, None, size // 4, 4), size)

    logits, offsets = (jax.ShapeDtypeStruct((8, kinds, 128, 128, c), np.float32) for kinds, c in ((5, 80), (4, 2)))
    memory = jax.jit(jax.vmap(decode)).lower(logits, offsets, np.zeros((8, 2), np.int32)).compile().memory_analysis()
    print(f"{memory.temp_size_in_bytes / 1e6:.0f} MB, beside {memory.argument_size_in_bytes / 1e6:.0f} MB of maps")
    assert memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes < 1e9
