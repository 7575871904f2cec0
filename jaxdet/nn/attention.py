"""Scaled dot-product attention, fused by cuDNN where the GPU supports it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdet.nn.features import widened
from jaxdet.platforms import has_cudnn_attention

_MAX_FUSED_DEPTH = 128


def compute_attention(
    queries: Float[Array, "b n heads depth"],
    keys: Float[Array, "b m heads depth"],
    values: Float[Array, "b m heads depth"],
    mask: Bool[Array, "b #n m"] | None,
    dropout_factors: Float[Array, "b heads n m"] | None = None,
) -> tuple[Float[Array, "b n heads depth"], Float[Array, "b heads n m"]]:
    """Returns the weighted values, and the weights before any `dropout_factors` multiply them.

    The compiler removes the returned weights if nothing uses them. JAX's interface to cuDNN has no dropout.
    """
    depth = queries.shape[-1]
    logits = (queries.swapaxes(1, 2) * depth**-0.5) @ keys.swapaxes(1, 2).swapaxes(2, 3)
    if mask is not None:  # finite, because a padding image has no visible key
        logits += jnp.where(mask[:, None], 0, jnp.finfo(logits.dtype).min / 2).astype(logits.dtype)
    is_fusable = dropout_factors is None and queries.dtype == jnp.bfloat16 and depth % 8 == 0
    if is_fusable and depth <= _MAX_FUSED_DEPTH and has_cudnn_attention():
        return _compute_fused_attention(queries, keys, values, mask), _compute_weights(logits)
    return _mix_values(logits, values.swapaxes(1, 2), dropout_factors).swapaxes(1, 2), _compute_weights(logits)


def _compute_weights(logits: Float[Array, "b heads n m"]) -> Float[Array, "b heads n m"]:
    return jax.nn.softmax(widened(logits)).astype(logits.dtype)


def _apply_dropout(values: Array, factors: Array | None) -> Array:
    return values if factors is None else values * factors


@jax.custom_vjp
def _mix_values(logits: Array, values: Array, factors: Array | None) -> Array:
    return _apply_dropout(_compute_weights(logits), factors) @ values


def _mix_forward(logits: Array, values: Array, factors: Array | None) -> tuple[Array, tuple[Array, ...]]:
    # Without the barrier, XLA keeps the float32 exponentials for the backward pass.
    weights = jax.lax.optimization_barrier(_compute_weights(logits))
    dropped = _apply_dropout(weights, factors)
    result = dropped @ values
    return result, (weights, dropped, values, result)


def _mix_backward(saved: tuple[Array, ...], gradient: Array) -> tuple[Array, Array, None]:
    """The softmax's row sums come from the result, as in FlashAttention, which saves a pass over the weights."""
    weights, dropped, values, result = saved
    row_sums = (widened(gradient) * result).sum(axis=-1, keepdims=True)
    by_logits = widened(dropped) * (gradient @ values.swapaxes(2, 3)) - weights * row_sums
    return by_logits.astype(weights.dtype), jnp.einsum("bhnm,bhnd->bhmd", dropped, gradient), None


_mix_values.defvjp(_mix_forward, _mix_backward)


def _compute_fused_attention(queries: Array, keys: Array, values: Array, mask: Array | None) -> Array:
    (batch, query_count, _, _), key_count = queries.shape, keys.shape[1]
    if mask is None:
        return jax.nn.dot_product_attention(queries, keys, values, implementation="cudnn")

    def pad_to_even(x: Array, axes: tuple[int, ...] = (1,)) -> Array:
        return jnp.pad(x, [(0, length % 2 * (axis in axes)) for axis, length in enumerate(x.shape)])

    # With a mask, cuDNN's gradient needs sequences of even length.
    mask = pad_to_even(jnp.broadcast_to(mask, (batch, query_count, key_count)), (1, 2))
    # The kernel stores each row's log-sum-exp, which a row with no visible key would round away.
    mask |= ~mask.any(axis=-1, keepdims=True)
    queries, keys, values = map(pad_to_even, (queries, keys, values))
    result = jax.nn.dot_product_attention(queries, keys, values, mask=mask[:, None], implementation="cudnn")
    return result[:, :query_count]
