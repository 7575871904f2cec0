import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from jaxdet import UserError, ops
from jaxdet.data import read_image
from jaxdet.data.shapes import shapes_table

both_methods = pytest.mark.parametrize("zero_mean", [True, False])


def plain(image, template, zero_mean):
    image, template = np.atleast_3d(np.float64(image), np.float64(template))
    windows = sliding_window_view(image, template.shape)[:, :, 0]
    if zero_mean:
        windows, template = windows - windows.mean((2, 3), keepdims=True), template - template.mean((0, 1))
    norms = np.sqrt((windows**2).sum((2, 3, 4)) * (template**2).sum())
    return (windows * template).sum((2, 3, 4)) / np.where(norms > 0, norms, np.inf)


def opencv(image, template, zero_mean):
    cv2 = pytest.importorskip("cv2")
    return cv2.matchTemplate(image, template, cv2.TM_CCOEFF_NORMED if zero_mean else cv2.TM_CCORR_NORMED)


def scene(colour):
    """With a white and a black patch, each flat but for one pixel."""
    image = shapes_table("val").images[3][:61, :97].copy()
    image[:30, :40], image[31:, :40], image[2, 3], image[33, 3] = 255, 0, 254, 1
    return image if colour else image[..., 1].copy()


@both_methods
@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.slow
def test_equals_the_formula_and_opencv(colour, zero_mean):
    image = scene(colour)
    template = image[25:38, 50:57]
    found = np.asarray(ops.match_template(image, template, zero_mean=zero_mean))
    assert np.unravel_index(found.argmax(), found.shape) == (25, 50)
    np.testing.assert_allclose(found, plain(image, template, zero_mean), atol=1e-4)
    assert not found[36:, :30].any() and found[5:18, :30].any() != zero_mean

    # OpenCV's own rounding is larger, and far larger in the windows that are flat but for one pixel.
    differences = np.abs(found - opencv(image, template, zero_mean))
    differences[:3, :4] = differences[31:34, :4] = 0
    assert differences.max() < 1e-3


@both_methods
@pytest.mark.parametrize("level", [0, 77])
def test_a_flat_template_scores_as_in_opencv(level, zero_mean):
    # OpenCV sees that a template is flat only if its mean is exact, as it is for 64 pixels.
    image, template = scene(True), np.full((8, 8, 3), level, np.uint8)
    found = ops.match_template(image, template, zero_mean=zero_mean)
    np.testing.assert_allclose(found[:, 4:], opencv(image, template, zero_mean)[:, 4:], atol=1e-4)


def test_scale_and_brightness_change_nothing():
    image = scene(False)
    expected = ops.match_template(image, image[25:38, 50:57])
    found = ops.match_template(np.float32(image / 255), np.float32(image[25:38, 50:57] * 0.3 + 7))
    np.testing.assert_allclose(found[:, 4:], expected[:, 4:], atol=1e-4)


@pytest.mark.parametrize("shape", [(62, 5, 3), (5, 98, 3), (0, 5, 3), (5, 5), (5, 5, 1)])
def test_a_template_that_does_not_fit_is_refused(shape):
    with pytest.raises(UserError, match="template"):
        ops.match_template(scene(True), np.zeros(shape))


@pytest.mark.real_data
@both_methods
def test_equals_opencv_on_a_photo(shared_data, zero_mean):
    image = read_image(min((shared_data / "voc100").rglob("*.jpg")))
    template = image[100:164, 200:245]
    found = ops.match_template(image, template, zero_mean=zero_mean)
    np.testing.assert_allclose(found, opencv(image, template, zero_mean), atol=1e-3)
