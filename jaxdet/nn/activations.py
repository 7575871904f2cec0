"""Activations whose gradients need less memory or time than JAX's own."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdet.nn.lowering import stored
from jaxdet.platforms import is_accelerator_target, is_cpu_target


@jax.custom_jvp
def relu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`max(x, 0)`, with a gradient that does not keep `x`."""
    return jnp.maximum(x, 0)


@relu.defjvp
def _relu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = relu(primals[0])
    if is_accelerator_target():
        # cuDNN's convolutions fuse arithmetic with one output, but no comparison or select.
        return result, tangents[0] * jnp.minimum(jnp.ceil(result), 1)
    # One byte for each value. XLA on a CPU would otherwise keep every array that the input was computed from.
    return result, jnp.where(stored(primals[0] > 0), tangents[0], 0)


def silu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`x * sigmoid(x)`. On a CPU, XLA's `tanh` is a quarter faster than its sigmoid."""
    return _silu(x) if is_cpu_target() else jax.nn.silu(x)


@jax.custom_jvp
def _silu(x: Array) -> Array:
    half = x / 2
    return half + half * jnp.tanh(half)


@_silu.defjvp
def _silu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    half = primals[0] / 2
    tanh = jnp.tanh(half)
    return half + half * tanh, tangents[0] * ((1 + tanh) * (0.5 + 0.5 * half * (1 - tanh)))
