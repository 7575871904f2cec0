"""labelme: one JSON file for each image."""

import base64
import binascii
import functools
import io
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from jaxdet.data.images import open_image
from jaxdet.data.parsing import read_json
from jaxdet.data.reading.formats import outlines
from jaxdet.data.reading.labels import Entry, Labels, Shape, class_name, declared_size, split_of
from jaxdet.data.reading.lookup import Place
from jaxdet.errors import UserError


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    difficult: bool | None = None
    mask: str | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_data: str | None = None
    image_height: float | None = None
    image_width: float | None = None


def read(files: Sequence[Path], place: Place) -> dict[str, Labels]:
    """Reads each file into the split that its folders name."""
    splits: dict[str, Labels] = defaultdict(lambda: Labels(file_for_each_image=True))
    for file in files:
        labels = splits[split_of(file, place.root)]
        labels.places[file.parent] = None
        with labels.reading(file):
            labels.entries.append(_read_entry(file, labels))
    return dict(splits)


def _read_entry(file: Path, labels: Labels) -> Entry:
    content = read_json(file, _File)
    entry = Entry.named_after(file, content.image_path or "", declared_size(content.image_height, content.image_width))
    if content.image_data:  # read again if it is needed, so that the images do not all stay in memory
        entry.embedded = functools.partial(_embedded_image, file)
    groups: dict[object, list[Shape]] = defaultdict(list)
    for index, record in enumerate(content.shapes):
        if (shape := _shape(record, entry.size)) is None:
            labels.warn(file, f"a shape of type {record.shape_type!r} encloses no object, so it is left out")
            continue
        # Polygons of one class and group are the parts of one object.
        grouped = record.group_id is not None and record.shape_type in (None, "polygon")
        groups[(shape.name, record.group_id) if grouped else index].append(
            shape._replace(difficult=bool(record.difficult))
        )
    entry.shapes = [outlines.joined(parts) for parts in groups.values()]
    return entry


def _shape(record: _Shape, size: tuple[int, int] | None) -> Shape | None:
    name, points = class_name(record.label), record.points
    if not name:
        raise UserError('a shape has an empty "label"')
    if record.shape_type in ("point", "points", "line", "linestrip"):
        return None
    match record.shape_type or "polygon", points:
        case "rectangle", [_, _] | [_, _, _, _]:
            return outlines.polygon(name, points)._replace(segmentation=None)
        case "polygon" | "rotation" | "oriented_rectangle", _:
            return outlines.polygon(name, points)
        case "circle", [centre, rim]:
            return outlines.ellipse(name, centre, (math.dist(centre, rim),) * 2)
        case "mask", [corner, _]:
            with open_image(io.BytesIO(_from_base64(record.mask))) as image:
                return outlines.mask(name, np.asarray(image.convert("L")) > 0, corner, size)
    raise UserError(f"cannot read a shape of type {record.shape_type!r} with {len(points)} points")


def _embedded_image(file: Path) -> bytes:
    return _from_base64(read_json(file, _File).image_data)


def _from_base64(text: str | None) -> bytes:
    try:
        return base64.b64decode(text or "")
    except (binascii.Error, ValueError) as error:
        raise UserError(f"an embedded image is not valid base64: {error}") from None
