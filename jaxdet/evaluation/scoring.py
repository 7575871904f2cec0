"""Scoring a table's detections: the contents of `metrics.json`."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from jaxdet.data.quads import box_corners, quads_of
from jaxdet.data.table import Table
from jaxdet.errors import UserError
from jaxdet.evaluation.difficulties import difficulty_scores
from jaxdet.evaluation.label_notes import describe_label_distortions
from jaxdet.evaluation.masks import with_masks
from jaxdet.evaluation.results import Results, join_classes
from jaxdet.metrics import Truth, coco_scores, icdar_scores, voc_scores
from jaxdet.metrics.columns import object_column
from jaxdet.metrics.icdar import icdar_match
from jaxdet.metrics.outcomes import Outcomes, match
from jaxdet.metrics.thresholds import best_f1
from jaxdet.metrics.voc import voc_match

METRICS = ("coco", "voc", "voc07", "icdar")
DEFAULT_IOU = 0.5
_THRESHOLD_WITH_NO_HITS = 0.5


def score(
    results: Results,
    table: Table,
    *,
    metric: str | None = None,
    iou: float | None = None,
    coco_limit: int | None = None,
    threshold: float | Literal["best"] | None = None,
) -> dict[str, Any]:
    """The scores, as `metrics.json` holds them. Every number at the top level is a score in 0..1.

    Args:
        metric: "voc" (all points) and "voc07" (eleven) add `VOC_AP` to COCO's twelve, and "icdar" adds `precision`,
            `recall` and `F`. The default is `default_metric`.
        iou: the overlap that makes a hit, for `VOC_AP`, `F` and the best F1. With "coco" it adds a key such as `AP30`.
        coco_limit: the `max_detections` of `jaxdet.metrics.coco_scores`.
        threshold: the least score that counts for "icdar". With "best" it gives the best `F`; with None, all count.
    """
    check_options(metric, iou, coco_limit)
    metric, names, overlap = metric or default_metric(results, table), table.class_names, iou or DEFAULT_IOU
    truth = truth_for(results, table, metric)
    best = best_f1(results, truth, outcomes_for(results, truth, metric=metric, iou=overlap))
    protocol: dict[str, Any] = {"metric": metric, "iou": overlap}
    # pycocotools ranks equal scores by image id.
    by_id = np.array(sorted(range(len(table)), key=lambda row: _natural_order(table.image_ids[row])), int)
    ranks = np.argsort(by_id)
    ranked = dataclasses.replace(results, images=ranks[results.images])
    ranked_truth = dataclasses.replace(truth, images=ranks[truth.images])
    options: dict[str, Any] = {"iou": iou if metric == "coco" else None, "max_detections": coco_limit}

    scores = coco_scores(ranked, ranked_truth, names, **options)
    notes = [*_class_notes(results, table), *scores.pop("notes"), *_overflow_notes(results, table)]
    notes += describe_label_distortions(truth, table)
    per_class = scores.pop("per_class")
    others = []
    if results.masks is not None:
        masked, mask_notes = with_masks(truth, table)
        notes += mask_notes
        if masked is not None:
            masked = dataclasses.replace(masked, images=ranked_truth.images)
            of_masks = coco_scores(ranked, masked, names, mask_sizes=table.sizes[by_id], **options)
            del of_masks["notes"]  # the same as the boxes'
            others.append(("mask_", of_masks))
    if metric == "icdar":
        protocol["threshold"] = least = best["threshold"] if threshold == "best" else threshold
        others.append(("", icdar_scores(_with_quads(results), truth, names, iou=overlap, threshold=least)))
    elif metric != "coco":
        others.append(("", voc_scores(results, truth, names, iou=overlap, eleven_point=metric == "voc07")))
    if table.difficulties:
        others.append(("", difficulty_scores(results, table)))
    for prefix, other in others:
        for name, values in other.pop("per_class").items():
            per_class[name] |= {prefix + key: value for key, value in values.items()}
        scores |= {prefix + key: value for key, value in other.items()}

    return scores | {
        "best_F1": best,
        "counts": {"images": len(table), "objects": int((~truth.ignored).sum()), "detections": len(results)},
        "protocol": protocol,
        "notes": notes,
        "per_class": per_class,
    }


def default_metric(results: Results, table: Table) -> str:
    """ICDAR's for detections with quadrilaterals, and for a file against labels with them; otherwise COCO's."""
    from_file = results.model_classes is None
    return "icdar" if results.quads is not None or (from_file and table.quads is not None) else "coco"


def threshold_in(best: dict[str, Any]) -> float:
    """The threshold to predict with, given the `best_F1` of some scores; 0.5 if no detection found an object."""
    return _THRESHOLD_WITH_NO_HITS if best["threshold"] is None else best["threshold"]


def counted_from(metrics: Mapping[str, Any]) -> float | None:
    """The threshold at which a report counts hits and mistakes: that of `F` if there is one, or else the best."""
    return metrics["protocol"].get("threshold", metrics["best_F1"]["threshold"])


def check_options(
    metric: str | None, iou: float | None, coco_limit: int | None, threshold: float | None = None
) -> None:
    """Refuses options that `score` cannot use."""
    if metric not in (None, *METRICS):
        raise UserError(f"there is no metric {metric!r}; choose from {', '.join(METRICS)}")
    if iou is not None and not 0 < iou <= 1:
        raise UserError(f"iou is {iou}, but an overlap is above 0 and at most 1, such as 0.5")
    if coco_limit is not None and coco_limit < 1:
        raise UserError(f"coco_limit is {coco_limit}, but must be at least 1")
    if threshold is not None and not math.isfinite(threshold):
        raise UserError(f"the threshold is {threshold}; give the least score that counts, such as 0.5")


def truth_for(results: Results, table: Table, metric: str) -> Truth:
    """The table's objects of the classes that the detector knows."""
    has_masks = results.masks is not None and table.segmentations is not None
    truth = Truth(
        images=table.image_rows(),
        boxes=table.boxes,
        labels=table.labels,
        areas=table.areas,
        masks=object_column(table.segmentations or []) if has_masks else None,
        quads=quads_of(table) if metric == "icdar" else None,
        crowd=table.crowd,
        difficult=table.difficult,
    )
    if results.model_classes is None:
        return truth
    return truth.take(join_classes(table.class_names, results.model_classes)[truth.labels] >= 0)


