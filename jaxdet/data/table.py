"""The annotation table: one split of any data set, in columns."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

import msgspec
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from jaxdet.data.segmentations import Segmentations
from jaxdet.metrics.wider import Listed


@runtime_checkable
class Images(Protocol):
    """The pixels of a table's images."""

    def __getitem__(self, index: int, /) -> UInt8[np.ndarray, "h w 3"]:
        """One image as RGB, in the frame that the table's boxes refer to. Safe to call from threads."""
        ...


@dataclass(frozen=True)
class Table:
    """Images, and their objects grouped by image, as the labels give them."""

    split: str
    class_names: tuple[str, ...]
    category_ids: tuple[int | str, ...]  # each class's id in the file

    images: Images
    image_ids: Sequence[int | str]
    image_names: Sequence[str]
    sizes: Int[np.ndarray, "n 2"]  # height, width
    starts: Int[np.ndarray, "n_plus_1"]  # image i has the objects starts[i]:starts[i + 1]

    boxes: Float[np.ndarray, "m 4"]
    labels: Int[np.ndarray, "m"]
    areas: Float[np.ndarray, "m"]
    crowd: Bool[np.ndarray, "m"]
    difficult: Bool[np.ndarray, "m"]
    segmentations: Sequence[Any] | None = None  # for each object, COCO's polygons or RLE, or None
    labelled: bool = True  # False for a split such as test-dev
    keypoints: Float[np.ndarray, "m points 3"] | None = None  # x, y and COCO's visibility, which is 0 if unlabelled
    quads: Float[np.ndarray, "m 4 2"] | None = None  # clockwise corners, where the labels are quadrilaterals
    difficulties: Mapping[str, Mapping[str, Listed]] = field(default_factory=dict)  # WIDER's, by level and image stem

    def __len__(self) -> int:
        return len(self.sizes)

    def rows(self, index: int) -> slice:
        """The rows of one image's objects."""
        return slice(int(self.starts[index]), int(self.starts[index + 1]))

    def image_rows(self) -> Int[np.ndarray, "m"]:
        """Each object's image."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def clipped_boxes(self) -> Float[np.ndarray, "m 4"]:
        """The boxes, cut to their images."""
        return np.clip(self.boxes, 0, np.tile(self.sizes[:, ::-1], 2)[self.image_rows()])

    def visible(self) -> Bool[np.ndarray, "m"]:
        """The objects with some area inside their image."""
        boxes = self.clipped_boxes()
        return (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])

    def usable(self) -> Bool[np.ndarray, "m"]:
        """The objects that a detector can learn from: visible, and not ignored."""
        return self.visible() & ~self.crowd & ~self.difficult

    def find_repeats(self) -> Bool[np.ndarray, "m"]:
        """Marks the objects that equal an earlier one of their image in every column but the area."""
        image_rows, checksums = self.image_rows(), self.boxes @ np.sqrt([2, 3, 5, 7]).astype(self.boxes.dtype)
        order = np.lexsort((checksums, image_rows))
        is_tied = (np.diff(image_rows[order]) == 0) & (np.abs(np.diff(checksums[order])) < 1e-3)
        columns = (image_rows, self.boxes, self.labels, self.crowd, self.difficult, self.keypoints, self.quads)
        is_repeat, seen = np.zeros(len(self.boxes), bool), set()
        for row in np.union1d(order[:-1][is_tied], order[1:][is_tied]).tolist():
            outline = ascii(self.segmentations[row]) if self.segmentations else None
            key = (*(column[row].tobytes() for column in columns if column is not None), outline)
            is_repeat[row] = key in seen
            seen.add(key)
        return is_repeat

    def digests(self) -> Sequence[str]:
        """For each image, a text that its copies share. Where the pixels have not been read, it is the name."""
        return getattr(self.images, "digests", None) or [f"{self.split}/{name}" for name in self.image_names]

    def with_value_range(self, value_range: tuple[float, ...]) -> "Table":
        """The table with its 16-bit and float images scaled by `value_range`, as in `read_image`."""
        if getattr(self.images, "value_range", value_range) == value_range:
            return self
        return replace(self, images=replace(self.images, value_range=value_range))  # type: ignore[type-var]

    def keep(self, objects: Bool[np.ndarray, "m"]) -> "Table":
        """All the images, with some of their objects."""
        return self._with_objects(np.flatnonzero(objects), np.concatenate([[0], np.cumsum(objects)])[self.starts])

    def take(self, rows: Int[np.ndarray, "k"]) -> "Table":
        """Some of the images, with their objects. `images` must have a `take` too."""
        counts = np.diff(self.starts)[rows]
        starts = np.concatenate([[0], np.cumsum(counts)])
        objects = np.arange(starts[-1]) + np.repeat(self.starts[rows] - starts[:-1], counts)
        return replace(
            self._with_objects(objects, starts),
            images=self.images.take(rows),  # type: ignore[attr-defined]
            image_ids=[self.image_ids[row] for row in rows],
            image_names=[self.image_names[row] for row in rows],
            sizes=self.sizes[rows],
        )

    def _with_objects(self, objects: Int[np.ndarray, "k"], starts: Int[np.ndarray, "j"]) -> "Table":
        names = ("boxes", "labels", "areas", "crowd", "difficult", "keypoints", "quads")
        columns = {name: column[objects] for name in names if (column := getattr(self, name)) is not None}
        stored = getattr(self.segmentations, "stored", self.segmentations)
        segmentations = None if stored is None else Segmentations([stored[row] for row in objects.tolist()])
        return replace(self, starts=starts, segmentations=segmentations, **columns)


def fingerprint(table: Table) -> str:
    """A hash of the labels and the images. It does not depend on where the data set lies."""
    digest = hashlib.sha256(ascii((table.class_names, list(table.image_names), list(table.digests()))).encode())
    optional = (column for column in (table.keypoints, table.quads) if column is not None)
    for column in (table.sizes, table.starts, table.boxes, table.labels, table.crowd, table.difficult, *optional):
        digest.update(np.ascontiguousarray(column, np.float64).tobytes())
    for stored in getattr(table.segmentations, "stored", table.segmentations) or ():
        if callable(stored):
            digest.update(getattr(stored, "digest", b""))  # one that has none follows from the rest
        else:
            digest.update(stored if isinstance(stored, msgspec.Raw) else ascii(stored).encode())
    return digest.hexdigest()
