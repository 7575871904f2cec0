"""Keypoints and quadrilaterals on their way out: the predictor, tiles, files, pictures and exports."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import jaxdet
from jaxdet.data.quads import box_corners, enclosing_boxes, rectangle_around
from jaxdet.inference.drawing import class_colour
from jaxdet.inference.folders import predict_files
from jaxdet.inference.tiles import detect_in_tiles
from tests.exporting import cells
from tests.exporting.models import run
from tests.inference.test_tiles import Blobs

MODULE = cells.Outlined(num_classes=3)


@pytest.fixture(scope="module")
def detector():
    return cells.detector(MODULE)


def photo(zoom):
    """Red in the cell at x 16 and y 8 of the canvas, then blue in the one at 40 and 24."""
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[8:16, 16:24, 0], pixels[24:32, 40:48, 2] = 255, 200
    return pixels.repeat(zoom, 0).repeat(zoom, 1)


def expected(shares, zoom):
    return zoom * (np.array([[[16, 8]], [[40, 24]]]) + 8 * shares)


def test_they_come_back_in_the_photos_pixels(detector):
    found = detector(photo(3))
    np.testing.assert_allclose(found.keypoints, expected(cells.KEYPOINTS, 3), atol=0.01)
    np.testing.assert_allclose(found.quads, expected(cells.DIAMOND, 3), atol=0.01)
    last = found.take(np.array([1]))
    assert (last.keypoints == found.keypoints[1:]).all() and (last.quads == found.quads[1:]).all()
    nothing = detector(0 * photo(3))
    assert nothing.keypoints.shape == (0, 2, 2) and nothing.quads.shape == (0, 4, 2)
    assert not np.any(nothing.draw())


def test_pictures_show_the_points_and_the_quadrilateral_in_place_of_the_box(detector):
    picture = np.asarray(detector(photo(12)).take(np.array([0])).draw())

    def colour_at(x, y):
        return tuple(picture[y, x].tolist())

    assert colour_at(240, 144) == class_colour(1) and colour_at(288, 192) == class_colour(2)  # the two keypoints
    assert colour_at(216, 168) == class_colour(1)  # a side of the diamond
    assert colour_at(192, 180) == (255, 0, 0)  # a side of the box


@pytest.mark.slow
def test_predictions_json_has_them(detector, tmp_path):
    Image.fromarray(photo(3)).save(tmp_path / "a.png")
    predict_files(detector, [tmp_path / "a.png"], tmp_path / "out", classes=["blå"])
    [record] = json.loads((tmp_path / "out" / "predictions.json").read_text())
    assert record["keypoints"] == expected(cells.KEYPOINTS, 3)[1:].tolist()
    assert record["quads"] == expected(cells.DIAMOND, 3)[1:].tolist()


class OutlinedBlobs(Blobs):
    def stream(self, images, **options):
        for found in super().stream(images, **options):
            corners = box_corners(found.boxes)
            yield replace(found, keypoints=corners.mean(1, keepdims=True), quads=corners)


def test_tiles_move_them_and_join_a_cut_quadrilateral():
    image, boxes = np.zeros((400, 700, 3), np.uint8), np.array([(500, 300, 520, 330), (40, 40, 280, 70)], float)
    for number, (x0, y0, x1, y1) in enumerate(boxes.astype(int)):
        image[y0:y1, x0:x1, number] = 255 - number
    found = detect_in_tiles(OutlinedBlobs(0.29), image, tile=100)
    np.testing.assert_allclose(found.quads, box_corners(boxes), atol=1e-3)
    assert found.keypoints[0].tolist() == [[510, 315]]
    found = detect_in_tiles(OutlinedBlobs(0.4), image, tile=100)  # no view sees the long one whole
    np.testing.assert_allclose(found.quads, box_corners(boxes[1:]), atol=1e-3)
    np.testing.assert_allclose(enclosing_boxes(found.quads), found.boxes, atol=1e-3)


def test_pieces_of_a_turned_word_join_along_it():
    def piece(start, end):
        return box_corners(np.array([[start, 0.0, end, 5]]))[0] @ [[0.8, 0.6], [-0.6, 0.8]] + 100

    np.testing.assert_allclose(rectangle_around(piece(20, 50), piece(0, 25)), piece(0, 50))


@pytest.mark.parametrize(
    "format", [pytest.param(name, marks=pytest.mark.full) for name in ("stablehlo", "saved_model", "onnx")]
)
def test_exports_have_them(detector, format, tmp_path):
    jaxdet.export(detector, tmp_path / "model", format=format, image_size=(32, 64), sample=photo(1))
    found = run(tmp_path / "model", format, images=photo(1)[None], sizes=np.int32([[32, 64]]))
    for name, shares in (("keypoints", cells.KEYPOINTS), ("quads", cells.DIAMOND)):
        np.testing.assert_allclose(found[name][found["valid"]], expected(shares, 1))
        assert not found[name][~found["valid"]].any()
