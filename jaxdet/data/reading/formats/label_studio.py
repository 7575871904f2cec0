"""Label Studio's JSON export: a list of tasks, with coordinates in percent."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote

import msgspec
import numpy as np
from jaxtyping import Bool

from jaxdet.data import limits
from jaxdet.data.images import is_image
from jaxdet.data.parsing import read_json
from jaxdet.data.problems import listing, naming
from jaxdet.data.reading.formats import outlines
from jaxdet.data.reading.labels import Entry, Labels, Shape, class_name, declared_size, split_of
from jaxdet.data.reading.lookup import Place
from jaxdet.errors import UserError

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


class _Value(msgspec.Struct):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    radius_x: float | None = msgspec.field(default=None, name="radiusX")
    radius_y: float | None = msgspec.field(default=None, name="radiusY")
    rotation: float | None = None
    points: list[tuple[float, float]] = []
    rle: list[Annotated[int, msgspec.Meta(ge=0, le=255)]] = []
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    ellipselabels: list[str] = []
    brushlabels: list[str] = []
    labels: list[str] = []

    def names(self) -> list[str]:
        return self.rectanglelabels + self.polygonlabels + self.ellipselabels + self.brushlabels + self.labels


class _Result(msgspec.Struct):
    id: str | int | None = None
    type: str = ""
    to_name: str | None = None  # the tag of the labeled image, usually named after its key in the task's data
    value: _Value = msgspec.field(default_factory=_Value)
    original_width: float | None = None
    original_height: float | None = None


class _Annotation(msgspec.Struct):
    result: list[_Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(msgspec.Struct):
    data: dict[str, Any] | None = None
    annotations: list[_Annotation] = []
    completions: list[_Annotation] = []  # their name before version 1.0


def read(files: Sequence[Path], place: Place) -> dict[str, Labels]:
    """Reads each file into the split that its name or folder gives. Predictions are not labels, and are not read."""
    splits: dict[str, Labels] = defaultdict(Labels)
    for file in files:
        labels = splits[split_of(file, place.root, by_name=True)]
        labels.places[file] = None
        with labels.reading(file):
            tasks = read_json(file, list[_Task])
            for position, task in enumerate(tasks, 1):
                if task.data is None:
                    raise UserError('is Label Studio\'s "JSON-MIN"; export it as "JSON"')
                with labels.reading(file), naming(f"task {position}"):
                    annotations = task.annotations or task.completions
                    _add_task(_entry(task.data, annotations, file), annotations, labels)
            _check_percentages(tasks)
    return dict(splits)


def _check_percentages(tasks: list[_Task]) -> None:
    annotations = (annotation for task in tasks for annotation in task.annotations or task.completions)
    values = [result.value for annotation in annotations for result in annotation.result]
    numbers = [n for v in values for n in (v.x, v.y, v.width, v.height, *itertools.chain(*v.points)) if n is not None]
    if numbers and 0 < max(numbers) <= 1:
        raise UserError("has only coordinates from 0 to 1, as fractions are; Label Studio's are percent, from 0 to 100")


def _entry(data: dict[str, Any], annotations: list[_Annotation], file: Path) -> Entry:
    # An address is an upload, a URL, or "/data/local-files/?d=PATH".
    addresses = {key: value for key, value in data.items() if isinstance(value, str)}
    paths = {key: unquote(address.split("?d=")[-1].partition("?")[0]) for key, address in addresses.items()}
    paths = {key: path for key, path in paths.items() if is_image(Path(path))}
    if not paths:
        raise UserError('its "data" names no image file')
    path = next(iter(paths.values()))
    if len({Path(path).name for path in paths.values()}) > 1:
        targets = {result.to_name for annotation in annotations for result in annotation.result if result.to_name}
        key = next((name for name in (*targets, "image") if name in paths), None)
        if key is None or len(targets) > 1:
            raise UserError(f'its "data" names several images ({listing(paths)}); export one image for each task')
        path = paths[key]
    folder, slash, name = path.rpartition("/")
    return Entry(path, file, relative=True, other_name=folder + slash + _UPLOAD_PREFIX.sub("", name))


def _add_task(entry: Entry, annotations: list[_Annotation], labels: Labels) -> None:
    done = sorted((own for own in annotations if not own.was_cancelled), key=lambda own: own.ground_truth)
    if not done:
        return labels.warn(entry.name, "a task that was skipped or not yet labelled, so it is left out")
    if len(done) > 1:
        labels.warn(entry.name, "a task labelled more than once; the ground truth is used, or else the last")
    # A region's outline, class and attributes may be separate results that share an id.
    regions: dict[object, list[_Result]] = defaultdict(list)
    for result in done[-1].result:
        regions[result.id or id(result)].append(result)
        entry.size = entry.size or declared_size(result.original_height, result.original_width)
    entry.relative = entry.size is None
    for results in regions.values():
        names = [class_name(name) for result in results for name in result.value.names()]
        shapes = (_shape(names[0] if names else "", result.value, entry.size) for result in results)
        shape = next(filter(None, shapes), None)
        if shape and names:
            entry.shapes += [shape._replace(name=name) for name in dict.fromkeys(names)]
        elif shape or any(result.value.x is not None or result.original_width for result in results):
            labels.warn(entry.name, "a region that has no class or encloses no object, so it is left out")
    labels.entries.append(entry)


def _shape(name: str, value: _Value, size: tuple[int, int] | None) -> Shape | None:
    if size is None and (value.rotation or value.rle):
        raise UserError("a rotated region or a mask needs original_width and original_height")
    down, across = (side / 100 for side in size or (1, 1))
    if value.rle and size:
        return outlines.mask(name, _brush(bytes(value.rle), size), (0, 0), size)
    if value.points:
        return outlines.polygon(name, [(x * across, y * down) for x, y in value.points])
    if value.x is None or value.y is None:
        return None
    x, y, degrees = value.x * across, value.y * down, value.rotation or 0.0
    if value.radius_x is not None and value.radius_y is not None:
        return outlines.ellipse(name, (x, y), (value.radius_x * across, value.radius_y * down), degrees)
    if value.width is None or value.height is None:
        return None
    return outlines.rectangle(name, (x, y, x + value.width * across, y + value.height * down), degrees, (x, y))


def _brush(code: bytes, size: tuple[int, int]) -> Bool[np.ndarray, "h w"]:
    """Decodes a brush stroke: RGBA values, in runs that are packed bit by bit."""
    limits.check_pixels(*size)
    bits, position = f"{int.from_bytes(code):0{8 * len(code)}b}", 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        if position > len(bits):
            raise UserError("a brush mask ends early")
        return int(bits[position - count : position], 2)

    total, value_bits = take(32), take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    if total != 4 * size[0] * size[1]:
        raise UserError(f"a brush mask is not of the image's size, {size[1]}x{size[0]}")
    painted, start = np.zeros(total, bool), 0
    while start < total:
        repeated, stop = take(1), min(total, start + 1 + take(length_bits[take(2)]))
        painted[start:stop] = (
            take(value_bits) > 127 if repeated else [take(value_bits) > 127 for _ in range(start, stop)]
        )
        start = stop
    return painted[3::4].reshape(size)
