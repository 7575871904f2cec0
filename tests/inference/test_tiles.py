from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from jaxdet.errors import UserError
from jaxdet.inference.found import Found
from jaxdet.inference.tiles import detect_in_tiles, tile_grid


class Blobs:
    """Finds each channel's blobs, but, like a network, none that is tiny beside the view."""

    class_names = ("red", "green", "blue")
    model = SimpleNamespace(proposals=None, resize=SimpleNamespace(value_range=()))

    def __init__(self, least_share):
        self.least_share = least_share

    def stream(self, images, **options):
        for image in images:
            rows = [
                (x.start, y.start, x.stop, y.stop, image[y, x, channel].max() / 255, channel)
                for channel in range(3)
                for y, x in ndimage.find_objects(ndimage.label(image[..., channel])[0])
                if max(x.stop - x.start, y.stop - y.start) >= self.least_share * max(image.shape)
            ]
            rows = np.float32(rows).reshape(-1, 6)
            yield Found(rows[:, :4], rows[:, 4], rows[:, 5].astype(int), [], len(rows) > 3, image)


def check(boxes, labels, least_share):
    image = np.zeros((400, 700, 3), np.uint8)
    for number, ((x0, y0, x1, y1), label) in enumerate(zip(boxes, labels, strict=True)):
        image[y0:y1, x0:x1, label] = 255 - number
    found = detect_in_tiles(Blobs(least_share), image, tile=100, overlap=0.2)
    assert found.boxes.tolist() == [list(box) for box in boxes]
    assert found.names == [Blobs.class_names[label] for label in labels]
    return found


@pytest.mark.parametrize("seed", range(8))
def test_each_object_is_found_once_and_whole_wherever_it_lies(seed):
    rng = np.random.default_rng(seed)
    boxes = []
    for x, y in np.ndindex(10, 5):
        size = rng.integers(5, 60, 2)
        corner = np.array([70 * x, 80 * y]) + rng.integers(0, (69, 79) - size)
        boxes.append((*corner, *corner + size))
    check(boxes, rng.integers(0, 3, len(boxes)), least_share=0.05)  # the whole view misses those under 35 pixels


def test_dense_objects_are_merged_when_the_whole_view_finds_them_all(monkeypatch):
    monkeypatch.setattr("jaxdet.metrics.spatial._MAX_BLOCK_PAIRS", 16)  # so that the whole view has many blocks
    boxes = [(35 * x + 3, 40 * y + 1, 35 * x + 33, 40 * y + 35) for x, y in np.ndindex(20, 10)]
    check(boxes, [0] * len(boxes), least_share=0)


def test_an_object_that_spans_many_tiles_is_joined():
    assert not check([(30, 40, 650, 370), (200, 100, 420, 130)], [0, 1], least_share=0.05).overflow


def test_pieces_are_joined_even_if_the_whole_view_misses_the_object():
    check([(40, 40, 280, 70)], [2], least_share=0.4)


def test_a_limit_that_bites_in_one_tile_is_reported():
    assert check([(10 * n, 5, 10 * n + 6, 11) for n in range(5)], [0] * 5, least_share=0.05).overflow


@given(st.integers(1, 900), st.integers(1, 900), st.integers(32, 300), st.floats(0.01, 0.5))
def test_tiles_are_equal_and_cover_the_image_with_the_overlap(height, width, tile, overlap):
    grid = tile_grid(height, width, tile=tile, overlap=overlap)
    assert (grid[:, 2:] - grid[:, :2] == np.minimum([width, height], tile)).all()
    assert grid.min(0)[:2].tolist() == [0, 0] and grid.max(0)[2:].tolist() == [width, height]
    for axis in (0, 1):
        assert (tile - np.diff(np.unique(grid[:, axis])) >= overlap * tile - 1e-9).all()


@pytest.mark.parametrize(
    ("tile", "overlap", "message"),
    [(8, 0.2, "at least 32"), (100, 20, "share of a tile"), (32, 0.5, "limit of 10,000")],
)
def test_impossible_tilings_are_refused(tile, overlap, message):
    with pytest.raises(UserError, match=message):
        tile_grid(9000, 9000, tile=tile, overlap=overlap)
