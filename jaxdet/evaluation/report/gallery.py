"""The images with the most mistakes, laid out for the report."""

import base64
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from jaxdet.data.table import Table
from jaxdet.errors import UserError
from jaxdet.evaluation.report.charts import svg_points
from jaxdet.inference.drawing import jpeg_bytes, tint
from jaxdet.inference.masks import Masks
from jaxdet.metrics import Predictions, Truth
from jaxdet.metrics.thresholds import Mistakes

_IMAGES = 12
_SIDE = 640
_MAX_MARKS = 500  # of each kind on one panel; more would hide the image, and make the page tens of megabytes
_MOST_TAGS = 16  # more than this would hide the image; each box still names itself when pointed at


class Mark(NamedTuple):
    """A box on a panel. `kind` is "hit", "ignored", "miss" or "alarm"."""

    kind: str
    text: str
    tagged: bool
    x: float
    y: float
    width: float
    height: float
    corners: str  # of its quadrilateral, for SVG; empty if it has none


@dataclass(frozen=True)
class Panel:
    """One image, shrunk. `jpeg` is in base 64, and empty if the image cannot be read."""

    name: str
    width: int
    height: int
    jpeg: str
    marks: list[Mark]
    misses: int
    false_alarms: int
    omitted_count: int  # the boxes that are not drawn


def worst_images(predictions: Predictions, truth: Truth, mistakes: Mistakes, table: Table) -> list[Panel]:
    """Panels for the images with the most misses and false alarms, worst first."""
    misses = np.bincount(truth.images[mistakes.missed], minlength=len(table))
    alarms = np.bincount(predictions.images[mistakes.false_alarm], minlength=len(table))
    kinds: dict[str, Predictions | Truth] = {
        "ignored": truth.take(truth.ignored),
        "hit": predictions.take(mistakes.hit),
        "miss": truth.take(mistakes.missed),
        "alarm": predictions.take(mistakes.false_alarm),
    }
    panels = []
    for row in np.argsort(-(misses + alarms), kind="stable")[:_IMAGES].tolist():
        if not misses[row] + alarms[row]:
            break
        own = {kind: rows.take(rows.images == row) for kind, rows in kinds.items()}
        size = table.sizes[row, ::-1]
        if (size <= 0).any():  # labels that declare no size, scored without their images
            size = np.concatenate([rows.boxes[:, 2:] for rows in own.values()]).max(axis=0, initial=1)
        scale = _SIDE / size.max()
        width, height = np.maximum(np.round(size * scale), 1).astype(int).tolist()
        drawn = {kind: rows.take(np.arange(min(len(rows), _MAX_MARKS))) for kind, rows in own.items()}
        few = misses[row] + alarms[row] <= _MOST_TAGS
        marks = [
            Mark(kind, text, few and kind in ("miss", "alarm"), *place)
            for kind, rows in drawn.items()
            for text, place in zip(_texts(rows, table), _places(rows, scale), strict=True)
        ]
        marks.sort(key=lambda mark: -mark.width * mark.height)  # small ones on top, where they can be pointed at
        jpeg = _thumbnail(
            table, row, predictions.take((predictions.images == row) & (mistakes.hit | mistakes.false_alarm))
        )
        counts = int(misses[row]), int(alarms[row]), sum(map(len, own.values())) - len(marks)
        panels.append(Panel(table.image_names[row], width, height, jpeg, marks, *counts))
    return panels


def _texts(rows: Predictions | Truth, table: Table) -> list[str]:
    names = [table.class_names[label] for label in rows.labels]
    if isinstance(rows, Truth):
        return names
    return [f"{name} {score:.2f}" for name, score in zip(names, rows.scores, strict=True)]


def _places(rows: Predictions | Truth, scale: float) -> list[tuple[Any, ...]]:
    corners = [""] * len(rows) if rows.quads is None else map(svg_points, rows.quads * scale)
    return [(*box, own) for box, own in zip((rows.xywh() * scale).round(1).tolist(), corners, strict=True)]


def _thumbnail(table: Table, row: int, shown: Predictions) -> str:
    try:
        picture = Image.fromarray(table.images[row])
    except UserError:
        return ""
    picture.thumbnail((_SIDE, _SIDE))
    if shown.masks is not None:
        tint(picture, Masks.decoded(shown.masks.tolist(), (picture.height, picture.width)), shown.labels)
    quality = 80 if max(picture.size) > _SIDE / 2 else 98  # the page enlarges a small image, and its flaws with it
    return base64.b64encode(jpeg_bytes(picture, quality=quality)).decode()
