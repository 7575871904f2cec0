"""Pairs each label entry with its image file, and settles which frame the boxes refer to."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from jaxdet.data import limits
from jaxdet.data.copy_cache import acquire_entry
from jaxdet.data.images import MORE_PAGES, ImageFiles
from jaxdet.data.problems import Problem
from jaxdet.data.reading.image_resolver import resolve_images
from jaxdet.data.reading.labels import Entry, Labels
from jaxdet.data.reading.lookup import Place
from jaxdet.data.reading.path_index import get_stem_key
from jaxdet.data.reading.scan import ImageInfo, create_image_files, scan_images
from jaxdet.data.reading.unused_files import find_unlisted_images
from jaxdet.data.stored import write_atomically
from jaxdet.errors import UserError


def pair_images(
    split: str, labels: Labels, place: Place, trust_size: str | None
) -> tuple[list[Entry], ImageFiles, list[Problem]]:
    """The entries whose images are sound, those images, and what is wrong with the others."""
    located, problems = _locate(split, labels.entries, place)
    if labels.file_for_each_image or place.is_whole_directory:
        reason = "has no label file" if labels.file_for_each_image else "an image that the labels do not list"
        unlisted = find_unlisted_images(place, split, located)
        problems += [Problem(str(file), f"{reason}, so it is left out", "warning") for file in unlisted]

    entries, paths, infos, turns, sizes = [], [], [], [], []
    for (path, entry), info in zip(located.items(), scan_images(list(located)), strict=True):
        if isinstance(info, str):
            problems.append(Problem(str(path), info, "broken"))
            continue
        try:
            turn, size = _frame(entry, info, trust_size)
        except UserError as error:
            problems.append(Problem(str(path), str(error)))
            continue
        if turn != info.orientation:
            problems.append(Problem(str(path), "labelled as stored, so its EXIF rotation is not applied", "warning"))
        if info.has_more_pages:
            problems.append(Problem(str(path), MORE_PAGES, "warning"))
        entries.append(entry)
        paths.append(path)
        infos.append(info)
        turns.append(turn)
        sizes.append(size)
    return entries, create_image_files(paths, infos, turns, sizes), problems


def _locate(split: str, entries: Sequence[Entry], place: Place) -> tuple[dict[Path, Entry], list[Problem]]:
    located: dict[Path, Entry] = {}
    missing = []
    paths, ambiguous, problems = resolve_images(entries, place, split)
    for index, (entry, path) in enumerate(zip(entries, paths, strict=True)):
        if index in ambiguous:
            continue
        try:
            path = path or _extract_embedded_image(entry, place)
        except UserError as error:
            problems.append(Problem(str(entry.source), str(error)))
            continue
        if path is None:
            missing.append(entry)
        elif (other := located.setdefault(path, entry)) is not entry:
            text = f"its {entry.name} is the same file, {path}, as {other.name} in {other.source}; label it once"
            problems.append(Problem(str(entry.source), text))
    folder = place.images or place.root
    if missing and len(missing) == len(entries):
        text = f"none of the {len(missing):,} images of split {split!r}, such as {missing[0].name}, is under {folder}"
        return {}, [Problem(str(missing[0].source), f"{text}; pass their folder as --images")]
    for entry in missing:
        _, namesakes = place.get_image_index(folder).find_files(get_stem_key(entry.name))
        note = f" ({namesakes[0]} has its name, but the other labels show it to be another image)" if namesakes else ""
        problems.append(Problem(str(entry.source), f"no image {entry.name} under {folder}{note}", "broken"))
    return located, problems


def _extract_embedded_image(entry: Entry, place: Place) -> Path | None:
    if not entry.embedded:
        return None
    content = entry.embedded()
    directory = acquire_entry("embedded", hashlib.sha256(bytes(place.root)).hexdigest()[:16])
    path = directory / hashlib.sha256(bytes(entry.source) + content).hexdigest()[:32]
    if not path.is_file() or path.stat().st_size != len(content):
        write_atomically(path, content)
    return path


def _frame(entry: Entry, info: ImageInfo, trust_size: str | None) -> tuple[int, tuple[int, int]]:
    """The EXIF turn to apply, and the size of the image that the boxes were drawn on."""
    stored = (info.height, info.width)
    upright = (info.width, info.height) if info.orientation >= 5 else stored
    if entry.size in (None, upright):
        return info.orientation, upright
    if entry.size == stored:
        return 1, stored
    if trust_size == "image":
        return info.orientation, upright
    assert entry.size is not None
    if trust_size == "labels":
        limits.check_pixels(*entry.size)
        return info.orientation, entry.size
    raise UserError(
        f"is {upright[1]}x{upright[0]}, but {entry.source} says {entry.size[1]}x{entry.size[0]}; pass "
        "--trust_size=image if the boxes are in the image's pixels, or --trust_size=labels if it was resized since"
    )
