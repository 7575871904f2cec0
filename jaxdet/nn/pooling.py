"""Changing a map's resolution without weights."""

import itertools
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxdet.nn import lowering
from jaxdet.nn.features import Features
from jaxdet.nn.windows import Padding, Window
from jaxdet.platforms import get_target, is_cpu_target


def max_pool(x: Features, window: int, stride: int, padding: Padding = None) -> Features:
    """The maximum over square windows. Padding never wins; `(0, 1)` of it rounds a halved size up."""
    geometry, values = Window.of(window, stride, padding=padding), jnp.where(x.mask, x.values, -jnp.inf)
    if get_target() in ("tpu", "portable"):  # on a GPU, this gradient would be a scatter
        edges = ((0, 0), *geometry.padding, (0, 0))
        values = jax.lax.reduce_window(
            values, -jnp.inf, jax.lax.max, (1, window, window, 1), (1, stride, stride, 1), edges
        )
    elif window <= 3 or stride > 1:
        values = _largest(values, geometry, values.shape[1:3])
    else:
        ends, none = geometry.padding[0], (0, 0)
        for line in (Window((1, window), 1, 1, (none, ends)), Window((window, 1), 1, 1, (ends, none))):
            values = _largest(lowering.stored(values), line, values.shape[1:3])
    pooled = Features(values, geometry.output_size(x.size))
    return Features.from_zero_padded(pooled.masked(), pooled.size)  # -inf would make the next layer's gradient NaN


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _largest(x: Float[Array, "b h w c"], window: Window, size: tuple[int, ...]) -> Float[Array, "b oh ow c"]:
    return reduce(jnp.maximum, window.taps(x, -jnp.inf))


def _forward(x: Array, window: Window, size: tuple[int, ...]) -> tuple[Array, Array]:
    taps = window.taps(lowering.stored(x), -jnp.inf)
    largest, winner = reduce(jnp.maximum, taps), jnp.int32(len(taps) - 1)
    for number in reversed(range(len(taps) - 1)):  # the first of equals wins, as in XLA and PyTorch
        winner = jnp.where(taps[number] == largest, number, winner)
    if not is_cpu_target() and len(taps) <= jnp.iinfo(jnp.int8).max:
        winner = winner.astype(jnp.int8)
    return lowering.stored(largest), lowering.stored(jnp.broadcast_to(winner, largest.shape))


def _backward(window: Window, size: tuple[int, ...], winner: Array, dy: Array) -> tuple[Array]:
    """Each stride-sized cell collects from the few windows over it. Autodiff would visit every tap."""
    (rows, columns), stride = window.sides, window.stride
    cells = -(-rows // stride), -(-columns // stride)
    over = Window(cells, 1, 1, ((cells[0] - 1,) * 2, (cells[1] - 1,) * 2))
    numbers = np.full((cells[0] * stride, cells[1] * stride), -1)
    numbers[:rows, :columns] = np.arange(rows * columns).reshape(rows, columns)
    numbers = numbers.reshape(cells[0], stride, cells[1], stride)[::-1, :, ::-1]
    terms = [
        jnp.where(won[:, :, None, :, None] == numbers[i, :, j, None, :, None], gradient[:, :, None, :, None], 0)
        for (i, j), won, gradient in zip(
            itertools.product(*map(range, cells)), over.taps(winner), over.taps(lowering.stored(dy)), strict=True
        )
    ]
    batch, height, _, width, _, channels = terms[0].shape
    dx = lowering.stored(reduce(jnp.add, terms)).reshape(batch, height * stride, width * stride, channels)
    edges = [
        (-before, length + before - covered, 0)
        for (before, _), length, covered in zip(window.padding, size, dx.shape[1:3], strict=True)
    ]
    return (jax.lax.pad(dx, jnp.zeros((), dx.dtype), [(0, 0, 0), *edges, (0, 0, 0)]),)


_largest.defvjp(_forward, _backward)


def upsample(x: Features, factor: int = 2, *, like: Features | None = None) -> Features:
    """Repeats each position. The result is cut to the size of `like`, which may have been odd before it was halved."""
    values = jnp.repeat(jnp.repeat(x.values, factor, axis=1), factor, axis=2)
    if like is None:
        return Features(values, x.size * factor)
    return like.replace(values=values[:, : like.values.shape[1], : like.values.shape[2]])
