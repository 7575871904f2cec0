"""Fast R-CNN (Girshick, "Fast R-CNN", 2015)."""

import jax.numpy as jnp
from jaxtyping import Array, Int, Key, Real

from jaxdet.config.bounds import Count
from jaxdet.detectors import Losses
from jaxdet.detectors._proposed import OnProposals, whole_images
from jaxdet.nn import Features, Mode, regions
from jaxdet.nn.dropout import split_keys
from jaxdet.nn.regions.single import map_at
from jaxdet.structures import Batch, Proposals


class FastRCNN(OnProposals, kw_only=True):
    """Pools every proposal from one map of the image. One loss, for classes and boxes, trains the whole network."""

    pool_size: Count = 7

    class_parameters = tuple(
        f"predictor/{name}/{leaf}" for name in ("classes", "deltas") for leaf in ("kernel", "bias")
    )

    def setup(self) -> None:
        self.head = regions.BoxHead(self.head_channels, dropout=self.head_dropout)
        self.predictor = regions.BoxPredictor(self.num_classes)

    def __call__(
        self,
        images: Real[Array, "b h w 3"],
        size: Int[Array, "b 2"],
        train: bool = False,
        proposals: Proposals | None = None,
        dropout_keys: Key[Array, "b"] | None = None,
    ) -> regions.RegionOutputs:
        mode, proposals = Mode(train, self.axis_name), proposals or whole_images(size)
        x = Features.from_images(images, size, dtype=self.dtype)
        conv5 = {self.level: map_at(self.level, self.backbone(x, mode), x)}
        pooled = regions.pool_regions(conv5, proposals.boxes, proposals.valid, side=self.pool_size, method="max")
        return self.predictor(self.head(pooled, proposals.valid, mode, dropout_keys))

    def loss(self, batch: Batch, step: Int[Array, ""] | int = 0) -> Losses:
        sampling_keys, dropout_keys = split_keys(batch.key, 2)
        samples, size = self._sample(sampling_keys, batch), batch.valid_size
        found = self(batch.images, size, True, Proposals(samples.boxes, samples.valid), dropout_keys)
        count = samples.valid.sum(dtype=jnp.float32)
        return {name: (each.sum(), count) for name, each in regions.region_losses(found, samples, beta=1.0).items()}


PART = FastRCNN
