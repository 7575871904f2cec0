"""What RetinaNet and EfficientDet share: anchors over a pyramid, scored by sigmoids and refined by deltas."""

from typing import ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdet import losses, matching, ops
from jaxdet.config.bounds import Count, NotNegative, Positive, Share
from jaxdet.detectors._base import Detector
from jaxdet.losses.regression import BoxLoss, box_loss_of
from jaxdet.nn.levels import best_of_each_level, join_levels, sum_focal_loss
from jaxdet.structures import Detections, Objects


class Level(NamedTuple):
    """The anchors of one pyramid level, or of several, and the predictions for them."""

    logits: Float[Array, "*b n classes"]  # in the activations' type
    deltas: Float[Array, "*b n 4"]
    anchors: Float[Array, "*b n 4"]
    valid: Bool[Array, "*b n"]  # False on the canvas's padding


class Anchored(Detector, kw_only=True):
    """The losses and the decoding of one image. A family adds its network, its anchors' shapes and its matching."""

    anchor_size: Positive = 4.0  # the smallest anchor's side, in strides
    anchor_scales: Count = 3  # in each octave

    positive_iou: Share = 0.5
    focal_alpha: Share = 0.25
    focal_gamma: NotNegative = 2.0
    box_loss: Literal["smooth_l1", "l1", "giou"] | BoxLoss = "smooth_l1"
    box_weight: NotNegative = 1.0

    score_threshold: Share = 0.05
    candidates: Count = 1000
    nms_iou: Share = 0.5
    max_detections: Count = 100

    room_per_object: ClassVar[dict[str, int]] = {"candidates": 20}
    smooth_l1_beta: ClassVar[float] = 1 / 9
    class_parameters = ("classifier/output/kernel", "classifier/output/bias")

    @nn.nowrap
    def anchor_sides(self, stride: int) -> list[float]:
        """The sides of one level's square anchors."""
        return [self.anchor_size * stride * 2 ** (i / self.anchor_scales) for i in range(self.anchor_scales)]

    @nn.nowrap
    def matched_losses(
        self, levels: list[Level], matches: matching.Matches, objects: Objects
    ) -> tuple[dict[str, Float[Array, ""]], Float[Array, ""]]:
        """The sum of each loss, and the number of positive anchors."""
        found, targets = join_levels(levels, axis=0), matching.gather_targets(matches, objects)

        logits, included = [level.logits for level in levels], matches.positive | matches.negative
        focal = sum_focal_loss(logits, targets.labels, included, alpha=self.focal_alpha, gamma=self.focal_gamma)

        boxes = jnp.where(matches.positive[:, None], targets.boxes, found.anchors)
        if self.box_loss in ("smooth_l1", "l1"):
            beta = self.smooth_l1_beta if self.box_loss == "smooth_l1" else 0.0
            misfit = losses.smooth_l1_loss(found.deltas, ops.encode_boxes(boxes, found.anchors), beta=beta).sum(axis=1)
        else:
            misfit = box_loss_of(self.box_loss)(ops.decode_boxes(found.deltas, found.anchors), boxes)

        terms = {
            "classification": focal,
            "box": self.box_weight * misfit.sum(where=matches.positive),
        }
        return terms, matches.positive.sum(dtype=jnp.float32)

    @nn.nowrap
    def image_detections(self, levels: list[Level], size: Int[Array, "2"]) -> Detections:
        """The best `candidates` of each of `levels`, decoded and suppressed."""
        masked = [jnp.where(level.valid[:, None], level.logits, -jnp.inf) for level in levels]
        best, logits, labels = best_of_each_level(levels, masked, self.candidates)
        return ops.select_detections(
            ops.clip_boxes(ops.decode_boxes(best.deltas, best.anchors), size),
            jax.nn.sigmoid(logits),
            labels=labels,
            score_threshold=self.score_threshold,
            iou_threshold=self.nms_iou,
            max_detections=self.max_detections,
        )
