import dataclasses
import itertools
import json

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from jaxdet.config.defaults import base_config
from jaxdet.data.resize import ResizeRule, resize, stage
from jaxdet.errors import UserError
from jaxdet.platforms import lowered_for

RULE = ResizeRule(800, 1333, False)
SIZES = [((37, 53), (64, 91)), ((150, 160), (17, 23)), ((90, 60), (45, 96)), ((1, 1), (5, 7)), ((64, 96), (64, 96))]
compiled_resize = jax.jit(resize, static_argnames=("canvas", "antialias"))
sides = st.integers(1, 9000)


def noise(size):
    return np.random.default_rng(size).integers(0, 256, (*size, 3), np.uint8)


def resized(pixels, size, antialias):
    staged, staged_size = stage(pixels, RULE)
    staged[staged_size[0] :] = staged[:, staged_size[1] :] = 255  # so that any bleeding shows
    canvas = np.array(
        compiled_resize(staged, np.array(staged_size), np.array(size), canvas=(64, 96), antialias=antialias)
    )
    assert not canvas[size[0] :].any() and not canvas[:, size[1] :].any()
    return canvas[: size[0], : size[1]]


@pytest.mark.parametrize(("source", "size"), SIZES)
def test_antialiased_resize_equals_pillows(source, size):
    pixels = noise(source)
    planes = [Image.fromarray(np.float32(pixels[..., c])).resize(size[::-1], Image.BILINEAR) for c in range(3)]
    np.testing.assert_allclose(resized(pixels, size, True), np.stack(planes, -1), atol=5e-3)


def test_whole_levels_are_pillows():
    pixels, size, rule = noise((37, 53)), (61, 90), ResizeRule(61, 90, True, fit="stretch")
    assert rule.canvas(37, 53) == rule.resized(1000, 3) == size
    staged, staged_size = stage(pixels, rule)
    ours = jax.jit(lambda: resize(staged, staged_size, size, canvas=size, antialias=True, whole_levels=True))()
    error = np.abs(ours - np.float32(Image.fromarray(pixels).resize(size[::-1], Image.BILINEAR)))
    assert error.max() <= 1 and error.mean() < 0.01  # a half may round either way


@pytest.mark.parametrize(("source", "size"), SIZES)
def test_plain_resize_is_linear_interpolation(source, size):
    expected = pixels = noise(source)
    for axis in (0, 1):
        at = (np.arange(size[axis]) + 0.5) * source[axis] / size[axis] - 0.5
        expected = np.apply_along_axis(lambda line, at=at: np.interp(at, np.arange(len(line)), line), axis, expected)
    np.testing.assert_allclose(resized(pixels, size, False), expected, atol=5e-3)


@pytest.mark.peer
def test_resize_and_rounding_equal_torchvisions(peer):
    images = [(noise(source), size, antialias) for source, size in SIZES for antialias in (False, True)]
    sizes = np.random.default_rng(0).integers(100, 3000, (300, 2)).tolist()
    theirs = peer("interpolate", {"images": images, "sizes": sizes})
    assert [RULE.resized(*size) for size in sizes] == theirs["sizes"]
    for case, expected in zip(images, theirs["images"], strict=True):
        np.testing.assert_allclose(resized(*case), expected, atol=5e-3)


def test_a_photo_gets_torchvisions_canvas():
    rule = ResizeRule.from_config(base_config())
    assert rule == RULE
    assert (rule.resized(480, 640), rule.canvas(480, 640)) == ((800, 1066), (800, 1088))


@given(sides, sides, st.sampled_from([RULE, ResizeRule(100, 100, True), ResizeRule(300, 500, False, ((64, 512),))]))
def test_every_image_fits_its_canvas(height, width, rule):
    size, canvas = np.array(rule.resized(height, width)), np.array(rule.canvas(height, width))
    assert (size >= 1).all() and (size <= canvas).all() and not (canvas % 32).any()


def test_canvases_are_few():
    assert len({RULE.canvas(*size) for size in itertools.product(range(1, 4000, 97), repeat=2)}) == 7


