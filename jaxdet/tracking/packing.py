"""A tracker's step over packed arrays.

A step takes some ten microseconds, and so do a few arrays' ways into or out of a call. So the detections go in as one
array and the tracks come out as one, and the table's many small fields stay on the device as one.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxdet.structures import Detections
from jaxdet.tracking.tracker import Table, Tracker

SCORE, LABEL, VALID, REAL, FEATURES = 4, 5, 6, 7, 8  # the columns after the box on the way in
# On the way out the box is a float's bits. A hidden detection belongs to a track that is not shown yet.
ID, DROPPED, SLOT, IS_NEW, IS_HIDDEN, RESULT_COLUMNS = range(4, 10)

State = tuple[Array, tuple[Array, ...]]  # a table's small fields, and its memory, which may be too large to copy


class Program(NamedTuple):
    """The compiled functions of one tracker with one size of table."""

    start: Callable  # frames so far -> State
    advance: Callable  # State, [frames, rows, columns] -> State, [frames, rows, 9]; stops at the first frame not REAL
    grow: Callable  # State, capacity -> State


@functools.lru_cache(maxsize=64)
def program(tracker: Tracker, capacity: int, features: int) -> Program:
    """Shared by all who ask for the same, so that it compiles once."""
    blank = functools.partial(tracker.init, capacity, features=features)
    unpack = functools.partial(_unpack, jax.eval_shape(blank))

    def advance(state: State, packed: Float[Array, "t k c"]) -> tuple[State, Int[Array, "t k 9"]]:
        def step(frame: Array, so_far: tuple[State, Array]) -> tuple[State, Array]:
            rows = packed[frame]
            columns = rows[:, :4], rows[:, SCORE], rows[:, LABEL], rows[:, VALID] > 0
            seen = Detections(*columns, jnp.array(False), {"features": rows[:, FEATURES:]})
            table, tracks = tracker.step(unpack(so_far[0]), seen)
            dropped, is_new = jnp.full_like(tracks.ids, tracks.dropped), table.streak[tracks.slots] == 0
            is_hidden = (tracks.slots >= 0) & ~tracks.valid
            result = jnp.column_stack([_bits(tracks.boxes), tracks.ids, dropped, tracks.slots, is_new, is_hidden])
            return _pack(table), so_far[1].at[frame].set(result)

        results = jnp.zeros((*packed.shape[:2], RESULT_COLUMNS), jnp.int32)
        return jax.lax.fori_loop(0, (packed[:, 0, REAL] > 0).sum(), step, (state, results))

    return Program(
        jax.jit(lambda frame: _pack(blank()._replace(frame=frame))),
        jax.jit(advance),
        jax.jit(lambda state, capacity: _pack(unpack(state).grown(capacity)), static_argnums=1),
    )


def _bits(array: Array) -> Array:
    return array.view(jnp.int32) if array.dtype == jnp.float32 else array.astype(jnp.int32)


def _pack(table: Table) -> State:
    return jnp.concatenate([_bits(leaf).ravel() for leaf in jax.tree.leaves(table._replace(memory=()))]), table.memory


def _unpack(like: Table, state: State) -> Table:
    shapes, structure = jax.tree.flatten(like._replace(memory=()))
    pieces = jnp.split(state[0], np.cumsum([shape.size for shape in shapes])[:-1])
    leaves = [
        (piece.view(jnp.float32) if shape.dtype == jnp.float32 else piece.astype(shape.dtype)).reshape(shape.shape)
        for piece, shape in zip(pieces, shapes, strict=True)
    ]
    return jax.tree.unflatten(structure, leaves)._replace(memory=state[1])
