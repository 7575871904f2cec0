"""Bilinear samples at learned positions: the work behind every deformable operator.

A map is a table with a row for each cell, and a sample is four of its rows with a weight for each. Cell `i` lies at
position `i`, and there are zeros beyond the map.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxdet.ops.loops import varying_like
from jaxdet.platforms import is_accelerator_target

Length = int | Array | np.ndarray


def corners(
    x: Float[Array, "*b 1 n"], y: Float[Array, "*b 1 n"], height: Length, width: Length, *, row: Length | None = None
) -> tuple[Int[Array, "*b 4 n"], Float[Array, "*b 4 n"]]:
    """The cells around each position, counted row by row, and their weights. A padded map's `row` is over its width."""
    (columns, across), (rows, down) = _neighbours(x, width, (0, 1, 0, 1)), _neighbours(y, height, (0, 0, 1, 1))
    return (rows * (width if row is None else row) + columns).astype(jnp.int32), across * down


def _neighbours(position: Array, length: Length, steps: tuple[int, ...]) -> tuple[Array, Array]:
    low, after = jnp.floor(position), np.array(steps, position.dtype)[:, None]
    cell, weight = low + after, jnp.where(after, position - low, low + 1 - position)
    inside = (cell >= 0) & (cell < length)
    return jnp.where(inside, cell, 0).astype(jnp.int32), weight * inside


def blend(
    table: Float[Array, "rows depth"], index: Int[Array, "4 n"], weights: Float[Array, "4 n"]
) -> Float[Array, "n depth"]:
    """The samples, in the wider of the table's and the weights' types."""
    first, *others = (_take(table, rows) * weight[:, None] for rows, weight in zip(index, weights, strict=True))
    return sum(others, first)


def blend_backward(
    total: Float[Array, "rows depth"],
    table: Float[Array, "rows depth"],
    index: Int[Array, "4 n"],
    weights: Float[Array, "4 n"],
    gradient: Float[Array, "n depth"],
) -> tuple[Float[Array, "rows depth"], Float[Array, "4 n"]]:
    """`total` plus the gradient of `blend`'s table, and the gradient of its weights.

    It adds in place, where automatic differentiation would fill a table for every corner.
    """
    gradient = gradient.astype(weights.dtype)
    # XLA's CPU compiler writes out the terms of a plain sum first. Those of four sums in one, it never stores.
    products, zeros = [_take(table, rows) * gradient for rows in index], [np.zeros((), gradient.dtype)] * 4
    by_weights = jax.lax.reduce(products, zeros, lambda a, b: list(map(jax.lax.add, a, b)), (1,))
    return total.at[index].add(weights[..., None] * gradient, mode="promise_in_bounds"), jnp.stack(by_weights)


def sum_samples(
    table: Float[Array, "rows depth"], index: Int[Array, "samples 4 n"], weights: Float[Array, "samples 4 n"]
) -> Float[Array, "n depth"]:
    """The sum of `blend` over the samples. The gathered rows are never materialized.

    A CPU takes the samples one at a time. On an accelerator, the gather is fused into one reduction over all of them.
    """
    if is_accelerator_target():
        inputs, implementation = (table, index.astype(jnp.int32), weights), _sum_all_samples
    else:
        inputs, implementation = (table.astype(weights.dtype), index.astype(jnp.int32), weights), _sum_samples
    return implementation(*varying_like(inputs, inputs))


@jax.custom_vjp
def _sum_samples(table: Array, index: Array, weights: Array) -> Array:
    start = varying_like(jnp.zeros((index.shape[-1], table.shape[1]), table.dtype), table)
    return jax.lax.scan(lambda total, sample: (total + blend(table, *sample), None), start, (index, weights))[0]


def _backward(saved: tuple[Array, Array, Array], gradient: Array) -> tuple[Array, None, Array]:
    table, index, weights = saved

    def spread(total: Array, sample: tuple[Array, Array]) -> tuple[Array, Array]:
        return blend_backward(total, table, *sample, gradient)

    by_table, by_weights = jax.lax.scan(spread, varying_like(jnp.zeros_like(table), table), (index, weights))
    return by_table, None, by_weights


_sum_samples.defvjp(lambda *inputs: (_sum_samples(*inputs), inputs), _backward)


@jax.custom_vjp
def _sum_all_samples(table: Array, index: Array, weights: Array) -> Array:
    return jax.vmap(blend, (None, 0, 0))(table, index, weights).sum(axis=0, dtype=weights.dtype)


def _sum_all_samples_backward(saved: tuple[Array, Array, Array], gradient: Array) -> tuple[Array, None, Array]:
    """Accumulates in the weights' type, because a 16-bit scatter-add is imprecise, and slow on a GPU."""
    # Without the barrier, XLA materializes the forward pass's gather, and copies one array of zeros for every call.
    (table, index, weights), gradient, zero = jax.lax.optimization_barrier((saved, gradient, gradient.dtype.type(0)))
    zeros = varying_like(jnp.full(table.shape, zero, weights.dtype), table)
    table_gradient = zeros.at[index].add(weights[..., None] * gradient, mode="promise_in_bounds")
    return table_gradient.astype(table.dtype), None, (_take(table, index).astype(weights.dtype) * gradient).sum(axis=-1)


_sum_all_samples.defvjp(lambda *inputs: (_sum_all_samples(*inputs), inputs), _sum_all_samples_backward)


def _take(table: Array, rows: Array) -> Array:
    return table.at[rows].get(mode="promise_in_bounds")
