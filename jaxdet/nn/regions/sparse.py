"""Running a head only on the valid RoIs. With static shapes most rows are padding, and cost as much as valid ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdet.ops.loops import fold_rows, varying_like
from jaxdet.platforms import is_accelerator_target, is_cpu_target

Head = Callable[[Any, Array, Array], Array]  # of its weights, and of some regions' features and labels

_CHUNK = 20  # enough rows for fast products, and it divides the usual limits on detections
_ACCELERATOR_CHUNK_SIZE = 256  # fills a GPU, and takes far longer than the host round trip that follows it


def map_real(
    head: Head, weights: Any, x: Float[Array, "n *each"], labels: Int[Array, "n"], real: Bool[Array, "n"]
) -> Float[Array, "n ..."]:
    """`head(weights, x, labels)` for the `real` rows, and zeros for the others. `head` must treat each row alone."""
    if is_cpu_target():
        return _chunked(head, _CHUNK, weights, x, labels, real)
    if is_accelerator_target() and len(x) > _ACCELERATOR_CHUNK_SIZE:
        return _chunked(head, _ACCELERATOR_CHUNK_SIZE, weights, x, labels, real)
    return jax.vmap(lambda row, wanted: jnp.where(wanted, row, 0))(head(weights, x, labels), real)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _chunked(head: Head, chunk_size: int, weights: Any, x: Array, labels: Array, real: Array) -> Array:
    def step(results: Array, rows: Array, wanted: Array) -> Array:
        return results.at[jnp.where(wanted, rows, len(x))].set(head(weights, x[rows], labels[rows]), mode="drop")

    like = jax.eval_shape(head, weights, x, labels)
    return fold_rows(step, varying_like(jnp.zeros(like.shape, like.dtype), x, real), real, chunk=chunk_size)


def _backward(
    head: Head, chunk_size: int, saved: tuple[Any, Array, Array, Array], gradient: Array
) -> tuple[Any, Array, None, None]:
    """Runs each chunk forward again, as a loop of unknown length cannot save its activations."""
    weights, x, labels, real = saved

    def step(state: tuple[Any, Array], rows: Array, wanted: Array) -> tuple[Any, Array]:
        _, pull_back = jax.vjp(lambda weights, x: head(weights, x, labels[rows]), weights, x[rows])
        rows = jnp.where(wanted, rows, len(x))
        for_weights, for_x = pull_back(gradient.at[rows].get(mode="fill", fill_value=0))
        return jax.tree.map(jnp.add, state[0], for_weights), state[1].at[rows].set(for_x, mode="drop")

    start = varying_like(jax.tree.map(jnp.zeros_like, (weights, x)), x, real)
    for_weights, for_x = fold_rows(step, start, real, chunk=chunk_size)
    return for_weights, for_x, None, None


_chunked.defvjp(lambda head, chunk_size, *inputs: (_chunked(head, chunk_size, *inputs), inputs), _backward)
