"""The convolution and dense layers, and sharing layers over a pyramid."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxdet.nn import lowering
from jaxdet.nn.convolution import convolve, convolve_on_accelerator
from jaxdet.nn.features import Features
from jaxdet.nn.grouped import convolve_groups
from jaxdet.nn.products import matmul
from jaxdet.nn.tiles import Tiles
from jaxdet.nn.windows import SAME_3X3, Padding, Pair, Window
from jaxdet.nn.winograd import winograd
from jaxdet.platforms import is_accelerator_target

Maps = TypeVar("Maps", Features, Tiles)
Initializer = Callable[..., Array]


class Conv(nn.Module):
    """Convolution, padded by half its window unless `padding` says otherwise. Computes in its input's type."""

    channels: int
    side: int | Pair = 3
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    padding: Padding = None
    use_bias: bool = True
    kernel_init: Initializer = nn.initializers.variance_scaling(2.0, "fan_out", "normal")
    bias_init: Initializer = nn.initializers.zeros_init()
    full_precision: bool = False  # for layers that output coordinates; a TPU otherwise multiplies float32 in bfloat16

    @nn.compact
    def __call__(self, x: Maps, gain: Float[Array, "k"] | None = None, offset: Float[Array, "k"] | None = None) -> Maps:
        """With `gain` and `offset`, returns `convolution * gain + offset`, folded into the kernel and the bias."""
        inputs, dtype = x.values.shape[-1], x.values.dtype
        if inputs % self.groups or self.channels % self.groups:
            raise ValueError(f"{inputs} inputs and {self.channels} outputs do not divide into {self.groups} groups")
        window: Window = Window.of(self.side, self.stride, self.dilation, self.padding)
        kernel = self.param("kernel", self.kernel_init, (*window.sides, inputs // self.groups, self.channels))
        bias = self.param("bias", self.bias_init, (self.channels,)) if self.use_bias else None
        if gain is not None and offset is not None:
            kernel, bias = kernel * gain, offset if bias is None else bias * gain + offset
        kernel, bias = jnp.asarray(kernel, dtype), None if bias is None else bias.astype(dtype)
        if isinstance(x, Tiles):
            y = self._on_tiles(x, kernel, window)
        elif window == SAME_3X3 and self.groups == 1 and (tile := _tile([x], self.channels)):
            (y,) = self._on_tiles(Tiles.join([x], tile), kernel, window).split()
        else:
            values = x.values if window == Window.of(1, self.stride) else x.get_convolution_input()
            if self.groups == 1 and is_accelerator_target():
                values = convolve_on_accelerator(values, kernel, bias, window, full_precision=self.full_precision)
                return Features(values, window.output_size(x.size))
            values = (convolve if self.groups == 1 else convolve_groups)(values, kernel, window)
            y = Features(values, window.output_size(x.size))
        return y if bias is None else y.map(lambda values: values + bias)

    @nn.nowrap
    def _on_tiles(self, x: Tiles, kernel: Array, window: Window) -> Tiles:
        if window not in (SAME_3X3, Window.of(1)) or self.groups != 1:
            raise ValueError("apply_shared takes only plain 1x1 and 3x3 convolutions")
        pointwise = window != SAME_3X3
        return x.replace(values=matmul(x.values, kernel[0, 0]) if pointwise else winograd(x.masked(), kernel, x.tiling))


class Dense(nn.Module):
    """A fully connected layer on the last axis. Computes in its input's type."""

    channels: int
    kernel_init: Initializer = nn.initializers.xavier_uniform()
    bias_init: Initializer = nn.initializers.zeros_init()

    @nn.compact
    def __call__(self, x: Float[Array, "*rows c"]) -> Float[Array, "*rows k"]:
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], self.channels))
        bias = self.param("bias", self.bias_init, (self.channels,))
        return matmul(x, jnp.asarray(kernel, x.dtype)) + bias.astype(x.dtype)


def _tile(maps: Sequence[Features], outputs: int) -> int | None:
    positions = sum(math.prod(each.values.shape[:3]) for each in maps)
    return lowering.winograd_tile(positions, maps[0].values.shape[-1], outputs)


def apply_shared(layers: Callable, levels: Sequence[Features]) -> list[Features]:
    """`[layers(level) for level in levels]`, in one pass where that is faster.

    `layers` may use `Conv` (1x1 or 3x3, stride 1), `GroupNorm` and `.map`.
    """
    if tile := _tile(levels, levels[0].values.shape[-1]):
        return layers(Tiles.join(levels, tile)).split()
    return [layers(level) for level in levels]
