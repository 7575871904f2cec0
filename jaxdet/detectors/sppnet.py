"""SPP-net (He et al., "Spatial Pyramid Pooling in Deep Convolutional Networks for Visual Recognition", 2014)."""

import flax.linen as nn
import jax
from jaxtyping import Array, Float, Int, Real

from jaxdet.config.bounds import Counts
from jaxdet.detectors import Group
from jaxdet.detectors._staged import Staged
from jaxdet.nn import Features, Mode
from jaxdet.nn.backbones.vgg import VGG
from jaxdet.nn.regions.single import map_at, pool_pyramid
from jaxdet.structures import Proposals


class SPPNet(Staged, kw_only=True):
    """Runs frozen convolutions once over the image, and pools every proposal from their map, in a pyramid of grids."""

    backbone: nn.Module = VGG(frozen_stages=5)
    pyramid: Counts = (1, 2, 3, 6)  # the grids' sides

    def shared(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"]) -> Features:
        x = Features.from_images(images, size, dtype=self.dtype)
        return jax.lax.stop_gradient(map_at(self.level, self.backbone(x, Mode()), x))

    def pool5(self, shared: Features, proposals: Proposals, mode: Mode) -> Float[Array, "b r d"]:
        return jax.lax.collapse(pool_pyramid(shared, self.level, proposals, sides=self.pyramid), 2)

    @nn.nowrap
    def parameter_group(self, path: str) -> Group:
        return "frozen" if path.startswith("backbone/") else "head"


PART = SPPNet
