"""Mask R-CNN (He et al., "Mask R-CNN", 2017)."""

from dataclasses import replace
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key, Real

from jaxdet.config.bounds import Count, Natural
from jaxdet.detectors import Losses
from jaxdet.detectors._two_stage import Outputs, averaged
from jaxdet.detectors.faster_rcnn import FasterRCNN
from jaxdet.errors import UserError
from jaxdet.nn import Mode
from jaxdet.nn.regions import Pyramid, Samples
from jaxdet.nn.regions.masks import MaskHead, mask_loss
from jaxdet.structures import Batch, Detections


class MaskRCNN(FasterRCNN, kw_only=True):
    """Faster R-CNN with a third branch, which gives each object a mask over its box."""

    mask_pool_size: Count = 14  # the masks have twice this side
    mask_channels: Count = 256
    mask_depth: Natural = 4

    class_parameters: ClassVar[tuple[str, ...]] = (
        *FasterRCNN.class_parameters,
        "mask_head/classes/kernel",
        "mask_head/classes/bias",
    )

    def setup(self) -> None:
        super().setup()
        self.mask_head = MaskHead(self.num_classes, self.mask_channels, self.mask_depth, self.head_norm == "batch")

    @property
    def mask_side(self) -> int:
        # A positive region may hold only half of its object, so the labels are twice as fine as the predictions.
        return 4 * self.mask_pool_size

    def __call__(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"], train: bool = False) -> Outputs:
        found = super().__call__(images, size, train)
        if self.is_initializing():  # masks follow the choice of detections, so they are not among the raw outputs
            boxes, valid = found.proposals.boxes, found.proposals.valid
            self._mask_logits(found.maps, boxes, jnp.zeros(valid.shape, int), valid, Mode())
        return found

    def second_losses(self, maps: Pyramid, samples: Samples, batch: Batch, keys: Key[Array, "b"]) -> Losses:
        if batch.objects.masks is None:
            raise UserError(f"Mask R-CNN trains on `Objects.masks`; give them, best with a side of {self.mask_side}")
        losses = super().second_losses(maps, samples, batch, keys)
        most = max(int(self.samples * self.positive_fraction), 1)
        first = jax.tree.map(lambda values: values[:, :most], samples)  # these hold all the positives
        wanted = first.positive
        if batch.objects.has_mask is not None:
            wanted &= jnp.take_along_axis(batch.objects.has_mask, first.object, axis=1)
        logits = self._mask_logits(maps, first.boxes, first.labels, wanted, Mode(True, self.axis_name))
        return losses | averaged({"mask": jax.vmap(mask_loss)(logits, first, wanted, batch.objects)}, wanted)

    def detections(self, found: Outputs, size: Int[Array, "b 2"]) -> Detections:
        kept = super().detections(found, size)
        logits = self._mask_logits(found.maps, kept.boxes, kept.labels, kept.valid, Mode())
        return replace(kept, masks=jnp.where(kept.valid[..., None, None], jax.nn.sigmoid(logits), 0))

    def _mask_logits(
        self,
        maps: Pyramid,
        boxes: Float[Array, "b r 4"],
        labels: Int[Array, "b r"],
        valid: Bool[Array, "b r"],
        mode: Mode,
    ) -> Float[Array, "b r m m"]:
        return self.mask_head(self.pooled(maps, boxes, valid, self.mask_pool_size), labels, valid, mode)


PART = MaskRCNN
