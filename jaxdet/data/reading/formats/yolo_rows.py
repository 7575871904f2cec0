"""One YOLO label file: a row for each object, in shares of the image's sides."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxdet.data.keypoints import VISIBLE
from jaxdet.data.parsing import number, read_text
from jaxdet.data.problems import Problem
from jaxdet.data.reading.formats import outlines
from jaxdet.data.reading.labels import Labels, Shape
from jaxdet.errors import UserError

_MOST_SHARE = 2.0  # a box may overhang its image, but not by a whole side


def read_rows(file: Path, names: Mapping[int, str], keypoint_shape: tuple[int, int], labels: Labels) -> list[Shape]:
    """The objects of the sound rows; the others are recorded in `labels`. With no `names`, a class is its number."""
    shapes = []
    with labels.reading(file):
        for line, row in enumerate(read_text(file).splitlines(), 1):
            if words := row.split():
                try:
                    values = [number(word, "a value") for word in words]
                    shapes.append(_shape(_name_of(values[0], names), values[1:], keypoint_shape))
                    if len(values) == 6:
                        labels.warn(file, "a row whose sixth value, such as a score, a track id or an angle, is unused")
                except UserError as error:
                    labels.problems.append(Problem(f"{file} line {line}", str(error)))
                    break  # the rest of the file is likely to have the same fault
    return shapes


def _name_of(value: float, names: Mapping[int, str]) -> str:
    if not value.is_integer() or value < 0:
        raise UserError(f"class {value:g} is not a whole number from 0")
    if names and value not in names:
        raise UserError(f"class {value:g}, but the data set names {len(names)} classes ({min(names)} to {max(names)})")
    return names.get(int(value), str(int(value)))


def _shape(name: str, values: Sequence[float], keypoint_shape: tuple[int, int]) -> Shape:
    count, (points, each) = len(values), keypoint_shape
    declared = points > 0 and count == 4 + points * each
    if points and not declared and count > 5:
        raise UserError(f"{count + 1} values, but `kpt_shape` is [{points}, {each}], which makes {5 + points * each}")
    if count in (4, 5) or declared or _has_keypoints(values):
        x, y, width, height = shares = values[:4]
        shape = Shape(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        if count > 5:
            shape = shape._replace(keypoints=_keypoints(values[4:], each if declared else 3))
    elif count >= 6 and not count % 2:
        shares = values
        shape = outlines.polygon(name, list(zip(values[::2], values[1::2], strict=True)))
    else:
        raise UserError(f"{count + 1} values; a row is a class and then x, y, width, height, or a polygon's points")
    if (largest := max(map(abs, shares))) > _MOST_SHARE:
        raise UserError(f"values such as {largest:g} look like pixels; divide them by the image's width and height")
    return shape


def _keypoints(values: Sequence[float], each: int) -> Float[np.ndarray, "points 3"]:
    """With no visibility, a point is unlabelled if it is negative or at 0, 0."""
    points = np.reshape(values, (-1, each))
    return points if each == 3 else np.column_stack([points, VISIBLE * ((points >= 0).all(1) & points.any(1))])


def _has_keypoints(values: Sequence[float]) -> bool:
    """Whether a box is followed by triples of x, y and a visibility of 0, 1 or 2."""
    if len(values) < 7 or (len(values) - 4) % 3 or not set(visibilities := values[6::3]) <= {0, 1, 2}:
        return False
    # An even count could also be a polygon that touches the edges, but no polygon has a 2, or ends in (0, 0) twice.
    return bool(len(values) % 2) or 2 in visibilities or not any(values[4:])
