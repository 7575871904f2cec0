"""Converts samples of any type, with or without alpha, to 8-bit RGB."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Shaped, UInt8

_OVERSHOOT = 0.1  # of a nominal range; bicubic resizing leaves values a little outside it
_MIN_8_BIT_PEAK = 16  # samples that all lie below it would be black if they were taken as 0..255


def convert_to_rgb(
    samples: Shaped[np.ndarray, "h w c"], value_range: Sequence[float] = ()
) -> UInt8[np.ndarray, "h w 3"]:
    """Scales gray, gray with alpha, RGB or RGBA to 8 bits, and composites it on white.

    `value_range` has the values that become black and white, unless `samples` is uint8. If it is empty, they are 0
    and 1 for samples in that range, 0 and 255 for samples in that range that are not uint16, and otherwise the image's
    minimum and maximum.
    """
    has_alpha = samples.shape[2] in (2, 4)
    color = samples[..., :-1] if has_alpha else samples
    if color.dtype != np.uint8:
        color = _rescale_samples(color, *(value_range or _choose_value_range(color)))
    if has_alpha:
        color = _composite_on_white(color, samples[..., -1:])
    return np.repeat(color, 3, axis=2) if color.shape[2] == 1 else color


def _is_uint16(samples: np.ndarray) -> bool:
    return samples.dtype.kind == "u" and samples.dtype.itemsize == 2  # in either byte order


def _choose_value_range(samples: Shaped[np.ndarray, "h w c"]) -> tuple[float, float]:
    is_finite = np.isfinite(samples)
    finite = samples if is_finite.all() else samples[is_finite]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        return 0, 1
    if not _is_uint16(samples) and low >= -255 * _OVERSHOOT and _MIN_8_BIT_PEAK <= high <= 255 * (1 + _OVERSHOOT):
        return 0, 255
    return (low, high) if low < high else (0, 65535)


def _rescale_samples(samples: Shaped[np.ndarray, "h w c"], black: float, white: float) -> UInt8[np.ndarray, "h w c"]:
    values: Float[np.ndarray, "h w c"] = samples.astype(np.result_type(samples.dtype, np.float32))
    values -= black
    values *= 255 / (white - black)
    return np.rint(np.nan_to_num(values.clip(0, 255))).astype(np.uint8)


def _composite_on_white(
    color: UInt8[np.ndarray, "h w c"], alpha: Shaped[np.ndarray, "h w 1"]
) -> UInt8[np.ndarray, "h w c"]:
    if alpha.dtype != np.uint8:
        alpha = _rescale_samples(alpha, 0, 65535 if _is_uint16(alpha) else 1 if alpha.max() <= 1 + _OVERSHOOT else 255)
    if alpha.min() == 255 or alpha.max() == 0:  # all zeros is an unused channel, as screen captures have
        return color
    return 255 - (((255 - color).astype(np.uint16) * alpha + 127) // 255).astype(np.uint8)
