"""Which detection found which object at one overlap, and the curves and counts that follow from that."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import hotcoco
import numpy as np
from hotcoco.primitives import bbox_iou
from jaxtyping import Bool, Float, Int

from jaxdet.errors import UserError
from jaxdet.metrics.columns import Predictions, Truth, group_rows
from jaxdet.metrics.spatial import iterate_overlap_blocks

MAX_IMAGE_OVERLAPS = 20_000_000  # pairs in one image, which take about 2 GB to match


class Pairs(NamedTuple):
    """Rows of detections and of objects that overlap: by the detection's rank, then by falling overlap."""

    detections: Int[np.ndarray, "p"]
    objects: Int[np.ndarray, "p"]

    def where(self, keep: Bool[np.ndarray, "p"]) -> "Pairs":
        """The pairs that a mask picks."""
        return Pairs(self.detections[keep], self.objects[keep])


@dataclass(frozen=True)
class Outcomes:
    """What became of each detection. One that is neither a hit nor ignored is a false alarm."""

    found: Int[np.ndarray, "n"]  # the row of the object that it found, or -1
    ignored: Bool[np.ndarray, "n"]

    @property
    def hit(self) -> Bool[np.ndarray, "n"]:
        """The detections that found an object."""
        return self.found >= 0

    @property
    def false_alarm(self) -> Bool[np.ndarray, "n"]:
        """The detections that count against the detector."""
        return ~self.hit & ~self.ignored


def overlapping_pairs(
    predictions: Predictions, truth: Truth, *, iou: float, regions: Bool[np.ndarray, "m"], inclusive: bool = False
) -> Pairs:
    """Every detection and object of one image, of any classes, whose boxes overlap by at least `iou`.

    The overlap with one of `regions` is the share of the detection inside it. `inclusive` counts both end pixels
    of a side, as Pascal VOC does.
    """
    (rows, objects), overlaps = find_overlaps(predictions, truth, iou=iou, regions=regions, inclusive=inclusive)
    order = np.lexsort((objects, -overlaps, rows, -predictions.scores[rows]))
    return Pairs(rows[order], objects[order])


def find_overlaps(
    predictions: Predictions,
    truth: Truth,
    *,
    iou: float,
    regions: Bool[np.ndarray, "m"],
    inclusive: bool = False,
    masks: bool = False,
) -> tuple[Pairs, Float[np.ndarray, "p"]]:
    """As `overlapping_pairs`, in no order and with each pair's overlap. With `masks` it compares the RLE masks."""
    parts = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    count = int(truth.images.max(initial=-1)) + 1 if len(predictions) and len(truth) else 0
    compute_iou: Any = (lambda a, b, crowd: hotcoco.mask.iou(a.tolist(), b.tolist(), crowd)) if masks else bbox_iou
    detected, detected_bounds = _get_shapes(predictions, masks=masks, inclusive=inclusive)
    labelled, labelled_bounds = _get_shapes(truth, masks=masks, inclusive=inclusive)
    for rows, objects in zip(group_rows(predictions.images, count), group_rows(truth.images, count), strict=True):
        pair_count = 0
        for row_block, object_block in iterate_overlap_blocks(detected_bounds[rows], labelled_bounds[objects]):
            row_block, object_block = rows[row_block], objects[object_block]
            overlaps = compute_iou(detected[row_block], labelled[object_block], regions[object_block])
            near, to = np.nonzero(overlaps >= iou)
            parts.append((row_block[near], object_block[to], overlaps[near, to]))
            if (pair_count := pair_count + len(near)) > MAX_IMAGE_OVERLAPS:
                raise UserError(
                    f"an image with {len(objects):,} objects and {len(rows):,} detections has too many overlapping "
                    f"pairs to score, over {MAX_IMAGE_OVERLAPS:,}; remove duplicate boxes"
                )
    rows, objects, overlaps = map(np.concatenate, zip(*parts, strict=True))
    return Pairs(rows, objects), overlaps


def _get_shapes(
    rows: Predictions | Truth, *, masks: bool, inclusive: bool
) -> tuple[np.ndarray, Float[np.ndarray, "n 4"]]:
    """What hotcoco compares, which is RLE masks or `x, y, width, height`, and the corners that bound each."""
    shapes = boxes = rows.xywh() + np.array([0, 0, inclusive, inclusive])
    if masks and rows.masks is not None and len(rows):
        shapes, boxes = rows.masks, hotcoco.mask.to_bbox(rows.masks.tolist())
    return shapes, np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def claim(pairs: Pairs, count: int) -> Int[np.ndarray, "count"]:
    """For each of `count` detections, the first object among its pairs that no earlier one took, or -1."""
    found, taken = [-1] * count, set()
    for detection, target in zip(pairs.detections.tolist(), pairs.objects.tolist(), strict=True):
        if found[detection] < 0 and target not in taken:
            found[detection] = target
            taken.add(target)
    return np.array(found, int)


def match(predictions: Predictions, truth: Truth, *, iou: float) -> Outcomes:
    """COCO's rule: by falling score, each detection takes the free object of its class that it overlaps most."""
    pairs = overlapping_pairs(predictions, truth, iou=iou, regions=truth.ignored)
    pairs = pairs.where(predictions.labels[pairs.detections] == truth.labels[pairs.objects])
    return settle(pairs, truth, len(predictions))


def settle(pairs: Pairs, truth: Truth, count: int) -> Outcomes:
    """Lets detections claim objects, and excuses those left over that are paired with an ignored one."""
    excusing = truth.ignored[pairs.objects]
    found = claim(pairs.where(~excusing), count)
    excused = np.zeros(count, bool)
    excused[pairs.detections[excusing]] = True
    return Outcomes(found, excused & (found < 0))


def class_curves(
    predictions: Predictions, outcomes: Outcomes, num_classes: int
) -> list[tuple[Int[np.ndarray, "_"], Float[np.ndarray, "_"]]]:
    """For each class, down its ranking: the hits so far, and the best precision from there on."""
    order = predictions.ranking()
    order = order[~outcomes.ignored[order]]
    hit, curves = outcomes.hit[order], []
    for rows in group_rows(predictions.labels[order], num_classes):
        hits = np.cumsum(hit[rows])
        precision = hits / np.arange(1, len(rows) + 1)
        curves.append((hits, np.maximum.accumulate(precision[::-1])[::-1]))
    return curves


def precision_at(hits: np.ndarray, precision: np.ndarray, objects: int, *, steps: int) -> Float[np.ndarray, "_"]:
    """A class's precision at the recalls `0, 1/steps, ... 1`; 0 at those that it never reaches."""
    # In whole numbers, because 3 * 0.1 is above 3 / 10.
    return np.append(precision, 0)[np.searchsorted(hits * steps, np.arange(steps + 1) * objects)]
