"""Loads images without TensorFlow, and identifies those that TensorFlow decodes to the same pixels."""

import os
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import PIL
from jaxtyping import Int, Shaped, UInt8

from jaxdet.data.canvases import Shape
from jaxdet.data.feed.image_cache import ImageCache
from jaxdet.data.feed.staged import Staged
from jaxdet.data.images import ImageFiles
from jaxdet.data.resize import ResizeRule, shrink
from jaxdet.data.table import Table
from jaxdet.errors import UserError

_TENSOR_ALIGNMENT = 64  # bytes; TensorFlow copies an array that is not aligned


class BatchRequest(NamedTuple):
    """A step's batch before its images are read."""

    staged: Staged  # `pixels` is empty
    rows: Int[np.ndarray, "b tiles"]  # of the table; -1 is a blank tile
    padded_shape: Shape


class Loader:
    """Reads a table's images at their `staged_sizes`. Its methods are thread-safe.

    Attributes:
        is_on_disk: whether the images are files or TFDS records, as opposed to arrays or generated images.
        has_paths: whether `get_sources` returns paths, as opposed to encoded images.
    """

    def __init__(self, table: Table, rule: ResizeRule, staged_sizes: Int[np.ndarray, "n 2"]) -> None:
        self._table, self._rule, self._staged_sizes = table, rule, staged_sizes
        self._images: Any = table.with_value_range(rule.value_range).images
        self.is_on_disk = hasattr(self._images, "get_cache_key")
        self.has_paths = isinstance(self._images, ImageFiles)
        needs_shrinking = (staged_sizes != table.sizes).any(1)
        self._is_native = getattr(self._images, "plain", False) & ~needs_shrinking
        self._is_cached = self.is_on_disk & (needs_shrinking | getattr(self._images, "is_transformed", False))
        self._cache = ImageCache() if self._is_cached.any() else None

    def get_sources(self, rows: Int[np.ndarray, "k"]) -> Shaped[np.ndarray, "k"]:
        """Returns the path or the encoded bytes of each image that TensorFlow can decode, and b"" for the others."""
        sources = np.full(len(rows), b"", object)
        for index, row in enumerate(rows.tolist()):
            if row >= 0 and self._is_native[row]:
                sources[index] = os.fsencode(self._images.paths[row]) if self.has_paths else self._images.encoded(row)
        return sources

    def exclude_from_tensorflow(self, rows: Int[np.ndarray, "*shape"]) -> None:
        """Makes `get_sources` return b"" for `rows`, so that Pillow decodes them."""
        self._is_native[rows[rows >= 0]] = False

    def load_batch(self, request: BatchRequest) -> Staged:
        """Returns the requested batch with its pixels."""
        pixels = self.load_images(request.rows.ravel(), request.padded_shape)
        return replace(request.staged, pixels=pixels.reshape(*request.rows.shape, *pixels.shape[1:]))

    def load_images(self, rows: Int[np.ndarray, "k"], padded_shape: Shape) -> UInt8[np.ndarray, "k h w 3"]:
        """Returns the images of `rows`, padded with zeros to `padded_shape`. Row -1 is all zeros."""
        images = _allocate_aligned_zeros((len(rows), *padded_shape, 3))
        for image, row in zip(images, rows.tolist(), strict=True):
            if row >= 0:
                height, width = self._staged_sizes[row]
                self._read_into(image[:height, :width], row)
        return images

    def _read_into(self, output: UInt8[np.ndarray, "h w 3"], row: int) -> None:
        if self._cache is None or not self._is_cached[row]:
            output[:] = self._decode_image(row)
            return
        key = (self._images.get_cache_key(row), output.shape, PIL.__version__)
        if not self._cache.read_into(output, key):
            output[:] = pixels = self._decode_image(row)
            self._cache.write_entry(pixels, key)

    def _decode_image(self, row: int) -> UInt8[np.ndarray, "h w 3"]:
        pixels, (height, width) = self._images[row], self._table.sizes[row]
        if pixels.shape[:2] != (height, width):
            raise UserError(
                f"{self._table.image_names[row]}: the image is {pixels.shape[1]}x{pixels.shape[0]}, "
                f"but its labels are for {width}x{height}"
            )
        return shrink(pixels, self._rule)


def _allocate_aligned_zeros(shape: tuple[int, ...]) -> UInt8[np.ndarray, "*shape"]:
    byte_count = int(np.prod(shape))
    buffer = np.zeros(byte_count + _TENSOR_ALIGNMENT, np.uint8)
    offset = -buffer.ctypes.data % _TENSOR_ALIGNMENT
    return buffer[offset : offset + byte_count].reshape(shape)
