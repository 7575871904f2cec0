"""Detection in very large images, whose small objects would vanish in one resize."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from jaxdet.data.proposals import SELECTIVE_SEARCH
from jaxdet.data.quads import rectangle_around
from jaxdet.errors import UserError
from jaxdet.inference.found import Found
from jaxdet.inference.masks import Masks, Recipe, shifted, united
from jaxdet.inference.predictor import Predictor
from jaxdet.metrics.columns import object_column
from jaxdet.metrics.outcomes import Pairs, claim
from jaxdet.metrics.spatial import iterate_overlap_blocks

OVERLAP = 0.2
MAX_TILES = 10_000  # for one image

_SMALLEST_TILE = 32
_EDGE = 0.02  # a box this near a tile's edge, as a share of the tile, may continue past it
_SAME_IOU = 0.5


class _Sightings(NamedTuple):
    """Detections in the whole image's pixels."""

    boxes: Float[np.ndarray, "n 4"]
    scores: Float[np.ndarray, "n"]
    labels: Int[np.ndarray, "n"]
    views: Float[np.ndarray, "n 4"]  # the part of the image in which each was looked for
    cut: Bool[np.ndarray, "n"]  # it reaches an edge of that view, and the image goes on
    pieces: np.ndarray  # for each, a list of the recipes whose masks together are its own
    keypoints: Float[np.ndarray, "n points 2"]  # these two have no points where the model gives none
    quads: Float[np.ndarray, "n corners 2"]

    def take(self, rows: np.ndarray) -> "_Sightings":
        return _Sightings(*(column[rows] for column in self))


def check_tiling(tile: int, overlap: float) -> None:
    """Refuses a tile size or an overlap that cannot work."""
    if tile < _SMALLEST_TILE:
        raise UserError(f"the tile size is {tile}; it must be at least {_SMALLEST_TILE} pixels")
    if not 0 < overlap <= 0.5:
        raise UserError(f"the tiles' overlap is {overlap}; it is a share of a tile, above 0 and at most 0.5")


def check_tile_proposals(predictor: Predictor) -> None:
    """Refuses a model whose proposals are for whole images."""
    rule = predictor.model.proposals
    if rule is not None and rule.source != SELECTIVE_SEARCH:
        raise UserError(f"a file's proposals are for whole images, not tiles; pass --proposals={SELECTIVE_SEARCH}")


def tile_grid(height: int, width: int, *, tile: int, overlap: float) -> Int[np.ndarray, "tiles 4"]:
    """Equal boxes, row by row, that cover an image and share at least `overlap` of a side with each neighbour."""
    check_tiling(tile, overlap)
    stride = math.floor(tile * (1 - overlap))
    spare = max(height - tile, 0), max(width - tile, 0)
    ys, xs = (np.linspace(0, room, math.ceil(room / stride) + 1).astype(int) for room in spare)
    if len(ys) * len(xs) > MAX_TILES:
        raise UserError(f"needs {len(ys) * len(xs):,} tiles, over the limit of {MAX_TILES:,}; use larger tiles")
    return np.array([(x, y, min(x + tile, width), min(y + tile, height)) for y in ys for x in xs])


def detect_in_tiles(
    predictor: Predictor,
    pixels: UInt8[np.ndarray, "h w 3"],
    *,
    tile: int,
    overlap: float = OVERLAP,
    threshold: float | None = None,
    batch_size: int | None = None,
) -> Found:
    """Detects in overlapping tiles of `tile` pixels, and in the whole image for the large objects.

    An object that several views find is reported once, with its best score. Pieces of one are joined.
    """
    check_tile_proposals(predictor)
    height, width = pixels.shape[:2]
    whole, views = np.array([0, 0, width, height]), tile_grid(height, width, tile=tile, overlap=overlap)
    if len(views) > 1:
        views = np.vstack([views, whole])
    crops = (pixels[y0:y1, x0:x1] for x0, y0, x1, y1 in views)
    sightings, overflow = [], False
    for view, found in zip(views, predictor.stream(crops, threshold=threshold, batch_size=batch_size), strict=True):
        boxes = found.boxes + np.tile(view[:2], 2).astype(np.float32)
        cut = (abs(boxes - view) <= _EDGE * tile) & (view != whole)
        # What is cut off and lies within the overlap, the neighbouring tile sees better.
        sliver = cut & (np.tile(boxes[:, 2:] - boxes[:, :2], 2) < (overlap - 2 * _EDGE) * tile)
        pieces: list[list[Recipe]] = [[]] * len(boxes)
        if found.masks is not None:
            pieces = [[partial(shifted, recipe, *view[:2].tolist())] for recipe in found.masks.recipes]
        points = (
            np.zeros((len(boxes), 0, 2), np.float32) if own is None else own + view[:2].astype(np.float32)
            for own in (found.keypoints, found.quads)
        )
        areas = np.tile(view, (len(boxes), 1))
        seen = _Sightings(boxes, found.scores, found.labels, areas, cut.any(1), object_column(pieces), *points)
        sightings.append(seen.take(~sliver.any(1)))
        overflow |= found.overflow
    known = _merge_views(sightings, views, tile)
    best = known.take(np.argsort(-known.scores, kind="stable"))
    names = [predictor.class_names[label] for label in best.labels]
    masks = None if found.masks is None else Masks([partial(united, own) for own in best.pieces], (height, width))
    keypoints, quads = (own if own.shape[1] else None for own in (best.keypoints, best.quads))
    return Found(best.boxes, best.scores, best.labels, names, overflow, pixels, None, masks, keypoints, quads)


