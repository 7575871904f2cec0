"""What a YOLO data set says of itself: its class names, and where each split's images are."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import msgspec

from jaxdet.data.parsing import check_unique_keys, read_lines, read_text, read_yaml
from jaxdet.data.problems import listing, naming
from jaxdet.data.reading.class_names import read_class_names
from jaxdet.data.reading.labels import class_name, split_role
from jaxdet.data.reading.lookup import Place
from jaxdet.errors import UserError

_MAX_CLASS_COUNT = 100_000


@dataclass
class Description:
    """A data.yaml or its like."""

    file: Path
    bases: list[Path]  # the folders that its paths may start from
    names: dict[int, str]
    splits: dict[str, list[str]] = field(default_factory=dict)  # folders of images, or files that list them
    keypoint_shape: tuple[int, int] = (0, 0)  # after the box in each row: how many points, of 2 values or 3
    class_count: int | None = None  # `nc`


def describe(files: Sequence[Path], place: Place) -> Description:
    """Reads a data.yaml or Darknet's obj.data. With neither, looks for lists of images."""
    if len(files) > 1:
        raise UserError(f"{place.root} has several YOLO descriptions; pass one as --data: {listing(files)}")
    if not files:
        return _from_folder(place)
    with naming(files[0]):
        return _from_darknet(files[0]) if files[0].suffix.lower() == ".data" else _from_yaml(files[0])


def resolve(written: str, bases: Sequence[Path], *, least: int = 2) -> Path | None:
    """The first of `list_existing_paths`, if there is one."""
    return next(iter(list_existing_paths(written, bases, least=least)), None)


def list_existing_paths(written: str, bases: Sequence[Path], *, least: int = 2) -> list[Path]:
    """Returns what a path in a description may lead to, best first.

    The path as written comes first. Then "../" is dropped, and then leading directories, which may be another
    machine's. At least `least` parts are kept, unless the path was absolute.
    """
    path = PurePosixPath(written.strip().replace("\\", "/"))
    is_absolute = path.is_absolute() or ":" in "".join(path.parts[:1])
    parts = [part for part in path.parts if part not in ("/", "..")]
    candidates = [base / path for base in bases] + [base.joinpath(*parts) for base in bases if parts]
    for start in range(1, len(parts) - (1 if is_absolute else least) + 1):
        # If batch2 is there, a missing batch2/images/val is not images/val.
        candidates += [base.joinpath(*parts[start:]) for base in bases if not os.path.isdir(base / parts[start - 1])]
    return list(dict.fromkeys(Path(os.path.normpath(path)) for path in candidates if os.path.exists(path)))


def _field(content: dict[str, Any], key: str, schema: Any) -> Any:
    # Aliases share one object, and the schemas are flat, so nested aliases are refused without being expanded.
    with naming(f"`{key}`"):
        try:
            value = content.get(key)
            return None if value in (None, "", "null", "~") else msgspec.convert(value, schema, strict=False)
        except msgspec.ValidationError as error:
            raise UserError(str(error)) from None


def _from_yaml(file: Path) -> Description:
    loaded = read_yaml(file)
    if not isinstance(loaded, dict):
        raise UserError("needs `names`, and the folders `train` and `val`")
    check_unique_keys(key.lower() for key in loaded)
    content = {key.lower(): value for key, value in loaded.items()}
    names = _field(content, "names", list[str] | dict[int, str]) or {}
    if names and len(names) < len(content["names"]):
        raise UserError(f"`names` repeats an index, in different spellings: {listing(content['names'], 20)}")
    numbered = sorted(names.items()) if isinstance(names, dict) else enumerate(names)
    names = {index: class_name(name) for index, name in numbered}
    class_count = _field(content, "nc", Annotated[int, msgspec.Meta(ge=0, le=_MAX_CLASS_COUNT)])
    if names:
        _check_count(class_count, names)
    base = resolve(_field(content, "path", str) or ".", [file.parent], least=1)
    bases = list(dict.fromkeys(filter(None, (base, file.parent))))
    description = Description(file, bases, names, class_count=class_count)
    for key in filter(split_role, content):
        if sources := _field(content, key, str | list[str]):
            description.splits[key] = [sources] if isinstance(sources, str) else sources
    description.keypoint_shape = points, values = _field(content, "kpt_shape", tuple[int, int]) or (0, 0)
    if points and (points < 0 or values not in (2, 3)):
        raise UserError(f"`kpt_shape` is [{points}, {values}]; give the number of keypoints, then 2 or 3")
    return description


def _from_darknet(file: Path) -> Description:
    pairs = [line.partition("=") for line in read_lines(file) if not line.startswith(("#", ";"))]
    check_unique_keys(key.strip().lower() for key, _, _ in pairs)
    content = {key.strip().lower(): value.strip() for key, _, value in pairs}
    bases = [file.parent, file.parent.parent]
    paths = {key: resolve(value, bases, least=1) for key, value in content.items() if value}
    if (names_file := paths.get("names")) is None:
        raise UserError(f"its file of names, {content.get('names')}, is not in {file.parent}")
    names = dict(enumerate(read_class_names(names_file)))
    _check_count(_field(content, "classes", int), names)
    splits = {key: [str(paths.get(key) or content[key])] for key in filter(split_role, content) if content[key]}
    return Description(file, bases, names, splits)


def _from_folder(place: Place) -> Description:
    lists = (file for file in place.files(place.root) if file.parent == place.root and file.suffix.lower() == ".txt")
    splits = {file.stem.lower(): [file.name] for file in lists if split_role(file.stem) and _lists_images(file)}
    return Description(place.root, [place.root], {}, splits)


def _lists_images(file: Path) -> bool:
    """Tells a list from the labels of an image called "test1.jpg"."""
    with naming(file):
        return any(character.isalpha() and character not in "eE" for character in read_text(file))


def _check_count(count: int | None, names: dict[int, str]) -> None:
    if count is not None and count != len(names):
        raise UserError(f"says there are {count} classes, but {len(names)} are named")
