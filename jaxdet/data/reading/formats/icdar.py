"""ICDAR 2015's scene text: a text file for each image, with a row `x1,y1,x2,y2,x3,y3,x4,y4,transcription` a word."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from jaxdet.data.folders import name_key
from jaxdet.data.images import is_image
from jaxdet.data.parsing import number, read_start, read_text
from jaxdet.data.problems import Problem
from jaxdet.data.reading.formats import outlines
from jaxdet.data.reading.labels import NO_SPLIT, Entry, Labels, Shape, split_in, split_role
from jaxdet.data.reading.lookup import Place
from jaxdet.errors import UserError

CLASS_NAME = "text"

_ILLEGIBLE = "###"
_ROW = re.compile(rb"\s*(?:-?[\d.]+ *, *){7}-?[\d.]+")
_INTEGER = re.compile(r"-?(0|[1-9]\d*)")
_MIN_POLYGON_EXTRA_VALUES = 4  # fewer may be a transcription such as 1,299,500
_FILES_TRIED = 20  # in each folder
_NOT_LABELS = re.compile(r"(?i)readme.*|licen[sc]e.*|notes|res_.*")  # the last are a detector's results


def label_files(files: Sequence[Path]) -> list[Path]:
    """Those of the files that are in this format, or that lie beside one and are empty or damaged."""
    folders = defaultdict(list)
    for file in files:
        if file.suffix.lower() == ".txt" and not _NOT_LABELS.fullmatch(file.stem):
            folders[file.parent].append(file)
    found = []
    for own in folders.values():
        own = [file for file in own if file.name.lower().startswith("gt_")] or own
        if any(map(_is_labels, itertools.islice(own, _FILES_TRIED))):
            found += own
    return found


def read(files: Sequence[Path], place: Place) -> dict[str, Labels]:
    """Reads each file into the split that its folder names, as `ch4_training_localization_transcription_gt` does."""
    images = _images_by_name(place)
    splits: dict[str, Labels] = defaultdict(lambda: Labels(classes=[CLASS_NAME], file_for_each_image=True))
    for file in files:
        split = split_in(file.parts[len(place.root.parts) : -1])
        labels, name = splits[split], re.sub(r"(?i)^gt_", "", file.stem)
        name = Path(name).stem if is_image(Path(name)) else name  # "img_1.jpg.txt"
        entry = Entry(name, file, shapes=_words(file, labels))
        # Each split has its own img_1.jpg, and another split's must not stand in for a missing one.
        if split != NO_SPLIT and (namesakes := images.get(name_key(name))):
            own = namesakes.get(split_role(split)) or namesakes.get(None) or [file.with_name(f"{name}.jpg")]
            entry.path = own[0] if len(own) == 1 else None
        labels.places[file.parent] = None
        labels.entries.append(entry)
    for labels in splits.values():
        _number_images(labels.entries)
    return dict(splits)


def _is_labels(file: Path) -> bool:
    return file.name.lower().startswith("gt_img_") or bool(_ROW.match(read_start(file)))


def _images_by_name(place: Place) -> dict[str, dict[str | None, list[Path]]]:
    """For each name, the images that have it, by the role of their split."""
    folder = place.images or place.root
    images: dict[str, dict[str | None, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for image in filter(is_image, place.files(folder)):
        folders = image.parts[len(folder.parts) - bool(place.images) : -1]
        images[name_key(image.stem)][split_role(split_in(folders))].append(image)
    return images


def _words(file: Path, labels: Labels) -> list[Shape]:
    shapes = []
    with labels.reading(file):
        # Not `splitlines`, which also breaks at characters that a transcription may hold.
        for line, row in enumerate(re.split(r"\r\n?|\n", read_text(file)), 1):
            fields = [field.strip().strip('"') for field in row.split(",")]
            if any(fields):
                try:
                    shapes.append(_word(fields))
                except UserError as error:
                    labels.problems.append(Problem(f"{file} line {line}", str(error)))
                    break  # the rest of the file is likely to have the same fault
    return shapes


def _word(fields: Sequence[str]) -> Shape:
    if len(fields) < 8:
        raise UserError(f"{len(fields)} value(s); a row is x1,y1,x2,y2,x3,y3,x4,y4,transcription, with commas between")
    if (
        extra_count := sum(1 for _ in itertools.takewhile(_INTEGER.fullmatch, fields[8:]))
    ) >= _MIN_POLYGON_EXTRA_VALUES:
        raise UserError(f"{8 + extra_count} numbers, as in a polygon; a row has four points and then the transcription")
    values = [number(field, "a coordinate") for field in fields[:8]]
    shape = outlines.polygon(CLASS_NAME, list(zip(values[::2], values[1::2], strict=True)))
    return shape._replace(difficult=_ILLEGIBLE in fields[8:], is_quad=True)


def _number_images(entries: list[Entry]) -> None:
    """Gives img_7 the id 7, and sorts by it, where every image is named so."""
    numbers = [int(found[1]) for entry in entries if (found := re.fullmatch(r"img_([0-9]{1,18})", entry.name))]
    if len(set(numbers)) == len(entries):
        for entry, own in zip(entries, numbers, strict=True):
            entry.id = own
        entries.sort(key=lambda entry: entry.id or 0)
