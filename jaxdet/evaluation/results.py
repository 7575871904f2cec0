"""A split's detections, and getting them from a model."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from tqdm.auto import tqdm

from jaxdet import inference
from jaxdet.data.problems import listing
from jaxdet.data.table import Table
from jaxdet.errors import UserError
from jaxdet.metrics import Predictions
from jaxdet.metrics.columns import object_column

if TYPE_CHECKING:
    from jaxdet.inference import Predictor


@dataclass(frozen=True, kw_only=True)
class Results(Predictions):
    """Detections whose `images` are rows of a table and whose `labels` are that table's classes."""

    model_classes: tuple[str, ...] | None = None  # all that the model knows; None for a file of detections
    overflowed: tuple[int, ...] = ()  # the images in which the model's limit on detections left some out

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Joins the results for different images, in the table's order however the images were shared out."""
        # A part with no images cannot tell which of these the model gives.
        columns = ((name, getattr(part, name)) for part in parts for name in ("masks", "keypoints", "quads"))
        empty = {name: column[:0] for name, column in columns if column is not None}
        parts = [part if len(part) else dataclasses.replace(part, **empty) for part in parts]
        joined = super().concatenate(parts)
        overflowed = tuple(sorted(row for part in parts for row in part.overflowed))
        return dataclasses.replace(joined, overflowed=overflowed).take(np.argsort(joined.images, kind="stable"))


def detect_table(
    predictor: "Predictor", table: Table, *, rows: Sequence[int] | np.ndarray | None = None, progress: bool = True
) -> Results:
    """Runs a model over a table's images, or over `rows` of them, keeping the classes whose names the table has."""
    model_classes = tuple(predictor.class_names)
    table_labels = join_classes(model_classes, table.class_names)
    if (table_labels < 0).all():
        ours, theirs = (listing(map(repr, names), 12) or "none" for names in (model_classes, table.class_names))
        raise UserError(
            f"the model and the data share no class name. The model has {ours}; the data has {theirs}. "
            "If they mean the same things, give the data the model's names with --rename"
        )
    chosen = list(range(len(table))) if rows is None else [int(row) for row in rows]
    table = table.with_value_range(predictor.model.resize.value_range)
    proposals = predictor.model.proposals and predictor.model.proposals.for_table(table)

    def read(row: int) -> Any:
        return table.images[row] if proposals is None else inference.Proposed(table.images[row], proposals[row])

    stream = predictor.stream((functools.partial(read, row) for row in chosen), threshold=0.0)
    bar = tqdm(stream, "evaluating", len(chosen), leave=False, unit="image", disable=None if progress else True)

    empty = np.zeros(0, int)
    parts = [
        Results(images=empty, boxes=np.zeros((0, 4)), scores=np.zeros(0), labels=empty, model_classes=model_classes)
    ]
    for row, found in zip(chosen, bar, strict=True):
        given = {"boxes": found.boxes, "keypoints": found.keypoints, "quads": found.quads}
        # Rounded here and not in the file, so that the file scores the same.
        coordinates = {name: own.astype(np.float64).round(3) for name, own in given.items() if own is not None}
        if not all(np.isfinite(own).all() for own in (found.scores, *coordinates.values())):
            raise UserError(f"the model gave NaN or infinity for {table.image_names[row]}; its training has diverged")
        part = Results(
            images=np.full(len(found.scores), row),
            scores=found.scores.astype(np.float64).round(8),
            labels=table_labels[found.labels],
            masks=None if found.masks is None else object_column(found.masks.rle()),
            overflowed=(row,) if found.overflow else (),
            **coordinates,
        )
        parts.append(part.take(part.labels >= 0))
    return Results.concatenate(parts)


def join_classes(names: Sequence[str], targets: Sequence[str]) -> np.ndarray:
    """Each name's place among `targets`, or -1."""
    places = {name: place for place, name in enumerate(targets)}
    return np.array([places.get(name, -1) for name in names], int)
