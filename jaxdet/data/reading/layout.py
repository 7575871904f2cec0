"""Recognising which tool wrote a folder or a file, by content."""

import importlib
import re
from collections import defaultdict
from pathlib import Path

import msgspec

from jaxdet.data.folders import name_key
from jaxdet.data.images import is_image
from jaxdet.data.parsing import read_json, read_start, read_xml, read_yaml
from jaxdet.data.problems import Problem, listing, naming
from jaxdet.data.reading.formats import icdar
from jaxdet.data.reading.labels import NO_SPLIT, Labels, split_in, split_role
from jaxdet.data.reading.lookup import Place
from jaxdet.data.reading.unused_files import find_text_label_files, report_unused_label_files
from jaxdet.errors import UserError
from jaxdet.messages import say

FORMATS = {
    "coco": "COCO",
    "voc": "Pascal VOC",
    "yolo": "YOLO",
    "cvat": "CVAT",
    "label_studio": "Label Studio",
    "labelme": "labelme",
    "icdar": "ICDAR 2015",
    "wider": "WIDER FACE",
    "retinaface": "RetinaFace",
}
_XML_ROOTS = {"annotation": "voc", "annotations": "cvat"}
_XML_START = re.compile(rb"\s*(?:<\?xml[^>]*>\s*)?<(annotations?)[\s>]")
_RETINAFACE_START = re.compile(rb"(?i)\s*#.*\.(jpe?g|png)\s")
_CONVERTED = re.compile(rb'"generator"\s*:\s*"jaxdet"')
_LABEL_KEYWORD = re.compile(rb'(?im)"(images|annotations|categories|shapes)"\s*:|<annotation|^names\s*:')
# The files for COCO's other tasks, which its download puts beside the instances.
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_")


def read_labels(path: Path, images: Path | None) -> tuple[Place, dict[str, Labels]]:
    """Reads every split of the data set at `path`: a folder, or one of its annotation files."""
    place = Place(path if path.is_dir() else path.parent, images, is_whole_directory=path.is_dir())
    if path.is_dir():
        kind, files = _recognise_folder(place)
    else:
        with naming(path):
            if not (found := _recognise_file(path)):
                raise UserError(f"not an annotation file of {listing(FORMATS.values(), 9)}; try the data set's folder")
        kind, files = found, [path]
    splits = importlib.import_module(f"jaxdet.data.reading.formats.{kind}").read(files, place)
    if path.is_dir() and kind != "yolo":  # whose reader knows which of them it has used
        used = set(files)
        unused = find_text_label_files(file for file in place.files(path) if file not in used)
        report_unused_label_files(place, unused, f"as the dataset is read from its {FORMATS[kind]} labels")
    return place, splits


def _recognise_folder(place: Place) -> tuple[str, list[Path]]:
    files = place.files(place.root)
    converted = [file for file in (*files, *place.generated_files) if _is_converted_file(file)]
    files = [file for file in files if file not in converted] if converted else files
    if any(file.name.startswith("instances_") for file in files):
        files = [file for file in files if not file.name.startswith(_OTHER_TASKS)]
    found: dict[str, list[Path]] = defaultdict(list)
    unreadable: dict[Path, UserError] = {}
    for file in files:
        try:
            if kind := _recognise_file(file):
                found[kind].append(file)
        except UserError as error:
            unreadable[file] = error
    if len(found) > 1:
        examples = (f"{FORMATS[kind]} in {own[0] if len(own) == 1 else own[0].parent}" for kind, own in found.items())
        raise UserError(f"{place.root} has labels in several formats; pass one as --data: {listing(examples, 9)}")

    damaged = _select_label_files(list(unreadable), files, [file for own in found.values() for file in own])
    has_text_files = any(file.suffix.lower() == ".txt" for file in files)
    if found:
        [(kind, label_files)] = found.items()
    elif damaged or (unreadable and not (has_text_files or converted)):
        raise UserError(listing((f"{file}: {unreadable[file]}" for file in damaged or unreadable), separator="\n"))
    elif words := icdar.label_files(files):
        kind, label_files = "icdar", words
    elif converted and not find_text_label_files(files):
        kind, label_files, converted = "coco", converted, []
    elif has_text_files:
        kind, label_files = "yolo", []
    else:
        raise UserError(f"found no labels under {place.root}; jaxdet reads {listing(FORMATS.values(), 9)}")

    if converted:
        say(f"Not reading {listing(sorted(converted))}, which `jaxdet convert` wrote; to read one, pass it as --data")
    for file, reason in unreadable.items():
        if file not in damaged:
            place.warn(file, f"not read, and not taken for a label file: {reason}")
        elif kind != "yolo" and file.suffix.lower() == label_files[0].suffix.lower():
            label_files.append(file)  # the reader reports it with its split
        else:
            place.problems.append(Problem(str(file), str(reason)))
    return kind, sorted(label_files)


def _is_converted_file(file: Path) -> bool:
    return file.suffix.lower() == ".json" and bool(_CONVERTED.search(read_start(file)))


def _select_label_files(unreadable: list[Path], files: list[Path], label_files: list[Path]) -> list[Path]:
    """Returns those of the `unreadable` files that their content or name shows to be label files."""
    if not unreadable:
        return []
    image_stems = {name_key(file.stem) for file in files if is_image(file)}
    label_names = {file.name for file in label_files}
    return [
        file
        for file in unreadable
        if _LABEL_KEYWORD.search(read_start(file))
        or name_key(file.stem) in image_stems
        or file.name in label_names
        or split_in([file.stem]) != NO_SPLIT
        or file.name.lower() == "data.yaml"
    ]


def _recognise_file(file: Path) -> str | None:
    match file.suffix.lower():
        case ".xml":
            start = _XML_START.match(read_start(file))
            return _XML_ROOTS.get(start[1].decode() if start else read_xml(file).tag)
        case ".json":
            return _recognise_json(file)
        case ".yaml" | ".yml":
            content = read_yaml(file)
            keys = {str(key).lower() for key in content} if isinstance(content, dict) else set()
            return "yolo" if "names" in keys or ("nc" in keys and any(map(split_role, keys))) else None
        case ".txt" if re.search(r"(?i)bbx_gt|wider_face_.*filelist", file.name):
            return "wider"
        case ".txt" if file.name.lower().startswith("label"):
            return "retinaface" if _RETINAFACE_START.match(read_start(file)) else None
        case ".data":
            return "yolo" if re.search(rb"(?i)\bnames\s*=", read_start(file)) else None
    return None


def _recognise_json(file: Path) -> str | None:
    content = read_json(file, dict[str, msgspec.Raw] | list[msgspec.Raw], check_keys=False)
    if isinstance(content, list):
        return "label_studio" if content and re.search(rb'"(data|annotation_id)"\s*:', bytes(content[0])) else None
    keys = {key.lower() for key in content}
    if "shapes" in keys:
        return "labelme"
    return "coco" if len(keys & {"images", "annotations", "categories"}) > 1 else None
