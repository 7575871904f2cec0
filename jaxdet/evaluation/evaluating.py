"""A whole evaluation: from a model or a results file, and a data set, to scores and files."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdet import inference
from jaxdet.data import Dataset, Table, open_dataset
from jaxdet.data.classes import chosen_classes, with_classes
from jaxdet.data.split_selection import trainable_split, training_splits
from jaxdet.errors import UserError
from jaxdet.evaluation.outputs import DETECTIONS, open_evaluation_output, publish_detections, publish_results
from jaxdet.evaluation.results import Results, detect_table, join_classes
from jaxdet.evaluation.results_file import read_results
from jaxdet.evaluation.scoring import check_options, score
from jaxdet.evaluation.summary import announce
from jaxdet.messages import say, warn
from jaxdet.outputs import OutputTransaction

if TYPE_CHECKING:
    from jaxdet.inference.predictor import Predictor

PathLike = str | os.PathLike[str]


def evaluate(
    model: "Predictor | PathLike",
    data: Any,
    *,
    split: str | None = None,
    output: PathLike | None = None,
    metric: str | None = None,
    iou: float | None = None,
    coco_limit: int | None = None,
    threshold: float | None = None,
    proposals: PathLike | None = None,
    **data_options: Any,
) -> dict[str, Any]:
    """Runs a model over a split, prints its scores, and returns them as `metrics.json` holds them.

    Args:
        model: a detector, or what `jaxdet.load` takes.
        data: what `jaxdet.data.open_dataset` takes; `data_options` are its options.
        split: by default "val", or all that a lone annotation file or a sequence of examples holds.
        output: a folder for `metrics.json`, `detections.json`, `report.html` and some pictures. A split with no
            labels gets the detections alone, and its scores are empty.
        metric, iou, coco_limit: as in `score`.
        threshold: the least score that counts for ICDAR's `precision`, `recall` and `F`; by default the model's own.
        proposals: as in `jaxdet.load`.
    """
    check_options(metric, iou, coco_limit, threshold)
    predictor = inference.load(model) if isinstance(model, str | os.PathLike) else model
    if proposals is not None:
        predictor = predictor.with_proposals(proposals)
    dataset = open_dataset(data, **data_options)
    table = _held_out(dataset, predictor.model.held_out, split)
    table = table or _table(dataset, data, split or _find_scored_test_split(dataset, predictor.model.held_out))
    if output is None and not table.labelled:
        raise UserError(f"split {table.split!r} has no labels to score; give `output` to get its detections")
    inputs = [*dataset.label_paths, *filter(None, [proposals])]
    with _open_output(output, table, has_model=True, inputs=inputs) as transaction:
        results = detect_table(predictor, table)
        if transaction is not None and not table.labelled:
            publish_detections(transaction, results, table)
            say(f"Wrote {transaction.directory / DETECTIONS}. With no labels, there are no scores.")
            return {}
        title = " on ".join(filter(None, [predictor.model.config_name, dataset.name]))
        options = {"metric": metric, "iou": iou, "coco_limit": coco_limit}
        return _finish(results, table, transaction, title, threshold, predictor.model.threshold, **options)


def evaluate_detections(
    detections: PathLike,
    data: Any,
    *,
    split: str | None = None,
    output: PathLike | None = None,
    metric: str | None = None,
    iou: float | None = None,
    coco_limit: int | None = None,
    threshold: float | None = None,
    classes: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    **data_options: Any,
) -> dict[str, Any]:
    """As `evaluate`, for a COCO results file. The images are opened, for the report, only if `images` is given.

    With no `threshold` all the detections count, as they do in a submission to ICDAR.
    """
    check_options(metric, iou, coco_limit, threshold)
    dataset = open_dataset(data, with_images=bool(data_options.get("images")), **data_options)
    table = _table(dataset, data, split)
    if not table.labelled:
        raise UserError(f"split {table.split!r} has no labels to score the detections against")
    # The file's ids are those of all the classes, so it is read before any is merged or left out.
    results, rename = read_results(detections, table), rename or {}
    chosen = chosen_classes(table.class_names, [classes] if isinstance(classes, str) else classes, rename)
    labels = join_classes([rename.get(name, name) for name in table.class_names], chosen)[results.labels]
    results, table = dataclasses.replace(results, labels=labels).take(labels >= 0), with_classes(table, chosen, rename)
    title = f"{Path(detections).name} on {dataset.name}"
    with _open_output(output, table, has_model=False, inputs=[detections, *dataset.label_paths]) as transaction:
        options = {"metric": metric, "iou": iou, "coco_limit": coco_limit}
        return _finish(results, table, transaction, title, threshold, None, **options)


def _open_output(
    output: PathLike | None, table: Table, **options: Any
) -> AbstractContextManager[OutputTransaction | None]:
    return nullcontext() if output is None else open_evaluation_output(output, table, **options)


def _held_out(dataset: Dataset, digests: Sequence[str], split: str | None) -> Table | None:
    """The validation split that the model's run made, if this is the data that it was made from."""
    if not digests or split not in (None, "val"):
        return None
    source = trainable_split(dataset)
    if source is None or len(training_splits(dataset)) > 1:
        return None
    table, _ = dataset.inspect(source)
    rows = np.flatnonzero(np.isin(table.digests(), digests))
    if not rows.size:
        return None
    whole = source if len(dataset.splits) > 1 else "all"
    say(f"Scoring the {len(rows):,} images that training held out; --split={whole} scores all {len(table):,}.")
    return dataclasses.replace(dataset.table(source).take(rows), split="val")


def _find_scored_test_split(dataset: Dataset, digests: Sequence[str]) -> str | None:
    """Returns the test split if the model's run was scored on it, as that run may have trained on "val"."""
    test = dataset.find("test") if digests else None
    if test is None or set(digests).isdisjoint(dataset.inspect(test)[0].digests()):
        return None
    say(f"Scoring the split {test!r}, as the model's run did; --split chooses another.")
    return test


def _table(dataset: Dataset, data: Any, split: str | None) -> Table:
    named = isinstance(data, str | os.PathLike)
    lone = Path(data).suffix.lower() in (".json", ".xml") if named else isinstance(data, Sequence)
    return dataset.table(split or (dataset.splits[0] if lone and len(dataset.splits) == 1 else "val"))


def _finish(
    results: Results,
    table: Table,
    output: OutputTransaction | None,
    title: str,
    threshold: float | None,
    usual_threshold: float | None,
    **options: Any,
) -> dict[str, Any]:
    metrics = score(results, table, threshold=usual_threshold if threshold is None else threshold, **options)
    announce(metrics)
    if threshold is not None and "threshold" not in metrics["protocol"]:
        warn("--threshold has no effect on these scores, which cover every threshold; it is for --metric=icdar")
    if output is not None:
        publish_results(output, results, table, metrics, title=title)
        say(f"Wrote metrics.json and report.html in {output.directory}")
    return metrics
