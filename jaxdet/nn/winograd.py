"""3x3 convolution by Winograd's minimal filtering (Lavin and Gray, 2016).

A tile of outputs is `Aᵀ[(G w Gᵀ) * (Bᵀ x B)]A`. Summed over channels, the product in the middle is one batched matrix
product, with a quarter of the direct method's multiplications for 4x4 tiles.
"""

from collections.abc import Sequence
from functools import cache, partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.polynomial import polynomial

from jaxdet.nn.features import widened
from jaxdet.nn.lowering import stored
from jaxdet.nn.tiles import Tiling

# Interpolation points, besides infinity. These round less than the usual 0, ±1, ±2.
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -0.5)}


@cache
def _matrices(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The Toom-Cook matrices Bᵀ, G and Aᵀ."""
    points = np.array(_POINTS[side], float)
    others = [np.delete(points, i) for i in range(len(points))]
    inputs = np.array([*(np.append(polynomial.polyfromroots(r), 0) for r in others), polynomial.polyfromroots(points)])
    weights, outputs = (np.vstack([np.vander(points, n, increasing=True), np.eye(n)[-1]]) for n in (3, side))
    weights[:-1] /= np.array([[np.prod(point - rest)] for point, rest in zip(points, others, strict=True)])
    return inputs, weights, outputs.T


def _sandwich(matrix: Float[np.ndarray, "m n"], x: Float[Array, "n n t c"]) -> Float[Array, "m m t c"]:
    """`matrix @ x @ matrix.T` on the leading axes. As one product it compiles far sooner than as sums of slices."""
    flat = np.kron(matrix, matrix).astype(x.dtype) @ x.reshape(matrix.shape[1] ** 2, -1)
    return jax.lax.optimization_barrier(flat.reshape(len(matrix), len(matrix), *x.shape[2:]))


def _mix(matrix: Float[np.ndarray, "m n"], parts: Sequence[Float[Array, "s t c"]], axis: int) -> Float[Array, "..."]:
    """The rows of `matrix @ parts`, stacked along `axis`, with the zero terms left out."""
    rows = ([float(weight) * part for weight, part in zip(row, parts, strict=True) if weight] for row in matrix)
    return jax.lax.optimization_barrier(jnp.stack([reduce(jnp.add, terms) for terms in rows], axis))


def _neighbours(x: Float[Array, "s t c"], tiling: Tiling, axis: int, step: int) -> Float[Array, "s t c"]:
    index = tiling.neighbours(axis, step)
    return jnp.where((index >= 0)[:, None], x.at[:, np.maximum(index, 0)].get(mode="promise_in_bounds"), 0)


def _transform_input(x: Float[Array, "s s t c"], tiling: Tiling) -> Float[Array, "n n t c"]:
    """`Bᵀ x B`, columns first, which is faster. Each pass borrows a line from the tile on either side."""
    for axis in (1, 0):
        lines = [jax.lax.index_in_dim(x, line, axis, keepdims=False) for line in range(tiling.side)]
        before, after = _neighbours(lines[-1], tiling, axis, -1), _neighbours(lines[0], tiling, axis, 1)
        x = _mix(_matrices(tiling.side)[0], [before, *lines, after], axis)
    return x


def winograd(x: Float[Array, "s s t c"], kernel: Float[Array, "3 3 c k"], tiling: Tiling) -> Float[Array, "s s t k"]:
    """Convolves tile-major maps, with one position of zero padding. The transforms need float32 inside."""
    return _winograd(*stored((widened(x), widened(kernel))), tiling).astype(x.dtype)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
@partial(jax.jit, static_argnums=2)
def _winograd(x: Array, kernel: Array, tiling: Tiling) -> Array:
    _, weights, outputs = _matrices(tiling.side)
    return _sandwich(outputs, _transform_input(x, tiling) @ _sandwich(weights, kernel))


@partial(jax.jit, static_argnums=0)
def _backward(tiling: Tiling, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    """`dx` convolves `dy` with the mirrored kernel, and the same transform of `dy` gives the kernel's gradient.

    So nothing transformed is saved, which would take 2.25 times the input's memory and 4 times the kernel's.
    """
    (x, kernel, dy), (_, weights, outputs) = stored((*saved, dy)), _matrices(tiling.side)
    v, mirrored = _transform_input(dy, tiling), weights[:, ::-1]
    dm = jnp.einsum("abtk,abck->abtc", v, _sandwich(mirrored, kernel))
    du = jnp.einsum("abtc,abtk->abck", _sandwich(outputs.T, x), v)
    return _sandwich(outputs, dm), _sandwich(mirrored.T, du)


_winograd.defvjp(lambda x, kernel, tiling: (_winograd(x, kernel, tiling), (x, kernel)), _backward)
