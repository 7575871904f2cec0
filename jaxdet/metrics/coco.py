"""COCO's twelve scores, for boxes or masks. hotcoco matches all but dense images; both ways equal pycocotools."""

from collections.abc import Sequence
from typing import Any

import hotcoco
import numpy as np
from jaxtyping import Int

from jaxdet.metrics.coco_sparse import accumulate_sparse
from jaxdet.metrics.columns import Predictions, Truth

COCO_KEYS = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")
COCO_LIMIT = 100  # detections of one class in one image
MAX_PAIRS = 4_000_000  # of a detection and an object of one class and image; hotcoco compares and keeps them all
_STEPS = 10  # IoU 0.50, 0.55, ... 0.95


def coco_scores(
    predictions: Predictions,
    truth: Truth,
    class_names: Sequence[str],
    *,
    mask_sizes: Int[np.ndarray, "images 2"] | None = None,
    iou: float | None = None,
    max_detections: int | None = None,
) -> dict[str, Any]:
    """COCO's twelve scores in 0..1, None where there is nothing to find, and the same in `per_class`.

    Equal scores rank by image number, then by row. Difficult objects count as crowds.

    Args:
        mask_sizes: each image's height and width. Given them, the masks are scored instead of the boxes.
        iou: adds the AP at this overlap, as `AP30` for 0.3.
        max_detections: how many detections of one class count in one image. By default that is COCO's 100, unless
            an image has more objects of one class than that; then all count.

    Returns:
        The scores, and in `notes` a sentence for each way in which a limit on detections touched them.
    """
    limit, notes = _detection_limit(predictions, truth, len(class_names), max_detections)
    limits = sorted({1, 10, COCO_LIMIT, limit})
    params = hotcoco.Params("bbox" if mask_sizes is None else "segm")
    params.max_dets = limits
    if iou is not None:
        params.iou_thrs = [*params.iou_thrs, iou]
    last = limits.index(limit)
    if _count_pairs(predictions, truth, len(class_names)) > MAX_PAIRS:
        precision, recall = accumulate_sparse(
            predictions,
            truth,
            len(class_names),
            iou_thresholds=params.iou_thrs,
            limits=limits,
            precision_limit=limit,
            use_masks=mask_sizes is not None,
        )
    else:
        evaluation = _matched(predictions, truth, len(class_names), params, mask_sizes)
        evaluation.accumulate()
        arrays: Any = evaluation.eval
        precision, recall = arrays["precision"][..., last].mean(axis=1), arrays["recall"]

    # Precision is now [iou, class, size].
    recall = recall[:_STEPS].mean(axis=0)  # [class, size, limit]
    by_size = precision[:_STEPS].mean(axis=0)
    columns = [by_size[:, 0], precision[0, :, 0], precision[5, :, 0], *by_size[:, 1:].T]
    columns += [recall[:, 0, limits.index(count)] for count in (1, 10, COCO_LIMIT)] + [*recall[:, 1:, last].T]
    by_class = dict(zip(COCO_KEYS, columns, strict=True))
    if iou is not None:
        by_class[f"AP{100 * iou:g}"] = precision[_STEPS, :, 0]
    return summarise(by_class, class_names) | {"notes": notes}


def summarise(by_class: dict[str, np.ndarray], class_names: Sequence[str]) -> dict[str, Any]:
    """Each score's mean over the classes that have it, and `per_class`. A negative entry means undefined."""

    def mean(values: np.ndarray) -> float | None:
        defined = values[values >= 0]
        # Rounded because COCO's precision divides by a count plus epsilon, which keeps a perfect score from being 1.
        return round(float(defined.sum()) / len(defined), 14) if len(defined) else None

    per_class = {
        name: {key: mean(values[label : label + 1]) for key, values in by_class.items()}
        for label, name in enumerate(class_names)
    }
    return {key: mean(values) for key, values in by_class.items()} | {"per_class": per_class}


def _detection_limit(
    predictions: Predictions, truth: Truth, num_classes: int, asked: int | None
) -> tuple[int, list[str]]:
    """The limit on one class's detections in one image, and what the reader should know about it."""
    groups, detected = np.unique(predictions.images * num_classes + predictions.labels, return_counts=True)
    present = np.unique((truth.images * num_classes + truth.labels)[~truth.ignored], return_counts=True)[1]
    if asked is None and present.max(initial=0) > COCO_LIMIT:
        note = (
            f"An image has {present.max():,} objects of one class, so every detection was scored and not only COCO's "
            f"best {COCO_LIMIT} of a class in each image. AR1, AR10 and AR100 keep their limits."
        )
        return int(detected.max(initial=COCO_LIMIT)), [note]
    limit = asked or COCO_LIMIT
    over = detected > limit
    if not over.any():
        return limit, []
    note = (
        f"COCO's scores count the best {limit} detections of a class in each image. That limit left out "
        f"{(detected[over] - limit).sum():,} detections in {len(np.unique(groups[over] // num_classes)):,} image(s)."
    )
    return limit, [note]


def _count_pairs(predictions: Predictions, truth: Truth, num_classes: int) -> int:
    """The number of pairs of a detection and an object that have the same class and image."""
    objects, detections = (rows.images * num_classes + rows.labels for rows in (truth, predictions))
    objects = np.sort(objects)
    return int((np.searchsorted(objects, detections, "right") - np.searchsorted(objects, detections, "left")).sum())


def _matched(
    predictions: Predictions, truth: Truth, num_classes: int, params: hotcoco.Params, sizes: np.ndarray | None
) -> hotcoco.COCOeval:
    count = 1 + max(predictions.images.max(initial=0), truth.images.max(initial=0))
    sizes = np.zeros((count, 2), int) if sizes is None else sizes
    images = _records(id=np.arange(count), height=sizes[:count, 0], width=sizes[:count, 1])
    categories = [{"id": label, "name": str(label)} for label in range(num_classes)]
    stream = hotcoco.StreamingEval(categories, params.iou_type, params=params)
    labelled, found = _annotations(truth, params.iou_type), predictions
    if found.boxes_from_masks:  # hotcoco then takes each one's area from its mask
        masks = _records(image_id=found.images, category_id=found.labels, score=found.scores, segmentation=found.masks)
        stream.update(images, labelled, masks)
    else:
        table = np.column_stack([found.images, found.xywh(), found.scores, found.labels])
        stream.update(images, labelled, table, segmentation=None if found.masks is None else found.masks.tolist())
    return stream.finalize()


def _annotations(truth: Truth, kind: str) -> list[dict[str, Any]]:
    boxes = truth.xywh()
    return _records(
        id=np.arange(1, len(truth) + 1),
        image_id=truth.images,
        category_id=truth.labels,
        bbox=boxes,
        area=boxes[:, 2] * boxes[:, 3] if truth.areas is None else truth.areas,
        iscrowd=truth.ignored.astype(int),
        segmentation=truth.masks if kind == "segm" else None,
    )


def _records(**columns: np.ndarray | None) -> list[dict[str, Any]]:
    """A dictionary for each row of the columns that are given."""
    given = {name: column.tolist() for name, column in columns.items() if column is not None}
    return [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]
