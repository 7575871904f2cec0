import jax
import numpy as np
import pytest
from scipy import ndimage

from jaxdet.tracking import Mosse

MOSSE = Mosse()
INIT, STEP = jax.jit(MOSSE.init), jax.jit(MOSSE.step)


def texture(seed, shape):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1)
    return np.clip(128 + 40 * noise / noise.std(), 0, 255)


def picture(x, y):
    """A textured square of side 40 with its corner here, on a fainter texture."""
    grey = 96 + texture(0, (120, 160)) / 4
    grey[y : y + 40, x : x + 40] = texture(1, (40, 40))
    return np.repeat(grey[..., None], 3, axis=2).astype(np.uint8)


def test_it_follows_a_square_waits_while_it_is_hidden_and_finds_it_again():
    state = INIT(picture(20, 30), np.array([20.0, 30, 60, 70]))
    for frame in range(1, 20):
        x, y = 20 + 4 * frame, 30 + frame
        state, followed = STEP(state, picture(x, y))
        assert followed.found and np.abs(followed.box - np.array([x, y, x + 40, y + 40])).max() < 1
    for hidden in (np.zeros_like(picture(0, 0)), picture(0, 0)):
        after, followed = STEP(state, hidden)
        assert not followed.found and all(map(np.array_equal, after, state))
    assert abs(STEP(state, picture(x + 6, y))[1].box[0] - (x + 6)) < 1


def test_a_step_equals_the_papers_formulas():
    """The window here is 64 pixels wide, so a cell is a pixel."""

    def spectrum(image, box):
        x, y = (box[:2] + box[2:]) / 2 - 32
        rows, columns = np.mgrid[:64, :64]
        quarters = [(i, j) for i in (-0.25, 0.25) for j in (-0.25, 0.25)]
        grey = image[..., 0].astype(float)
        window = np.mean(
            [ndimage.map_coordinates(grey, [y + rows + i, x + columns + j], order=1) for i, j in quarters], 0
        )
        window = np.log(window + 1) - np.log(window + 1).mean()
        return np.fft.rfft2(window / np.linalg.norm(window) * np.outer(np.hanning(64), np.hanning(64)))

    box, image = np.array([50, 40, 50, 40]) + np.array([0, 0, 1, 1]) * 64 / 1.5, picture(55, 38)
    state = jax.device_get(INIT(picture(50, 40), box))
    after, followed = jax.device_get(STEP(state, image))

    response = np.fft.irfft2(spectrum(image, box) * state.numerator / (state.denominator + 0.01))
    y, x = np.unravel_index(response.argmax(), response.shape)
    assert (x - 32, y - 32) == (5, -2)
    np.testing.assert_allclose(followed.box - box, [5, -2, 5, -2], atol=0.2)
    sidelobe = np.ones((64, 64), bool)
    sidelobe[y - 5 : y + 6, x - 5 : x + 6] = False
    ratio = (response.max() - response[sidelobe].mean()) / (response[sidelobe].std() + 1e-3)
    assert followed.strength == pytest.approx(ratio, rel=1e-3)

    seen, wanted = spectrum(image, followed.box), np.fft.rfft2(np.exp(-((np.mgrid[:64, :64] - 32) ** 2).sum(0) / 2))
    np.testing.assert_allclose(after.numerator, 0.125 * wanted * seen.conj() + 0.875 * state.numerator, atol=2e-3)
    np.testing.assert_allclose(after.denominator, 0.125 * np.abs(seen) ** 2 + 0.875 * state.denominator, atol=2e-3)


@pytest.mark.full
def test_several_boxes_under_vmap_and_scan():
    images = np.stack([picture(20 + 3 * frame, 30) for frame in range(8)])

    def follow(box):
        return jax.lax.scan(MOSSE.step, MOSSE.init(images[0], box), images[1:])[1].box[-1]

    ends = jax.jit(jax.vmap(follow))(np.array([[20.0, 30, 60, 70], [110, 70, 150, 110]]))
    np.testing.assert_allclose(ends, [[41, 30, 81, 70], [110, 70, 150, 110]], atol=1)
