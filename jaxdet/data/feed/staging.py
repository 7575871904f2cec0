"""From an annotation table to training batches."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxdet.data.augment import Augmentation
from jaxdet.data.canvases import Shape, round_up
from jaxdet.data.feed.loading import BatchRequest, Loader
from jaxdet.data.feed.plan import Plan
from jaxdet.data.feed.staged import Staged
from jaxdet.data.feed.streaming import import_pipeline, stream_batches
from jaxdet.data.keypoints import keypoints_of
from jaxdet.data.mask_crops import MaskCrops
from jaxdet.data.quads import quads_of
from jaxdet.data.resize import ResizeRule
from jaxdet.data.table import Table
from jaxdet.errors import UserError
from jaxdet.structures import Objects, Proposals

_CAPACITY_STEP = 8  # so that editing a label seldom changes a compiled shape


class _Scale(NamedTuple):
    """The images at one of the sizes that training uses."""

    sizes: Int[np.ndarray, "n 2"]
    canvases: list[Shape]  # for each group


class Feed:
    """One host's share of every training batch. `batch_size` is over all hosts.

    `mask_side`, `num_keypoints`, `keypoint_mirror` and `has_quads` are the detector's, and say what objects have
    beside their boxes. `proposals` gives each image's boxes, in its own pixels, of which a batch has room for
    `proposal_count`.
    """

    def __init__(
        self,
        table: Table,
        rule: ResizeRule,
        *,
        augment: Mapping[str, Any],
        batch_size: int,
        seed: int,
        mask_side: int = 0,
        num_keypoints: int = 0,
        keypoint_mirror: Sequence[int] = (),
        has_quads: bool = False,
        proposals: Sequence[Float[np.ndarray, "_ 4"]] | None = None,
        proposal_count: int = 2000,
        process_index: int = 0,
        process_count: int = 1,
    ) -> None:
        if not len(table):
            raise UserError(f"split {table.split!r} has no images to train on")
        if batch_size < 1 or batch_size % process_count:
            raise UserError(f"a batch of {batch_size} cannot be shared by {process_count} hosts; change its size")
        self._rule, self._host = rule, (process_index, process_count)
        self._augmentation = Augmentation(**augment).bind_classes(table.class_names)
        flips = num_keypoints and (self._augmentation.flip or self._augmentation.vertical_flip)
        self._mirror = tuple(keypoint_mirror) if flips else ()
        if flips and sorted(self._mirror) != list(range(num_keypoints)):
            raise UserError(
                f"a flip swaps left and right keypoints, but the detector's keypoint_mirror, {self._mirror}, is not an "
                f"order of its {num_keypoints}; give it one, or set augment.flip and augment.vertical_flip to 0"
            )

        sizes, which = np.unique(table.sizes, axis=0, return_inverse=True)
        which = which.ravel()
        self._staged_sizes = np.array([rule.staged(*size) for size in sizes.tolist()], np.int32)[which]
        square = self._augmentation.square and (self._augmentation.square,) * 2  # the one canvas, where it is set
        shapes = [square or rule.canvas(*size) for size in sizes.tolist()]
        canvases, groups = np.unique(shapes, axis=0, return_inverse=True)
        members = [sizes[groups.ravel() == group] for group in range(len(canvases))]
        groups = groups.ravel()[which]
        # One staging shape for each canvas, so that each canvas compiles once.
        largest = [self._staged_sizes[groups == group].max(0).tolist() for group in range(len(canvases))]
        self._buffers = [(round_up(height), round_up(width)) for height, width in largest]
        rules = [rule.at_size(size) for size in self._augmentation.sizes] or [rule]
        self._scales = [
            _Scale(
                np.array([own.resized(*size) for size in sizes.tolist()], np.int32)[which],
                [
                    square or (own if own is rule else own.fitted_to(some, 1)).canvas(*some[0].tolist())
                    for some in members
                ],
            )
            for own in rules
        ]
        self.canvases = [canvas for scale in self._scales for canvas in scale.canvases]

        self._table, self._loader = table, Loader(table, rule, self._staged_sizes)
        self._plan = Plan(groups, batch_size=batch_size, seed=seed, mosaic=self._augmentation.mosaic, sizes=len(rules))
        self._objects, self._object_rows, self._starts = _trainable_objects(table, num_keypoints, has_quads)
        self._masks = MaskCrops(table, mask_side) if mask_side else None
        self._proposals, self._proposal_count = proposals, proposal_count
        self._slots = -(-max(int(np.diff(self._starts).max()), 1) // _CAPACITY_STEP) * _CAPACITY_STEP
        self.steps_per_epoch = self._plan.steps_per_epoch
        self.capacity = self._slots * self._plan.tiles  # rows of objects in each example of a `Batch`

    def batches(self, start: int, stop: int) -> Generator[Staged]:
        """The batches of steps `start` to `stop - 1`, prefetched in the background; by tf.data for data on disk."""
        return stream_batches(self._create_request, self._loader, start, stop)

    def to_tf_dataset(self, start: int, stop: int) -> Any:
        """Returns the batches of steps `start` to `stop - 1` as a `tf.data.Dataset` of `Staged.to_dict` elements."""
        return import_pipeline().create_dataset(self._create_request, self._loader, start, stop)

    def _create_request(self, step_number: int) -> BatchRequest:
        step = self._plan.step(step_number).share(*self._host)
        rows, present = step.rows, step.rows[..., None] >= 0
        slots = self._starts[rows, None] + np.arange(self._slots)
        real = present & step.valid[:, None, None] & (slots < self._starts[rows + 1, None])
        slots = np.where(real, slots, -1)
        objects, scale = jax.tree.map(lambda column: column[slots], self._objects), self._scales[step.size]
        if self._masks:
            masks = self._masks[self._object_rows[slots]]
            objects = replace(objects, masks=masks, has_mask=masks.any((-2, -1)))
        staged = Staged(
            pixels=np.empty(0, np.uint8),
            staged_size=self._staged_sizes[rows] * present,
            size=scale.sizes[rows] * present,
            objects=objects,
            proposals=self._staged_proposals(np.where(step.valid[:, None], rows, -1)),
            image_valid=step.valid,
            index=rows[:, 0],
            keys=step.keys,
            canvas=scale.canvases[step.group],
            rule=self._rule,
            augmentation=self._augmentation,
            keypoint_mirror=self._mirror,
        )
        return BatchRequest(staged, rows, self._buffers[step.group])

    def _staged_proposals(self, rows: Int[np.ndarray, "b tiles"]) -> Proposals | None:
        if self._proposals is None:
            return None
        boxes = np.zeros((*rows.shape, self._proposal_count, 4), np.float32)
        for example, tile in np.argwhere(rows >= 0):
            row = int(rows[example, tile])
            own = self._proposals[row][: self._proposal_count]
            boxes[example, tile, : len(own)] = np.clip(own / np.tile(self._table.sizes[row, ::-1], 2), 0, 1)
        return Proposals(boxes, (boxes[..., 2:] > boxes[..., :2]).all(-1))  # type: ignore[arg-type]


def _trainable_objects(
    table: Table, num_keypoints: int, has_quads: bool
) -> tuple[Objects, Int[np.ndarray, "kept_plus_1"], Int[np.ndarray, "n_plus_1"]]:
    """The distinct clipped boxes with area, then a row of padding; their rows in the table; and each image's first."""
    sides = table.sizes[table.image_rows(), ::-1]
    boxes = (table.clipped_boxes() / np.tile(sides, 2)).astype(np.float32)
    kept = (boxes[:, 2:] > boxes[:, :2]).all(1) & ~table.find_repeats()
    columns = {
        "boxes": boxes,
        "labels": table.labels.astype(np.int32),
        "valid": kept,
        "ignore": table.crowd | table.difficult,
    }
    if num_keypoints:
        points = keypoints_of(table, num_keypoints)
        shares = points[..., :2] / sides[:, None]
        columns["keypoints"] = np.concatenate([shares, points[..., 2:] > 0], -1, dtype=np.float32)
    if has_quads:
        columns["quads"] = (quads_of(table) / sides[:, None]).astype(np.float32)
    padded: dict[str, Any] = {name: np.insert(column[kept], kept.sum(), 0, axis=0) for name, column in columns.items()}
    return Objects(**padded), np.append(np.flatnonzero(kept), -1), np.concatenate([[0], np.cumsum(kept)])[table.starts]
