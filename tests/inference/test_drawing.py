import numpy as np
import pytest
from PIL import features

from jaxdet.inference import drawing, fonts
from jaxdet.inference.drawing import class_colour, draw_detections, legend

PIXELS = np.full((200, 300, 3), 90, np.uint8)
BOX = np.array([[40.0, 60, 200, 150]])


def draw(name, label=3):
    return np.asarray(draw_detections(PIXELS, BOX, np.array([label]), [name], np.array([0.5])))


@pytest.fixture
def bundled_font_only(monkeypatch):
    """A machine with no fonts of its own."""
    caches = (fonts.font_for, fonts._font_file, fonts._font_files, drawing._number, drawing._letters)
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", list)
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


def test_draws_the_outline_and_a_tag_on_a_copy():
    picture = draw("cat")
    for y, x in [(100, 40), (100, 200), (150, 100), (60, 190), (50, 40)]:
        assert tuple(picture[y, x]) == class_colour(3)
    assert (picture[62:149, 42:199] == 90).all() and (PIXELS == 90).all()
    assert picture[46:60, 40:90].max(axis=2).min() < 60  # dark text
    assert (picture != draw("dog")).any()


@pytest.mark.parametrize("size", [(1, 1), (40, 8000), (200, 300)])
def test_odd_boxes_names_and_sizes(size):
    boxes = np.array([[-1e9, -50, 1e12, 1e9], [30, 30, 10, 10], [5, 5, 5, 5]])
    picture = draw_detections(np.zeros((*size, 3), np.uint8), boxes, np.arange(3), ["a\nb", "x" * 10_000, ""])
    assert picture.size == size[::-1] and np.asarray(picture).any()


def test_no_detections_leave_the_image_alone():
    assert (np.asarray(draw_detections(PIXELS, np.zeros((0, 4)), np.zeros(0, int), [], np.zeros(0))) == PIXELS).all()


def test_a_name_that_no_font_has_is_numbered_with_a_legend(bundled_font_only, capsys):
    assert (draw("猫") == draw("#3")).all() and (draw("猫") != draw("#4")).any()
    assert capsys.readouterr().err.count("猫 as #3") == 1
    assert legend(["cat", "кошка", "猫", "café"]) == "#2 = 猫\n"


def test_other_scripts_are_written_with_their_own_letters(bundled_font_only):
    # A font without the letters would draw the same box for each.
    assert (draw("кот") != draw("пёс")).any() and (draw("кот") != draw("#3")).any()


def test_arabic_is_written_if_pillow_can_join_its_letters(bundled_font_only):
    if not features.check("raqm"):
        pytest.skip("this Pillow cannot shape text")
    assert (draw("قطة") != draw("كلب")).any() and legend(["قطة"]) == ""


def test_arabic_is_numbered_if_pillow_cannot(bundled_font_only, monkeypatch):
    monkeypatch.setattr(features, "check", lambda feature: False)
    assert (draw("قطة") == draw("#3")).all() and legend(["قطة"]) == "#0 = قطة\n"
