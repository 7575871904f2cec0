"""RetinaNet (Lin et al., "Focal Loss for Dense Object Detection", 2017)."""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Real

from jaxdet import matching
from jaxdet.config.bounds import Natural, Positives, Share
from jaxdet.detectors import Losses
from jaxdet.detectors._anchored import Anchored, Level
from jaxdet.errors import UserError
from jaxdet.nn import Features, Mode, apply_shared
from jaxdet.nn.backbones.resnet import ResNet
from jaxdet.nn.features import widened
from jaxdet.nn.heads import AnchorStyle, Tower, anchors_over
from jaxdet.nn.levels import PRIOR_LOGIT, join_levels
from jaxdet.nn.necks.fpn import FPN
from jaxdet.structures import Batch, Detections, Objects


class RetinaNet(Anchored, kw_only=True):
    """A backbone, a pyramid, and two towers that classify and refine anchors at every level."""

    backbone: nn.Module = ResNet()
    neck: nn.Module = FPN()
    head_depth: Natural = 4
    head_norm: Literal["none", "group"] = "none"

    anchor_ratios: Positives = (0.5, 1.0, 2.0)
    anchor_style: AnchorStyle = "paper"
    negative_iou: Share = 0.4
    normalise_by: Literal["image", "batch"] = "image"  # whose positive anchors divide the losses

    def setup(self) -> None:
        if self.negative_iou > self.positive_iou:
            raise UserError(f"model.negative_iou is {self.negative_iou}; it cannot be above model.positive_iou")
        anchors = self.anchor_scales * len(self.anchor_ratios)
        self.classifier = Tower(anchors * self.num_classes, self.head_depth, self.head_norm, PRIOR_LOGIT)
        self.regressor = Tower(anchors * 4, self.head_depth, self.head_norm, full_precision=True)

    def __call__(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"], train: bool = False) -> list[Level]:
        mode = Mode(train, self.axis_name)
        x = Features.from_images(images, size, dtype=self.dtype, multiple=32)
        pyramid = self.neck(self.backbone(x, mode), mode)
        maps = list(pyramid.values())
        towers = zip(pyramid, apply_shared(self.classifier, maps), apply_shared(self.regressor, maps), strict=True)
        return [
            Level(
                logits.values.reshape(len(images), -1, self.num_classes),
                widened(deltas.values).reshape(len(images), -1, 4),
                *self._anchors(2**level, pyramid[level], x.size),
            )
            for level, logits, deltas in towers
        ]

    def loss(self, batch: Batch, step: Int[Array, ""] | int = 0) -> Losses:
        levels = self(batch.images, batch.valid_size, train=True)
        terms, positives = jax.vmap(self._image_loss)(levels, batch.objects)
        if self.normalise_by == "batch":
            return {name: (sums.sum(), positives.sum()) for name, sums in terms.items()}
        images = batch.image_valid.sum(dtype=jnp.float32)
        return {name: ((sums / jnp.maximum(positives, 1)).sum(), images) for name, sums in terms.items()}

    def detect(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"]) -> Detections:
        return jax.vmap(self.image_detections)(self(images, size), size)

    @nn.nowrap
    def _anchors(
        self, stride: int, features: Features, padded_size: Int[Array, "b 2"]
    ) -> tuple[Float[Array, "b n 4"], Bool[Array, "b n"]]:
        sizes = self.anchor_sides(stride)
        return anchors_over(
            features, stride, padded_size, sizes=sizes, ratios=self.anchor_ratios, style=self.anchor_style
        )

    @nn.nowrap
    def _image_loss(
        self, levels: list[Level], objects: Objects
    ) -> tuple[dict[str, Float[Array, ""]], Float[Array, ""]]:
        anchors, valid = join_levels([(level.anchors, level.valid) for level in levels], axis=0)
        matches = matching.match_by_threshold(
            anchors, objects, positive=self.positive_iou, negative=self.negative_iou, anchor_valid=valid
        )
        return self.matched_losses(levels, matches, objects)


PART = RetinaNet
