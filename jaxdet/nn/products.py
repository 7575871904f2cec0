"""The matrix product of a layer, with a faster gradient on a CPU."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxdet.nn import lowering
from jaxdet.platforms import get_target, is_cpu_target


def get_full_precision(x: Float[Array, "*shape"]) -> jax.lax.Precision | None:
    """The `precision` that keeps a TPU from rounding a float32 operand `x` to bfloat16."""
    return jax.lax.Precision.HIGHEST if get_target() == "tpu" and x.dtype == jnp.float32 else None


def matmul(x: Float[Array, "*rows c"], weights: Float[Array, "c k"]) -> Float[Array, "*rows k"]:
    """`x @ weights`. Float32 operands, which the box heads have, are multiplied in full precision on a TPU."""
    if not is_cpu_target():
        return jnp.matmul(x, weights, precision=get_full_precision(x))
    return _matmul(x.reshape(-1, x.shape[-1]), weights).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _matmul(x: Float[Array, "n c"], weights: Float[Array, "c k"]) -> Float[Array, "n k"]:
    return x @ weights


def _matmul_backward(saved: tuple[Array, Array], dy: Float[Array, "n k"]) -> tuple[Array, Array]:
    x, weights, dy = lowering.stored((*saved, dy))
    return dy @ weights.T, weight_gradient(x, dy)


def weight_gradient(x: Float[Array, "n c"], dy: Float[Array, "n k"]) -> Float[Array, "c k"]:
    """`x.T @ dy`. Transposing the narrower first is up to twice as fast as contracting the leading axes."""
    if dy.shape[1] < x.shape[1] < len(x):
        return jax.lax.optimization_barrier(jax.lax.optimization_barrier(dy.T) @ x).T
    return jax.lax.optimization_barrier(x.T) @ dy


_matmul.defvjp(lambda x, weights: (x @ weights, (x, weights)), _matmul_backward)
