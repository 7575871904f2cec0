"""A whole split's objects and detections, one row each and with no padding."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int


@dataclass(frozen=True, kw_only=True)
class _Rows:
    images: Int[np.ndarray, "n"]  # the number of the image that each row is in
    boxes: Float[np.ndarray, "n 4"]
    labels: Int[np.ndarray, "n"]
    masks: np.ndarray | None = None  # an array of objects: COCO's polygons or RLE
    quads: Float[np.ndarray, "n 4 2"] | None = None  # corners, in either order round each

    def __len__(self) -> int:
        return len(self.labels)

    def _columns(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def take(self, rows: np.ndarray) -> Self:
        """The rows that a mask or an array of indices picks."""
        picked: dict[str, Any] = {name: column[rows] for name, column in self._columns().items()}
        return dataclasses.replace(self, **picked)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The rows of one or more parts, in order."""
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0]._columns()
        }
        return dataclasses.replace(parts[0], **joined)

    def enclosing(self) -> Self:
        """The same rows, with the boxes around their quadrilaterals."""
        assert self.quads is not None
        return dataclasses.replace(self, boxes=np.concatenate([self.quads.min(1), self.quads.max(1)], 1))

    def xywh(self) -> Float[np.ndarray, "n 4"]:
        """The boxes in COCO's form, as float64."""
        boxes = self.boxes.astype(np.float64)
        boxes[:, 2:] -= boxes[:, :2]
        return boxes


@dataclass(frozen=True, kw_only=True)
class Truth(_Rows):
    """Labelled objects. Crowds and difficult objects need not be found, and finding one is no false alarm."""

    crowd: Bool[np.ndarray, "n"]
    difficult: Bool[np.ndarray, "n"]
    areas: Float[np.ndarray, "n"] | None = None  # decide what is small, medium or large; by default the boxes'

    @property
    def ignored(self) -> Bool[np.ndarray, "n"]:
        """The rows that need not be found."""
        return self.crowd | self.difficult

    def class_counts(self, num_classes: int) -> Int[np.ndarray, "classes"]:
        """How many objects of each class there are to find."""
        return np.bincount(self.labels[~self.ignored], minlength=num_classes)


@dataclass(frozen=True, kw_only=True)
class Predictions(_Rows):
    """Detections, in any order."""

    scores: Float[np.ndarray, "n"]
    keypoints: Float[np.ndarray, "n points 2"] | None = None
    boxes_from_masks: bool = False  # if so, the masks' areas decide what is small, medium or large

    def ranking(self) -> Int[np.ndarray, "n"]:
        """The rows by falling score; equal scores keep their order."""
        return np.argsort(-self.scores, kind="stable")


def object_column(items: Sequence[Any]) -> np.ndarray:
    """A column with one Python object a row, even where the objects are lists of equal length."""
    return np.fromiter(items, dtype=object, count=len(items))


def group_rows(keys: Int[np.ndarray, "n"], count: int) -> list[np.ndarray]:
    """For each key in `0..count-1`, the rows that have it, in order."""
    order = np.argsort(keys, kind="stable")
    edges = np.searchsorted(keys[order], np.arange(count + 1)).tolist()
    return [order[edges[key] : edges[key + 1]] for key in range(count)]
