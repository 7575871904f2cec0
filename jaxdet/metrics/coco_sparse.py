"""COCO's matching and accumulation over only the pairs that overlap, for images with thousands of objects.

The results are pycocotools', whose time and memory are quadratic in one image's objects.
"""

from collections.abc import Sequence

import hotcoco
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdet.metrics.columns import Predictions, Truth
from jaxdet.metrics.outcomes import Outcomes, Pairs, claim, class_curves, find_overlaps

# All, small, medium and large. Both ends are inclusive.
_AREA_RANGES = ((0, 1e10), (0, 32**2), (32**2, 96**2), (96**2, 1e10))
_RECALL_THRESHOLDS = np.linspace(0, 1, 101)
_MAX_IOU_THRESHOLD = 1 - 1e-10


def accumulate_sparse(
    predictions: Predictions,
    truth: Truth,
    num_classes: int,
    *,
    iou_thresholds: Sequence[float],
    limits: Sequence[int],
    precision_limit: int,
    use_masks: bool,
) -> tuple[Float[np.ndarray, "iou classes 4"], Float[np.ndarray, "iou classes 4 limits"]]:
    """Returns the average precision at `precision_limit`, and the recall at each of `limits`. -1 is undefined.

    A limit is the number of detections of one class that count in one image.
    """
    # In this order, a row's index breaks ties between scores as pycocotools does.
    predictions = predictions.take(np.lexsort((predictions.images, -predictions.scores)))
    ranks = _rank_within_groups(predictions.images * num_classes + predictions.labels)
    predictions, ranks = predictions.take(ranks < max(limits)), ranks[ranks < max(limits)]

    thresholds = np.minimum(iou_thresholds, _MAX_IOU_THRESHOLD)
    pairs, overlaps = find_overlaps(predictions, truth, iou=thresholds.min(), regions=truth.ignored, masks=use_masks)
    is_same_class = predictions.labels[pairs.detections] == truth.labels[pairs.objects]
    pairs, overlaps = pairs.where(is_same_class), overlaps[is_same_class]
    object_areas = truth.xywh()[:, 2:].prod(axis=1) if truth.areas is None else truth.areas
    detection_areas = predictions.xywh()[:, 2:].prod(axis=1)
    if predictions.boxes_from_masks and predictions.masks is not None and len(predictions):
        detection_areas = hotcoco.mask.area(predictions.masks.tolist()).astype(float)

    precision = np.full((len(thresholds), num_classes, len(_AREA_RANGES)), -1.0)
    recall = np.full((*precision.shape, len(limits)), -1.0)
    for area_index, (min_area, max_area) in enumerate(_AREA_RANGES):
        is_ignored = truth.ignored | (object_areas < min_area) | (object_areas > max_area)
        is_out_of_range = (detection_areas < min_area) | (detection_areas > max_area)
        object_counts = np.bincount(truth.labels[~is_ignored], minlength=num_classes)
        labels = np.flatnonzero(object_counts)
        # A detection prefers an object that counts, then the highest overlap, then the last in the file.
        order = np.lexsort((-pairs.objects, -overlaps, is_ignored[pairs.objects], pairs.detections))
        for iou_index, threshold in enumerate(thresholds if len(labels) else ()):
            kept = order[overlaps[order] >= threshold]
            matches = _match_greedily(pairs.detections[kept], pairs.objects[kept], truth.ignored, len(predictions))
            is_excluded = np.where(matches >= 0, is_ignored[matches], is_out_of_range)
            matches[is_excluded] = -1
            for limit_index, limit in enumerate(limits):
                hits = np.bincount(predictions.labels[(matches >= 0) & (ranks < limit)], minlength=num_classes)
                recall[iou_index, labels, area_index, limit_index] = hits[labels] / object_counts[labels]
            curves = class_curves(predictions, Outcomes(matches, is_excluded | (ranks >= precision_limit)), num_classes)
            for label in labels:
                hits, envelope = curves[label]
                indices = np.searchsorted(hits / object_counts[label], _RECALL_THRESHOLDS)
                precision[iou_index, label, area_index] = np.append(envelope, 0)[indices].mean()
    return precision, recall


def _rank_within_groups(groups: Int[np.ndarray, "n"]) -> Int[np.ndarray, "n"]:
    """For each row, the number of earlier rows in its group."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), int)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _match_greedily(
    detections: Int[np.ndarray, "p"], objects: Int[np.ndarray, "p"], is_crowd: Bool[np.ndarray, "m"], count: int
) -> Int[np.ndarray, "count"]:
    """For each detection, the first object among its pairs that is free or a crowd, or -1."""
    # Each pair with a crowd gets a key of its own, so that a crowd is never used up.
    keys = np.where(is_crowd[objects], len(is_crowd) + np.arange(len(objects)), objects)
    return np.concatenate([np.arange(len(is_crowd)), objects, [-1]])[claim(Pairs(detections, keys), count)]
