"""Normalised layers that pass over their maps as seldom as they can, for networks that memory limits on a CPU.

They have the variables and the results of `BatchNorm` and `ConvNorm`, and on other devices they are those layers.
"""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdet.nn.blocks import ConvNorm
from jaxdet.nn.features import Features, area, widened
from jaxdet.nn.grouped import depthwise
from jaxdet.nn.layers import Conv
from jaxdet.nn.lowering import stored
from jaxdet.nn.norms import Activation, Affine, BatchNorm, Mode
from jaxdet.nn.products import matmul, weight_gradient
from jaxdet.nn.windows import Window
from jaxdet.platforms import is_cpu_target

_POSITIONS_PER_INPUT = 64  # below this, a covariance costs more than the passes that it saves
_POSITIONS_PER_OUTPUT = 16  # below this, so does a kernel for each image


@jax.custom_jvp
def kept(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """As `stored`, but the gradient stays free to fuse with its uses."""
    return stored(values)


kept.defjvp(lambda primals, tangents: (kept(*primals), tangents[0]))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def activated(
    activation: Activation, values: Float[Array, "b h w c"], gain: Float[Array, "c"], offset: Float[Array, "c"]
) -> Float[Array, "b h w c"]:
    """`activation(values * gain + offset)`. Its gradient writes one map, in the loop that computes the incoming one."""
    scaled = values * gain + offset
    return activation(scaled) if activation else scaled


def _activated_forward(activation: Activation, values: Array, *terms: Array) -> tuple[Array, tuple[Array, ...]]:
    arrays = stored(values), *terms
    return activated(activation, *arrays), arrays


@partial(jax.jit, static_argnums=0)
def _activated_backward(activation: Activation, saved: tuple[Array, Array, Array], dy: Array) -> tuple[Array, ...]:
    values, gain, offset = saved
    values = stored(values)  # or XLA would recognise the forward pass's activation, and hold its parts until now
    dy = stored(jax.vjp(activation, values * gain + offset)[1](dy)[0] if activation else dy)
    rows = dy.reshape(-1, len(gain))
    return dy * gain, (rows * values.reshape(rows.shape)).sum(0), rows.sum(0)


activated.defvjp(_activated_forward, _activated_backward)


class LeanNorm(BatchNorm):
    """`BatchNorm` that writes only the centred map, in the loop that computes its input, and works from that."""

    @nn.compact
    def __call__(self, x: Features, mode: Mode, activation: Activation = None, affine: Affine = None) -> Features:
        if not is_cpu_target() or affine:
            return super().__call__(x, mode, activation, affine)
        values, centre = widened(x.values), jnp.zeros(())

        def moments(mean: Array) -> tuple[Array, Array]:
            nonlocal values, centre
            values, centre = kept(x.replace(values=values - mean).masked()), mean
            rows = values.reshape(-1, len(mean))
            return rows.sum(0), jnp.square(rows).sum(0)

        gain, offset = self.terms(values.shape[-1], x.size, mode, moments)
        return x.replace(values=activated(activation, values, gain, offset + centre * gain).astype(x.values.dtype))


class LeanConvNorm(ConvNorm):
    """`ConvNorm` of `x` times any `gates`. A 1x1 layer moves work from its wide side to its kernel or narrow side."""

    @nn.compact
    def __call__(self, x: Features, mode: Mode, gates: Float[Array, "b 1 1 c"] | None = None) -> Features:  # type: ignore[override]
        gated = x if gates is None else x.replace(values=x.values * gates)
        if not is_cpu_target() or self.is_initializing() or x.values.dtype != widened(x.values).dtype:
            return super().__call__(gated, mode)
        (batch, height, width, inputs), kernel = x.values.shape, jnp.asarray(self.variables["params"]["conv"]["kernel"])
        window = Window.of(self.side, self.stride, self.dilation, self.padding)
        is_product = window == Window.of(1) and self.groups == 1
        norm = LeanNorm(self.frozen, self.epsilon, self.momentum, name="norm")

        if is_product and inputs < self.channels and batch * height * width >= _POSITIONS_PER_INPUT * inputs:
            gain, offset = norm.terms(self.channels, x.size, mode, partial(_moments_after, gated, kernel[0, 0]))
            y = matmul(gated.values, stored(kernel[0, 0] * gain))
            return x.replace(values=activated(self.activation, y, jnp.ones_like(gain), offset))
        if is_product and gates is not None and height * width >= _POSITIONS_PER_OUTPUT * self.channels:
            y = jax.vmap(matmul)(x.values, stored(gates[:, 0, 0, :, None] * kernel[0, 0]))
        elif self.groups == inputs == self.channels:
            y = depthwise(gated.masked(), kernel.reshape(-1, inputs), window, True)
        else:
            geometry = self.side, self.stride, self.dilation, self.groups, self.padding
            y = Conv(self.channels, *geometry, use_bias=False, name="conv")(gated).values
        return norm(Features(y, window.output_size(x.size)), mode, self.activation)


def _moments_after(
    x: Features, kernel: Float[Array, "c k"], centre: Float[Array, "k"]
) -> tuple[Float[Array, "k"], Float[Array, "k"]]:
    """The sums of `x @ kernel - centre` and of its squares, from the mean and the covariance of `x` alone."""
    count = area(x.size).sum()
    mean = x.masked().reshape(-1, len(kernel)).sum(0) / jnp.maximum(count, 1)
    rows = stored(x.map(lambda values: values - jax.lax.stop_gradient(mean)).masked()).reshape(-1, len(kernel))
    shift = mean @ kernel - centre
    return count * shift, (kernel * (_gram(rows) @ kernel)).sum(0) + count * shift**2


@jax.custom_vjp
def _gram(rows: Float[Array, "n c"]) -> Float[Array, "c c"]:
    return weight_gradient(rows, rows)


_gram.defvjp(lambda rows: (_gram(rows), rows), lambda rows, change: (rows @ (change + change.T),))
