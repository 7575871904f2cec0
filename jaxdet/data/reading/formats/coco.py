"""COCO JSON: one file for each split."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from jaxdet.data.parsing import decode_json, number, read_json
from jaxdet.data.problems import listing, naming
from jaxdet.data.reading.formats import outlines
from jaxdet.data.reading.labels import Entry, Labels, Shape, class_name, declared_size, split_of
from jaxdet.data.reading.lookup import Place
from jaxdet.data.segmentations import Segmentation, polygons_or_mask
from jaxdet.errors import UserError


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str = ""
    width: float | None = None
    height: float | None = None
    coco_url: str | None = None  # LVIS has no file names


class _Category(msgspec.Struct):
    id: int | str
    name: str | int
    supercategory: str | int | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    difficult: bool | float | None = None
    # Left as text: as Python numbers, the polygons of COCO's training split take gigabytes.
    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    keypoints: msgspec.Raw = msgspec.Raw(b"")
    attributes: Any = None  # CVAT's
    ignore: Any = None


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category] = []
    annotations: list[_Annotation] | None = None


def read(files: Sequence[Path], place: Place) -> dict[str, Labels]:
    """Reads each file as the split that its name or folder gives."""
    splits: dict[str, Labels] = {}
    for file in files:
        split = split_of(file, place.root, by_name=True)
        if split in splits:
            raise UserError(
                f"{listing(splits[split].places)} and {file} are both the split {split!r}; pass one as --data"
            )
        splits[split] = labels = Labels(places={file: None})
        with labels.reading(file):
            _read_file(file, labels)
    return splits


def _read_file(file: Path, labels: Labels) -> None:
    content = read_json(file, _File)
    labels.labelled = content.annotations is not None
    # Keyed by text, because files mix 7 and "7".
    entries: dict[str, Entry] = {}
    for image in content.images:
        name = image.file_name or image.coco_url or str(image.id)
        if (key := str(image.id)) in entries:
            raise UserError(f"the images {entries[key].name} and {name} have the same id, {key}; give each its own")
        entries[key] = Entry(name, file, declared_size(image.height, image.width), id=image.id)
    names: dict[str, str] = {}
    for category in content.categories:
        if not class_name(category.name):
            raise UserError(f'the category with id {category.id} has an empty "name"')
        if names.setdefault(str(category.id), class_name(category.name)) != class_name(category.name):
            raise UserError(f"two categories have the id {category.id}; give each its own")

    used = set()
    for index, annotation in enumerate(content.annotations or ()):
        used.add(key := str(annotation.category_id))
        try:
            if (entry := entries.get(str(annotation.image_id))) is None:
                raise UserError(f'image_id {annotation.image_id!r} is not in "images"')
            if key not in names:
                raise UserError(f'category_id {key} is not in "categories", whose ids are {listing(names)}')
            shape = _shape(annotation, names[key])
            if annotation.attributes:
                shape = _apply_rotation(shape, annotation.attributes)
            if annotation.ignore in (1, "1") and not (shape.crowd or shape.difficult):
                labels.warn(entry.name, 'an object with "ignore", which has no effect, as in pycocotools; set iscrowd')
            if len(annotation.keypoints):
                shape = shape._replace(keypoints=_keypoints(annotation, entry, labels))
            entry.shapes.append(shape)
        except UserError:
            with labels.reading(file), naming(f"annotations[{index}]"):
                raise
    labels.entries = list(entries.values())
    _declare_classes(content.categories, used, labels)


def _shape(annotation: _Annotation, name: str) -> Shape:
    bbox = annotation.bbox or _outline_box(annotation)
    if len(bbox) != 4 or not math.isfinite(sum(bbox)):
        raise UserError(f'"bbox" is {list(bbox)}, not four numbers: x, y, width, height')
    x, y, width, height = bbox
    area = math.nan if annotation.area is None else annotation.area
    crowd, difficult = (annotation.iscrowd or 0) > 0, (annotation.difficult or 0) > 0
    # `convert` also marks difficult objects as crowds, the only flag that other tools honour.
    return Shape(name, (x, y, x + width, y + height), annotation.segmentation, crowd and not difficult, difficult, area)


def _apply_rotation(shape: Shape, attributes: Any) -> Shape:
    """CVAT exports a rotated rectangle as its unrotated box and an angle. An outline is already rotated."""
    angle = attributes.get("rotation") if isinstance(attributes, dict) else None
    if not angle or polygons_or_mask(shape.segmentation)[0]:
        return shape
    rotated = outlines.rectangle(shape.name, shape.box, number(str(angle), "attributes.rotation"))
    return shape._replace(box=rotated.box, segmentation=rotated.segmentation or shape.segmentation)


def _keypoints(annotation: _Annotation, entry: Entry, labels: Labels) -> np.ndarray | None:
    try:
        return np.reshape(decode_json(annotation.keypoints, list[float] | None) or [], (-1, 3))
    except (UserError, ValueError):
        labels.warn(entry.name, '"keypoints" that are not triples of x, y and visibility; the box is kept')
        return None


def _outline_box(annotation: _Annotation) -> tuple[float, ...]:
    polygons = decode_json(annotation.segmentation, Segmentation)
    if not isinstance(polygons, list) or not any(isinstance(part, list) and len(part) > 1 for part in polygons):
        raise UserError('has no "bbox", and no polygon to take one from')
    xs, ys = ([value for part in polygons if isinstance(part, list) for value in part[axis::2]] for axis in (0, 1))
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)


def _declare_classes(categories: list[_Category], used: set[str], labels: Labels) -> None:
    if all(str(category.id).isdecimal() for category in categories):
        categories = sorted(categories, key=lambda category: int(category.id))
    parents = {class_name(category.supercategory) for category in categories}
    for category in categories:
        name, annotated = class_name(category.name), str(category.id) in used
        if (
            annotated or name not in parents or class_name(category.supercategory) == name
        ):  # not Roboflow's unused parent
            labels.classes.append(name)
        if name not in labels.category_ids or (annotated and str(labels.category_ids[name]) not in used):
            labels.category_ids[name] = category.id
        elif annotated and str(labels.category_ids[name]) != str(category.id):
            labels.warn(listing(labels.places), f"two categories are called {name!r}, and count as one class")
