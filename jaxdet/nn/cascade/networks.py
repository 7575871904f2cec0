"""P-Net, R-Net and O-Net, which judge square windows of 12, 24 and 48 pixels."""

from functools import reduce
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdet.nn.convolution import convolve
from jaxdet.nn.features import Features, widened
from jaxdet.nn.layers import Dense
from jaxdet.nn.pooling import max_pool
from jaxdet.nn.windows import Window
from jaxdet.platforms import is_cpu_target

LANDMARKS = 5

_SLOPE = nn.initializers.constant(0.25)


class Layout(NamedTuple):
    """A network's shape. No layer pads its input."""

    side: int  # of a window, in pixels
    layers: tuple[tuple[int, int, int], ...]  # channels, the kernel's side, and the side of the pooling after it or 0
    hidden: int  # units of the dense layer; with 0 the network slides over larger inputs

    def scaled(self, width: float) -> "Layout":
        """With `width` times the channels."""
        layers = tuple((max(round(channels * width), 1), *rest) for channels, *rest in self.layers)
        return Layout(self.side, layers, max(round(self.hidden * width), 1))  # type: ignore[arg-type]


P_NET = Layout(12, ((10, 3, 2), (16, 3, 0), (32, 3, 0)), 0)
R_NET = Layout(24, ((28, 3, 3), (48, 3, 3), (64, 2, 0)), 128)
O_NET = Layout(48, ((32, 3, 3), (64, 3, 3), (64, 3, 2), (128, 2, 0)), 256)


class Verdict(NamedTuple):
    """What a network says of some windows."""

    logits: Float[Array, "*n classes"]  # of a softmax in which the background's is 0
    shifts: Float[Array, "*n 4"]
    points: Float[Array, "*n landmarks 2"]

    @property
    def log_probabilities(self) -> Float[Array, "*n _"]:
        """Of the background, and then of each class."""
        return jax.nn.log_softmax(jnp.concatenate([jnp.zeros_like(self.logits[..., :1]), self.logits], axis=-1))

    @property
    def probabilities(self) -> Float[Array, "*n classes"]:
        return nn.sigmoid(self.logits) if self.logits.shape[-1] == 1 else jnp.exp(self.log_probabilities[..., 1:])


class Stage(nn.Module):
    """One network. It gives a row for each crop, or if it slides, for each crop's windows at stride 2, row by row."""

    layout: Layout
    classes: int
    dtype: Any

    @nn.compact
    def __call__(self, crops: Float[Array, "n side side 3"]) -> Verdict:
        x = ((crops - 127.5) / 128).astype(self.dtype)
        for number, layer in enumerate(self.layout.layers, 1):
            x = Layer(*layer, name=f"conv{number}")(x)
        if self.layout.hidden:
            x = Dense(self.layout.hidden, nn.initializers.he_normal(), name="dense")(x.reshape(len(x), -1))
            x = _prelu(x, self.param("slope", _SLOPE, x.shape[-1:]))

        def head(outputs: int, start: float, name: str) -> Array:
            layer = Dense(outputs, nn.initializers.normal(0.01), nn.initializers.constant(start), name=name)
            return widened(layer(x.reshape(-1, x.shape[-1])))

        points = head(2 * LANDMARKS, 0.5, "points").reshape(-1, LANDMARKS, 2)
        return Verdict(head(self.classes, 0.0, "classes"), head(4, 0.0, "shifts"), points)


class Layer(nn.Module):
    """A convolution, a PReLU, and perhaps max pooling at stride 2, which rounds the size up as Caffe does."""

    channels: int
    side: int
    pooling: int

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"]) -> Float[Array, "n rows columns k"]:
        shape = self.side, self.side, x.shape[-1], self.channels
        kernel = self.param("kernel", nn.initializers.he_normal(), shape).astype(x.dtype)
        bias = self.param("bias", nn.initializers.zeros_init(), (self.channels,)).astype(x.dtype)
        slope = self.param("slope", _SLOPE, (self.channels,))
        spare = (x.shape[1] - self.side + 1 - self.pooling) % 2
        if is_cpu_target() and self.pooling == 2 and self.channels < 16 and not spare:
            # So few channels leave a CPU's vectors half empty. One wider layer gives all four positions of a pool.
            moved = [jnp.pad(kernel, ((i, 1 - i), (j, 1 - j), (0, 0), (0, 0))) for i in (0, 1) for j in (0, 1)]
            pools = convolve(x, jnp.concatenate(moved, axis=-1), Window.of(self.side + 1, 2, padding=0))
            return reduce(jnp.maximum, (_prelu(each + bias, slope) for each in jnp.split(pools, 4, axis=-1)))
        x = _prelu(convolve(x, kernel, Window.of(self.side, padding=0)) + bias, slope)
        return max_pool(Features.whole(x), self.pooling, 2, (0, spare)).values if self.pooling else x


def _prelu(x: Float[Array, "*rows c"], slope: Float[Array, "c"]) -> Float[Array, "*rows c"]:
    return jnp.where(x > 0, x, x * slope.astype(x.dtype))
