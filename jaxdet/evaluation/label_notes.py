"""Notes on labels that distort a score. They are still scored as written, as pycocotools scores them."""

import numpy as np

from jaxdet.data.table import Table
from jaxdet.metrics import Truth

_SIZE_BOUNDARIES = (0, 32**2, 96**2)  # where small, medium and large begin
# A mask's area over its box's. Thin diagonal objects come near the lower bound.
_MIN_AREA_RATIO, _MAX_AREA_RATIO = 0.005, 1.5


def describe_label_distortions(truth: Truth, table: Table) -> list[str]:
    """Returns a sentence for implausible areas and one for repeated objects, where `truth` has them."""
    objects = truth.take(~truth.ignored)
    return [*_describe_areas(objects, table), *_describe_repeats(objects, table)]


def _describe_areas(objects: Truth, table: Table) -> list[str]:
    if objects.areas is None:
        return []
    box_areas = objects.xywh()[:, 2:].prod(axis=1)
    is_implausible = (objects.areas < _MIN_AREA_RATIO * box_areas) | (objects.areas > _MAX_AREA_RATIO * box_areas)
    changes_size = np.digitize(objects.areas, _SIZE_BOUNDARIES) != np.digitize(box_areas, _SIZE_BOUNDARIES)
    if not len(rows := np.flatnonzero(is_implausible & changes_size)):
        return []
    row = rows[0]
    return [
        f"{len(rows):,} of {len(objects):,} objects have an `area` that does not fit their box, such as "
        f"{objects.areas[row]:,.6g} for a box of {box_areas[row]:,.6g} square pixels in "
        f"{table.image_names[objects.images[row]]}. The scores for small, medium and large objects follow `area`, so "
        "they are distorted; correct that field or remove it."
    ]


def _describe_repeats(objects: Truth, table: Table) -> list[str]:
    columns = np.column_stack([objects.images, objects.labels, objects.boxes])
    columns = columns[np.lexsort(columns.T[::-1])]
    repeats = columns[1:][(columns[1:] == columns[:-1]).all(axis=1)]
    if not len(repeats):
        return []
    return [
        f"{len(repeats):,} of {len(objects):,} objects are duplicates, with the class and box of another in the same "
        f"image, such as in {table.image_names[int(repeats[0, 0])]}. Each needs its own detection, which lowers "
        "recall and AP; remove the duplicates from the labels."
    ]
