"""Two things that Pillow's decoders leave undone: a JPEG's missing end marker, and the low bytes of 16-bit color."""

import io
import re
import sys
from typing import Any

import numpy as np
from jaxtyping import UInt16
from PIL import ExifTags, Image

from jaxdet.errors import UserError

END_MARKERS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}  # the last bytes of a complete file
_LOOKAHEAD_BYTES = 16  # libjpeg fills its bit buffer before it decodes the last block
_16_BIT_COLOR = re.compile(r"(RGB|RGBA|RGBX|LA);16([BLN])")


def restore_end_marker(image: Any) -> bytes | None:
    """Returns a decodable copy of a newly opened JPEG that lacks only its end-of-image marker, and otherwise None."""
    if image.format != "JPEG":
        return None
    marker, scan_start = END_MARKERS["JPEG"], image.fp.tell()
    image.fp.seek(-len(marker), io.SEEK_END)
    if image.fp.read() == marker or marker in (content := _read_file(image))[scan_start:]:
        return None
    # libjpeg would fill a truncated image with gray at a marker. Padding that changes the pixels shows missing data.
    ending = marker if image.info.get("progressive") else b""
    copies = [content.removesuffix(b"\xff") + byte * _LOOKAHEAD_BYTES + ending for byte in (b"\x00", b"\xaa")]
    first, second = (Image.open(io.BytesIO(copy)).tobytes() for copy in copies)
    return copies[0] + marker if first == second else None


def load_16_bit_color(image: Any) -> tuple[Image.Image, UInt16[np.ndarray, "h w c"]] | None:
    """Returns a loaded copy and the samples of a 16-bit color PNG or TIFF that is not loaded yet, and otherwise None.

    Pillow keeps only each sample's high byte, which is nearly 0 for a 12-bit sensor. Decoding the file again in the
    opposite byte order gives the low bytes.
    """
    if image.format not in ("PNG", "TIFF") or len(image.getbands()) == 1 or not image.tile:
        return None
    tags = getattr(image, "tag_v2", {})
    if tags.get(ExifTags.Base.PlanarConfiguration) == 2 and 16 in tags.get(ExifTags.Base.BitsPerSample, ()):
        raise UserError("is a 16-bit TIFF with separate color planes; save it with interleaved channels")
    arguments = image.tile[0].args
    if not (match := _16_BIT_COLOR.fullmatch(arguments if isinstance(arguments, str) else arguments[0])):
        return None
    content, (channels, byte_order) = _read_file(image), match.groups()
    if channels == "LA":  # a pixel's four bytes
        copy = _load_with_raw_mode(content, image.tell(), "RGBA")
        return copy, np.ascontiguousarray(copy).view(">u2")
    is_little_endian = byte_order == "L" or (byte_order == "N" and sys.byteorder == "little")
    high_bytes = _load_with_raw_mode(content, image.tell(), match[0])
    low_bytes = _load_with_raw_mode(content, image.tell(), f"{channels};16{'B' if is_little_endian else 'L'}")
    return high_bytes, np.asarray(high_bytes).astype(np.uint16) << 8 | np.asarray(low_bytes)


def _read_file(image: Any) -> bytes:
    image.fp.seek(0)
    return image.fp.read()


def _load_with_raw_mode(content: bytes, page: int, raw_mode: str) -> Image.Image:
    image: Any = Image.open(io.BytesIO(content))
    image.seek(page)
    image.tile = [
        tile._replace(args=raw_mode if isinstance(tile.args, str) else (raw_mode, *tile.args[1:]))
        for tile in image.tile
    ]
    image.load()
    return image
