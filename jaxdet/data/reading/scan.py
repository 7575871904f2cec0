"""Opens every image once, to learn its size and find the broken ones. Good results are cached."""

import contextlib
import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from jaxdet.data.decoding import END_MARKERS
from jaxdet.data.images import ImageFiles, exif_orientation, has_more_pages, load_image, open_image
from jaxdet.data.stored import recall, remember
from jaxdet.errors import UserError

_CHUNK = 16  # images for each task


class ImageInfo(NamedTuple):
    """What decoding an image showed."""

    height: int  # as stored, before any EXIF turn
    width: int
    format: str
    orientation: int
    plain: bool  # tf.io decodes the stored pixels exactly as Pillow does
    digest: str
    has_more_pages: bool


# By file name: its size, its modification time and what it holds.
_Known = dict[bytes, tuple[int, int, ImageInfo]]


def inspect_image(file: Path | IO[bytes]) -> ImageInfo:
    """Decodes an image to its end. Pillow's `verify` would pass a truncated JPEG."""
    with open_image(file) as opened:
        kind, is_multipage = "JPEG" if opened.format == "MPO" else str(opened.format), has_more_pages(opened)
        image, samples = (opened, None) if kind == "JPEG" else load_image(opened)
        width, height = image.size
        image.draft(None, (1, 1))  # a JPEG at an eighth of its size still reads every byte
        pixel_bytes = (image if samples is None else samples).tobytes()
        digest = hashlib.sha256(f"{height} {width} {image.getpalette()}".encode() + pixel_bytes).hexdigest()[:32]
        is_opaque_8_bit = image.mode in ("RGB", "L") and samples is None and not image.has_transparency_data
        plain = kind in END_MARKERS and is_opaque_8_bit and _ends_properly(file, kind)
        return ImageInfo(height, width, kind, exif_orientation(image), plain, digest, is_multipage)


def scan_images(paths: Sequence[Path]) -> list[ImageInfo | str]:
    """For each file, what it holds or why it cannot be read. A change of size or modification time rereads it."""
    places = [os.path.split(os.fsencode(os.path.abspath(path))) for path in paths]
    known = {folder: recall("scans", folder, _Known) or {} for folder in {folder for folder, _ in places}}
    stamps = [stamp(path) for path in paths]
    results: dict[int, ImageInfo | str] = {}
    for row, (folder, name) in enumerate(places):
        if (record := known[folder].get(name)) and record[:2] == stamps[row]:
            results[row] = record[2]
    rows = [row for row in range(len(paths)) if row not in results]
    chunks = [rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK)]
    pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
    try:
        outcomes = pool.map(lambda chunk: [_outcome(paths[row]) for row in chunk], chunks)
        with tqdm(
            total=len(rows), desc="checking images", unit="image", delay=1, mininterval=1, leave=False
        ) as progress:
            for chunk, infos in zip(chunks, outcomes, strict=True):
                for row, info in zip(chunk, infos, strict=True):
                    results[row] = info
                    if isinstance(info, ImageInfo):
                        known[places[row][0]][places[row][1]] = (*stamps[row], info)
                progress.update(len(chunk))
    finally:  # an interrupted scan keeps what it learnt
        pool.shutdown(cancel_futures=True)
        for folder in {places[row][0] for row in rows}:
            remember("scans", folder, known[folder])
    return [results[row] for row in range(len(paths))]


def create_image_files(
    paths: Sequence[Path], infos: Sequence[ImageInfo], orientations: Sequence[int], sizes: Sequence[tuple[int, int]]
) -> ImageFiles:
    """Returns the scanned files as images that are rotated by `orientations` and then resized to `sizes`."""
    frames = zip(infos, orientations, sizes, strict=True)
    is_transformed = np.array([orientation != 1 or size != info[:2] for info, orientation, size in frames], bool)
    return ImageFiles(
        paths=paths,
        formats=[info.format for info in infos],
        orientations=np.array(orientations, np.int32),
        sizes=np.array(sizes, np.int32).reshape(-1, 2),
        plain=np.array([info.plain for info in infos], bool) & ~is_transformed,
        digests=[info.digest for info in infos],
        is_transformed=is_transformed,
    )


def _ends_properly(file: Path | IO[bytes], kind: str) -> bool:
    """tf.io is stricter than Pillow about a missing end marker."""
    with file.open("rb") if isinstance(file, Path) else contextlib.nullcontext(file) as stream:
        stream.seek(-8, os.SEEK_END)
        return stream.read().endswith(END_MARKERS[kind])


def _outcome(path: Path) -> ImageInfo | str:
    try:
        return inspect_image(path)
    except UserError as error:
        return str(error)


def stamp(path: Path) -> tuple[int, int]:
    """A file's size and modification time."""
    try:
        status = os.stat(path)
    except OSError:
        return -1, -1
    return status.st_size, status.st_mtime_ns
