"""Pairing a frame's detections with tracks, where either may be left without a partner."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdet.matching import hungarian
from jaxdet.ops.loops import varying_like

_NEVER = 2**30


def match_in_turns(gain: Float[Array, "k n"], turn: Int[Array, "#k #n"]) -> Int[Array, "k"]:
    """Each row's column, or -1. Only pairs with a positive `gain` may match.

    Pairs are taken up by rising `turn`. Each turn adds the matching of greatest total gain among its pairs whose row
    and column are still free. A turn with no such pair costs nothing.
    """

    def next_turn(gain: Array) -> Array:
        return jnp.where(gain > 0, turn, _NEVER).min()

    def play(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        now, gain, columns = state
        columns = jnp.maximum(columns, _best_matching(jnp.where(turn == now, gain, 0)))
        gain = jnp.where(turn > now, _among_free(gain, columns), 0)
        return next_turn(gain), gain, columns

    gain = jnp.where(gain > 0, gain, 0)
    start = next_turn(gain), gain, varying_like(jnp.full(len(gain), -1, jnp.int32), gain)
    return jax.lax.while_loop(lambda state: state[0] < _NEVER, play, start)[2]


def inverse(columns: Int[Array, "k"], count: int) -> Int[Array, "count"]:
    """Each column's row, or -1, given each row's column."""
    rows = jnp.arange(len(columns), dtype=jnp.int32)
    return jnp.full(count, -1, jnp.int32).at[jnp.where(columns < 0, count, columns)].set(rows, mode="drop")


def _best_matching(gain: Array) -> Array:
    # A pair that gains more than all its rivals in its row and column together is in every best matching. That settles
    # nearly all of a frame at once, and the solver's work follows the rows that are left. The factor is a little under
    # 3 so that rounding cannot let two equal rivals both pass.
    certain = 2.999 * gain > gain.sum(axis=1, keepdims=True) + gain.sum(axis=0)
    columns = jnp.where(certain, jnp.arange(gain.shape[1], dtype=jnp.int32), -1).max(axis=1)

    def solve_rest() -> Array:
        rest = _among_free(gain, columns)
        # A pair of no gain stands for no match.
        solved = hungarian(-rest, valid=(rest > 0).any(axis=1))
        return jnp.where((solved >= 0) & (rest[jnp.arange(len(rest)), solved] > 0), solved, columns)

    return jax.lax.cond(((columns < 0) & (gain.sum(axis=1) > 0)).any(), solve_rest, lambda: columns)


def _among_free(gain: Array, columns: Array) -> Array:
    return jnp.where((columns < 0)[:, None] & (inverse(columns, gain.shape[1]) < 0), gain, 0)
