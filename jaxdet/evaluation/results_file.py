"""COCO's results format: a JSON list of `{"image_id", "category_id", "bbox", "score"}`.

A record may also have COCO's "segmentation" or "keypoints", or a "quad" of eight numbers. Keypoints are only written.
A record with a "file_name" belongs to the image of that name, and needs no "image_id".
"""

import dataclasses
import itertools
import json
import operator
import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import hotcoco
import msgspec
import numpy as np
from numpy.typing import ArrayLike

from jaxdet.data import limits
from jaxdet.data.parsing import read_text
from jaxdet.data.problems import listing, naming
from jaxdet.data.quads import clockwise, enclosing_boxes, four_corners
from jaxdet.data.run_lengths import as_rle
from jaxdet.data.segmentations import Segmentation, polygons_or_mask
from jaxdet.data.table import Table
from jaxdet.errors import UserError
from jaxdet.evaluation.image_names import ImageNameIndex
from jaxdet.evaluation.results import Results
from jaxdet.evaluation.scoring import DEFAULT_IOU, truth_for
from jaxdet.metrics.columns import object_column
from jaxdet.metrics.outcomes import match


class _Record(msgspec.Struct, gc=False):
    category_id: int | str
    score: float
    image_id: int | str | None = None
    file_name: str | None = None
    bbox: tuple[float, float, float, float] | None = None
    segmentation: Segmentation = None
    quad: list[float] | None = None


class _Written(msgspec.Struct, gc=False, omit_defaults=True):
    image_id: int | str
    category_id: int | str
    score: float
    bbox: tuple[float, float, float, float]
    segmentation: Segmentation = None
    quad: list[float] | None = None
    keypoints: list[float] | None = None


def results_json(results: Results, table: Table) -> bytes:
    """The detections as a results file, with the ids that the table's own file uses."""
    absent = np.full(len(results), None)
    masks = absent if results.masks is None else results.masks
    keypoints = None if results.keypoints is None else np.insert(results.keypoints, 2, 1, axis=2)
    flat = (absent if own is None or not len(own) else own.reshape(len(own), -1) for own in (results.quads, keypoints))
    columns = (results.images, results.labels, results.scores, results.xywh().round(6), masks, *flat)
    records = [
        _Written(table.image_ids[row], table.category_ids[label], *rest)
        for row, label, *rest in zip(*(column.tolist() for column in columns), strict=True)
    ]
    return msgspec.json.encode(records, enc_hook=int)  # the hook is for NumPy's integers


def read_results(path: str | os.PathLike[str], table: Table) -> Results:
    """The detections in a results file whose file names or ids are the table's."""
    with naming(path):
        records = _load(Path(path).expanduser())
        images = _find_images(records, table)
        labels = _find_ids(records, "category_id", table.category_ids)
        _refuse(
            records, labels < 0, "category_id", f"is not in the labels, whose ids are {listing(table.category_ids)}"
        )
        masks, quads = None, _quads(records, table)
        if quads is None and any(record.segmentation for record in records):
            masks = object_column([_mask(records, row, *size) for row, size in enumerate(table.sizes[images].tolist())])
        given: list[Any] = [record.bbox for record in records]
        if masks is not None and not any(given):
            boxes = hotcoco.mask.to_bbox(masks.tolist())
        elif quads is not None and not any(given):
            boxes = enclosing_boxes(quads)
            boxes[:, 2:] -= boxes[:, :2]
        else:
            _refuse(records, [box is None for box in given], "bbox", "is missing")
            boxes = np.fromiter(itertools.chain.from_iterable(given), float).reshape(-1, 4)
        scores = np.array([record.score for record in records], float)
        _refuse(records, ~np.isfinite(scores), "score", "is NaN or infinite")
        _refuse(records, ~np.isfinite(boxes).all(axis=1), "bbox", "holds NaN or infinity")
        _refuse(records, (boxes[:, 2:] < 0).any(axis=1), "bbox", "has a negative size; a bbox is x, y, width, height")
    boxes[:, 2:] += boxes[:, :2]
    results = Results(
        images=images,
        boxes=boxes,
        labels=labels,
        scores=scores,
        masks=masks,
        quads=quads,
        boxes_from_masks=masks is not None and not any(given),
    )
    with naming(path):
        _check_ids_are_not_stems(records, results, table)
    return results


def _load(path: Path) -> list[_Record]:
    text = read_text(path, limits.MAX_JSON_BYTES)
    try:
        try:
            return msgspec.json.decode(text, type=list[_Record], strict=False)
        except msgspec.DecodeError:
            # Python writes NaN, which is not JSON. Its own slower parser reads on, so the detection can be named.
            return msgspec.convert(json.loads(text), list[_Record], strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f'{error}; results are a list of {{"image_id", "category_id", "bbox", "score"}}') from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"not valid JSON: {error}") from None


