"""Running the networks over one image.

Loops stop at the image's own pyramid and at the windows that are left, so the time follows those, and neither the
canvas nor the room for candidates. Each network also compiles once, however many levels the pyramid has.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxdet import ops
from jaxdet.nn.cascade.networks import P_NET, Verdict
from jaxdet.nn.cascade.windows import Mipmap, decode_shifts, squared
from jaxdet.ops.arguments import Scalar
from jaxdet.ops.loops import map_first
from jaxdet.platforms import is_cpu_target

Network = Callable[[Array], Verdict]

_STRIDE = 2  # between P-Net's windows, in their level's pixels
_TILE = 32  # windows a side
_TILE_PIXELS = _STRIDE * (_TILE - 1) + P_NET.side
_CPU_PIXELS, _ACCELERATOR_PIXELS = 20_000, 300_000  # in the crops that a network takes at once


class Candidates(NamedTuple):
    """Square windows and a network's view of them."""

    windows: Float[Array, "n 4"]
    scores: Float[Array, "n"]
    shifts: Float[Array, "n 4"]
    valid: Bool[Array, "n"]

    def suppressed(self, iou: Scalar, groups: Int[Array, "n"] | None = None) -> "Candidates":
        """Those that NMS keeps, which come first."""
        kept, real = ops.nms(
            self.windows,
            self.scores,
            iou_threshold=iou,
            max_detections=len(self.valid),
            labels=groups,
            valid=self.valid,
        )
        return Candidates(self.windows[kept], self.scores[kept], self.shifts[kept], real)

    @property
    def next_windows(self) -> Float[Array, "n 4"]:
        """The squares around the predicted boxes, for the next network."""
        return squared(decode_shifts(self.shifts, self.windows))


def scan_pyramid(
    network: Network,
    image: Mipmap,
    canvas: tuple[int, ...],
    *,
    min_size: float | int,
    factor: float,
    threshold: float | int,
    room: int,
) -> tuple[Candidates, Int[Array, "n"], Bool[Array, ""]]:
    """P-Net's best windows above `threshold`, their levels, and whether more passed than there is `room` for.

    Windows are `min_size` pixels wide on the first level, and each next level is `factor` times as large.
    """
    count = max(math.floor(math.log(min_size / min(canvas), factor)), 0) + 1
    steps = (min_size / P_NET.side / factor ** np.arange(count)).astype(np.float32)  # a level's pixel, in the image's
    # One pixel more makes this a bound, however the compiler rounds the image's own count.
    most_tiles = max(int((-(-_windows_across(np.add(canvas, 1), steps) // _TILE)).prod(axis=1).sum()), 1)
    across = _windows_across(image.size, steps)
    levels, corners, real = _tiles(-(-across // _TILE), most_tiles)

    def windows_at(levels: Array, places: Array, side: int) -> Array:
        start = _STRIDE * places[:, ::-1]
        return jnp.concatenate([start, start + side], axis=1) * jnp.asarray(steps)[levels, None]

    def scan(tiles: Array) -> tuple[Array, Array]:
        verdict = network(image.crop(tiles, _TILE_PIXELS))
        return verdict.probabilities.reshape(-1, _TILE, _TILE), verdict.shifts.reshape(-1, _TILE, _TILE, 4)

    tiles = windows_at(levels, corners, _TILE_PIXELS)
    scores, shifts = map_first(scan, tiles, real.sum(), chunk=2 * _chunk(_TILE_PIXELS))
    inside = jnp.arange(_TILE) < jnp.where(real[:, None], across[levels] - corners, 0)[..., None]
    passed = inside[:, 0, :, None] & inside[:, 1, None] & (scores > threshold)
    best, rows = ops.top_k(jnp.where(passed, scores, -jnp.inf).ravel(), min(room, scores.size) + 1)
    best, rows, overflow = best[:-1], rows[:-1], best[-1] > -jnp.inf

    tile, place = rows // _TILE**2, jnp.stack([rows // _TILE % _TILE, rows % _TILE], axis=1)
    windows = windows_at(levels[tile], corners[tile] + place, P_NET.side)
    return Candidates(windows, best, shifts.reshape(-1, 4)[rows], best > -jnp.inf), levels[tile], overflow


def judge(network: Network, side: int, image: Mipmap, windows: Float[Array, "n 4"], valid: Bool[Array, "n"]) -> Verdict:
    """A network's verdict on the `valid` windows, which must come first."""
    return map_first(lambda some: network(image.crop(some, side)), windows, valid.sum(), chunk=_chunk(side))


def _windows_across(size: Array | np.ndarray, steps: np.ndarray) -> Array | np.ndarray:
    """How many rows and columns of windows lie wholly in each level."""
    return ((size / steps[:, None] - P_NET.side) / _STRIDE + 1.001).clip(0).astype(np.int32)


def _tiles(grids: Int[Array, "levels 2"], length: int) -> tuple[Int[Array, "t"], Int[Array, "t 2"], Bool[Array, "t"]]:
    """All levels' tiles in one list: each one's level, its first window's row and column, and whether it exists."""
    counts, number = grids[:, 0] * grids[:, 1], jnp.arange(length)
    ends = jnp.cumsum(counts)
    levels = (number[:, None] >= ends[:-1]).sum(axis=1)
    places = jnp.divmod(number - (ends - counts)[levels], jnp.maximum(grids[levels, 1], 1))
    return levels, _TILE * jnp.stack(places, axis=1), number < ends[-1]


def _chunk(side: int) -> int:
    """A CPU wants its activations to stay in cache, and an accelerator wants few steps."""
    return (_CPU_PIXELS if is_cpu_target() else _ACCELERATOR_PIXELS) // side**2
