"""Frames, and folders of them."""

import re
from collections.abc import Generator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import UInt8

from jaxdet.data.images import list_images, read_image
from jaxdet.data.problems import listing
from jaxdet.errors import UserError

DEFAULT_RATE = 30.0


class Frame(NamedTuple):
    """An upright RGB picture. Its start and length are in its video's ticks, and the first starts at 0."""

    pixels: UInt8[np.ndarray, "h w 3"]
    start: int
    length: int


class Video(Protocol):
    """Iterating gives the frames. A file that is cut off or damaged gives what it can, and then a `UserError`."""

    path: Path
    frame_rate: float  # the mean
    tick: Fraction  # seconds
    length: int  # in frames; 0 if the file does not say
    pixel_aspect: Fraction  # a pixel's width over its height; known once a frame has been read

    def __iter__(self) -> Generator[Frame]: ...


class FrameFolder:
    """A folder's images as a video, in natural order: `2.jpg` comes before `10.jpg`."""

    def __init__(self, files: list[Path], frame_rate: float) -> None:
        self.path, self.length, self._files = files[0].parent, len(files), files
        self.frame_rate, self.pixel_aspect = frame_rate, Fraction(1)
        self.value_range: tuple[float, ...] = ()  # as in `read_image`
        self.tick = 1 / Fraction(frame_rate).limit_denominator(1001)

    def __iter__(self) -> Generator[Frame]:
        size = None
        for number, file in enumerate(self._files):
            pixels = read_image(file, value_range=self.value_range)
            size = size or pixels.shape[1::-1]
            if pixels.shape[1::-1] != size:
                both = ["x".join(map(str, each)) for each in (pixels.shape[1::-1], size)]
                raise UserError(f"{file}: {both[0]} pixels, but the frames before it are {both[1]}")
            yield Frame(pixels, number, 1)


def list_frames(folder: Path) -> list[Path]:
    """The images in `folder`, or else those in the one folder under it that has any, such as a sequence's `img1`."""
    files = list_images([folder])
    files = [file for file in files if file.parent == folder] or files
    folders = sorted({file.parent for file in files})
    if len(folders) != 1:
        fault = f"has frames in several folders; name one of {listing(folders)}" if folders else "has no images"
        raise UserError(f"{folder} {fault}")
    return sorted(files, key=_natural_order)


def _natural_order(file: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", file.stem.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]
