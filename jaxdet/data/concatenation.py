"""Concatenates tables: several splits of one dataset, or the same split of several."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdet.data.keypoints import keypoint_column
from jaxdet.data.quads import quads_of
from jaxdet.data.reading.assembly import category_ids
from jaxdet.data.segmentations import Segmentations
from jaxdet.data.table import Table
from jaxdet.errors import UserError


def concatenate_tables(tables: Sequence[Table], *, split: str, prefixes: Sequence[str]) -> Table:
    """Returns one table with the images of all `tables`, whose classes are joined by name.

    If two tables share an image id, all images are numbered from 1. If two share an image name, each name gets its
    table's entry in `prefixes` as a directory.
    """
    if len(tables) == 1:
        return dataclasses.replace(tables[0], split=split)
    class_names = tuple(dict.fromkeys(name for table in tables for name in table.class_names))
    image_ids = [image_id for table in tables for image_id in table.image_ids]
    image_names = [name for table in tables for name in table.image_names]
    if len(set(image_names)) < len(image_names):
        image_names = [f"{prefix}/{name}" for prefix, t in zip(prefixes, tables, strict=True) for name in t.image_names]
    indices = {name: index for index, name in enumerate(class_names)}
    labels = [np.array([indices[name] for name in table.class_names], np.int32)[table.labels] for table in tables]
    names = ("sizes", "boxes", "areas", "crowd", "difficult")
    columns: dict[str, Any] = {name: np.concatenate([getattr(table, name) for table in tables]) for name in names}
    object_counts = np.concatenate([np.diff(table.starts) for table in tables])
    has_quads = any(table.quads is not None for table in tables)
    segmentations = _concatenate_rows(tables, "segmentations")
    return Table(
        split=split,
        class_names=class_names,
        category_ids=category_ids(class_names, dict(zip(tables[0].class_names, tables[0].category_ids, strict=True))),
        images=_concatenate_images([table.images for table in tables]),
        image_ids=image_ids if len(set(map(str, image_ids))) == len(image_ids) else range(1, len(image_ids) + 1),
        image_names=image_names,
        starts=np.concatenate([[0], np.cumsum(object_counts)]),
        labels=np.concatenate(labels),
        segmentations=Segmentations(segmentations) if any(row is not None for row in segmentations) else None,
        labelled=any(table.labelled for table in tables),
        keypoints=keypoint_column(_concatenate_rows(tables, "keypoints")),
        quads=np.concatenate([quads_of(table) for table in tables]) if has_quads else None,
        **columns,
    )


def _concatenate_rows(tables: Sequence[Table], column_name: str) -> list[Any]:
    """Returns each object's value in an optional column, with None for the tables that lack the column."""
    rows: list[Any] = []
    for table in tables:
        column = getattr(table, column_name)
        rows.extend([None] * len(table.boxes) if column is None else getattr(column, "stored", column))
    return rows


def _concatenate_images(parts: Sequence[Any]) -> Any:
    """Each kind of `Images` that can be concatenated is a dataclass whose lists and arrays have a row per image."""
    first = parts[0]
    if not hasattr(first, "take") or any(type(part) is not type(first) for part in parts):
        raise UserError("only datasets of one kind can be combined: all on disk, all in TFDS, or all in memory")
    if not dataclasses.is_dataclass(first):  # opened without images
        return first
    columns: dict[str, Any] = {}
    for name, value in vars(first).items():
        if isinstance(value, np.ndarray):
            columns[name] = np.concatenate([getattr(part, name) for part in parts])
        elif isinstance(value, list):
            columns[name] = list(itertools.chain.from_iterable(getattr(part, name) for part in parts))
    return dataclasses.replace(first, **columns)  # type: ignore[type-var]
