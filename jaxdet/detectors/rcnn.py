"""R-CNN (Girshick et al., "Rich Feature Hierarchies for Accurate Object Detection and Semantic Segmentation", 2014)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Real

from jaxdet.config.bounds import Count, Natural, Share
from jaxdet.detectors._staged import Staged
from jaxdet.errors import UserError
from jaxdet.nn import Features, Mode
from jaxdet.nn.pooling import max_pool
from jaxdet.nn.regions.single import map_at, warp_regions
from jaxdet.nn.regions.svms import Verdicts
from jaxdet.ops.loops import most
from jaxdet.structures import Proposals

_CHUNK = 16  # crops at a time; 2,000 of them would need 26 GB for the first layer of VGG-16


class RCNN(Staged, kw_only=True):
    """Warps every proposal to a square, and runs the whole network on each."""

    crop_side: Count = 224
    context: Natural = 16  # pixels of the crop, on each edge, that lie outside the proposal
    least_iou: Share = 0.0

    def shared(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"]) -> Features:
        return Features.from_images(images, size, dtype=self.dtype)

    def pool5(self, shared: Features, proposals: Proposals, mode: Mode) -> Float[Array, "b r d"]:
        if 2 * self.context >= self.crop_side:
            raise UserError(f"model.context is {self.context}; it must be under half of model.crop_side")
        crops = warp_regions(shared, proposals, side=self.crop_side, context=self.context)
        conv5 = map_at(self.level, self.backbone(crops, mode), crops)
        return max_pool(conv5, 2, 2, padding=(0, 1)).values.reshape(*proposals.valid.shape, -1)

    def judge(self, shared: Features, proposals: Proposals) -> Verdicts:
        """In chunks of one image's proposals, passing over those that are all padding."""
        if self.is_initializing():
            return super().judge(shared, proposals)
        module, variables = self.unbind()
        # The linear models alone learn from this pass, so nothing else of it need be kept for the gradient.
        fixed = jax.lax.stop_gradient(variables)
        variables = {**fixed, "params": {**fixed["params"], "linear": variables["params"]["linear"]}}
        images, count = proposals.valid.shape
        each = -(-count // _CHUNK)

        def chunked(rows: Array) -> Array:
            padded = jnp.pad(rows, [(0, 0), (0, -count % _CHUNK)] + [(0, 0)] * (rows.ndim - 2))
            return padded.reshape(images * each, 1, _CHUNK, *rows.shape[2:])

        def judged(row: Array, chunk: Proposals) -> Verdicts:
            image = jax.tree.map(lambda values: values[row, None], shared)
            return module.apply(variables, image, chunk, method=Staged.judge, mutable=["batch_stats"])[0]

        def skipped(row: Array, chunk: Proposals) -> Verdicts:
            return Verdicts(jnp.zeros((1, _CHUNK, self.num_classes)), jnp.zeros((1, _CHUNK, 4, self.num_classes)))

        chunks = jnp.arange(images).repeat(each), jax.tree.map(chunked, proposals)
        found = jax.lax.map(lambda given: jax.lax.cond(most(given[1].valid), judged, skipped, *given), chunks)
        return Verdicts(*(rows.reshape(images, -1, *rows.shape[3:])[:, :count] for rows in found))


PART = RCNN
