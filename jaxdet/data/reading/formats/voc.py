"""Pascal VOC: one XML file for each image, with the splits listed in ImageSets/Main or given by folders."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element

from jaxdet.data.folders import child, list_files, name_key
from jaxdet.data.parsing import check_unique_keys, flag, number, read_lines, read_xml
from jaxdet.data.problems import Problem, naming
from jaxdet.data.reading.formats import outlines
from jaxdet.data.reading.formats.voc_masks import InstanceImage, InstanceMask
from jaxdet.data.reading.labels import Entry, Labels, Shape, class_name, declared_size, split_of, split_role
from jaxdet.data.reading.lookup import Place
from jaxdet.data.reading.path_index import PathIndex, get_directory_keys
from jaxdet.errors import UserError

_MAX_SPELLINGS = 8  # of one stem that differ only in letter case or spacing
_SINGLE_TAGS = ("name", "bndbox", "robndbox", "difficult")


def read(files: Sequence[Path], place: Place) -> dict[str, Labels]:
    """Reads the XML files. Several years of a VOCdevkit are joined by split."""
    groups: dict[Path | None, list[Path]] = defaultdict(list)
    lists_for = functools.cache(functools.partial(_lists_folder, root=place.root))
    for file in files:
        groups[lists_for(file.parent)].append(file)
    splits: dict[str, Labels] = defaultdict(Labels)
    read_once = functools.cache(_read_entry)  # trainval repeats train and val
    added: set[Path] = set()

    def add(file: Path, labels: Labels) -> None:
        added.add(file)
        labels.places[file.parent] = None
        with labels.reading(file):
            labels.entries.append(read_once(file))

    for folder, group in groups.items():
        lists = [file for file in list_files(folder) if _is_split_list(file)] if folder else []
        if not lists:
            for file in group:
                add(file, labels := splits[split_of(file, place.root)])
                labels.file_for_each_image = True
        if not lists:
            continue
        index = PathIndex(group, place.root)
        for listed in lists:
            labels = splits[listed.stem.lower()]
            with labels.reading(listed):
                for name, found in _find_listed_files(read_lines(listed), index).items():
                    if found:
                        add(found, labels)
                    else:
                        text = f"lists {name}, but no one XML file in {group[0].parent} has that name"
                        labels.problems.append(Problem(str(listed), text, "broken"))
        for file in sorted(set(group) - added):
            place.warn(file, f"in none of the lists in {folder}, so it is left out")
            place.listed_names.setdefault("", []).append(file.stem)  # its image needs no second warning
    return dict(splits)


def _lists_folder(folder: Path, root: Path) -> Path | None:
    for base in (folder, *folder.parents):
        if (sets := child(base, "ImageSets")) and (main := child(sets, "Main")):
            return main
        if base == root.parent:
            break
    return None


def _is_split_list(file: Path) -> bool:
    return file.suffix.lower() == ".txt" and split_role(file.stem) is not None


def _find_listed_files(names: Sequence[str], index: PathIndex) -> dict[str, Path | None]:
    """A name may have directories, which must then not belong to another file of the same stem."""
    paths = {name: PurePosixPath(name.replace("\\", "/")) for name in names}
    listed_directories = {name_key(path.parent.name) for path in paths.values()}
    found: dict[str, Path | None] = {}
    for name, path in paths.items():
        keys = get_directory_keys(path.parent.parts)
        depth, files = index.find_files(name_key(path.name), keys)
        if not files:
            depth, files = index.find_files(name_key(path.stem), keys)
        if 1 < len(files) <= _MAX_SPELLINGS:
            files = [file for file in files if file.stem in (path.name, path.stem)]
        is_unique = len(files) == 1
        if is_unique and keys and not depth:
            is_unique = (
                not index.find_directories(keys[:1]) and name_key(files[0].parent.name) not in listed_directories
            )
        found[name] = files[0] if is_unique else None
    return found


def _read_entry(file: Path) -> Entry:
    root = read_xml(file)
    if root.tag != "annotation":
        raise UserError(f"its root is <{root.tag}>, not VOC's <annotation>")
    sides = (root.findtext(f"size/{side}", "").strip() or "0" for side in ("height", "width"))
    size = declared_size(*(number(side, "a side in <size>") for side in sides))
    entry = Entry.named_after(file, root.findtext("filename", "").strip(), size)
    instances = InstanceImage(file.parent.parent / "SegmentationObject" / f"{file.stem}.png")
    segmented = root.findtext("segmented", "").strip() == "1" and instances.file.is_file()
    objects = list(root.iter("object"))
    enclosed_boxes = {box for element in objects for box in element.iter("bndbox")}
    if stray_count := sum(box not in enclosed_boxes for box in root.iter("bndbox")):
        raise UserError(f"has {stray_count} <bndbox> outside any <object>; put each in one, with its <name>")
    for position, element in enumerate(objects, 1):
        with naming(f"object {position}"):
            shape = _shape(element)
        mask = InstanceMask(instances, position) if segmented else shape.segmentation
        entry.shapes.append(shape._replace(segmentation=mask))
    return entry


def _shape(element: Element) -> Shape:
    name, box, rotated_box = class_name(element.findtext("name", "")), element.find("bndbox"), element.find("robndbox")
    check_unique_keys(f"<{item.tag}>" for item in element if item.tag in _SINGLE_TAGS)
    attributes = {
        attribute.findtext("name", "").strip().lower(): attribute.findtext("value")
        for attribute in element.iterfind("attributes/attribute")
    }
    if name and box is not None:  # CVAT exports a rotated rectangle as its unrotated box and an angle
        corners = _read_numbers(box, ("xmin", "ymin", "xmax", "ymax"))
        shape = outlines.rectangle(name, corners, number(attributes.get("rotation") or "0", "the attribute rotation"))
    elif name and rotated_box is not None:  # roLabelImg
        x, y, width, height, radians = _read_numbers(rotated_box, ("cx", "cy", "w", "h", "angle"))
        corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        shape = outlines.rectangle(name, corners, math.degrees(radians))
    else:
        raise UserError("needs a <name> and a <bndbox>")
    # Roboflow adds <polygon><x1/><y1/>...</polygon>.
    outline = [number(point.text, f"<{point.tag}>") for point in element.iterfind("polygon/*") if point.tag[0] in "xy"]
    difficult = flag(element.findtext("difficult"), "<difficult>")
    return shape._replace(segmentation=[outline] if outline else shape.segmentation, difficult=difficult)


def _read_numbers(element: Element, tags: Sequence[str]) -> list[float]:
    check_unique_keys(f"<{item.tag}>" for item in element)
    return [number(element.findtext(tag), f"<{tag}>") for tag in tags]
