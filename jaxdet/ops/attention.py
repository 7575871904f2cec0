"""Multi-scale deformable attention (Zhu et al., "Deformable DETR", arXiv:2010.04159)."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

from jaxdet.errors import UserError
from jaxdet.ops.arguments import building_block, check_count
from jaxdet.ops.bilinear import corners, sum_samples


@building_block
def deformable_attention(
    values: Real[Array, "cells heads depth"],
    locations: Float[Array, "queries heads samples 2"],
    attention: Float[Array, "queries heads samples"],
    *,
    level_shapes: Sequence[tuple[int, int]],
    level_samples: Sequence[int],
) -> Float[Array, "queries heads depth"]:
    """For each query and head, the sum of bilinear samples of a pyramid, weighted by `attention`.

    `values` holds the levels in turn, row by row, and `level_shapes` is a tuple of their heights and widths. The first
    `level_samples[0]` samples are of the first level, and so on. `locations` are `x, y` as shares of a map's sides,
    with zeros beyond it, as for `grid_sample` with `align_corners=False`. Gradients reach all three arrays.

    >>> ramp, middle = jnp.arange(4.0).reshape(4, 1, 1), [[[[0.5, 0.5]]]]
    >>> ops.deformable_attention(ramp, middle, [[[2]]], level_shapes=((2, 2),), level_samples=(1,)).tolist()
    [[[3.0]]]
    """
    (cells, heads, depth), (queries, _, samples) = values.shape, attention.shape
    for side in (side for shape in level_shapes for side in shape):
        check_count("level_shapes", side)
    if {len(shape) for shape in level_shapes} != {2} or sum(map(math.prod, level_shapes)) != cells:
        raise UserError(f"`level_shapes` must be heights and widths with {cells} cells in all, not {level_shapes}")
    if len(level_samples) != len(level_shapes) or min(level_samples) < 0 or sum(level_samples) != samples:
        raise UserError(f"`level_samples` must share {samples} samples among the levels, not be {level_samples}")

    starts = np.cumsum([0, *map(math.prod, level_shapes)])[:-1]
    height, width, start = np.repeat([*zip(*level_shapes, strict=True), starts], level_samples, axis=1)[..., None, None]
    x, y = locations.transpose(3, 2, 0, 1).reshape(2, samples, 1, queries * heads)
    cell, weights = corners(x * width.astype(x.dtype) - 0.5, y * height.astype(y.dtype) - 0.5, height, width)
    index = (start + cell) * heads + np.tile(np.arange(heads), queries)
    weights *= attention.transpose(2, 0, 1).reshape(x.shape)
    # 16-bit values are upcast only after they are gathered, which halves an accelerator's reads.
    if not jnp.issubdtype(values.dtype, jnp.floating):
        values = values.astype(weights.dtype)
    return sum_samples(values.reshape(cells * heads, depth), index, weights).reshape(queries, heads, depth)
