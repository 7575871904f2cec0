"""Polygons, rotated rectangles, ellipses and masks, as a box and a COCO segmentation."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from jaxdet.data import limits
from jaxdet.data.reading.labels import Shape
from jaxdet.data.run_lengths import encode_patch
from jaxdet.errors import UserError

Point = tuple[float, float]
_ELLIPSE_POINTS = 48


def polygon(name: str, points: Sequence[Sequence[float]]) -> Shape:
    """An object from its outline."""
    if not points:
        raise UserError(f"a shape of class {name!r} has no points")
    _check_finite(name, [value for point in points for value in point])
    xs, ys = [point[0] for point in points], [point[1] for point in points]
    return Shape(name, (min(xs), min(ys), max(xs), max(ys)), [[value for point in points for value in point[:2]]])


def rectangle(name: str, box: Sequence[float], degrees: float, pivot: Point | None = None) -> Shape:
    """A rectangle turned clockwise about `pivot`, or else about its center, with the box that encloses it."""
    _check_finite(name, [*box, degrees])
    if not degrees % 360:
        return Shape(name, box)
    x0, y0, x1, y1 = box
    pivot = pivot or ((x0 + x1) / 2, (y0 + y1) / 2)
    return polygon(name, _turned([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], degrees, pivot))


def ellipse(name: str, centre: Point, radii: Point, degrees: float = 0.0) -> Shape:
    """An ellipse turned clockwise about its centre, with the box that encloses it."""
    _check_finite(name, [*centre, *radii, degrees])
    (x, y), (a, b) = centre, radii
    angles = [2 * math.pi * step / _ELLIPSE_POINTS for step in range(_ELLIPSE_POINTS)]
    rim = _turned([(x + a * math.cos(angle), y + b * math.sin(angle)) for angle in angles], degrees, centre)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    reach_x, reach_y = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    return polygon(name, rim)._replace(box=(x - reach_x, y - reach_y, x + reach_x, y + reach_y))


def mask(name: str, patch: Bool[np.ndarray, "h w"], corner: Point, size: tuple[int, int] | None) -> Shape:
    """An object from a patch of its mask, whose top left lies at `corner` in an image of `size`."""
    if size is None:
        raise UserError("has a mask, but not the image's size")
    limits.check_pixels(*size)
    _check_finite(name, corner)
    ys, xs = np.nonzero(patch)
    ys, xs = ys + round(corner[1]), xs + round(corner[0])
    inside = (ys >= 0) & (ys < size[0]) & (xs >= 0) & (xs < size[1])
    ys, xs = ys[inside], xs[inside]
    if not len(xs):
        return Shape(name, (*corner, *corner))
    x0, y0, x1, y1 = int(xs.min()), int(ys.min()), int(xs.max()) + 1, int(ys.max()) + 1
    tight = np.zeros((y1 - y0, x1 - x0), bool)
    tight[ys - y0, xs - x0] = True
    return Shape(name, (x0, y0, x1, y1), encode_patch(tight, (x0, y0), size))


def joined(parts: Sequence[Shape]) -> Shape:
    """One object from several polygons, or from one shape of any kind."""
    if len(parts) == 1:
        return parts[0]
    boxes = np.array([part.box for part in parts])
    box = (*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist())
    return parts[0]._replace(box=box, segmentation=[outline for part in parts for outline in part.segmentation])


def _check_finite(name: str, values: Sequence[float]) -> None:
    if not all(map(math.isfinite, values)):
        raise UserError(f"a shape of class {name!r} has a coordinate that is NaN or infinite")


def _turned(points: Sequence[Point], degrees: float, pivot: Point) -> list[Point]:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    px, py = pivot
    return [(px + (x - px) * cos - (y - py) * sin, py + (x - px) * sin + (y - py) * cos) for x, y in points]