class _Grid:
    """A spatial index of boxes, in square cells over an image."""

    def __init__(self, cell_size: int, image_size: Int[np.ndarray, "2"]) -> None:
        self._cell_size, self._limits = cell_size, np.tile(image_size, 2)
        self._cells: dict[tuple[int, int], set[int]] = defaultdict(set)

    def add_boxes(self, indices: Int[np.ndarray, "n"], boxes: Float[np.ndarray, "n 4"]) -> None:
        """Adds boxes under their indices. An index may be added again when its box has changed."""
        for index, cells in zip(indices.tolist(), self._list_cells(boxes), strict=True):
            for cell in cells:
                self._cells[cell].add(index)

    def find_candidates(self, box: Int[np.ndarray, "4"]) -> Int[np.ndarray, "k"]:
        """The sorted indices of all the boxes that intersect `box`, and of some others near it."""
        (cells,) = self._list_cells(box[None])
        return np.array(sorted(set().union(*(self._cells[cell] for cell in cells))), int)

    def _list_cells(self, boxes: np.ndarray) -> Iterator[Iterator[tuple[int, int]]]:
        for x0, y0, x1, y1 in (np.nan_to_num(boxes).clip(0, self._limits) // self._cell_size).astype(int).tolist():
            yield itertools.product(range(x0, x1 + 1), range(y0, y1 + 1))


def _merge_views(sightings: Sequence[_Sightings], views: Int[np.ndarray, "views 4"], tile: int) -> _Sightings:
    """Merges each view's detections, in order, into the earlier detections of the same objects."""
    merged = _Sightings(*map(np.concatenate, zip(*sightings, strict=True)))
    is_kept, grid = np.ones(len(merged.boxes), bool), _Grid(tile, views[:, 2:].max(axis=0))
    starts = np.cumsum([0, *(len(seen.boxes) for seen in sightings)])
    for view, (start, stop) in zip(views, itertools.pairwise(starts), strict=True):
        rows = np.arange(start, stop)
        matches = _match_view(merged, rows, grid.find_candidates(view), view)
        for row, match in zip(rows[matches >= 0].tolist(), matches[matches >= 0].tolist(), strict=True):
            _merge_sightings(merged, match, row)
        is_kept[rows] = matches < 0
        changed = np.where(matches < 0, rows, matches)
        grid.add_boxes(changed, merged.boxes[changed])
    return merged.take(is_kept)


def _match_view(
    sightings: _Sightings, rows: Int[np.ndarray, "n"], candidates: Int[np.ndarray, "k"], view: Int[np.ndarray, "4"]
) -> Int[np.ndarray, "n"]:
    """For each of a view's `rows`, the candidate that is the same object, or -1.

    Two detections are of one object if they agree in the area that both of their views cover.
    """
    boxes, visible = sightings.boxes[rows], _intersection(sightings.boxes[candidates], view)
    candidates, visible = candidates[_area(visible) > 0], visible[_area(visible) > 0]
    parts = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for block, columns in iterate_overlap_blocks(boxes, visible):
        earlier = candidates[columns]
        old, new = visible[columns], _intersection(boxes[block, None], sightings.views[earlier])
        shared = _area(_intersection(old, new))
        iou = shared / np.maximum(_area(old) + _area(new) - shared, 1e-9)
        is_same_class = sightings.labels[rows[block], None] == sightings.labels[earlier]
        row_indices, column_indices = np.nonzero((iou > _SAME_IOU) & is_same_class)
        parts.append((block[row_indices], earlier[column_indices], iou[row_indices, column_indices]))
    detections, objects, overlaps = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((objects, -overlaps, detections))
    return claim(Pairs(detections[order], objects[order]), len(rows))


def _merge_sightings(sightings: _Sightings, target: int, source: int) -> None:
    """Merges the detection `source` into the detection `target` of the same object."""
    boxes, scores, _, views, cut, pieces, keypoints, quads = sightings
    if cut[target] and cut[source]:
        pair = quads[target], quads[source]
        if _area(boxes[[source]]) > _area(boxes[[target]]):  # the larger piece shows more of the object
            keypoints[target], pair = keypoints[source], pair[::-1]
        if quads.size:
            quads[target] = rectangle_around(*pair)
        boxes[target] = _union(boxes[target], boxes[source])
        pieces[target] = pieces[target] + pieces[source]
    elif (not cut[source], scores[source]) > (not cut[target], scores[target]):
        for column in (boxes, pieces, keypoints, quads):
            column[target] = column[source]
    scores[target] = max(scores[target], scores[source])
    views[target] = _union(views[target], views[source])
    cut[target] &= cut[source]


def _intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.concatenate([np.maximum(a, b)[..., :2], np.minimum(a, b)[..., 2:]], -1)


def _union(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.concatenate([np.minimum(a, b)[:2], np.maximum(a, b)[2:]])


def _area(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(-1)
