"""VOC's instance images, in which a pixel's palette index is its object's position in the XML file."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from jaxdet.data.images import open_image
from jaxdet.data.problems import naming
from jaxdet.data.run_lengths import Rle, encode_patch

_BORDER = 255


@dataclass(frozen=True)
class InstanceImage:
    """One file, which is read when a mask is first needed, since a detector of boxes needs none."""

    file: Path

    @cached_property
    def masks(self) -> dict[int, Rle]:
        """Each object's mask, by its position from 1."""
        with naming(self.file), open_image(self.file) as image:
            indices = np.asarray(image) if image.mode in ("P", "L") else _indices(np.asarray(image.convert("RGB")))
        positions = np.flatnonzero(np.bincount(indices.ravel())[1:_BORDER]) + 1
        return {position: encode_patch(indices == position, (0, 0), indices.shape) for position in positions.tolist()}

    @cached_property
    def digest(self) -> bytes:
        """A hash of the file."""
        with self.file.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()


@dataclass(frozen=True)
class InstanceMask:
    """One object's segmentation."""

    image: InstanceImage
    position: int

    def __call__(self) -> Rle | None:
        return self.image.masks.get(self.position)

    @property
    def digest(self) -> bytes:
        """What stands for it in the table's fingerprint."""
        return self.image.digest + str(self.position).encode()


def _indices(colours: np.ndarray) -> np.ndarray:
    """For an image saved without its palette. VOC deals an index's bits to red, green and blue, from the top down."""
    return sum((colours[..., bit % 3] >> (7 - bit // 3) & 1) << bit for bit in range(8))  # type: ignore[return-value]
