"""Turning files, PIL images and arrays into pixels, by one rule for training and prediction."""

import functools
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np
from jaxtyping import Bool, Int, Shaped, UInt8
from PIL import ExifTags, Image

from jaxdet.data import limits
from jaxdet.data.decoding import load_16_bit_color, restore_end_marker
from jaxdet.data.folders import list_files
from jaxdet.data.intensity import convert_to_rgb
from jaxdet.data.problems import listing, naming
from jaxdet.errors import UserError
from jaxdet.messages import warn

MORE_PAGES = "an image with several pages or frames, of which only the first is read"
_COMMON_SUFFIXES = (".jpg", ".jpeg", ".png")  # checked first, because listing Pillow's formats imports every plugin
# Pillow reads these only with a plugin. They count as images so that such photos are reported, and not skipped.
_PLUGIN_SUFFIXES = (".heic", ".heif", ".jxl")
_UNREADABLE_SUFFIXES = (".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".exr", ".svg", ".eps", ".pdf")
# Pillow runs Ghostscript for EPS, which IPTC can embed. It only identifies the others.
_EXCLUDED_FORMATS = ("EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
_ONE_PAGE_FORMATS = ("MPO", "PSD")  # their other frames are previews or layers of the first
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(image: Any, *, value_range: Sequence[float] = ()) -> UInt8[np.ndarray, "h w 3"]:
    """Returns an image as upright 8-bit RGB. Gray is repeated, and transparent pixels are composited on white.

    Args:
        image: a path, a PIL image, or an array of shape [height, width] or [height, width, 1, 3 or 4].
        value_range: the values of a 16-bit or float image that become black and white. If it is empty, they are 0 and
            1, or 0 and 255, for an image in such a range, and otherwise the image's minimum and maximum.
    """
    if isinstance(image, str | os.PathLike):
        with naming(image), open_image(Path(image)) as opened:
            if has_more_pages(opened):
                _warn_of_more_pages(os.fspath(image))
            return decode(opened, value_range=value_range)
    if isinstance(image, Image.Image):
        with naming(getattr(image, "filename", "") or "PIL image"), _explained():
            limits.check_pixels(image.height, image.width)
            return decode(image, value_range=value_range)
    return _from_array(np.asarray(image), value_range)


def list_images(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The given files, and the images anywhere under the given folders."""
    found = []
    for path in map(Path, paths):
        if not path.exists():
            raise UserError(f"{path}: no such file or folder")
        if not path.is_dir():
            found.append(path)
            continue
        files = list_files(path, on_unreadable=lambda directory: warn(f"{directory}: permission denied; skipped"))
        found += filter(is_image, files)
        if unreadable := [file for file in files if file.suffix.lower() in _UNREADABLE_SUFFIXES]:
            warn(f"skipped, as jaxdet does not read their formats; convert them to PNG: {listing(unreadable)}")
    return found


def is_image(path: PurePath) -> bool:
    """Whether the name is an image's."""
    suffix = path.suffix.lower()
    return suffix in _COMMON_SUFFIXES or suffix in _get_image_suffixes()


@functools.cache
def _get_image_suffixes() -> frozenset[str]:
    extensions = Image.registered_extensions()
    formats = {*Image.OPEN, "MPO"}.difference(_EXCLUDED_FORMATS)
    return frozenset(suffix for suffix, name in extensions.items() if name in formats).union(_PLUGIN_SUFFIXES)


def has_more_pages(image: Image.Image) -> bool:
    """Whether the file is a multi-page document or an animation."""
    return image.format not in _ONE_PAGE_FORMATS and bool(getattr(image, "is_animated", False))


@functools.cache  # once for each file
def _warn_of_more_pages(path: str) -> None:
    warn(f"{MORE_PAGES}: {path}")


@contextmanager
def open_image(file: Path | IO[bytes]) -> Iterator[Image.Image]:
    """Opens an image that is within the limits. Failures, here or in the block, become a `UserError`."""
    with _explained():
        if isinstance(file, Path):
            limits.check_bytes(file, limits.MAX_IMAGE_BYTES)
            if not file.stat().st_size:
                raise UserError("the file is empty")
        with Image.open(file) as image:  # which reads only the header
            if image.format in _EXCLUDED_FORMATS:
                raise UserError(f"not an image that jaxdet reads: its format is {image.format}; convert it to PNG")
            limits.check_pixels(image.height, image.width)
            restored = restore_end_marker(image)
            yield image if restored is None else Image.open(io.BytesIO(restored))


def load_image(image: Image.Image) -> tuple[Image.Image, Shaped[np.ndarray, "h w c"] | None]:
    """Returns the loaded image, and its samples if they have more than 8 bits.

    Pillow turns a TIFF as it loads it, and then removes the orientation tag.
    """
    if loaded := load_16_bit_color(image):
        return loaded
    image.load()
    return image, np.asarray(image)[..., None] if image.mode.startswith(("I", "F")) else None


def decode(
    image: Image.Image, orientation: int | None = None, *, value_range: Sequence[float] = ()
) -> UInt8[np.ndarray, "h w 3"]:
    """RGB pixels, turned by `orientation`, which defaults to the image's own. `value_range` is as in `read_image`."""
    image, samples = load_image(image)
    turn = _TURNS.get(orientation or exif_orientation(image))
    if samples is None and image.has_transparency_data:
        samples = np.asarray(image.convert("RGBA"))
    if samples is not None:
        image = Image.fromarray(convert_to_rgb(samples, value_range))
    elif image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image if turn is None else image.transpose(turn))


def exif_orientation(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8. It is 1 where the tag is missing or invalid."""
    try:
        tag = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # a damaged EXIF block fails in many ways, and the pixels are still good
        return 1
    return tag if isinstance(tag, int) and tag in _TURNS else 1


@dataclass(frozen=True)
class ImageFiles:
    """A table's images, on disk."""

    paths: Sequence[Path]
    formats: Sequence[str]  # by content, not by name: "JPEG", "PNG", ...
    orientations: Int[np.ndarray, "n"]  # the EXIF turn that leads to the labels' frame; 1 is none
    sizes: Int[np.ndarray, "n 2"]  # in the labels' frame
    # True where tf.io's decode_jpeg (INTEGER_ACCURATE) or decode_png gives exactly `self[i]`, with no turn or resize.
    plain: Bool[np.ndarray, "n"]
    digests: Sequence[str]  # equal for files with the same pixels
    is_transformed: Bool[np.ndarray, "n"]  # whether `self[i]` rotates, flips or resizes the stored pixels
    value_range: tuple[float, ...] = ()  # as in `read_image`

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int, /) -> UInt8[np.ndarray, "h w 3"]:
        with naming(self.paths[index]), open_image(self.paths[index]) as image:
            pixels = decode(image, int(self.orientations[index]), value_range=self.value_range)
        height, width = self.sizes[index].tolist()
        if pixels.shape[:2] != (height, width):  # the user chose to trust the size that the labels declare
            pixels = np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))
        return pixels

    def take(self, rows: Int[np.ndarray, "k"]) -> "ImageFiles":
        """Some of the images."""
        lists: dict[str, Any] = {
            name: [getattr(self, name)[row] for row in rows] for name in ("paths", "formats", "digests")
        }
        arrays = {name: getattr(self, name)[rows] for name in ("orientations", "sizes", "plain", "is_transformed")}
        return replace(self, **lists, **arrays)

    def get_cache_key(self, index: int) -> tuple[object, ...]:
        """Returns a value that changes whenever `self[index]` does."""
        frame = int(self.orientations[index]), self.sizes[index].tolist()
        return get_file_version(self.paths[index]), self.digests[index], frame, self.value_range


