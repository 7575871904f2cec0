"""What the detectors that are given their proposals share: R-CNN, SPP-net and Fast R-CNN."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Key, Real

from jaxdet.config.bounds import Count, Share
from jaxdet.detectors import Detector
from jaxdet.errors import UserError
from jaxdet.nn import regions
from jaxdet.nn.backbones.vgg import VGG
from jaxdet.nn.dropout import Rate
from jaxdet.structures import Batch, Detections, Proposals


class OnProposals(Detector, kw_only=True):
    """A detector whose `__call__` takes `proposals`, and returns `scores` and `deltas` for each of them."""

    backbone: nn.Module = VGG()
    level: Count = 4  # of the backbone's map that is read, whose stride is 2 ** level
    head_channels: Count = 4096
    head_dropout: Rate = 0.5

    samples: Count = 64  # regions of each image that train the network
    positive_fraction: Share = 0.25
    positive_iou: Share = 0.5
    least_iou: Share = 0.1  # of a negative

    score_threshold: Share = 0.05
    nms_iou: Share = 0.3
    max_detections: Count = 100

    def __call__(
        self,
        images: Real[Array, "b h w 3"],
        size: Int[Array, "b 2"],
        train: bool = False,
        proposals: Proposals | None = None,
    ) -> Any:
        raise NotImplementedError

    def detect(
        self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"], proposals: Proposals | None = None
    ) -> Detections:
        proposals = _required(proposals)
        found = self(images, size, proposals=proposals)
        select = partial(
            regions.select_regions,
            score_threshold=self.score_threshold,
            iou_threshold=self.nms_iou,
            max_detections=self.max_detections,
        )
        return jax.vmap(select)(found.scores, found.deltas, proposals, size)

    @nn.nowrap
    def _sample(self, keys: Key[Array, "b"], batch: Batch) -> regions.Samples:
        if self.least_iou >= self.positive_iou:
            raise UserError(f"model.least_iou is {self.least_iou}; it must be under model.positive_iou")
        sample = partial(
            regions.sample_boxes,
            count=self.samples,
            positive_fraction=self.positive_fraction,
            positive_iou=self.positive_iou,
            negative_iou=self.positive_iou,
            least_iou=self.least_iou,
        )
        return jax.vmap(sample)(keys, candidates(batch), batch.objects)


def candidates(batch: Batch) -> Proposals:
    """The boxes that training draws from: the proposals and the objects' own. A filler image has none."""
    both = regions.with_objects(_required(batch.proposals), batch.objects)
    return Proposals(both.boxes, both.valid & batch.image_valid[:, None])


def whole_images(size: Int[Array, "b 2"]) -> Proposals:
    """One proposal for each image, to make the variables with."""
    boxes = jnp.concatenate([jnp.zeros_like(size), size[:, ::-1]], axis=1).astype(jnp.float32)
    return Proposals(boxes[:, None], jnp.ones((len(size), 1), bool))


def _required(proposals: Proposals | None) -> Proposals:
    if proposals is None:
        raise UserError('this detector needs proposals; set proposals.source to "selective_search" or to a file')
    return proposals
