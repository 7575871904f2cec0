"""CVAT's own XML, for images and for video."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from jaxdet.data import limits
from jaxdet.data.parsing import flag, number, read_xml
from jaxdet.data.problems import naming
from jaxdet.data.reading.formats import outlines
from jaxdet.data.reading.labels import Entry, Labels, Shape, class_name, declared_size, split_in, split_of, split_role
from jaxdet.data.reading.lookup import Place
from jaxdet.errors import UserError

_OPEN_LABEL_TYPES = ("tag", "points", "polyline", "skeleton", "cuboid")


def read(files: Sequence[Path], place: Place) -> dict[str, Labels]:
    """Reads each file. An image's split is its subset in CVAT, or else the one in the file's name or folder."""
    splits: dict[str, Labels] = defaultdict(Labels)
    for file in files:
        with naming(file):
            root = read_xml(file)
            images = [_image(element, file) for element in root.findall("image")] or _frames(root, file)
        classes = _read_classes(root)
        if root.find("image") is not None and root.find("track") is not None:
            place.warn(file, "has both <image> and <track> elements, and the tracks are not read")
        if root.findtext("meta//flipped", "").strip().lower() == "true":
            place.warn(file, "says that CVAT flipped the task's images; check that the boxes fit the image files")
        usual = split_of(file, place.root, by_name=True)
        for subset, entry, elements in images:
            labels = splits[split_in([subset]) if split_role(subset) else usual]
            if file not in labels.places:
                labels.places[file] = None
                labels.classes += classes
            labels.entries.append(entry)
            with labels.reading(file), naming(entry.name):
                _add_shapes(entry, elements, labels)
    return dict(splits)


def _read_classes(root: Element) -> list[str]:
    """A skeleton's joints, which have a parent, and labels for shapes that enclose nothing are not classes."""
    return [
        name
        for label in root.iterfind("meta/*/labels/label")
        if (name := class_name(label.findtext("name", "")))
        and label.findtext("type", "").strip() not in _OPEN_LABEL_TYPES
        and not label.findtext("parent", "").strip()
    ]


def _number(element: Element, key: str, default: str | None = None) -> float:
    return number(element.get(key, default), f"{key} of <{element.tag}>")


def _image(element: Element, file: Path) -> tuple[str, Entry, list[Element]]:
    size = declared_size(_number(element, "height", "0"), _number(element, "width", "0"))
    return element.get("subset", ""), Entry(element.get("name", "").strip(), file, size), list(element)


def _frames(root: Element, file: Path) -> list[tuple[str, Entry, list[Element]]]:
    """A video's frames, by the names that CVAT gives them on export. Frames with no track are background."""
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise UserError('holds the tracks of several videos; export it as "CVAT for images", or one task at a time')

    def setting(path: str, default: str) -> int:
        text = root.findtext(f"meta//{path}", "").strip().removeprefix("step=")
        return int(number(text or default, f"<{path}>"))

    numbers = range(setting("start_frame", "0"), setting("stop_frame", "-1") + 1, max(1, setting("frame_filter", "1")))
    if numbers.stop - numbers.start > limits.MAX_FILES:
        raise UserError(f"declares more frames than the limit of {limits.MAX_FILES:,}")
    frames: dict[int, list[Element]] = {frame: [] for frame in numbers}
    for track in root.findall("track"):
        for element in track:
            if element.tag != "attribute" and not flag(element.get("outside"), "outside"):
                element.set("label", track.get("label", ""))
                frames.setdefault(int(_number(element, "frame")), []).append(element)
    size = declared_size(setting("original_size/height", "0"), setting("original_size/width", "0"))
    subset = root.findtext("meta//subset", "").strip()
    return [(subset, Entry(f"frame_{frame:06d}", file, size), frames[frame]) for frame in sorted(frames)]


def _add_shapes(entry: Entry, elements: Sequence[Element], labels: Labels) -> None:
    groups: dict[object, list[Shape]] = defaultdict(list)
    for element in elements:
        if (shape := _shape(element, entry.size)) is None:
            if element.tag != "tag":
                labels.warn(entry.name, f"a shape of type {element.tag!r} encloses no object, so it is left out")
            continue
        flags = {own.get("name", "").lower(): own.text for own in element.findall("attribute")}
        crowd = flag(flags.get("iscrowd") or flags.get("is_crowd"), "iscrowd")
        shape = shape._replace(crowd=crowd, difficult=flag(flags.get("difficult"), "difficult"))
        # Grouped polygons of one class are the parts of one object.
        grouped = element.tag == "polygon" and element.get("group_id", "0") != "0"
        groups[(shape.name, element.get("group_id")) if grouped else element].append(shape)
    entry.shapes = [outlines.joined(parts) for parts in groups.values()]


def _shape(element: Element, size: tuple[int, int] | None) -> Shape | None:
    name, degrees = class_name(element.get("label", "")), _number(element, "rotation", "0")
    if not name:
        raise UserError(f"a <{element.tag}> has no label")
    match element.tag:
        case "box":
            return outlines.rectangle(name, [_number(element, key) for key in ("xtl", "ytl", "xbr", "ybr")], degrees)
        case "ellipse":
            x, y, a, b = (_number(element, key) for key in ("cx", "cy", "rx", "ry"))
            return outlines.ellipse(name, (x, y), (a, b), degrees)
        case "polygon":
            pairs = (point.partition(",") for point in element.get("points", "").split(";") if point.strip())
            return outlines.polygon(name, [(number(x, "a point's x"), number(y, "a point's y")) for x, _, y in pairs])
        case "mask":
            left, top, width, height = (int(_number(element, key)) for key in ("left", "top", "width", "height"))
            limits.check_pixels(height, width)
            runs = [int(number(run, "a run in rle")) for run in element.get("rle", "").split(",")]
            if min(*runs, width - 1, height - 1) < 0 or sum(runs) != width * height:
                raise UserError(f"a mask's runs do not add up to its {width}x{height} pixels")
            patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
            return outlines.mask(name, patch, (left, top), size)
    return None
