"""Running a model on images."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, Self, overload

import jax
import numpy as np
from numpy.typing import ArrayLike
from PIL.Image import Image

from jaxdet.data.ahead import read_ahead
from jaxdet.data.images import read_image
from jaxdet.data.proposals import SELECTIVE_SEARCH
from jaxdet.data.resize import shrink
from jaxdet.detectors import Detector
from jaxdet.errors import UserError
from jaxdet.inference.batching import group_into_batches, restore_order
from jaxdet.inference.compiled import CompiledModel, DeviceBatch, HostImage
from jaxdet.inference.found import Found
from jaxdet.inference.masks import Masks
from jaxdet.inference.model_folder import Model
from jaxdet.inference.proposals import HOW_TO_PASS, Source, on_canvas, with_source
from jaxdet.platforms import is_accelerator_target
from jaxdet.structures import Detections

_ACCELERATOR_BATCH = 8  # images for each device; a CPU gains nothing from more than one
_MAX_DELAY_BATCHES = 8  # an image waits for at most this many batches of later images to fill its own batch
_READERS = 8
_ROOM_STEP, _MOST_ROOM = 4, 16  # times a detector's own room for candidates, in an image where that runs out

type _Batch = dict[int, HostImage]  # by index in the stream


@dataclass(frozen=True)
class Proposed:
    """An image with its proposals, which then replace those of the model's source."""

    image: Any
    boxes: ArrayLike  # a row x0, y0, x1, y1 for each, in the upright image's pixels


