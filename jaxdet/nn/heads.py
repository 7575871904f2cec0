"""Heads that predict at every position of a pyramid, and the anchors there."""

from collections.abc import Sequence
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdet import ops
from jaxdet.nn.activations import relu
from jaxdet.nn.features import Features
from jaxdet.nn.layers import Conv, Maps
from jaxdet.nn.norms import GroupNorm

AnchorStyle = Literal["paper", "torchvision"]


class Tower(nn.Module):
    """`depth` 3x3 layers with ReLUs, then a 3x3 layer with `outputs` channels whose biases start at `bias`."""

    outputs: int
    depth: int = 4
    norm: Literal["none", "group"] = "none"
    bias: float = 0.0
    biased: bool = False  # keeps the hidden layers' biases before group norm, as FCOS does
    full_precision: bool = False  # of the last layer, if it outputs coordinates

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        channels, init = x.values.shape[-1], nn.initializers.normal(0.01)
        use_bias = self.biased or self.norm == "none"
        for layer in range(self.depth):
            x = Conv(channels, use_bias=use_bias, kernel_init=init, name=f"conv{layer}")(x)
            if self.norm == "group":
                x = GroupNorm(name=f"norm{layer}")(x)
            x = x.map(relu)
        bias_init, precise = nn.initializers.constant(self.bias), self.full_precision
        return Conv(self.outputs, kernel_init=init, bias_init=bias_init, full_precision=precise, name="output")(x)


def anchors_over(
    features: Features,
    stride: int,
    padded_size: Int[Array, "b 2"],
    *,
    sizes: Sequence[float | int],
    ratios: Sequence[float | int],
    style: AnchorStyle,
) -> tuple[Float[Array, "b n 4"], Bool[Array, "b n"]]:
    """The anchors of one map, in the order of a head's outputs, and which of them are not on the canvas's padding."""
    sides, aspects, (_, height, width, _) = jnp.array(sizes), jnp.array(ratios), features.values.shape
    if style == "paper":
        cell, offset, strides = ops.cell_anchors(sides, aspects), 0.5, jnp.full_like(padded_size, stride)
    else:  # torchvision rounds sizes and corners, and takes the stride from the padded image
        cell, offset = jnp.round(ops.cell_anchors(jnp.floor(sides), aspects)), 0.0
        strides = padded_size // jnp.maximum(features.size, 1)
    anchors = jax.vmap(lambda each: ops.grid_anchors(cell, (height, width), stride=each, offset=offset))(strides)
    return anchors, jnp.repeat(features.mask.reshape(len(anchors), -1), len(cell), axis=1)
