"""A sheet of examples as training would see them, for `jaxdet check`."""

import dataclasses
from typing import Any

import jax
import numpy as np
from PIL import Image, ImageOps

from jaxdet import detectors
from jaxdet.data.feed import Feed, Staged
from jaxdet.data.mask_crops import mask_problems
from jaxdet.data.memory import MemoryImages
from jaxdet.data.resize import ResizeRule
from jaxdet.data.table import Table
from jaxdet.inference.drawing import draw_detections
from jaxdet.inference.masks import Masks

_COLUMNS, _ROWS, _CELL, _GAP = 4, 3, 384, 4
_MASK_SIDE = 64


def sample_sheet(table: Table, config: Any) -> Image.Image:
    """Twelve examples under the config's augmentation, with their boxes and any masks, keypoints or quadrilaterals."""
    count = _COLUMNS * _ROWS
    if hasattr(table.images, "take"):
        # A few images, held in memory, spare the import of TensorFlow.
        table = table.take(np.random.default_rng(config.seed).permutation(len(table))[:count])
        table = table.with_value_range(tuple(config.resize.value_range))
        pixels = [table.images[row] for row in range(len(table))]
        table = dataclasses.replace(table, images=MemoryImages(pixels, table.digests()))
    rule = ResizeRule.from_config(config).fitted_to(table.sizes, 1)
    module = detectors.build(config, num_classes=1)
    has_quads = module.has_quads or table.quads is not None
    has_masks = not has_quads and all(problem.severity == "warning" for problem in mask_problems(table))
    side = _MASK_SIDE if has_masks else 0
    points = module.num_keypoints or (0 if table.keypoints is None else table.keypoints.shape[1])
    feed = Feed(
        table,
        rule,
        augment=config.augment,
        batch_size=1,
        seed=config.seed,
        mask_side=side,
        num_keypoints=points,
        keypoint_mirror=module.keypoint_mirror or range(points),
        has_quads=has_quads,
    )
    sheet = Image.new("RGB", (_COLUMNS * (_CELL + _GAP), _ROWS * (_CELL + _GAP)), "white")
    prepare = jax.jit(Staged.prepare)
    for cell, staged in enumerate(feed.batches(0, count)):
        batch = prepare(staged)
        image, size, objects = jax.tree.map(lambda own: np.asarray(own)[0], (batch.images, batch.size, batch.objects))
        picture = Image.fromarray(image[: size[0], : size[1]].round().clip(0, 255).astype(np.uint8))
        # Drawn after shrinking, so that the names stay readable.
        small, shown = ImageOps.contain(picture, (_CELL, _CELL)), objects.valid
        zoom = max(small.size) / max(picture.size)
        boxes, labels = objects.boxes[shown] * zoom, objects.labels[shown]
        quads = objects.quads[shown] * zoom if has_quads else None
        dots = (
            np.where(objects.keypoints[..., 2:], objects.keypoints[..., :2], np.nan)[shown] * zoom if points else None
        )
        flags = zip(labels, objects.ignore[shown], strict=True)
        names = [table.class_names[label] + (" (ignored)" if ignored else "") for label, ignored in flags]
        masks = Masks.pasted(objects.masks[shown], boxes, (small.height, small.width)) if side else None
        corner = (cell % _COLUMNS * (_CELL + _GAP), cell // _COLUMNS * (_CELL + _GAP))
        sheet.paste(draw_detections(np.asarray(small), boxes, labels, names, None, masks, dots, quads), corner)
    return sheet
