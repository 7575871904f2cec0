"""From a reader's labels to a table."""

import itertools
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from jaxtyping import Int

from jaxdet.data.keypoints import keypoint_column
from jaxdet.data.problems import Problem, listing
from jaxdet.data.quads import quads_of
from jaxdet.data.reading.class_names import RESERVED_LABELS
from jaxdet.data.reading.labels import Entry, Labels, split_role
from jaxdet.data.reading.lookup import Place
from jaxdet.data.reading.pairing import pair_images
from jaxdet.data.segmentations import Segmentations, polygons_or_mask
from jaxdet.data.table import Images, Table
from jaxdet.errors import UserError

_MAX_NORMALIZED_VALUE = 2  # a normalized center plus a normalized width stays below it
_MIN_IMAGE_SIDE = 16  # pixels; a smaller image may really have such small boxes
_SHORT_POLYGON = "a polygon of fewer than three points, or with half a point; its box is kept"


class NoImages:
    """The images of a data set that was opened without them."""

    def __getitem__(self, index: int, /) -> NoReturn:
        raise UserError("the data set was opened with `with_images=False`")

    def take(self, rows: Int[np.ndarray, "k"]) -> "NoImages":
        """Some of the images."""
        return self


def joined_classes(splits: Mapping[str, Labels]) -> tuple[str, ...]:
    """Every split's classes: those that are declared, the training split's first, then the others sorted."""
    ordered = [splits[name] for name in sorted(splits, key=lambda name: split_role(name) != "train")]
    declared = [name for labels in ordered for name in labels.classes]
    used = {shape.name for labels in ordered for entry in labels.entries for shape in entry.shapes}
    return tuple(name for name in dict.fromkeys(declared + sorted(used)) if name not in RESERVED_LABELS)


def assemble(
    split: str, labels: Labels, class_names: Sequence[str], place: Place, *, with_images: bool, trust_size: str | None
) -> tuple[Table, list[Problem]]:
    """The table of what is sound in a split, and the problems with the rest."""
    if not with_images and not any(entry.relative for entry in labels.entries):
        sizes = np.array([entry.size or (0, 0) for entry in labels.entries], np.int32).reshape(-1, 2)
        return tabulate(split, labels, labels.entries, NoImages(), sizes, class_names)
    entries, images, faults = pair_images(split, labels, place, trust_size)
    table, problems = tabulate(split, labels, entries, images, images.sizes, class_names)
    return replace(table, image_names=_names(entries, images.paths)), faults + problems


def tabulate(
    split: str,
    labels: Labels,
    entries: Sequence[Entry],
    images: Images,
    sizes: Int[np.ndarray, "n 2"],
    class_names: Sequence[str],
) -> tuple[Table, list[Problem]]:
    """The table of those of a split's entries that have `images`, and the problems with its labels."""
    # All are numbered, so that an image's id does not depend on which others are left out.
    ids = {id(entry): number if entry.id is None else entry.id for number, entry in enumerate(labels.entries, 1)}
    problems = list(labels.problems)
    shapes = [shape for entry in entries for shape in entry.shapes]
    counts = np.array([len(entry.shapes) for entry in entries], np.int64)
    corners = np.array([shape.box for shape in shapes], np.float64).reshape(-1, 2, 2)
    relative = np.array([entry.relative for entry in entries], bool)
    units = np.repeat(np.where(relative[:, None], sizes[:, ::-1], 1), counts, axis=0)[:, None]
    corners *= units
    if (keypoints := keypoint_column([shape.keypoints for shape in shapes])) is not None:
        keypoints[..., :2] *= units
    boxes = np.sort(corners, axis=1).reshape(-1, 4)
    areas = np.array([shape.area for shape in shapes], np.float64)
    crowd = np.array([shape.crowd for shape in shapes], bool)
    if len(crowd) and crowd.all():
        text = f"every object in split {split!r} is flagged as a crowd, so none would count; set iscrowd to 0"
        problems.append(Problem(str(entries[0].source), text))
    indices = {name: index for index, name in enumerate(class_names)}
    table = Table(
        split=split,
        class_names=tuple(class_names),
        category_ids=category_ids(class_names, labels.category_ids),
        images=images,
        image_ids=[ids[id(entry)] for entry in entries],
        image_names=[entry.name for entry in entries],
        sizes=sizes,
        starts=np.concatenate([[0], np.cumsum(counts)]),
        boxes=boxes,
        labels=np.array([indices[shape.name] for shape in shapes], np.int32),
        areas=np.where(np.isnan(areas), (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), areas),
        crowd=crowd,
        difficult=np.array([shape.difficult for shape in shapes], bool),
        segmentations=_segmentations(entries, sizes, problems),
        labelled=labels.labelled,
        difficulties=labels.difficulties,
        keypoints=keypoints,
    )
    if any(shape.is_quad for shape in shapes):
        table = replace(table, quads=quads_of(table))
    return table, problems + find_normalized_boxes(table, [entry.source for entry in entries])


