"""OverFeat (Sermanet et al., "OverFeat: Integrated Recognition, Localization and Detection using Convolutional
Networks", 2014)."""

import dataclasses
import math
from functools import partial
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Real

from jaxdet import matching, ops
from jaxdet.config.bounds import Count, Counts, NotNegative, Positive, Positives, Share
from jaxdet.detectors import Detector, Losses
from jaxdet.errors import UserError
from jaxdet.nn import Conv, Features, Mode
from jaxdet.nn.backbones.vgg import VGG
from jaxdet.nn.features import widened
from jaxdet.nn.layers import Dense
from jaxdet.nn.pooling import max_pool
from jaxdet.nn.regions.single import map_at
from jaxdet.ops.resample import resample
from jaxdet.structures import Batch, Detections, Objects

UNITS = 5.0  # of an edge's shift, to a window's side; this gives the positives' shifts a deviation of about 1
_LEAST_NEGATIVES = 8  # so that an image with no objects teaches something


class Windows(NamedTuple):
    """Every place of the window, at every scale, and the predictions for it."""

    logits: Float[Array, "*b n slots"]  # the classes, then the background
    shifts: Float[Array, "*b n 4"]  # from its edges to the object's
    boxes: Float[Array, "*b n 4"]  # its own, on the canvas
    valid: Bool[Array, "*b n"]


class Sliding(nn.Module):
    """Fully connected layers on a `window` of pooled cells, applied everywhere at once as convolutions.

    The pooling before them has a stride of 1, so the window skips to every `pool`-th cell. That equals the paper's
    pooling from every offset, with the outputs interleaved.
    """

    widths: tuple[int, ...]
    window: int
    pool: int

    @nn.compact
    def __call__(self, x: Features) -> Float[Array, "b n k"]:
        padding, init = _halves((self.window - 1) * self.pool), nn.initializers.he_normal()
        x = Conv(self.widths[0], self.window, dilation=self.pool, padding=padding, kernel_init=init, name="fc6")(x)
        values = nn.relu(jax.lax.collapse(x.values, 1, 3))
        for number, width in enumerate(self.widths[1:], 7):
            values = nn.relu(Dense(width, init, name=f"fc{number}")(values))
        return widened(values)


