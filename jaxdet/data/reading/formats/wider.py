"""WIDER FACE (Yang et al., 2016): one text file for each split, with each image's name, a count and a row a face."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from jaxdet.data.folders import child
from jaxdet.data.images import is_image
from jaxdet.data.parsing import number, read_text
from jaxdet.data.problems import naming
from jaxdet.data.reading.formats.wider_lists import add_difficulties
from jaxdet.data.reading.labels import Entry, Labels, Shape, split_of
from jaxdet.data.reading.lookup import Place
from jaxdet.errors import UserError

FACE = "face"
_COLUMNS = ("x", "y", "width", "height", "blur", "expression", "illumination", "invalid", "occlusion", "pose")

Row = tuple[int, list[str]]  # a line's number and its fields


def read(files: Sequence[Path], place: Place) -> dict[str, Labels]:
    """Reads the `*_bbx_gt.txt` files, and the test split's list of names."""
    return read_lists(files, place, _faces)


def read_lists(
    files: Sequence[Path], place: Place, faces: Callable[[list[Row]], list[Shape]], *, mark: str = ""
) -> dict[str, Labels]:
    """Reads files in which an image's name, after any `mark`, is followed by the rows that `faces` reads."""
    splits: dict[str, Labels] = defaultdict(lambda: Labels(classes=[FACE]))
    for file in files:
        split = split_of(file, place.root.parent, by_name=True)
        labels, folder = splits[split], None if place.images else _official_folder(file, split)
        labels.places[file] = None
        with labels.reading(file):
            images = list(_images(read_text(file), mark))
            labels.labelled = any(rows for *_, rows in images)
            for line, name, rows in images:
                with labels.reading(file), naming(f"{name}, from line {line}"):
                    path = folder / name if folder and os.path.isfile(folder / name) else None
                    labels.entries.append(Entry(name, file, shapes=faces(rows) if labels.labelled else [], path=path))
        add_difficulties(labels, file, split, place)
    return dict(splits)


def face(x: float, y: float, width: float, height: float, *, invalid: bool = False) -> Shape:
    """A face. One with no area could never be found, so it is ignored like an invalid one."""
    return Shape(FACE, (x, y, x + width, y + height), difficult=invalid or min(width, height) <= 0)


def numbers(row: Row, columns: Sequence[str]) -> list[float]:
    """A row that has either a box alone or all of `columns`."""
    line, fields = row
    if len(fields) not in (4, len(columns)):
        found = " ".join(fields)[:60]
        raise UserError(f"line {line} is {found!r}; a face has 4 or {len(columns)} numbers, with spaces between them")
    return [number(text, f"{column} on line {line}") for text, column in zip(fields, columns, strict=False)]


def _images(text: str, mark: str) -> Iterator[tuple[int, str, list[Row]]]:
    """Each name, with its line's number and the rows up to the next name."""
    image: tuple[int, str, list[Row]] | None = None
    for line, content in enumerate(map(str.strip, text.splitlines()), 1):
        if content.startswith(mark) and is_image(PurePosixPath(content)):
            yield from [image] if image else ()
            image = line, content.removeprefix(mark).strip().replace("\\", "/"), []
        elif content and image is None:
            raise UserError(f"line {line} is {content[:60]!r}, but the file must start with an image's name")
        elif content and image:
            image[2].append((line, content.split()))
    yield from [image] if image else ()


def _faces(rows: list[Row]) -> list[Shape]:
    if not rows or len(rows[0][1]) != 1:
        raise UserError("the line after the name must hold only the number of faces")
    count, table = number(rows[0][1][0], "the number of faces"), [numbers(row, _COLUMNS) for row in rows[1:]]
    if count == 0 and not any(map(any, table)):  # the official files put a row of zeros there
        return []
    if count != len(table):
        raise UserError(f"its number of faces is {count:g}, but the rows for {len(table)} follow")
    return [face(*values[:4], invalid=any(values[7:8])) for values in table]


def _official_folder(file: Path, split: str) -> Path | None:
    """Such as WIDER_val/images, which the download puts beside the folder of the labels."""
    homes = (child(base, f"WIDER_{split}") for base in file.parents[:3])
    return next((child(home, "images") for home in homes if home), None)
