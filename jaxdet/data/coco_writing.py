"""A table as COCO JSON."""

import math
from typing import Any

from etils import epath

from jaxdet.data.table import Table
from jaxdet.outputs.recognition import matches_header

# Version 0.1.0 wrote no generator. An empty file, as from `mktemp`, has nothing to lose.
_HEADER = rb'\Z|\{"info":\{"description":"split [^"]*"(,"generator":"jaxdet")?\},"categories":'


def is_converted_file(path: epath.Path) -> bool:
    """Whether `path` is empty, or is a file from `convert` that no other program has saved since."""
    return matches_header(path, _HEADER)


def to_coco(table: Table) -> dict[str, Any]:
    """The split as training sees it: boxes are clipped to their image, and empty or repeated ones are left out."""
    table = table.keep(table.visible() & ~table.find_repeats())
    names = zip(table.category_ids, table.class_names, strict=True)
    images = zip(table.image_ids, table.image_names, table.sizes.tolist(), strict=True)
    content: dict[str, Any] = {
        "info": {"description": f"split {table.split}", "generator": "jaxdet"},
        "categories": [{"id": number, "name": name} for number, name in names],
        "images": [{"id": number, "file_name": name, "height": h, "width": w} for number, name, (h, w) in images],
    }
    if table.labelled:
        rows = zip(table.image_rows().tolist(), table.clipped_boxes().tolist(), strict=True)
        content["annotations"] = [_annotation(table, row, image, box) for row, (image, box) in enumerate(rows)]
    return content


def _annotation(table: Table, row: int, image: int, box: list[float]) -> dict[str, Any]:
    x0, y0, x1, y1 = box
    annotation = {
        "id": row + 1,  # pycocotools never counts a match with the id 0
        "image_id": table.image_ids[image],
        "category_id": table.category_ids[table.labels[row]],
        "bbox": [round(value, 6) for value in (x0, y0, x1 - x0, y1 - y0)],
        "area": round(float(table.areas[row]), 6),
        "iscrowd": int(table.crowd[row] or table.difficult[row]),  # the only flag that COCO's tools honour
    }
    if table.difficult[row]:
        annotation["difficult"] = 1
    if table.segmentations and (segmentation := table.segmentations[row]):
        annotation["segmentation"] = segmentation
    elif table.quads is not None:
        annotation["segmentation"] = [table.quads[row].round(6).ravel().tolist()]
    if table.keypoints is not None:
        points = table.keypoints[row].round(6).tolist()
        annotation["keypoints"] = [value for x, y, visibility in points for value in (x, y, math.ceil(visibility))]
        annotation["num_keypoints"] = sum(visibility > 0 for _, _, visibility in points)
    return annotation
