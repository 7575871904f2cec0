"""How an image reaches its canvas, for training, evaluation and prediction alike.

The host *stages* an image: it pads the pixels to one of a few shapes. The device resizes them onto a *canvas*.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Real, UInt8
from PIL import Image

from jaxdet.data.canvases import Shape, choose_canvases, round_up
from jaxdet.errors import UserError
from jaxdet.ops.resample import resample

_COMMON_ASPECTS = (1, 4 / 3, 3 / 2)
_SMALLEST_STAGE = 160  # doubling it meets the common widths 320, 640 and 1280
_LEAST_STAGING_LIMIT = 1280
# Prediction's staging shapes, as the shorter and the longer side. Small images cost little to pad, so they have few.
_SMALL_STAGING_SHAPES = ((160, 160), (320, 320), (480, 640), (640, 640))
# A larger shape's longer side is one of these fractions of 1280, 2560, ...; its shorter side is a fraction of that.
_LONG_SIDE_FRACTIONS, _SHORT_SIDE_FRACTIONS = (5 / 8, 3 / 4, 1), (9 / 16, 3 / 4, 1)
_SQUARES_STEP = 512  # between the built-in canvases of a rule that only shrinks


@dataclass(frozen=True)
class ResizeRule:
    """Scales an image's shorter side to `size`, or less if the longer would pass `max_size`.

    With the `fit` "stretch", every image becomes `size` rows by `max_size` columns instead. With "shrink", a
    smaller image keeps its own size, and the host does any shrinking.
    """

    size: int
    max_size: int
    antialias: bool
    canvases: tuple[Shape, ...] = ()  # those fitted to the training data
    rounding: str = "torchvision"  # or "detr"
    fit: str = "keep"  # or "stretch" or "shrink"
    whole_levels: bool = False
    value_range: tuple[float, ...] = ()  # the argument of `read_image` for 16-bit and float images

    def __post_init__(self) -> None:
        # JSON gives lists, and a rule must be hashable to be a static argument.
        object.__setattr__(self, "canvases", tuple((int(height), int(width)) for height, width in self.canvases))
        object.__setattr__(self, "value_range", tuple(map(float, self.value_range)))
        if (ends := self.value_range) and not (len(ends) == 2 and -math.inf < ends[0] < ends[1] < math.inf):
            raise UserError(f"resize.value_range is {ends}; give the values of black and of white, such as 0,4095")

    @classmethod
    def from_config(cls, config: Any) -> Self:
        """The rule of `config.image_size` and `config.resize`."""
        size, aspect = config.image_size, config.resize.max_aspect
        if size < 1:
            raise UserError(f"config.image_size is {size}; it must be a positive number of pixels")
        if (fit := config.resize.fit) not in ("keep", "stretch", "shrink"):
            raise UserError(f"config.resize.fit is {fit!r}; choose from keep, stretch, shrink")
        if not (1 / size if fit == "stretch" else 1) <= aspect < math.inf:
            raise UserError(f"config.resize.max_aspect is {aspect}; it must be a finite number, 1 or more")
        if (rounding := config.resize.rounding) not in ("torchvision", "detr"):
            raise UserError(f"config.resize.rounding is {rounding!r}; choose from torchvision, detr")
        antialias, whole_levels = config.resize.antialias, config.resize.whole_levels
        return cls(size, round(size * aspect), antialias, (), rounding, fit, whole_levels, config.resize.value_range)

    def resized(self, height: int, width: int) -> Shape:
        """An image's size on its canvas. torchvision rounds both sides down, and DETR only the longer one."""
        if self.fit == "stretch":
            return self.size, self.max_size
        if self.fit == "shrink" and min(height, width) <= self.size and max(height, width) <= self.max_size:
            return height, width
        if self.rounding == "detr":
            short, long = sorted((height, width))
            target = min(self.size, self.max_size * short / long)
            sides = max(round(target), 1), max(int(target * long / short), 1)
            return sides if height <= width else sides[::-1]
        scale = min(self.size / min(height, width), self.max_size / max(height, width))
        return max(int(height * scale), 1), max(int(width * scale), 1)

    def canvas(self, height: int, width: int) -> Shape:
        """The smallest fitted canvas that holds an image once resized, or else the smallest built-in one."""
        rows, columns = self.resized(height, width)
        if self.fit == "stretch":
            return rows, columns
        return next(shape for shape in self._by_preference if shape[0] >= rows and shape[1] >= columns)

    def fitted_to(self, sizes: Int[np.ndarray, "n 2"], max_canvases: int) -> Self:
        """This rule, with a few canvases that hold images of these sizes with little padding."""
        if max_canvases < 1:
            raise UserError(f"config.resize.max_canvases is {max_canvases}; it must be 1 or more")
        if self.fit == "stretch":
            return self
        distinct, counts = np.unique(np.reshape(sizes, (-1, 2)), axis=0, return_counts=True)
        resized = [self.resized(*size) for size in distinct.tolist()]
        return replace(self, canvases=choose_canvases(resized, counts, max_canvases))

    def at_size(self, size: int) -> Self:
        """This rule for another `image_size`."""
        if size == self.size:
            return self
        return replace(self, size=size, max_size=max(round(size * self.max_size / self.size), 1), canvases=())

    @property
    def staging_limit(self) -> int:
        """The longest side that goes to the device as it is."""
        return _stage_side(max(_LEAST_STAGING_LIMIT, 1.5 * self.max_size, 1.5 * self.size))

    def staged(self, height: int, width: int) -> Shape:
        """An image's size when it leaves the host."""
        if self.fit == "shrink":
            return self.resized(height, width)
        scale = min(self.staging_limit / max(height, width), 1)
        return max(round(height * scale), 1), max(round(width * scale), 1)

    def choose_staging_shape(self, height: int, width: int) -> Shape:
        """The shape that prediction pads an image of this original size to. The resize compiles once for each.

        It is the canvas for an image that the device need not scale. 640x480, 1280x720 and 1920x1080 get no padding.
        """
        staged_size = self.staged(height, width)
        if staged_size == self.resized(height, width):
            return self.canvas(height, width)
        short, long = sorted(staged_size)
        long_sides = [int(_stage_side(long) * fraction) for fraction in _LONG_SIDE_FRACTIONS]
        large_shapes = [(int(side * fraction), side) for side in long_sides for fraction in _SHORT_SIDE_FRACTIONS]
        shape = next(each for each in (*_SMALL_STAGING_SHAPES, *large_shapes) if each[0] >= short and each[1] >= long)
        return shape if height <= width else shape[::-1]

    @cached_property
    def _by_preference(self) -> list[Shape]:
        short = round_up(self.size)
        longs = {round_up(min(int(self.size * aspect), self.max_size)) for aspect in _COMMON_ASPECTS}
        longs.add(round_up(self.max_size))
        built_in = [shape for long in sorted(longs) for shape in ((short, long), (long, short))]
        if self.fit == "shrink":
            built_in = [(side, side) for side in range(_SQUARES_STEP, short, _SQUARES_STEP)] + built_in
        return [*sorted(self.canvases, key=math.prod), *built_in]