class OverFeat(Detector, kw_only=True):
    """Slides one window over an image pyramid. Each place votes for a class and a box, and the votes are merged."""

    backbone: nn.Module = VGG()
    level: Count = 4  # of the backbone's map that is read, whose stride is 2 ** level
    scales: Positives = (1.0, 0.92, 0.84, 0.69, 0.61, 0.53)
    pool: Count = 3  # the side of the last max pooling
    window: Count = 5  # in pooled cells, so window * pool * stride pixels
    classifier_widths: Counts = (4096, 4096)
    regressor_widths: Counts = (4096, 1024)

    positive_iou: Share = 0.5
    negative_iou: Share = 0.4
    negative_ratio: Positive = 3.0  # hardest negatives for each positive

    score_threshold: Share = 0.05
    candidates: Count = 1000  # votes that are merged
    merge_distance: NotNegative = 0.8
    max_detections: Count = 100

    room_per_object: ClassVar[dict[str, int]] = {"candidates": 10}
    class_parameters = ("classes/kernel", "classes/bias")

    def setup(self) -> None:
        if self.negative_iou > self.positive_iou:
            raise UserError(f"model.negative_iou is {self.negative_iou}; it cannot be above model.positive_iou")
        self.classifier = Sliding(self.classifier_widths, self.window, self.pool)
        self.classes = Dense(self.num_classes, nn.initializers.normal(0.01))
        self.background = Dense(1, nn.initializers.normal(0.01))
        self.regressor = Sliding(self.regressor_widths, self.window, self.pool)
        self.edges = Dense(4, nn.initializers.normal(0.001))

    def __call__(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"], train: bool = False) -> Windows:
        image = Features.from_images(images, size, dtype=self.dtype)
        found = []
        for scale in self.scales:
            scaled = _scaled(image, scale, multiple=2**self.level)
            x = map_at(self.level, self.backbone(scaled, Mode(train, self.axis_name)), scaled)
            x = max_pool(x, self.pool, 1, padding=_halves(self.pool - 1))
            hidden = self.classifier(x)
            logits = jnp.concatenate([self.classes(hidden), self.background(hidden)], axis=-1)
            boxes = self._places(x) * jnp.tile(_step(image.size, scaled.size)[:, None, ::-1], 2)
            found.append(Windows(logits, self.edges(self.regressor(x)), boxes, x.mask.reshape(len(images), -1)))
        return Windows(*(jnp.concatenate(parts, axis=1) for parts in zip(*found, strict=True)))

    def loss(self, batch: Batch, step: Int[Array, ""] | int = 0) -> Losses:
        found = self(batch.images, batch.valid_size, train=True)
        return jax.tree.map(jnp.sum, jax.vmap(self._image_loss)(found, batch.objects))

    def detect(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"]) -> Detections:
        return jax.vmap(self._image_detections)(self(images, size), size)

    @nn.nowrap
    def _places(self, x: Features) -> Float[Array, "n 4"]:
        """The pixels that each position's window spans."""
        stride, before = 2**self.level, _halves(self.pool - 1)[0] + _halves((self.window - 1) * self.pool)[0]
        first = stride * (jnp.array([[0, 0, 1, 1]]) * self.window * self.pool - before)
        _, rows, columns, _ = x.values.shape
        return ops.grid_anchors(first, (rows, columns), stride=stride, offset=0.0)

    @nn.nowrap
    def _image_loss(self, found: Windows, objects: Objects) -> Losses:
        matches = matching.match_by_threshold(
            found.boxes, objects, positive=self.positive_iou, negative=self.negative_iou, anchor_valid=found.valid
        )
        targets = matching.gather_targets(matches, objects)
        own = jnp.where(matches.positive, targets.labels, self.num_classes)[:, None] == jnp.arange(self.num_classes + 1)
        entropy = -jax.nn.log_softmax(found.logits).sum(axis=1, where=own)
        matches = matching.mine_hard_negatives(entropy, matches, ratio=self.negative_ratio, minimum=_LEAST_NEGATIVES)
        chosen = matches.positive | matches.negative

        wanted = jnp.where(matches.positive[:, None], (targets.boxes - found.boxes) / _unit(found.boxes), 0)
        misfit = jnp.square(found.shifts - wanted).mean(axis=1)
        return {
            "classification": (entropy.sum(where=chosen), chosen.sum(dtype=jnp.float32)),
            "box": (misfit.sum(where=matches.positive), matches.positive.sum(dtype=jnp.float32)),
        }

    @nn.nowrap
    def _image_detections(self, found: Windows, size: Int[Array, "2"]) -> Detections:
        boxes = ops.clip_boxes(found.boxes + found.shifts * _unit(found.boxes), size)
        scores = jnp.where((found.valid & (ops.box_area(boxes) > 0))[:, None], nn.softmax(found.logits)[:, :-1], 0)
        votes, best = ops.top_k(scores, min(self.candidates, scores.size))
        place, labels = jnp.divmod(best, self.num_classes)
        merged = ops.merge_boxes(
            boxes[place],
            votes,
            labels=labels,
            valid=votes > self.score_threshold,
            max_distance=self.merge_distance,
            max_detections=self.max_detections,
        )
        # One certain window's worth of votes scores 0.5.
        return dataclasses.replace(merged, scores=merged.scores / (1 + merged.scores))


def _scaled(image: Features, scale: float | int, *, multiple: int) -> Features:
    if scale == 1:
        return image
    size = jnp.where(image.size > 0, jnp.maximum(jnp.round(image.size * scale), 1), 0).astype(image.size.dtype)
    rows, columns = (math.ceil(side * scale / multiple) * multiple for side in image.values.shape[1:3])
    scaled = partial(resample, shape=(rows, columns), antialias=True)
    values = jax.vmap(scaled)(image.values, image.size, jnp.zeros(size.shape), _step(image.size, size))
    return Features(values.astype(image.values.dtype), size)


def _step(size: Int[Array, "b 2"], scaled: Int[Array, "b 2"]) -> Float[Array, "b 2"]:
    return jnp.maximum(size, 1) / jnp.maximum(scaled, 1)


def _halves(total: int) -> tuple[int, int]:
    return total // 2, total - total // 2


def _unit(windows: Float[Array, "n 4"]) -> Float[Array, "n 4"]:
    return jnp.tile(windows[:, 2:] - windows[:, :2], 2) / UNITS


PART = OverFeat