def test_fitted_canvases_suit_the_data():
    sizes = np.array([(480, 640)] * 60 + [(640, 480)] * 30 + [(470, 640)])
    assert RULE.fitted_to(sizes, 4).canvases == ((800, 1120), (1088, 800))  # one rare size earns no canvas
    assert RULE.fitted_to(sizes, 1).canvases == ((1088, 1120),)
    assert RULE.fitted_to(sizes, 4).canvas(100, 1000) == RULE.canvas(100, 1000)


@given(st.lists(st.tuples(sides, sides), min_size=1, max_size=30), st.integers(1, 5))
def test_fitted_canvases_hold_all_the_data(sizes, limit):
    rule = RULE.fitted_to(np.array(sizes), limit)
    assert len(rule.canvases) <= limit
    assert {rule.canvas(*size) for size in sizes} == set(rule.canvases)


def test_a_rule_survives_json():
    rule = RULE.fitted_to(np.array([(480, 640)]), 2)
    assert {ResizeRule(**json.loads(json.dumps(dataclasses.asdict(rule))))} == {rule}


@pytest.mark.parametrize(
    ("size", "shape", "kept"),
    [
        ((1, 1), (160, 160), (1, 1)),
        ((640, 427), (640, 480), (640, 427)),
        ((800, 800), (800, 800), (800, 800)),
        ((800, 1066), (800, 1088), (800, 1066)),
        ((700, 700), (800, 800), (700, 700)),
        ((1080, 1920), (1080, 1920), (1080, 1920)),
        ((40, 8000), (1440, 2560), (13, 2560)),
    ],
)
def test_staging_pads_and_shrinks_only_past_the_limit(size, shape, kept):
    staged, staged_size = stage(np.full((*size, 3), 7, np.uint8), RULE)
    assert (staged.shape, staged_size) == ((*shape, 3), kept)
    assert (staged[: kept[0], : kept[1]] == 7).all() and staged.sum() == 21 * kept[0] * kept[1]


def test_staging_shapes_are_few_and_hold_common_images_with_little_padding():
    sizes = [
        (round(width / aspect), width) for width in range(641, 2561) for aspect in (1, 5 / 4, 4 / 3, 3 / 2, 16 / 9)
    ]
    shapes = np.array([RULE.choose_staging_shape(*size) for size in sizes])
    assert (shapes >= sizes).all()
    assert len(np.unique(shapes, axis=0)) <= 18 + 4  # and the canvases of the images that need no scaling
    assert (shapes.prod(1) / np.prod(sizes, 1)).mean() < 1.45


@pytest.mark.parametrize("antialias", [False, True])
def test_the_resize_has_no_matrix_product_for_a_tpu_to_round(antialias):
    function = jax.jit(lambda *inputs: resize(*inputs, canvas=(64, 96), antialias=antialias))
    with lowered_for("tpu"):
        traced = function.trace(noise((160, 160)), np.array([150, 160]), np.array([60, 64]))
        lines = traced.lower(lowering_platforms=("tpu",)).as_text().splitlines()
    products = [line for line in lines if "stablehlo.dot" in line or "stablehlo.convolution" in line]
    assert [line for line in products if "HIGHEST" not in line] == []


@pytest.mark.parametrize(("field", "value"), [("image_size", 0), ("resize.max_aspect", 0.5)])
def test_impossible_settings_are_named(field, value):
    config = base_config()
    config.update_from_flattened_dict({field: value})
    with pytest.raises(UserError, match=field):
        ResizeRule.from_config(config)


def test_a_rule_that_only_shrinks_stages_photos_on_a_few_square_canvases():
    rule = ResizeRule(2048, 2048, True, fit="shrink")
    sizes = {(1, 1): (1, 1), (683, 1024): (683, 1024), (1025, 700): (1025, 700), (40, 8192): (10, 2048)}
    for (size, resized), side in zip(sizes.items(), (512, 1024, 1536, 2048), strict=True):
        staged, staged_size = stage(np.full((*size, 3), 9, np.uint8), rule)
        assert rule.resized(*size) == staged_size == resized
        assert staged.shape[:2] == rule.canvas(*size) == (side, side)
        assert staged.sum() == 27 * resized[0] * resized[1]
