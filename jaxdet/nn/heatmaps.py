"""The heads and the loss that detectors of points share."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdet import losses, matching, ops
from jaxdet.errors import UserError
from jaxdet.nn.activations import relu
from jaxdet.nn.backbones.hourglass import Hourglass
from jaxdet.nn.features import Features, inside, widened
from jaxdet.nn.layers import Conv
from jaxdet.nn.norms import Mode
from jaxdet.structures import Objects

PEAK_PRIOR = math.log(0.1 / 0.9)  # the papers start every cell's score at 0.1


class PointHead(nn.Module):
    """A hidden layer of `channels`, then a 1x1 layer with `outputs` channels whose biases start at `bias`."""

    outputs: int
    channels: int
    side: int = 3
    bias: float = 0.0

    @nn.compact
    def __call__(self, x: Features) -> Float[Array, "b h w outputs"]:
        x = Conv(self.channels, self.side, kernel_init=nn.initializers.lecun_normal(), name="hidden")(x).map(relu)
        weights, bias = nn.initializers.normal(0.01), nn.initializers.constant(self.bias)
        # In 16 bits, neighbouring logits would often tie, and one object would give two peaks.
        output = Conv(self.outputs, 1, kernel_init=weights, bias_init=bias, full_precision=True, name="output")
        return output(x.map(widened)).values


def heatmap_loss(
    logits: Float[Array, "h w classes"],
    targets: Float[Array, "h w classes"],
    map_size: Int[Array, "2"],
    objects: Objects,
    stride: int,
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """One image's focal loss, and its number of peaks. The padding has no part, and an ignore region only its peaks."""
    height, width, _ = logits.shape
    cells = ops.grid_anchors(stride * jnp.array([[-0.5, -0.5, 0.5, 0.5]]), (height, width), stride=jnp.array(stride))
    ignored = matching.on_ignore_region(cells, objects).reshape(height, width, 1)
    on_image = inside(map_size[None], height, width)[0, :, :, None]
    peaks = (targets == 1) & on_image
    focal = losses.heatmap_focal_loss(logits, targets)
    return focal.sum(where=peaks | (on_image & ~ignored)), peaks.sum(dtype=jnp.float32)


def point_maps(backbone: nn.Module, neck: nn.Module | None, x: Features, mode: Mode) -> tuple[list[Features], int]:
    """The maps that get heads, and their stride: a neck's finest level, or with no neck each of an hourglass's stacks.

    Detections come from the last map. The others only add to the loss.
    """
    if neck is not None:
        pyramid = neck(backbone(x, mode), mode)
        return [pyramid[min(pyramid)]], 2 ** min(pyramid)
    if not isinstance(backbone, Hourglass):
        raise UserError("model.neck is None, which only the hourglass backbone allows; give this backbone a neck")
    return backbone.each_stack(x, mode), backbone.stride
