"""Exact top-k that looks closely at few of the scores."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxdet.ops.arguments import building_block, check_count


@building_block
def top_k(scores: Float[Array, "n"] | Float[Array, "n classes"], k: int) -> tuple[Float[Array, "k"], Int[Array, "k"]]:
    """The `k` highest scores, falling, and their indices in `scores.ravel()`. Ties go to the lower index.

    NaN ranks first. If there are fewer than `k`, the rest are `-inf` with index 0.

    >>> values, indices = ops.top_k([[1, 5], [7, 5]], 3)
    >>> values.tolist(), indices.tolist()
    ([7.0, 5.0, 5.0], [2, 1, 3])
    """
    check_count("k", k, least=0)
    flat = scores.ravel()
    if flat.size <= k:
        indices, padding = _ranked(flat, flat.size), (0, k - flat.size)
        return jnp.pad(flat[indices], padding, constant_values=-jnp.inf), jnp.pad(indices, padding)
    indices = _best_indices(scores, k)
    return flat[indices], indices


def highest(scores: Float[Array, "*batch n"], k: int) -> tuple[Float[Array, "*batch k"], Int[Array, "*batch k"]]:
    """`lax.top_k`, shielded: if its result is sliced, XLA merges the slices and a CPU then sorts everything."""
    # One barrier around the pair makes XLA abort on several devices.
    values, indices = map(jax.lax.optimization_barrier, jax.lax.top_k(scores, k))
    return values, indices


def reduce_min_with_index(
    values: Float[Array, "*shape"], indices: Int[Array, "*#shape"], *, axis: int
) -> tuple[Float[Array, "..."], Int[Array, "..."]]:
    """The minimum along `axis` and the lowest of its `indices`, in one reduction. `values` must not hold NaN."""

    def select_lower(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        is_lower = (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        return jax.lax.select(is_lower, a[0], b[0]), jax.lax.select(is_lower, a[1], b[1])

    initial = np.array(np.inf, values.dtype), np.array(np.iinfo(indices.dtype).max, indices.dtype)
    return jax.lax.reduce((values, jnp.broadcast_to(indices, values.shape)), initial, select_lower, (axis,))


def _ranked(scores: Array, k: int) -> Array:
    # `lax.top_k` tells apart the signs of zero and of NaN.
    scores = jax.lax.stop_gradient(scores)
    return highest(jnp.where(jnp.isnan(scores), jnp.nan, jnp.where(scores == 0, 0, scores)), k)[1]


def _best_indices(scores: Array, k: int) -> Array:
    """Each of the best `k` scores lies in one of the `k` rows with the highest maxima, so only those are ranked."""
    if k == 0 or scores.size < 16 * k:
        return _ranked(scores.ravel(), k)
    if scores.ndim == 1 or len(scores) < 4 * k or scores.shape[1] < 8:
        width = min(64, math.isqrt(scores.size // k))
        scores = jnp.pad(scores.ravel(), (0, -scores.size % width), constant_values=-jnp.inf).reshape(-1, width)
    width = scores.shape[1]
    # A CPU's maximum may skip a NaN, but a sum cannot.
    maxima = jnp.where(jnp.isnan(jnp.abs(scores).sum(axis=1)), jnp.nan, scores.max(axis=1))
    rows = jnp.sort(_ranked(maxima, k), stable=False)
    places = _best_indices(scores[rows].ravel(), k)
    return rows[places // width] * width + places % width