def outcomes_for(results: Results, truth: Truth, *, metric: str, iou: float) -> Outcomes:
    """Hits and false alarms by the metric's own rule."""
    if metric == "icdar":
        return icdar_match(_with_quads(results), truth, iou=iou)
    return (match if metric == "coco" else voc_match)(results, truth, iou=iou)


def _with_quads(results: Results) -> Results:
    return dataclasses.replace(results, quads=box_corners(results.boxes)) if results.quads is None else results


def _natural_order(image_id: int | str) -> list[Any]:
    """A sort key under which 9, "9" and "img9" come before 10, "10" and "img10"."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d{1,100})", str(image_id)))]


def _class_notes(results: Results, table: Table) -> list[str]:
    if results.model_classes is None:
        return []
    sides = [("data", table.class_names, results.model_classes), ("model", results.model_classes, table.class_names)]
    alone = {side: sorted(set(own) - set(other)) for side, own, other in sides}
    return [
        f"Not scored, because only the {side} has them: {', '.join(map(repr, names))}."
        for side, names in alone.items()
        if names
    ]


def _overflow_notes(results: Results, table: Table) -> list[str]:
    # Almost every image has more faint detections than the limit. It bites where the objects need half the room.
    objects, kept = np.diff(table.starts), np.bincount(results.images, minlength=len(table))
    crowded = [row for row in results.overflowed if 2 * objects[row] >= kept[row]]
    if not crowded:
        return []
    fullest = max(crowded, key=objects.__getitem__)
    return [
        f"The model's limit on detections left some out in {len(crowded):,} of {len(table):,} images; the "
        f"fullest of those, {table.image_names[fullest]}, has {objects[fullest]:,} objects. "
        "--config.model.max_detections=N raises the limit."
    ]
