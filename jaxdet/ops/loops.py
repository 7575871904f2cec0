"""Loops whose length follows the data, not its padding."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool, Int


def varying_like[State](state: State, *inputs: Any) -> State:
    """`state`, typed as differing between devices wherever `inputs` do.

    `shard_map` refuses a loop whose state starts as a constant and then takes in such data. The compiler removes the
    dependence that is added here.
    """
    never = jnp.zeros((), bool)
    for leaf in jax.tree.leaves(inputs):
        never |= jnp.ravel(leaf)[:0].any()
    return jax.tree.map(lambda leaf: jnp.where(never, leaf, leaf), state)


@custom_vmap
def most(counts: Array) -> Array:
    """The maximum, over mapped axes too, for a loop's length or a `cond`'s choice.

    Where `vmap` varies those, a loop copies its whole state at each step, and a `cond` its weights for each row.
    """
    return counts.max()


most.def_vmap(lambda size, batched, counts: (most(counts), False))


def true_first(mask: Bool[Array, "m"]) -> Int[Array, "m"]:
    """The indices where `mask` holds, in order, and then the others. Quicker than `nonzero` or `argsort` on a CPU."""
    index = jnp.arange(mask.size, dtype=jnp.int32)
    return jnp.sort(jnp.where(mask, index, index + mask.size), stable=False) % mask.size


def fold_rows[State](
    step: Callable[[State, Array, Array], State], state: State, wanted: Bool[Array, "m"], *, chunk: int
) -> State:
    """Applies `step(state, rows, real)` to the rows that are `wanted`, in order and `chunk` at a time.

    `real` is False for the places that fill up the last chunk.
    """
    if wanted.size == 0:
        return state
    return jax.lax.fori_loop(0, -(-wanted.sum() // chunk), _create_chunk_body(step, wanted, chunk), state)


def fold_large_chunks[State](
    step: Callable[[State, Array, Array], State], state: State, mask: Bool[Array, "m"], *, chunk_size: int
) -> State:
    """`fold_rows` for accelerators, where each test of a loop's condition is a host round trip.

    The first chunk runs before the loop. So rows that fit in one chunk cost one round trip, and none if `len(mask)`
    is at most `chunk_size`. `step` must leave the state unchanged for a chunk with no valid row.
    """
    if mask.size == 0:
        return state
    body = _create_chunk_body(step, mask, min(chunk_size, mask.size))
    state = body(0, state)
    return state if mask.size <= chunk_size else jax.lax.fori_loop(1, -(-most(mask.sum()) // chunk_size), body, state)


def _create_chunk_body[State](
    step: Callable[[State, Array, Array], State], mask: Bool[Array, "m"], chunk_size: int
) -> Callable[[Array | int, State], State]:
    count = mask.sum()
    rows = jnp.pad(true_first(mask), (0, -mask.size % chunk_size)).reshape(-1, chunk_size)
    return lambda i, state: step(state, rows[i], i * chunk_size + jnp.arange(chunk_size) < count)


def map_first[State](function: Callable[[Array], State], rows: Array, count: Int[Array, ""], *, chunk: int) -> State:
    """`function(rows)` for the first `count` rows, `chunk` at a time. The results' other rows have no meaning.

    `function` must treat each row alone. It has no reverse-mode gradient.
    """
    chunk, function = min(chunk, len(rows)), jax.jit(function)  # so that it is traced once

    def body(i: Array, results: State) -> State:
        start = i * chunk  # a last chunk that would pass the end is moved back, in reading and writing alike
        some = function(jax.lax.dynamic_slice_in_dim(rows, start, chunk))
        return jax.tree.map(lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, start, 0), results, some)

    like = jax.eval_shape(function, rows[:chunk])
    empty = jax.tree.map(lambda some: jnp.zeros((len(rows), *some.shape[1:]), some.dtype), like)
    return jax.lax.fori_loop(0, -(-most(count) // chunk), body, varying_like(empty, rows))
