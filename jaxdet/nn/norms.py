"""Normalisation layers. Their statistics are float32 and leave the padding out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdet.errors import UserError
from jaxdet.nn.activations import relu
from jaxdet.nn.batch_statistics import (
    Activation,
    Affine,
    BatchStatistics,
    NormOptions,
    apply_affine,
    compute_statistics,
    normalize_batch,
)
from jaxdet.nn.features import Features, widened
from jaxdet.nn.layers import Maps
from jaxdet.nn.lowering import recomputed
from jaxdet.platforms import is_accelerator_target, is_cpu_target


@dataclass(frozen=True)
class Mode:
    """Whether a pass is for training, and the mapped axis that its batch is spread over."""

    train: bool = False
    axis_name: str | None = None


class BatchNorm(nn.Module):
    """Batch normalisation over the global batch, then any `activation`. If `frozen`, it uses stored statistics."""

    frozen: bool = False
    epsilon: float = 1e-5
    momentum: float = 0.9

    @nn.nowrap
    def uses_batch_statistics(self, mode: Mode) -> bool:
        """Whether this pass normalizes with the batch's statistics, and updates the stored ones."""
        return mode.train and not self.frozen and not self.is_initializing()

    @nn.compact
    def __call__(self, x: Features, mode: Mode, activation: Activation = None, affine: Affine = None) -> Features:
        """`affine` is a gain and an offset to apply after the activation, which must then be a ReLU."""
        if affine and activation not in (relu, nn.relu):
            raise ValueError(f"`affine` requires a ReLU as the activation, not {activation}")
        if is_accelerator_target() and self.uses_batch_statistics(mode):
            scale, bias, stored_mean, stored_variance = self.declare_variables(x.values.shape[-1])
            options = NormOptions(relu if activation is nn.relu else activation, mode.axis_name, self.epsilon)
            values, statistics = normalize_batch(options, x.values, x.size, stored_mean.value, scale, bias, affine)
            self._update_stored_statistics(stored_mean, stored_variance, jax.lax.stop_gradient(statistics))
            return Features.from_zero_padded(values, x.size)
        moments = partial(recomputed, _moments, x.values, x.size)
        terms = x.values, *self.terms(x.values.shape[-1], x.size, mode, moments)
        if activation and is_cpu_target():
            return apply_activation(x.replace(values=recomputed(partial(_scaled, activation), *terms)), None, affine)
        return apply_activation(x.replace(values=_scaled(None, *terms)), activation, affine)

    @nn.compact
    def declare_variables(self, channels: int) -> tuple[Any, Any, nn.Variable, nn.Variable]:
        """The scale, the bias, and the variables of the stored mean and variance."""
        shape = (channels,)
        scale = self.param("scale", nn.initializers.ones_init(), shape)
        bias = self.param("bias", nn.initializers.zeros_init(), shape)
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        return scale, bias, mean, self.variable("batch_stats", "var", jnp.ones, shape)

    def terms(
        self,
        channels: int,
        size: Int[Array, "b 2"],
        mode: Mode,
        moments: Callable[[Array], tuple[Array, Array]] | None = None,
    ) -> tuple[Float[Array, "c"], Float[Array, "c"]]:
        """The gain and the offset. Batch statistics need `moments(center)`: the sums of `x - center` and its square."""
        scale, bias, stored_mean, stored_variance = self.declare_variables(channels)
        mean, variance = stored_mean.value, stored_variance.value
        if self.uses_batch_statistics(mode):
            assert moments is not None
            statistics = compute_statistics(size, *moments(jnp.asarray(mean)), mode.axis_name)
            mean, variance = mean + statistics.shift, statistics.variance
            self._update_stored_statistics(stored_mean, stored_variance, statistics)
        return compute_terms(scale, bias, mean, variance, self.epsilon)

    @nn.nowrap
    def _update_stored_statistics(self, mean: nn.Variable, variance: nn.Variable, batch: BatchStatistics) -> None:
        count = batch.position_count
        weight = (1 - self.momentum) * (count > 1)
        mean.value += weight * batch.shift
        variance.value += weight * (batch.variance * count / jnp.maximum(count - 1, 1) - variance.value)


def compute_terms(
    scale: Any, bias: Any, mean: Any, variance: Any, epsilon: float | int
) -> tuple[Float[Array, "c"], Float[Array, "c"]]:
    """The gain and the offset that normalize, scale and shift in one step. The arrays have shape [c]."""
    gain = scale * jax.lax.rsqrt(variance + epsilon)
    return gain, bias - mean * gain


def apply_activation(x: Features, activation: Activation, affine: Affine) -> Features:
    """Applies `activation` and then `affine`, each if it is given."""
    return (x.map(activation) if activation else x).map(partial(apply_affine, affine))


def _moments(
    values: Float[Array, "b h w c"], size: Int[Array, "b 2"], centre: Float[Array, "c"]
) -> tuple[Float[Array, "c"], Float[Array, "c"]]:
    """Centring on the stored mean keeps the one-pass variance from cancelling."""
    centred = Features(widened(values) - centre, size).masked().reshape(-1, len(centre))
    return centred.sum(0), jnp.square(centred).sum(0)


def _scaled(
    activation: Activation, values: Float[Array, "b h w c"], gain: Float[Array, "c"], offset: Float[Array, "c"]
) -> Float[Array, "b h w c"]:
    values = (values * gain + offset).astype(values.dtype)
    return activation(values) if activation else values


class GroupNorm(nn.Module):
    """Group normalisation (Wu and He, 2018), within each image and pyramid level."""

    groups: int = 32
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        channels = x.values.shape[-1]
        if channels % self.groups:
            raise UserError(f"{channels} channels do not divide into group norm's {self.groups} groups; use a multiple")
        scale = self.param("scale", nn.initializers.ones_init(), (channels,))
        bias = self.param("bias", nn.initializers.zeros_init(), (channels,))

        def group_mean(values: jax.Array) -> jax.Array:
            means = x.image_mean(values)
            groups = means.reshape(*means.shape[:-1], self.groups, -1).mean(axis=-1)
            return jnp.repeat(groups, channels // self.groups, axis=-1)

        values = widened(x.values)
        centred = values - group_mean(values)
        gain = scale * jax.lax.rsqrt(group_mean(jnp.square(centred)) + self.epsilon)
        return x.replace(values=(centred * gain + bias).astype(x.values.dtype))