class Predictor:
    """A model that takes images and gives `Found`. It compiles once for each canvas."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._compiled = CompiledModel(model.module, model.variables, model.resize)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the model alone. Compiled functions and device buffers belong to one process."""
        return type(self), (self.model,)

    @property
    def module(self) -> Detector:
        """The pure Flax module."""
        return self.model.module

    @property
    def variables(self) -> Mapping[str, Any]:
        """The module's weights."""
        return self.model.variables

    @property
    def class_names(self) -> tuple[str, ...]:
        """The names that `Found.labels` index."""
        return self.model.class_names

    def with_variables(self, variables: Mapping[str, Any]) -> Self:
        """The same predictor with other weights, keeping what it has compiled."""
        other = copy.copy(self)
        other.model = replace(self.model, variables=variables)
        other._compiled = self._compiled.with_variables(variables)
        return other

    def with_proposals(self, source: Source) -> Self:
        """The same predictor with proposals from a file, or from `"selective_search"`."""
        other, rule = copy.copy(self), with_source(self.model.proposals, source)
        rule.check()
        other.model, other._compiled = replace(self.model, proposals=rule), self._compiled
        return other

    def proposed(self, image: Any) -> Any:
        """The image's pixels; as `Proposed`, with the boxes from the model's source, if it has one."""
        pixels, rule = read_image(image, value_range=self.model.resize.value_range), self.model.proposals
        if rule is None:
            return pixels
        rule.check()
        try:
            return Proposed(pixels, rule.for_image(pixels, image if isinstance(image, str | os.PathLike) else None))
        except UserError as error:
            raise error if rule.source == SELECTIVE_SEARCH else UserError(f"{error} ({HOW_TO_PASS})") from None

    @overload
    def __call__(self, images: list[Any] | tuple[Any, ...], *, threshold: float | None = None) -> list[Found]: ...
    @overload
    def __call__(self, images: np.ndarray, *, threshold: float | None = None) -> Any: ...
    @overload
    def __call__(
        self, images: str | os.PathLike[str] | Image | Proposed, *, threshold: float | None = None
    ) -> Found: ...
    def __call__(self, images: Any, *, threshold: float | None = None) -> Found | list[Found]:
        """Detects objects in a path, PIL image or RGB array. A list, or a stack of arrays, gives a list.

        `threshold` is the least score kept, and defaults to the model's own. A detector that takes proposals also takes
        `Proposed(image, boxes)` in place of an image.
        """
        if isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4:
            return list(self.stream(images, threshold=threshold))
        return next(self._detect([self._photo(images)], 1, self._threshold(threshold)))

    def stream(
        self, images: Iterable[Any], *, threshold: float | None = None, batch_size: int | None = None
    ) -> Iterator[Found]:
        """Detects in any number of images, in order, on all local devices, reading ahead in threads.

        An item may also be a function that returns the image.
        """
        threshold = self._threshold(threshold)
        if batch_size is None:
            batch_size = jax.local_device_count() * (1 if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH)
        if batch_size < 1:
            raise UserError(f"the batch size is {batch_size}; it must be 1 or more")
        photos = read_ahead(self._photo, images, ahead=2 * batch_size, threads=_READERS)
        yield from self._detect(photos, batch_size, threshold, is_pipelined=is_accelerator_target())

    def _threshold(self, threshold: float | None) -> float:
        if threshold is not None and not 0 <= threshold <= 1:
            raise UserError(f"the threshold is {threshold}; scores run from 0 to 1")
        return self.model.threshold if threshold is None else threshold

    def _photo(self, image: Any) -> HostImage:
        image = image() if callable(image) else image
        image = image if isinstance(image, Proposed) else self.proposed(image)
        rule = self.model.resize
        pixels = read_image(image.image, value_range=rule.value_range) if isinstance(image, Proposed) else image
        size = rule.resized(*pixels.shape[:2])
        boxes = (
            on_canvas(self.model.proposals, image.boxes, pixels.shape[:2], size)
            if isinstance(image, Proposed)
            else None
        )
        shapes = rule.choose_staging_shape(*pixels.shape[:2]), size, rule.canvas(*pixels.shape[:2])
        return HostImage(pixels, shrink(pixels, rule), *shapes, boxes)

    def _detect(
        self, photos: Iterable[HostImage], batch_size: int, threshold: float, room: int = 1, is_pipelined: bool = False
    ) -> Iterator[Found]:
        """If `is_pipelined`, one thread transfers the next batch and another decodes the last, while one is computed.

        Only the calling thread traces and dispatches, so JAX's thread-local settings apply.
        """

        def transfer_batch(batch: _Batch) -> tuple[_Batch, DeviceBatch]:
            return batch, self._compiled.transfer_batch(list(batch.values()), batch_size)

        def decode_batch(dispatched: tuple[_Batch, Detections]) -> dict[int, Found | HostImage]:
            """Each image's result, or the image itself if it must run again with more capacity."""
            batch, detections = dispatched[0], jax.device_get(dispatched[1])
            return {
                index: photo
                if _needs_room(detections, row) and room < _MOST_ROOM
                else self._found(photo, detections, row, threshold)
                for row, (index, photo) in enumerate(batch.items())
            }

        def retry_overflowed(results: dict[int, Any]) -> dict[int, Found]:
            overflowed = {index: result for index, result in results.items() if isinstance(result, HostImage)}
            retried = self._detect(overflowed.values(), batch_size, threshold, _ROOM_STEP * room) if overflowed else ()
            return results | dict(zip(overflowed, retried, strict=True))

        run_stage: Any = partial(read_ahead, ahead=1, threads=1) if is_pipelined else map
        max_delay = _MAX_DELAY_BATCHES * batch_size
        batches = group_into_batches(photos, attrgetter("batch_key"), batch_size=batch_size, max_delay=max_delay)
        transferred = run_stage(transfer_batch, batches)
        dispatched = ((batch, self._compiled.detect(inputs, room)) for batch, inputs in transferred)
        return restore_order(map(retry_overflowed, run_stage(decode_batch, dispatched)))

    def _found(self, photo: HostImage, batch: Detections, place: int, threshold: float) -> Found:
        boxes, scores, valid = (np.asarray(column[place]) for column in (batch.boxes, batch.scores, batch.valid))
        labels = np.array(self.model.slot_classes)[batch.labels[place]]
        keep = valid & (labels >= 0) & (scores >= threshold)
        corner = np.tile(photo.original.shape[1::-1], 2)
        boxes = np.minimum(boxes[keep] * corner / np.tile(photo.size[::-1], 2), corner).astype(np.float32)
        names = [self.class_names[label] for label in labels[keep]]
        overflow = bool(batch.overflow[place] and scores[-1] >= threshold) or _needs_room(batch, place)
        attention = None
        if (maps := batch.extras.get("attention")) is not None:
            rows, columns = -(-np.multiply(photo.size, maps.shape[2:]) // photo.canvas)
            attention = np.asarray(maps[place])[keep, :rows, :columns]
        masks = None if batch.masks is None else Masks.pasted(batch.masks[place][keep], boxes, photo.original.shape[:2])  # type: ignore[arg-type]
        # Not clipped as the boxes are, which would bend a quadrilateral.
        zoom = corner[:2] / photo.size[::-1]
        keypoints, quads = (
            None if points is None else (np.asarray(points[place])[keep] * zoom).astype(np.float32)
            for points in (batch.keypoints, batch.quads)
        )
        return Found(
            boxes, scores[keep], labels[keep], names, overflow, photo.original, attention, masks, keypoints, quads
        )


def _needs_room(batch: Detections, place: int) -> bool:
    """Whether candidates were left out before they had their final scores, so that any of them might have passed."""
    return "needs_room" in batch.extras and bool(batch.extras["needs_room"][place])