def get_file_version(path: Path) -> tuple[object, ...]:
    """Returns the path with its size and timestamps. The ctime detects an edit that preserves the mtime."""
    with naming(path), _explained():
        status = path.stat()
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except FileNotFoundError:
        raise UserError("no such file") from None
    except Image.UnidentifiedImageError:
        raise UserError("not an image that jaxdet reads: Pillow does not recognize its format") from None
    except Image.DecompressionBombError:
        raise UserError(f"over the limit of {limits.MAX_PIXELS:,} pixels; shrink it or cut it up") from None
    except Exception as error:  # each of Pillow's decoders has its own exceptions
        raise UserError(f"cannot be read: {error}") from error


def _from_array(array: np.ndarray, value_range: Sequence[float]) -> UInt8[np.ndarray, "h w 3"]:
    samples = array[..., None] if array.ndim == 2 else array
    is_numeric = np.can_cast(samples.dtype, np.float64, "same_kind")
    if not is_numeric or samples.ndim != 3 or samples.shape[2] not in (1, 3, 4) or not samples.size:
        raise UserError(
            "an image is a path, a PIL image, or an array of numbers of shape [height, width] or "
            f"[height, width, 1, 3 or 4] (gray, RGB, RGBA); got {array.dtype} of shape {list(array.shape)}"
        )
    limits.check_pixels(*samples.shape[:2])
    return convert_to_rgb(samples, value_range)