def shrink(pixels: UInt8[np.ndarray, "h w 3"], rule: ResizeRule) -> UInt8[np.ndarray, "rows columns 3"]:
    """The pixels as they are, or shrunk with antialiasing if they are past the staging limit."""
    height, width = rule.staged(*pixels.shape[:2])
    if (height, width) == pixels.shape[:2]:
        return pixels
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2))


def stage(pixels: UInt8[np.ndarray, "h w 3"], rule: ResizeRule) -> tuple[UInt8[np.ndarray, "rows columns 3"], Shape]:
    """The pixels, shrunk if need be, in the top left of their staging shape; and their size there."""
    shape, pixels = rule.choose_staging_shape(*pixels.shape[:2]), shrink(pixels, rule)
    return pad_images([pixels], shape, 1)[0], (pixels.shape[0], pixels.shape[1])


def pad_images(
    images: Sequence[UInt8[np.ndarray, "_ _ 3"]], shape: Shape, batch_size: int
) -> UInt8[np.ndarray, "batch_size rows columns 3"]:
    """Copies images, once, to the top left of a batch of zeros. One image that is the whole batch is not copied."""
    if batch_size == 1 and images[0].shape[:2] == shape:
        return images[0][None]
    batch = np.zeros((batch_size, *shape, 3), np.uint8)
    for padded, pixels in zip(batch, images, strict=False):
        padded[: pixels.shape[0], : pixels.shape[1]] = pixels
    return batch


def resize(
    staged: Real[Array, "h w 3"],
    staged_size: Int[Array, "2"],
    size: Int[Array, "2"],
    *,
    canvas: Shape,
    antialias: bool,
    whole_levels: bool = False,
) -> Float[Array, "rows columns 3"]:
    """Resizes the top left `staged_size` of `staged` to the top left `size` of a canvas of zeros.

    It equals `torch.nn.functional.interpolate` with `mode="bilinear"` and `align_corners=False`.
    """
    staged_size = jnp.asarray(staged_size)
    step = staged_size / jnp.asarray(size, jnp.float32)
    return resample(
        jnp.asarray(staged),
        staged_size,
        jnp.zeros(2),
        step,
        shape=canvas,
        antialias=antialias,
        whole_levels=whole_levels,
    )


def _stage_side(length: float) -> int:
    return _SMALLEST_STAGE * 2 ** max(math.ceil(math.log2(length / _SMALLEST_STAGE)), 0)
