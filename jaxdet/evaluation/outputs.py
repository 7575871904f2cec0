"""The files that an evaluation leaves."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from etils import epath

from jaxdet.data.table import Table
from jaxdet.evaluation.report import report_html
from jaxdet.evaluation.results import Results
from jaxdet.evaluation.results_file import results_json
from jaxdet.evaluation.scoring import counted_from, threshold_in
from jaxdet.inference.drawing import draw_detections, jpeg_bytes, legend
from jaxdet.inference.masks import Masks
from jaxdet.outputs import OutputTransaction, open_output_directory
from jaxdet.outputs.recognition import matches_header, read_json_object

METRICS, REPORT, DETECTIONS = "metrics.json", "report.html", "detections.json"
_LEGEND = "pictures/legend.txt"
_DETECTIONS_HEADER = rb'\[\]\Z|\[\{"image_id":[^{]*,"category_id":[^{]*,"score":[^,]*,"bbox":'
_PICTURES = 8
_SMALL_SIDE = 512  # tiny images are enlarged towards this, or their tags would hide them


def write_outputs(
    folder: str | os.PathLike[str],
    results: Results,
    table: Table,
    metrics: Mapping[str, Any],
    *,
    history: Sequence[Mapping[str, Any]] = (),
    title: str = "",
) -> None:
    """Writes `metrics.json` and `report.html`; for a model's results, also `detections.json` and a few `pictures/`.

    `metrics` is what `score` gave for these results, and `history` the rows of a run's `metrics.jsonl`.
    """
    with open_evaluation_output(folder, table, has_model=results.model_classes is not None) as output:
        publish_results(output, results, table, metrics, history=history, title=title)


@contextmanager
def open_evaluation_output(
    directory: str | os.PathLike[str], table: Table, *, has_model: bool, inputs: Iterable[str | os.PathLike[str]] = ()
) -> Iterator[OutputTransaction]:
    """Locks the directory for an evaluation on `table`, and checks that its files may be written there."""
    names = [METRICS, REPORT] if table.labelled else []
    if has_model:
        names += [DETECTIONS, *(_get_picture_names(table).values() if table.labelled else ())]
    with open_output_directory(directory, "evaluate", is_own_output=_is_evaluation_output, inputs=inputs) as output:
        output.check_replaceable(names)
        yield output


def publish_results(
    output: OutputTransaction,
    results: Results,
    table: Table,
    metrics: Mapping[str, Any],
    *,
    history: Sequence[Mapping[str, Any]] = (),
    title: str = "",
) -> None:
    """Stages the files of `write_outputs`, and commits them."""
    obsolete = []
    if results.model_classes is not None:
        output.write_bytes(DETECTIONS, results_json(results, table))
        threshold = threshold_in(metrics["best_F1"] | {"threshold": counted_from(metrics)})
        _write_pictures(output, results, table, threshold)
        obsolete = [name for name in output.list_recorded_files() if name.startswith("pictures/")]
    output.write_text(REPORT, report_html(results, table, metrics, history=history, title=title))
    output.write_text(METRICS, json.dumps(metrics, indent=2) + "\n")
    output.commit(obsolete=obsolete)


def publish_detections(output: OutputTransaction, results: Results, table: Table) -> None:
    """Commits `detections.json` alone."""
    output.write_bytes(DETECTIONS, results_json(results, table))
    output.commit()


def _is_evaluation_output(path: epath.Path) -> bool:
    directory = path.parent if path.name in (METRICS, REPORT, DETECTIONS) else path.parent.parent
    if (directory / "run.json").exists():  # a training run writes the same files
        return False
    if path.name == DETECTIONS:
        return matches_header(path, _DETECTIONS_HEADER)
    return {"best_F1", "per_class"} <= read_json_object(directory / METRICS).keys()


def _get_picture_names(table: Table) -> dict[int, str]:
    """The file name for each image that is drawn, by its index in the table."""
    rows = np.linspace(0, len(table) - 1, min(_PICTURES, len(table))).astype(int).tolist()
    stems = (re.sub(r"[^\w-]+", "_", PurePosixPath(table.image_names[row]).stem)[:50] for row in rows)
    return {row: f"pictures/{row}_{stem}.jpg" for row, stem in zip(rows, stems, strict=True)}


def _write_pictures(output: OutputTransaction, results: Results, table: Table, threshold: float) -> None:
    for row, file_name in _get_picture_names(table).items():
        shown = results.take((results.images == row) & (results.scores >= threshold))
        names = [table.class_names[label] for label in shown.labels]
        pixels = table.images[row]
        zoom = max(1, _SMALL_SIDE // max(pixels.shape))
        pixels = pixels.repeat(zoom, axis=0).repeat(zoom, axis=1) if zoom > 1 else pixels
        masks = None if shown.masks is None else Masks.decoded(shown.masks.tolist(), pixels.shape[:2])
        points = (None if own is None else own * zoom for own in (shown.keypoints, shown.quads))
        picture = draw_detections(pixels, shown.boxes * zoom, shown.labels, names, shown.scores, masks, *points)
        output.write_bytes(file_name, jpeg_bytes(picture))
    if numbered := legend(table.class_names):
        output.write_text(_LEGEND, numbered)