def find_normalized_boxes(table: Table, sources: Sequence[object]) -> list[Problem]:
    """Reports, by label file in `sources`, the images whose boxes are all fractions of the image's size."""
    image_rows, image_count = table.image_rows(), len(table)
    is_in_pixels = np.abs(table.boxes).max(axis=1, initial=0) > _MAX_NORMALIZED_VALUE
    is_fractional = (table.boxes % 1 != 0).any(axis=1) & (table.boxes[:, 2:] > table.boxes[:, :2]).all(axis=1)
    is_tiny = (table.sizes.min(axis=1, initial=2**30) > 0) & (table.sizes.max(axis=1, initial=0) < _MIN_IMAGE_SIDE)
    has_fractions = np.bincount(image_rows[is_fractional], minlength=image_count) > 0
    has_pixels = np.bincount(image_rows[is_in_pixels], minlength=image_count) > 0
    names_by_source = defaultdict(list)
    for row in np.flatnonzero(has_fractions & ~has_pixels & ~is_tiny).tolist():
        names_by_source[str(sources[row])].append(table.image_names[row])
    text = (
        "lie within the first two pixels, as normalized coordinates do; multiply them by the image's width and height"
    )
    return [Problem(source, f"the boxes of {listing(names)} {text}") for source, names in names_by_source.items()]


def category_ids(class_names: Sequence[str], known: Mapping[str, int | str]) -> tuple[int | str, ...]:
    """Each class's id in the file. Classes that have none get unused numbers from 1."""
    taken = {str(value) for value in known.values()}
    unused = (number for number in itertools.count(1) if str(number) not in taken)
    return tuple(known[name] if name in known else next(unused) for name in class_names)


def _names(entries: Sequence[Entry], paths: Sequence[Path]) -> list[str]:
    """The names as written where they lead to the files, with as many folders as it takes to tell them apart."""
    names = [
        entry.name if path.as_posix().endswith(f"/{entry.name}") or not path.suffix else path.name
        for entry, path in zip(entries, paths, strict=True)
    ]
    if len(set(names)) == len(names):
        return names
    common = os.path.commonpath(paths)
    return [path.relative_to(common).as_posix() for path in paths]


def _segmentations(
    entries: Sequence[Entry], sizes: Int[np.ndarray, "n 2"], problems: list[Problem]
) -> Segmentations | None:
    stored: list[Any] = []
    found = False
    for entry, size in zip(entries, sizes[:, ::-1].tolist(), strict=True):
        for shape in entry.shapes:
            value = shape.segmentation
            if entry.relative and isinstance(value, list):
                value = [[share * size[index % 2] for index, share in enumerate(part)] for part in value]
            try:
                kept, short = (value, 0) if value is None or callable(value) else polygons_or_mask(value)
            except UserError:
                kept = None
                problems.append(Problem(entry.name, "an unreadable segmentation; its box is kept", "warning"))
            else:
                if short:
                    problems.append(Problem(entry.name, _SHORT_POLYGON, "warning", short))
            found |= kept is not None
            stored.append(None if kept is None else value)
    return Segmentations(stored) if found else None