def _fault(records: Sequence[_Record], row: int, text: str) -> UserError:
    return UserError(f"detection [{row}], in image {records[row].file_name or records[row].image_id!r}: {text}")


def _refuse(records: Sequence[_Record], faulty: ArrayLike, field: str, text: str) -> None:
    """Raises an error about the first faulty detection, if there is one."""
    if len(rows := np.flatnonzero(faulty)):
        value = getattr(records[rows[0]], field)
        more = f" ({len(rows):,} detections have this fault)" if len(rows) > 1 else ""
        raise _fault(records, rows[0], f"{field} {'' if value is None else f'{value!r} '}{text}{more}")


def _find_ids(records: Sequence[_Record], field: str, ids: Sequence[int | str]) -> np.ndarray:
    """The index of each record's id among `ids`, or -1. They are compared as text, because files mix 7 and "7"."""
    known = {str(value): index for index, value in enumerate(ids)}
    given = list(map(operator.attrgetter(field), records))
    distinct = {value: known.get(str(value), -1) for value in set(given)}
    return np.fromiter(map(distinct.get, given), int)


def _find_images(records: Sequence[_Record], table: Table) -> np.ndarray:
    """The index of each record's image: by its file name if it and the labels have names, and otherwise by its id."""
    images = _find_ids(records, "image_id", table.image_ids)
    named_rows = [row for row, record in enumerate(records) if record.file_name]
    # A COCO image with no file name is named after its id.
    if named_rows and list(table.image_names) != list(map(str, table.image_ids)):
        index, resolved = ImageNameIndex(table.image_names), dict[tuple[str, int], int]()
        names_by_image: dict[int, str] = {}
        for row in named_rows:
            name = str(records[row].file_name)
            if (key := (name, int(images[row]))) not in resolved:
                try:
                    resolved[key] = image = index.find_image(*key)
                    if (other := names_by_image.setdefault(image, name)) != name:
                        raise UserError(f"and {other!r} both fit the image {table.image_names[image]}")
                except UserError as error:
                    raise _fault(records, row, f"file_name {name!r} {error}") from None
            images[row] = resolved[key]
        if any(by_id not in (by_name, -1) for (_, by_id), by_name in resolved.items()):
            text = "is missing, and the other detections show that the image ids are not the labels'"
            _refuse(records, [not record.file_name for record in records], "file_name", text)
    if (images < 0).any():
        _refuse(records, [record.image_id is None for record in records] & (images < 0), "image_id", "is missing")
        text = f'is not in the labels, whose ids are {listing(table.image_ids)}; a "file_name" would match by name'
        _refuse(records, images < 0, "image_id", text)
    return images


def _check_ids_are_not_stems(records: Sequence[_Record], results: Results, table: Table) -> None:
    """Raises `UserError` if the image ids fit the objects far better as file stems, which some libraries write."""
    if not records or any(record.file_name for record in records):
        return
    stems = [PurePosixPath(name).stem.lstrip("0") or "0" for name in table.image_names]
    if stems == list(map(str, table.image_ids)):
        return
    images = _find_ids(records, "image_id", stems)
    if (images < 0).any():
        return
    truth = truth_for(results, table, "coco")
    by_id, by_stem = (
        match(dataclasses.replace(results, images=indices), truth, iou=DEFAULT_IOU).hit.sum()
        for indices in (results.images, images)
    )
    if by_stem > 2 * by_id:
        raise UserError(
            f"image_id seems to be the stem of the file name, and not the labels' id: {by_stem:,} detections match an "
            f'object that way, and {by_id:,} by id. Give each detection its "file_name"'
        )


def _quads(records: Sequence[_Record], table: Table) -> np.ndarray | None:
    """Each record's "quad"; or against labels that are quadrilaterals, its polygon, if all have four points."""
    given = [record.quad for record in records]
    if not any(given) and table.quads is not None:
        given = [four_corners(polygons_or_mask(record.segmentation)[0]) for record in records]
        given = given if all(given) else []
    if not any(given):
        return None
    _refuse(records, [len(own or ()) != 8 for own in given], "quad", "is not eight numbers: x, y for each corner")
    quads = np.array(given, float).reshape(-1, 4, 2)
    _refuse(records, ~np.isfinite(quads).all(axis=(1, 2)), "quad", "holds NaN or infinity")
    return clockwise(quads)


def _mask(records: Sequence[_Record], row: int, height: int, width: int) -> dict[str, Any]:
    """A detection's polygons or RLE, as compressed RLE."""
    mask = polygons_or_mask(records[row].segmentation)[0]
    if mask is None:
        raise _fault(records, row, "has no segmentation, though other detections have one")
    try:
        return as_rle(mask, height, width)
    except UserError as error:
        raise _fault(records, row, str(error)) from None
