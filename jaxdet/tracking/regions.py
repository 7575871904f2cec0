"""Lines and zones, in the upright frame's pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from jaxdet.errors import UserError

Point = tuple[float, float]
_FARTHEST = 1e6


@dataclass(frozen=True)
class Line:
    """A segment to count crossings of."""

    x0: float
    y0: float
    x1: float
    y1: float

    def __post_init__(self) -> None:
        if not all(abs(value) < _FARTHEST for point in self.points for value in point) or len(set(self.points)) < 2:
            raise UserError(f"a line needs two different points, in pixels, not {self.points}")

    @property
    def points(self) -> tuple[Point, ...]:
        """The two ends."""
        return (self.x0, self.y0), (self.x1, self.y1)

    @property
    def directions(self) -> tuple[str, str]:
        """The names of a crossing to the negative side and to the positive, as they look on the screen."""
        if abs(self.y1 - self.y0) > abs(self.x1 - self.x0):
            return ("right", "left") if self.y1 > self.y0 else ("left", "right")
        return ("up", "down") if self.x1 > self.x0 else ("down", "up")

    def locate(self, x: float, y: float) -> Point:
        """A point's share of the way along the line, and its signed distance from it."""
        dx, dy, x, y = self.x1 - self.x0, self.y1 - self.y0, x - self.x0, y - self.y0
        length = math.hypot(dx, dy)
        return (x * dx + y * dy) / length**2, (y * dx - x * dy) / length


class Zone:
    """A polygon to count the objects in. Two points are opposite corners of a rectangle."""

    def __init__(self, points: Sequence[Sequence[float]] | Sequence[float]) -> None:
        if np.size(points) % 2 or not (np.abs(points) < _FARTHEST).all():
            raise UserError(f"a zone needs an x and a y, in pixels, for each corner, not {points}")
        corners = np.reshape(points, (-1, 2)).astype(float)
        if len(corners) == 2:
            corners = corners[[[0, 0], [1, 0], [1, 1], [0, 1]], [0, 1]]
        if len(corners) < 3 or np.linalg.matrix_rank(corners - corners[0]) < 2:
            raise UserError(f"the zone {points} has no area; give a rectangle's two corners, or three corners or more")
        self.points: tuple[Point, ...] = tuple(map(tuple, corners.tolist()))
        (self._x0, self._y0), (x1, self._y1) = corners.T, np.roll(corners, 1, axis=0).T
        self._slope = (x1 - self._x0) / np.where(self._y1 == self._y0, 1, self._y1 - self._y0)

    def holds(self, points: Float[np.ndarray, "n 2"]) -> Bool[np.ndarray, "n"]:
        """Which points are inside, by the even-odd rule. A point on an edge between two zones is in one of them."""
        x, y = points[:, :1], points[:, 1:]
        edge_to_the_right = ((self._y0 > y) != (self._y1 > y)) & (x < self._x0 + (y - self._y0) * self._slope)
        return edge_to_the_right.sum(axis=1) % 2 == 1
