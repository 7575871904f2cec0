"""Batch norm's statistics, and its training pass on accelerators."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdet.nn.features import Features, area, widened

_MAX_PARTIAL_SUM_COUNT = 256

Activation = Callable[[Array], Array] | None
Affine = tuple[Any, Any] | None  # a gain and an offset that follow a ReLU, each of shape [1]


class BatchStatistics(NamedTuple):
    """Each channel's statistics over the global batch, without the padding."""

    position_count: "Float[Array, '']"
    shift: "Float[Array, 'c']"  # the mean minus the center that the sums were taken around
    variance: "Float[Array, 'c']"


class NormOptions(NamedTuple):
    """The static arguments of `normalize_batch`."""

    activation: Activation
    axis_name: str | None
    epsilon: float


def compute_statistics(
    size: Int[Array, "b 2"], total: Float[Array, "c"], square_total: Float[Array, "c"], axis_name: str | None
) -> BatchStatistics:
    """From one device's sums of the centered values and of their squares."""
    sums = area(size).sum().astype(total.dtype), total, square_total
    count, total, square_total = _sum_over_devices(sums, axis_name)
    shift = total / jnp.maximum(count, 1)
    return BatchStatistics(count, shift, jnp.maximum(square_total / jnp.maximum(count, 1) - shift**2, 0))


def apply_affine(affine: Affine, values: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
    """`values * gain + offset` in the type of `values`, if there is an `affine`."""
    return values if affine is None else (values * affine[0] + affine[1]).astype(values.dtype)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def normalize_batch(
    options: NormOptions, values: Array, size: Array, center: Any, scale: Any, bias: Any, affine: Affine
) -> tuple[Array, BatchStatistics]:
    """Normalizes `values` by the batch's statistics, applies the activation and `affine`, and zeroes the padding.

    Each direction has one reduction and one elementwise pass, and only `values` is kept between them. The statistics
    have no gradient. `center` is an estimate of the mean, which keeps the one-pass variance from cancelling.
    """
    return _normalize_forward(options, values, size, center, scale, bias, affine)[0]


def _normalize_forward(
    options: NormOptions, values: Array, size: Array, center: Any, scale: Any, bias: Any, affine: Affine
) -> tuple[tuple[Array, BatchStatistics], tuple[Any, ...]]:
    centered = Features(widened(values) - center, size).masked()
    total, square_total = _sum_by_channel(centered, jnp.square(centered))
    statistics = compute_statistics(size, total, square_total, options.axis_name)
    inverse_deviation = jax.lax.rsqrt(statistics.variance + options.epsilon)
    mean = center + statistics.shift
    result = (_start_pass(values, mean) - mean) * (inverse_deviation * scale) + bias
    result = apply_affine(affine, options.activation(result) if options.activation else result)
    inverse_count = 1 / jnp.maximum(statistics.position_count, 1)
    saved = values, size, inverse_count, mean, inverse_deviation, scale, bias, affine
    return (Features(result, size).masked().astype(values.dtype), statistics), saved


def _normalize_backward(options: NormOptions, saved: tuple[Any, ...], cotangents: Any) -> tuple[Any, ...]:
    values, size, inverse_count, mean, inverse_deviation, scale, bias, affine = saved
    # The select comes first, so that the convolution before it cannot take in the upcast and write float32.
    incoming = widened(Features(jnp.asarray(cotangents[0]), size).masked())

    def recompute_gradient(values: Array) -> tuple[Array, Array]:
        """The normalized values, and the gradient before the activation, without the gain of `affine`."""
        normalized = (values - mean) * inverse_deviation
        return normalized, jax.vjp(options.activation or (lambda x: x), normalized * scale + bias)[1](incoming)[0]

    normalized, gradient = recompute_gradient(_start_pass(values, inverse_deviation))
    by_bias, by_scale = _sum_by_channel(gradient, gradient * normalized)
    offset, slope = _sum_over_devices((by_bias, by_scale), options.axis_name)
    normalized, gradient = recompute_gradient(_start_pass(values, by_bias))
    gain = affine[0] if affine else 1
    by_values = (gradient - (offset + slope * normalized) * inverse_count) * inverse_deviation * scale * gain
    by_values = Features(by_values, size).masked().astype(values.dtype)
    if affine:  # a ReLU's result is its input times its slope, so the gain's gradient needs no sum of its own
        affine = (by_scale * scale + by_bias * bias).sum(keepdims=True), incoming.sum().reshape(1)
    return by_values, None, None, by_scale * gain, by_bias * gain, affine


normalize_batch.defvjp(_normalize_forward, _normalize_backward)


def _start_pass(values: Array, dependency: Array) -> Array:
    """`values` in at least float32, for one pass over memory. Each pass must have another `dependency`.

    XLA would otherwise share float32 intermediates between the passes, and write them out.
    """
    return widened(jax.lax.optimization_barrier((values, dependency))[0])


def _sum_by_channel(*arrays: Float[Array, "b h w c"]) -> list[Float[Array, "c"]]:
    """The sums over all positions, in two kernels however many `arrays` there are.

    XLA fuses separate reductions with each other and with their producers, but gives each its own second stage.
    """
    *positions, channel_count = arrays[0].shape
    group_count = math.gcd(math.prod(positions), _MAX_PARTIAL_SUM_COUNT)
    partial_sums = [each.reshape(group_count, -1, channel_count).sum(axis=1) for each in arrays]
    zeros = [jnp.zeros((), each.dtype) for each in arrays]
    return jax.lax.reduce(partial_sums, zeros, lambda a, b: list(map(jnp.add, a, b)), (0,))


def _sum_over_devices[Sums](sums: Sums, axis_name: str | None) -> Sums:
    return jax.lax.psum(sums, axis_name) if axis_name else sums
