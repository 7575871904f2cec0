"""EfficientDet (Tan, Pang and Le, "EfficientDet: Scalable and Efficient Object Detection", 2020)."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from jaxdet import matching, ops
from jaxdet.config.bounds import Count, Natural, NotNegative, Positives, Share
from jaxdet.detectors import Losses
from jaxdet.detectors._anchored import Anchored, Level
from jaxdet.errors import UserError
from jaxdet.nn import Features, Mode
from jaxdet.nn.backbones.efficientnet import EfficientNet
from jaxdet.nn.dropout import Keys, Rate
from jaxdet.nn.levels import PRIOR_LOGIT, join_levels
from jaxdet.nn.necks.bifpn import BiFPN
from jaxdet.nn.separable import SeparableTower
from jaxdet.structures import Batch, Detections, Objects


class EfficientDet(Anchored, kw_only=True):
    """RetinaNet's method on a light network: EfficientNet, a BiFPN and two towers of separable layers."""

    backbone: nn.Module = EfficientNet()
    neck: nn.Module = BiFPN()
    head_depth: Natural = 3
    head_biased: bool = False  # keeps the biases before batch norm, as the authors' code does
    head_norm_momentum: Share = 0.9
    stochastic_depth: Rate = 0.0  # the chance that training skips the backbone's last blocks
    pad_to_square: bool = False  # the network sees the mean colour beside or below each image

    anchor_widths: Positives = (1.0, 1.4, 0.7)  # of each shape, as multiples of the anchor's side
    anchor_heights: Positives = (1.0, 0.7, 1.4)

    focal_gamma: NotNegative = 1.5
    box_weight: NotNegative = 1.25  # the authors' 50 times Huber's loss, averaged over the four deltas
    score_threshold: Share = 0.0
    candidates: Count = 5000  # over all levels

    smooth_l1_beta: ClassVar[float] = 0.1

    def setup(self) -> None:
        if len(self.anchor_widths) != len(self.anchor_heights):
            raise UserError("model.anchor_widths and model.anchor_heights need one number each for every shape")
        if self.stochastic_depth and not isinstance(self.backbone, EfficientNet):
            raise UserError("model.stochastic_depth works only with an EfficientNet; set it to 0")
        anchors = self.anchor_scales * len(self.anchor_widths)
        layers = self.head_depth, self.head_biased, self.head_norm_momentum
        self.classifier = SeparableTower(anchors * self.num_classes, *layers, PRIOR_LOGIT)
        self.regressor = SeparableTower(anchors * 4, *layers)

    def __call__(
        self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"], train: bool = False, keys: Keys = None
    ) -> Level:
        """The predictions of all levels together. Stochastic depth draws from `keys`."""
        mode, x = Mode(train, self.axis_name), Features.from_images(images, size, dtype=self.dtype, multiple=32)
        x = _squared(x) if self.pad_to_square else x
        skipping = (keys, self.stochastic_depth) if self.stochastic_depth else ()
        pyramid = self.neck(self.backbone(x, mode, *skipping), mode)
        return Level(
            self.classifier(pyramid, mode).reshape(len(images), -1, self.num_classes),
            self.regressor(pyramid, mode).reshape(len(images), -1, 4).astype(jnp.float32),
            *join_levels([self._anchors(2**level, features) for level, features in pyramid.items()]),
        )

    def loss(self, batch: Batch, step: Int[Array, ""] | int = 0) -> Losses:
        found = self(batch.images, batch.valid_size, train=True, keys=batch.key)
        terms, positives = jax.vmap(self._image_loss)(found, batch.objects)
        # The authors count one more positive anchor in each batch. The trainer adds up the devices' counts.
        count = positives.sum() + 1 / (jax.lax.axis_size(self.axis_name) if self.axis_name else 1)
        return {name: (sums.sum(), count) for name, sums in terms.items()}

    def detect(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"]) -> Detections:
        return jax.vmap(self.image_detections)([self(images, size)], size)

    @nn.nowrap
    def _anchors(self, stride: int, features: Features) -> tuple[Float[Array, "b n 4"], Bool[Array, "b n"]]:
        shapes = np.transpose([self.anchor_widths, self.anchor_heights])
        half = np.multiply.outer(self.anchor_sides(stride), shapes).reshape(-1, 2) / 2
        batch, height, width, _ = features.values.shape
        anchors = ops.grid_anchors(jnp.hstack([-half, half]), (height, width), stride=jnp.float32(stride))
        valid = jnp.repeat(features.mask.reshape(batch, -1), len(half), axis=1)
        return jnp.broadcast_to(anchors, (*valid.shape, 4)), valid

    @nn.nowrap
    def _image_loss(self, found: Level, objects: Objects) -> tuple[dict[str, Float[Array, ""]], Float[Array, ""]]:
        matches = matching.match_multibox(
            found.anchors, objects, positive=self.positive_iou, distinct=False, anchor_valid=found.valid
        )
        return self.matched_losses([found], matches, objects)


def _squared(x: Features) -> Features:
    """Each image in the top left of a square of zeros, which count as part of it."""
    _, height, width, _ = x.values.shape
    values = jnp.pad(x.values, ((0, 0), (0, max(width - height, 0)), (0, max(height - width, 0)), (0, 0)))
    return Features(values, jnp.maximum(x.size, x.size[:, ::-1]))


PART = EfficientDet
