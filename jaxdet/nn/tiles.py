"""The tile-major layout that Winograd convolution works in.

Maps are cut into square tiles and held as `[row in tile, column in tile, tile, channel]`. Maps of different sizes
join along the tile axis, so a head that is shared over a pyramid runs once, on all its levels. XLA does not vectorise a
concatenation that it has fused with a transposition, so the parts are stored first.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jaxtyping import Float, Int, Shaped

from jaxdet.nn.features import Features, area
from jaxdet.nn.lowering import stored


@dataclass(frozen=True)
class Tiling:
    """How maps of the given `(batch, height, width)` shapes are cut up."""

    side: int
    shapes: tuple[tuple[int, ...], ...]

    @cached_property
    def grids(self) -> list[Int[np.ndarray, "b rows columns"]]:
        """For each map, the numbers of its tiles."""
        grids, start = [], 0
        for batch, height, width in self.shapes:
            shape = (batch, -(-height // self.side), -(-width // self.side))
            grids.append(start + np.arange(np.prod(shape), dtype=np.int32).reshape(shape))
            start += grids[-1].size
        return grids

    def neighbours(self, axis: int, step: int) -> Int[np.ndarray, "t"]:
        """Each tile's neighbour one `step` (1 or -1) down (axis 0) or across (axis 1); -1 past an edge."""
        shifted = [np.roll(grid, -step, axis + 1) for grid in self.grids]
        for grid in shifted:
            grid.swapaxes(0, axis + 1)[-1 if step == 1 else 0] = -1
        return np.concatenate([grid.ravel() for grid in shifted])

    def owners(self) -> Int[np.ndarray, "t"]:
        """For each tile, a number shared by the tiles of one image in one map."""
        counts = [image.size for grid in self.grids for image in grid]
        return np.repeat(np.arange(len(counts)), counts)

    def join(self, maps: Sequence[Shaped[Array, "b _ _ c"]]) -> Shaped[Array, "side side t c"]:
        """Cuts maps into tiles, padding them with zeros."""
        parts, side = [], self.side
        for values, grid in zip(maps, self.grids, strict=True):
            (_, height, width, channels), (_, rows, columns) = values.shape, grid.shape
            padded = jnp.pad(values, ((0, 0), (0, rows * side - height), (0, columns * side - width), (0, 0)))
            tiles = padded.reshape(-1, side, columns, side, channels).transpose(1, 3, 0, 2, 4)
            parts.append(tiles.reshape(side, side, -1, channels))
        return parts[0] if len(parts) == 1 else stored(jnp.concatenate(stored(tuple(parts)), axis=2))

    def split(self, values: Shaped[Array, "side side t c"]) -> list[Shaped[Array, "b _ _ c"]]:
        """The inverse of `join`."""
        maps, side, channels = [], self.side, values.shape[-1]
        counts = [grid.size for grid in self.grids]
        parts = (values,) if len(counts) == 1 else stored(tuple(jax.lax.split(stored(values), counts, axis=2)))
        for part, grid, (batch, height, width) in zip(parts, self.grids, self.shapes, strict=True):
            columns = grid.shape[2]
            padded = part.reshape(side, side, -1, columns, channels).transpose(2, 0, 3, 1, 4)
            maps.append(padded.reshape(batch, -1, columns * side, channels)[:, :height, :width])
        return maps


class Tiles(struct.PyTreeNode):
    """`Features` of several maps in the tile-major layout. Layers take either."""

    values: Array  # [side, side, t, c]
    mask: Array  # [side, side, t, 1]
    sizes: tuple[Array, ...]
    tiling: Tiling = struct.field(pytree_node=False)

    @classmethod
    def join(cls, maps: Sequence[Features], side: int) -> "Tiles":
        """The maps as tiles of `side` by `side` positions."""
        tiling = Tiling(side, tuple(each.values.shape[:3] for each in maps))
        values, mask = tiling.join([each.values for each in maps]), tiling.join([each.mask for each in maps])
        return cls(values, mask, tuple(each.size for each in maps), tiling)

    def split(self) -> list[Features]:
        """The inverse of `join`."""
        return list(map(Features, self.tiling.split(self.values), self.sizes))

    def masked(self) -> Float[Array, "side side t c"]:
        """The values, with zeros on the padding."""
        return jnp.where(self.mask, self.values, 0)

    def map(self, function: Callable[[Array], Array]) -> "Tiles":
        """Applies a function that treats each position alone."""
        return self.replace(values=function(self.values))

    def image_mean(self, values: Float[Array, "side side t c"]) -> Float[Array, "t c"]:
        """The mean of `values` over each image's positions in each map, ready to broadcast against them."""
        owners, count = self.tiling.owners(), area(jnp.concatenate(self.sizes))
        sums = jax.ops.segment_sum(jnp.where(self.mask, values, 0).sum(axis=(0, 1)), owners, len(count))
        return (sums / jnp.maximum(count, 1)[:, None])[owners]
