"""Examples that are already in Python, as a table."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int, UInt8

from jaxdet.data.images import read_image
from jaxdet.data.keypoints import VISIBLE, keypoint_column
from jaxdet.data.problems import naming
from jaxdet.data.quads import box_corners, clockwise
from jaxdet.data.reading.labels import class_name
from jaxdet.data.reading.scan import ImageInfo, create_image_files, scan_images
from jaxdet.data.run_lengths import Rle, as_rle, encode_patch
from jaxdet.data.segmentations import Segmentations, polygons_or_mask
from jaxdet.data.table import Images, Table
from jaxdet.errors import UserError

Example = Mapping[str, Any]
_MOST_CLASSES = 100_000


@dataclass(frozen=True)
class MemoryImages:
    """Images as the user gave them: arrays, PIL images or paths."""

    sources: Sequence[Any]
    digests: Sequence[str]
    value_range: tuple[float, ...] = ()  # as in `read_image`

    def __getitem__(self, index: int, /) -> UInt8[np.ndarray, "h w 3"]:
        return read_image(self.sources[index], value_range=self.value_range)

    def take(self, rows: Int[np.ndarray, "k"]) -> "MemoryImages":
        """Some of the images."""
        return replace(self, sources=[self.sources[row] for row in rows], digests=[self.digests[row] for row in rows])


def class_names_of(examples: Iterable[Example]) -> tuple[str, ...]:
    """The names that the examples use, sorted; for numbered labels, "0" up to the highest."""
    labels = {label for example in examples for label in _labels(example)}
    names = sorted(label for label in labels if isinstance(label, str))
    if names and len(names) < len(labels):
        raise UserError("the examples' labels mix names and numbers; use one or the other")
    if not names and max(labels, default=0) >= _MOST_CLASSES:
        raise UserError(f"the examples use the label {max(labels)}; number classes from 0, or give their names")
    return tuple(names or map(str, range(max(labels, default=-1) + 1)))


def table_from_examples(examples: Sequence[Example], *, split: str, class_names: Sequence[str] | None = None) -> Table:
    """A table of examples with "image", "boxes" (x0, y0, x1, y1 in pixels), "labels" and optionally "ignore".

    Labels are names, or numbers that index `class_names`. "masks", if given, has an entry for each box: an array of
    the upright image's height and width, COCO's polygons or RLE, or None. "keypoints" has the shape
    [boxes, points, 2], or 3 with a visibility that is 0 for an unlabelled point. "quads" has the shape [boxes, 4, 2].
    """
    class_names = class_names_of(examples) if class_names is None else tuple(class_names)
    indices = {key: index for index, name in enumerate(class_names) for key in (index, name)}
    sources, digests, sizes, starts = [], [], [], [0]
    boxes: list[list[float]] = []
    labels: list[int] = []
    ignore: list[bool] = []
    masks: list[Rle | None] = []
    keypoints: list[np.ndarray | None] = []
    quads: dict[int, np.ndarray] = {}
    for index, example in enumerate(examples):
        with naming(f"{split} example {index}"):
            own = _labels(example)
            if unknown := [label for label in own if label not in indices]:
                raise UserError(f"the label {unknown[0]!r} is not one of the {len(class_names)} classes")
            labels += [indices[label] for label in own]
            boxes += _boxes(example["boxes"], len(own))
            ignore += np.asarray(example.get("ignore", [False] * len(own)), bool).reshape(-1).tolist()
            if len(ignore) != len(labels):
                raise UserError(f'"ignore" needs one flag for each of the {len(own)} labels')
            pixels = read_image(example["image"])
            masks += _masks(example.get("masks"), len(own), pixels.shape[:2])
            keypoints += _keypoints(example.get("keypoints"), len(own))
            quads |= dict(enumerate(_quads(example.get("quads"), len(own)), starts[-1]))
        sources.append(example["image"])
        digests.append(hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:32])
        sizes.append(pixels.shape[:2])
        starts.append(len(labels))
    corners = np.array(boxes, np.float64).reshape(-1, 4)
    if len(counts := sorted({len(own) for own in keypoints if own is not None})) > 1:
        raise UserError(f"{split} examples have {counts[0]} and {counts[-1]} keypoints; give every object as many")
    outlines = np.array([quads.get(row, own) for row, own in enumerate(box_corners(corners))]) if quads else None
    return Table(
        split=split,
        class_names=class_names,
        category_ids=tuple(range(len(class_names))),
        images=_create_images(sources, digests, sizes),
        image_ids=range(len(sizes)),
        image_names=[f"{split}_{index}" for index in range(len(sizes))],
        sizes=np.array(sizes, np.int32).reshape(-1, 2),
        starts=np.array(starts, np.int64),
        boxes=corners,
        labels=np.array(labels, np.int32),
        areas=(corners[:, 2:] - corners[:, :2]).prod(axis=1),
        crowd=np.zeros(len(labels), bool),
        difficult=np.array(ignore, bool),
        segmentations=Segmentations(masks) if any(masks) else None,
        keypoints=keypoint_column(keypoints),
        quads=None if outlines is None else clockwise(outlines),
    )


def _create_images(sources: list[Any], digests: list[str], sizes: list[tuple[int, int]]) -> Images:
    """Examples that all name files are read as a dataset on disk is: by tf.data, and through the image cache."""
    if sources and all(isinstance(source, str | os.PathLike) for source in sources):
        paths = [Path(source).absolute() for source in sources]
        infos = [info for info in scan_images(paths) if isinstance(info, ImageInfo)]
        if len(infos) == len(paths):
            files = create_image_files(paths, infos, [info.orientation for info in infos], sizes)
            return replace(files, digests=digests)  # a run's fingerprint includes the digests
    return MemoryImages(sources, digests)


def _labels(example: Example) -> list[Any]:
    if not isinstance(example, Mapping) or not {"image", "boxes", "labels"} <= set(example):
        raise UserError('an example is a dictionary with "image", "boxes" and "labels"')
    labels = np.asarray(example["labels"], object).reshape(-1).tolist()
    try:
        if all(isinstance(label, str) or label == int(label) for label in labels):
            return [class_name(label) if isinstance(label, str) else int(label) for label in labels]
    except (TypeError, ValueError, OverflowError):
        pass
    raise UserError(f"labels are names or whole numbers; got {labels[:5]}")


def _boxes(given: Any, count: int) -> list[list[float]]:
    rule = f'"boxes" needs a row of finite x0, y0, x1, y1 for each of the {count} labels'
    try:
        boxes = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        raise UserError(rule) from None
    if not count and not boxes.size:
        return []
    if boxes.shape != (count, 4) or not np.isfinite(boxes).all():
        raise UserError(f"{rule}; got shape {list(boxes.shape)}")
    if (boxes[:, 2:] < boxes[:, :2]).any():
        raise UserError("a box has x1 < x0 or y1 < y0; boxes are x0, y0, x1, y1, not x, y, width, height")
    return boxes.tolist()


def _keypoints(given: Any, count: int) -> list[Float[np.ndarray, "points 3"] | None]:
    if given is None or not count:
        return [None] * count
    points = _numbers(given)
    if points.ndim != 3 or len(points) != count or points.shape[2] not in (2, 3):
        raise UserError(f'"keypoints" needs the shape [{count}, points, 2], or 3 with visibility; got {points.shape}')
    return list(points if points.shape[2] == 3 else np.insert(points, 2, VISIBLE, axis=2))


def _quads(given: Any, count: int) -> list[Float[np.ndarray, "4 2"]]:
    if given is None or not count:
        return []
    quads = _numbers(given)
    if quads.shape not in ((count, 4, 2), (count, 8)) or not np.isfinite(quads).all():
        raise UserError(f'"quads" needs four finite corners x, y for each of the {count} labels; got {quads.shape}')
    return list(quads.reshape(-1, 4, 2))


def _numbers(given: Any) -> np.ndarray:
    """An array, which is empty if the rows are ragged or not numbers."""
    try:
        return np.asarray(given, np.float64)
    except (TypeError, ValueError):
        return np.zeros(0)


def _masks(given: Any, count: int, size: tuple[int, int]) -> list[Rle | None]:
    if given is None:
        return [None] * count
    if isinstance(given, Mapping | str) or not isinstance(given, Sized) or len(given) != count:
        raise UserError(f'"masks" needs one mask, or None, for each of the {count} labels')
    return [None if mask is None else _mask(mask, size) for mask in given]  # type: ignore[attr-defined]


def _mask(given: Any, size: tuple[int, int]) -> Rle | None:
    try:
        if isinstance(given, dict):
            return as_rle(given, *size)
        if isinstance(given, list | tuple):
            polygons, short = polygons_or_mask([np.asarray(part, float).tolist() for part in given])
            if not short:
                return polygons and as_rle(polygons, *size)
        elif (pixels := np.asarray(given)).shape == size:
            return encode_patch(pixels > 0.5, (0, 0), size)
    except UserError:
        raise
    except (KeyError, TypeError, ValueError):
        pass
    raise UserError(
        f"a mask is an array of the upright image's height and width, {list(size)}; a list of polygons, each "
        f'[x, y, x, y, x, y, ...]; or RLE with "size" and "counts"; got {getattr(given, "shape", given)!r:.60}'
    )
