"""EAST with rotated boxes (Zhou et al., "EAST: An Efficient and Accurate Scene Text Detector", 2017)."""

import math
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Real

from jaxdet import losses, matching, ops
from jaxdet.config.bounds import Count, NotNegative, Share
from jaxdet.detectors import Detector, Losses
from jaxdet.nn import Conv, Features, Mode
from jaxdet.nn.backbones.resnet import ResNet
from jaxdet.nn.features import inside, widened
from jaxdet.nn.necks.merging import Merging
from jaxdet.ops.rotated import Rectangles, decode_rotated, turned_towards
from jaxdet.structures import Batch, Detections, Objects

_FIRST_DISTANCE, _LONGEST_DISTANCE = 3, 1024  # in strides
_SCORE_SAMPLES = (3, 8)  # down and along a word


class Maps(NamedTuple):
    """What each cell predicts."""

    logits: Float[Array, "*b rows columns classes"]
    # Pixels to the left, top, right and bottom of the word, along its own axes; and its angle.
    geometry: Float[Array, "*b rows columns 5"]
    valid: Bool[Array, "*b rows columns"]  # False on the canvas's padding
    stride: Float[Array, "*b"]

    @property
    def points(self) -> Float[Array, "rows columns 2"]:
        """One image's cells' centres."""
        rows, columns = self.valid.shape
        return ops.grid_points((rows, columns), stride=self.stride).reshape(rows, columns, 2)


class EAST(Detector, kw_only=True):
    """A backbone, a branch that merges its stages into one fine map, and for each cell a score and a rotated box."""

    backbone: nn.Module = ResNet(frozen_stages=0, frozen_norm=False)
    neck: nn.Module = Merging()

    shrink: Share = 0.3  # of a word's shorter side; the cells nearer its outline than this are background
    entropy_weight: NotNegative = 1.0  # of the paper's balanced cross-entropy
    dice_weight: NotNegative = 0.0
    geometry_weight: NotNegative = 1.0
    angle_weight: NotNegative = 10.0  # beside the IoU loss

    cell_threshold: Share = 0.8  # the score above which a cell votes
    candidates: Count = 2000  # merged rows of cells
    nms_iou: Share = 0.2
    max_detections: Count = 100

    room_per_object: ClassVar[dict[str, int]] = {"candidates": 20}
    class_parameters = ("scores/kernel", "scores/bias")

    @property
    def has_quads(self) -> bool:
        return True

    @nn.compact
    def __call__(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"], train: bool = False) -> Maps:
        mode = Mode(train, self.axis_name)
        x = Features.from_images(images, size, dtype=self.dtype, multiple=32)
        level, merged = min(self.neck(self.backbone(x, mode), mode).items())
        stride, small = 2**level, nn.initializers.normal(0.01)

        logits = widened(Conv(self.num_classes, 1, kernel_init=small, name="scores")(merged).values)
        raw = widened(Conv(5, 1, kernel_init=small, full_precision=True, name="geometry")(merged).values)
        logs = jnp.minimum(raw[..., :4] + math.log(_FIRST_DISTANCE), math.log(_LONGEST_DISTANCE))
        geometry = jnp.concatenate([stride * jnp.exp(logs), raw[..., 4:]], axis=-1)
        return Maps(
            logits, geometry, inside(-(-size // stride), *raw.shape[1:3]), jnp.full(len(raw), stride, raw.dtype)
        )

    def loss(self, batch: Batch, step: Int[Array, ""] | int = 0) -> Losses:
        maps = self(batch.images, batch.valid_size, train=True)
        return jax.tree.map(jnp.sum, jax.vmap(self.image_loss)(maps, batch.objects))

    def detect(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"]) -> Detections:
        return jax.vmap(self.image_detections)(self(images, size), size)

    @nn.nowrap
    def image_targets(self, maps: Maps, objects: Objects) -> tuple[Array, Array, Array]:
        """For each cell of one image: its class as a one-hot row, its geometry, and whether its score takes a loss."""
        points = maps.points.reshape(-1, 2)
        matches = matching.match_by_shrinking(
            points, objects, shrink=self.shrink, least_side=maps.stride, anchor_valid=maps.valid.ravel()
        )
        assert objects.quads is not None  # the matcher has refused objects with none
        classes = jax.nn.one_hot(matching.gather_targets(matches, objects).labels, self.num_classes)
        words = Rectangles.of(turned_towards(ops.quads_to_rotated(objects.quads), 0.0))
        geometry = jnp.where(matches.positive[:, None], words.take(matches.index).distances(points), 1)
        targets = classes, geometry, matches.positive | matches.negative
        return jax.tree.map(lambda rows: rows.reshape(*maps.valid.shape, *rows.shape[1:]), targets)

    @nn.nowrap
    def image_loss(self, maps: Maps, objects: Objects) -> Losses:
        """The loss of one image's maps."""
        classes, geometry, counted = self.image_targets(maps, objects)
        positive = classes.any(axis=-1)
        count = positive.sum(dtype=jnp.float32)

        # Both boxes hold the cell, so their overlap in the word's own axes follows from the distances.
        iou = ops.aligned_iou(
            *(ops.decode_distances(each[..., :4], jnp.zeros(2)) for each in (maps.geometry, geometry))
        )
        turn = 1 - jnp.cos(maps.geometry[..., 4] - geometry[..., 4])
        terms = {
            "box": (self.geometry_weight * -jnp.log(iou + 1e-7).sum(where=positive), count),
            "angle": (self.geometry_weight * self.angle_weight * turn.sum(where=positive), count),
        }
        if self.entropy_weight:
            # Balancing gives text and background half of the weight each, however few cells are text.
            entropy = losses.sigmoid_focal_loss(maps.logits, classes, alpha=None, gamma=0) * self.entropy_weight / 2
            for name, cells in (("text", classes > 0), ("background", (classes == 0) & counted[..., None])):
                terms[name] = entropy.sum(where=cells), cells.sum(dtype=jnp.float32)
        if self.dice_weight:
            dice = losses.dice_loss(*(jnp.moveaxis(each, -1, 0) for each in (maps.logits, classes)), valid=counted)
            terms["dice"] = self.dice_weight * dice.mean(), maps.valid.any().astype(jnp.float32)
        return terms

    @nn.nowrap
    def image_detections(self, maps: Maps, size: Int[Array, "2"]) -> Detections:
        """The words in one image's maps."""
        probabilities = nn.sigmoid(maps.logits) * maps.valid[..., None]
        best = probabilities.max(axis=-1)
        merged = ops.locality_aware_nms(
            decode_rotated(maps.geometry, maps.points),
            best,
            valid=best > self.cell_threshold,
            iou_threshold=self.nms_iou,
            max_candidates=self.candidates,
            max_detections=self.max_detections,
        )
        # Votes grow with a word's size. Its score is the mean of the map where it would have been a target.
        quads = ops.rotated_to_quads(merged.boxes)
        middles = ops.shrink_quads(quads, shrink=self.shrink) / maps.stride
        means = ops.crop_quads(probabilities, middles, output_size=_SCORE_SAMPLES).mean(axis=(1, 2))
        scores, order = ops.top_k(jnp.where(merged.valid, means.max(axis=1), 0), len(quads))
        valid = scores > 0
        quads = jnp.where(valid[:, None, None], quads[order], 0)
        return Detections(
            boxes=ops.clip_boxes(ops.enclosing_boxes(quads), size),
            scores=scores,
            labels=jnp.where(valid, means.argmax(axis=1)[order], 0),
            valid=valid,
            overflow=merged.overflow,
            quads=quads,
        )


PART = EAST
