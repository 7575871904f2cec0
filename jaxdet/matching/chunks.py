"""The matchers' loop over objects: one object in each step on a CPU, and a large chunk of them on an accelerator."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdet.ops.loops import fold_large_chunks, fold_rows
from jaxdet.ops.ranking import reduce_min_with_index
from jaxdet.platforms import is_accelerator_target

_PAIRS_PER_CHUNK = 2**22  # anchor-object pairs for each image
_MIN_CHUNK_SIZE, _MAX_CHUNK_SIZE = 32, 128


def fold_object_chunks[State](
    step: Callable[[State, Array, Array], State], state: State, mask: Bool[Array, "objects"], *, anchor_count: int
) -> State:
    """`fold_rows` over the objects in `mask`. The chunk size does not grow with the object capacity."""
    if not is_accelerator_target():
        return fold_rows(step, state, mask, chunk=1)
    chunk_size = min(max(_PAIRS_PER_CHUNK // max(anchor_count, 1), _MIN_CHUNK_SIZE), _MAX_CHUNK_SIZE)
    return fold_large_chunks(step, state, mask, chunk_size=chunk_size)


def update_best_objects(
    best_cost: Float[Array, "n"], best_index: Int[Array, "n"], costs: Float[Array, "chunk n"], rows: Int[Array, "chunk"]
) -> tuple[Float[Array, "n"], Int[Array, "n"]]:
    """Each anchor's lowest cost so far, and that object's row. Ties go to the lower row, and a NaN cost never wins."""
    if len(rows) == 1:
        cost, index = costs[0], rows[0]
    else:
        cost, index = reduce_min_with_index(jnp.where(jnp.isnan(costs), jnp.inf, costs), rows[:, None], axis=0)
    return jnp.where(cost < best_cost, cost, best_cost), jnp.where(cost < best_cost, index, best_index)
