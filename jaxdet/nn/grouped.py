"""Grouped and depthwise convolution. XLA's own is tens of times slower than these on a CPU."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdet.nn.convolution import convolve, native
from jaxdet.nn.lowering import stored
from jaxdet.nn.windows import Pair, Window
from jaxdet.platforms import is_cpu_target

_UNPADDED = ((0, 0), (0, 0))
_WIDEST_MERGED = 16  # channels in a group; a narrower product leaves vector lanes idle
_TERMS = 16  # products that the weight gradient adds up before it writes anything


def convolve_groups(
    x: Float[Array, "b h w c"], kernel: Float[Array, "r s g k"], window: Window
) -> Float[Array, "b oh ow k"]:
    """Convolution in which each output channel sees only the `g` input channels of its group."""
    if not is_cpu_target():
        return native(x, kernel, window)
    rows, columns, width, outputs = kernel.shape
    groups = x.shape[-1] // width
    if width == 1:
        return depthwise(jnp.repeat(x, outputs // groups, axis=-1), kernel.reshape(-1, outputs), window, False)

    # Narrow groups are merged into wider ones with block-diagonal kernels.
    merged = math.gcd(groups, max(_WIDEST_MERGED // width, 1))
    groups //= merged
    blocks = kernel.reshape(rows, columns, width, groups, merged, -1)
    blocks = blocks[:, :, None] * jnp.eye(merged, dtype=kernel.dtype)[:, None, None, :, None]
    kernels = jnp.moveaxis(blocks.reshape(rows, columns, merged * width, groups, -1), 3, 0)
    inputs = stored(jnp.moveaxis(x.reshape(*x.shape[:3], groups, -1), 3, 0))
    y = jnp.moveaxis(jax.lax.map(lambda group: convolve(group[0], group[1], window), (inputs, kernels)), 0, 3)
    return y.reshape(*y.shape[:3], outputs)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def depthwise(
    x: Float[Array, "b h w c"], weights: Float[Array, "taps c"], window: Window, fused: bool
) -> Float[Array, "b oh ow c"]:
    """The CPU's form of a depthwise layer.

    In training, the result and the gradient of `x` are stored, or XLA would sum their taps again for each use. A caller
    that has one use for each can have them `fused` into it.
    """
    return _weighted_taps(stored(window.pad(x)), weights, window)


@partial(jax.jit, static_argnums=2)
def _weighted_taps(padded: Array, weights: Array, window: Window) -> Array:
    return reduce(jnp.add, map(jnp.multiply, replace(window, padding=_UNPADDED).taps(padded), weights))


def _forward(x: Array, weights: Array, window: Window, fused: bool) -> tuple[Array, tuple[Array, Array]]:
    padded = stored(window.pad(x))
    y = _weighted_taps(padded, weights, window)
    return y if fused else stored(y), (padded, weights)


@partial(jax.jit, static_argnums=(0, 1))
def _backward(window: Window, fused: bool, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    """Both gradients read one padded copy of `dy`."""
    (padded, weights), (batch, height, width, channels) = saved, dy.shape
    size = [length - sum(edges) for length, edges in zip(padded.shape[1:3], window.padding, strict=True)]
    cells = [-(-length // window.stride) for length in size]
    (down, rows), (across, columns) = _reaching(window, 0), _reaching(window, 1)
    runs = -(-width // _TERMS)
    run, top, left = -(-width // runs), max(-down[0], 0), max(-across[0], 0)
    bottom, right = max(cells[0] + down[-1], height), max(cells[1] + across[-1], runs * run)
    dy = stored(jnp.pad(dy, ((0, 0), (top, bottom - height), (left, right - width), (0, 0))))

    kernel = jnp.pad(weights.reshape(*window.sides, channels), ((0, 1), (0, 1), (0, 0)))
    kernel = stored(kernel[rows[:, None, :, None], columns[:, None]])
    terms = (
        _part(dy, (top + i, left + j), cells)[:, :, None, :, None] * kernel[m, n, :, None]
        for (m, i), (n, j) in itertools.product(enumerate(down), enumerate(across))
    )
    dx = _part(reduce(jnp.add, terms).reshape(batch, cells[0] * window.stride, -1, channels), (0, 0), size)
    combs = [_part(dy, (top, left + first), (height, runs), run) for first in range(run)]
    return dx if fused else stored(dx), _weight_gradient(padded, combs, window)


def _part(x: Array, corner: Pair, shape: Sequence[int], step: int = 1) -> Array:
    """So many rows and columns of `x` from `corner`, the columns `step` apart."""
    ends = corner[0] + shape[0], corner[1] + (shape[1] - 1) * step + 1
    return jax.lax.slice(x, (0, *corner, 0), (len(x), *ends, x.shape[-1]), (1, 1, step, 1))


def _reaching(window: Window, axis: int) -> tuple[list[int], Int[np.ndarray, "steps stride"]]:
    """Which outputs see a cell of `stride` inputs, as steps from it, and the tap that joins each to each input.

    The window's side stands for no tap. Spreading `dy` out with zeros would take `stride` squared times the products.
    """
    side, before = window.sides[axis], window.padding[axis][0]
    joins: dict[int, list[int]] = {}
    for tap in range(side):
        cell, place = divmod(tap * window.dilation - before, window.stride)
        joins.setdefault(-cell, [side] * window.stride)[place] = tap
    return sorted(joins), np.array([joins[step] for step in sorted(joins)])


def _weight_gradient(padded: Array, combs: Sequence[Array], window: Window) -> Float[Array, "taps c"]:
    """For each tap, the sum of what it saw times `dy`. The `combs` interleave to give `dy`'s columns, and then zeros.

    XLA writes out gathered values before it reduces them, so neighbours are first added elementwise. Gathering the taps
    makes them an axis, so that one small loop serves them all while their inputs are in the cache.
    """
    (batch, height, runs, channels), taps = combs[0].shape, math.prod(window.sides)
    places = window.places(padded).reshape(batch, height, -1, taps)
    places = stored(jnp.pad(places, ((0, 0), (0, 0), (0, runs * len(combs) - places.shape[2]), (0, 0))))
    flat = padded.reshape(-1, channels)
    terms = (
        flat.at[_part(places, (0, first), (height, runs), len(combs))].get(mode="promise_in_bounds") * dy[..., None, :]
        for first, dy in enumerate(combs)
    )
    sums = stored(reduce(jnp.add, terms)).reshape(-1, taps * channels)
    # On rows this long, XLA's `sum` takes many times as long as a product with ones.
    return (stored(jnp.ones(len(sums), sums.dtype)) @ sums).reshape(taps, channels)


depthwise.defvjp(_forward, _backward)
