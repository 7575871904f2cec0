"""Modulated deformable convolution (Zhu et al., "Deformable ConvNets v2", arXiv:1811.11168).

The input is sampled where each tap of the kernel has moved to, and the samples are multiplied by the kernel. They are
as many times the input's size as the kernel has taps, so the gradient takes them again and does not keep them.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact, Int

from jaxdet.errors import UserError
from jaxdet.ops.arguments import Size, building_block, check_count, pair
from jaxdet.ops.bilinear import blend, blend_backward, corners
from jaxdet.ops.loops import varying_like
from jaxdet.platforms import is_cpu_target

Geometry = tuple[tuple[int, int], ...]  # the stride, the padding and the dilation
Arrays = tuple[Array, Array, Array | None, Array]  # the input, the offsets, the mask and the kernel


@building_block
def deform_conv2d(
    features: Inexact[Array, "height width c"],
    offsets: Float[Array, "h w shifts"],
    kernel: Inexact[Array, "rows columns group_c k"],
    *,
    bias: Inexact[Array, "k"] | None = None,
    mask: Float[Array, "h w taps"] | None = None,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    groups: int = 1,
    offset_groups: int = 1,
) -> Inexact[Array, "h w k"]:
    """A convolution whose taps move by `offsets` and are weighted by `mask`. It equals torchvision's of the same name.

    As there, the channels of `offsets` run over the offset groups, then the taps row by row, then `y, x` in cells, and
    those of `mask` over the offset groups, then the taps. Samples are bilinear, with zeros beyond the map. Pairs of
    options are for rows, then columns. The result has the type of `features`. Gradients reach all five arrays.

    >>> ramp, right = jnp.arange(4.0).reshape(1, 4, 1), jnp.broadcast_to(jnp.array([0, 0.5]), (1, 4, 2))
    >>> ops.deform_conv2d(ramp, right, jnp.ones((1, 1, 1, 1))).ravel().tolist()
    [0.5, 1.5, 2.5, 1.5]
    """
    stride, dilation, padding = pair("stride", stride), pair("dilation", dilation), pair("padding", padding, least=0)
    (*sides, group_channels, outputs), (*size, channels) = kernel.shape, features.shape
    check_count("groups", groups)
    check_count("offset_groups", offset_groups)
    if 0 in features.shape + kernel.shape:
        raise UserError(f"`features` {list(features.shape)} and `kernel` {list(kernel.shape)} must not be empty")
    if group_channels * groups != channels or outputs % groups:
        raise UserError(
            f"`kernel` {list(kernel.shape)} does not fit {channels} channels and `groups` of {groups}; "
            "it must be [rows, columns, channels / groups, a multiple of groups]"
        )
    if channels % offset_groups:
        raise UserError(f"`offset_groups` is {offset_groups}, which does not divide the {channels} channels")
    spare = np.array(size) + 2 * np.array(padding) - (np.array(sides) - 1) * dilation - 1
    if spare.min() < 0:
        raise UserError(f"`kernel` reaches further than the {size} map with its `padding` of {list(padding)}")
    grid, taps = (spare // stride + 1).tolist(), offset_groups * sides[0] * sides[1]
    for name, array, wanted in (("offsets", offsets, [*grid, 2 * taps]), ("mask", mask, [*grid, taps])):
        if array is not None and list(array.shape) != wanted:
            raise UserError(f"`{name}` must be {wanted} for this map, kernel and options, not {list(array.shape)}")

    shares = None if mask is None else mask[None]
    (result,) = convolve_deformed(features[None], offsets[None], shares, kernel, stride, padding, dilation)
    return result if bias is None else result + bias.astype(result.dtype)


@functools.partial(jax.jit, static_argnums=(4, 5, 6))
def convolve_deformed(
    x: Float[Array, "b height width c"],
    offsets: Float[Array, "b h w shifts"],
    mask: Float[Array, "b h w taps"] | None,
    kernel: Float[Array, "rows columns group_c k"],
    stride: tuple[int, int],
    padding: tuple[int, int],
    dilation: tuple[int, int],
) -> Float[Array, "b h w k"]:
    """`deform_conv2d` of a batch, as one table, in as many groups of each kind as the shapes imply."""
    arrays = x, offsets, mask, kernel.astype(x.dtype)
    return _convolve((stride, padding, dilation), varying_like(arrays, arrays))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolve(geometry: Geometry, arrays: Arrays) -> Array:
    (table, weights, kernel), index = _laid_out(geometry, arrays)
    by_group = _product(table, index, weights, kernel)
    return by_group.swapaxes(0, 1).reshape(*arrays[1].shape[:3], arrays[3].shape[3])


def _backward(geometry: Geometry, arrays: Arrays, dy: Array) -> tuple[Arrays]:
    arrays, dy = jax.lax.optimization_barrier((arrays, dy))  # or the compiler would keep the forward pass's samples
    laid_out, pull, index = jax.vjp(functools.partial(_laid_out, geometry), arrays, has_aux=True)
    table, weights, kernel = laid_out
    by_group = dy.reshape(-1, kernel.shape[1], kernel.shape[3]).swapaxes(0, 1)
    return pull(_product_backward(table, index, weights, kernel, by_group))


_convolve.defvjp(lambda geometry, arrays: (_convolve(geometry, arrays), arrays), _backward)


def _laid_out(geometry: Geometry, arrays: Arrays) -> tuple[tuple[Array, Array, Array], Array]:
    """The table, weights and kernel that `_product` takes, and its index."""
    (stride, padding, dilation), (x, offsets, mask, kernel) = geometry, arrays
    (_, height, width, channels), (rows, columns, group_channels, _) = x.shape, kernel.shape
    taps = rows * columns
    offset_groups = offsets.shape[3] // (2 * taps)

    def by_tap(values: Array) -> Array:
        return values.reshape(-1, taps).T[:, None]

    shape = (*offsets.shape[:3], offset_groups)  # of one tap's samples
    image, *output, group = (jax.lax.broadcasted_iota(jnp.int32, shape, axis).ravel() for axis in range(4))
    tap = np.indices((rows, columns), np.int32).reshape(2, taps, 1, 1)
    down, across = (
        output[axis] * stride[axis] - padding[axis] + tap[axis] * dilation[axis] + by_tap(shifts)
        for axis, shifts in enumerate(offsets.reshape(-1, 2).T)
    )
    cell, weights = corners(across, down, height, width)
    if mask is not None:
        weights *= by_tap(mask).astype(weights.dtype)
    kernel = kernel.reshape(taps, group_channels, channels // group_channels, -1).swapaxes(1, 2)
    index = (image * (height * width) + cell) * offset_groups + group
    return (x.reshape(-1, channels // offset_groups), weights, kernel), index


def _product(
    table: Float[Array, "rows depth"],
    index: Int[Array, "taps 4 samples"],
    weights: Float[Array, "taps 4 samples"],
    kernel: Float[Array, "taps groups c k"],
) -> Float[Array, "groups n k"]:
    """The sum, over the taps, of their samples times their slice of the kernel."""

    def tap_by_tap() -> Array:
        def add(total: Array, tap: tuple[Array, Array, Array]) -> tuple[Array, None]:
            rows, shares, own = tap
            return total + _columns(table, rows[None], shares[None], kernel) @ own, None

        positions = index.shape[2] * table.shape[1] // (kernel.shape[1] * kernel.shape[2])
        start = varying_like(jnp.zeros((kernel.shape[1], positions, kernel.shape[3]), weights.dtype), table)
        return jax.lax.scan(add, start, (index, weights, kernel))[0].astype(table.dtype)

    return _for_platform(tap_by_tap, lambda: _columns(table, index, weights, kernel) @ _stacked(kernel))


def _product_backward(
    table: Array, index: Array, weights: Array, kernel: Array, dy: Array
) -> tuple[Array, Array, Array]:
    """The gradients of the table, the weights and the kernel."""
    turned = jax.lax.optimization_barrier(dy.swapaxes(1, 2))  # a CPU is slow to contract the leading axes
    _, groups, group_channels, outputs = kernel.shape
    depth = table.shape[1]

    def step(total: Array, taps: tuple[Array, Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        (index, weights, kernel), count = taps, len(taps[0])
        by_kernel = (turned @ _columns(table, index, weights, kernel)).reshape(groups, outputs, count, group_channels)
        by_columns = (dy @ _stacked(kernel).swapaxes(1, 2)).reshape(groups, -1, count, group_channels)
        by_samples = by_columns.transpose(1, 2, 0, 3).reshape(-1, depth)
        rows, shares = _by_position(index, weights, table, kernel)
        total, by_weights = blend_backward(total, table, rows, shares, by_samples)
        by_weights = by_weights.reshape(4, dy.shape[1], count, -1).transpose(2, 0, 1, 3).reshape(weights.shape)
        return total, (by_weights, by_kernel.transpose(2, 0, 3, 1))

    def tap_by_tap() -> tuple[Array, tuple[Array, Array]]:
        total, stacked = jax.lax.scan(step, start, (index[:, None], weights[:, None], kernel[:, None]))
        return total, jax.tree.map(lambda each: each[:, 0], stacked)

    start = varying_like(jnp.zeros(table.shape, weights.dtype), table)
    by_table, others = _for_platform(tap_by_tap, lambda: step(start, (index, weights, kernel)))
    return by_table.astype(table.dtype), *others


def _for_platform[Result](tap_by_tap: Callable[[], Result], all_taps: Callable[[], Result]) -> Result:
    """A CPU is quickest with one tap's samples at a time, and an accelerator with all of them in one product."""
    return tap_by_tap() if is_cpu_target() else all_taps()


def _columns(table: Array, index: Array, weights: Array, kernel: Array) -> Float[Array, "groups n seen"]:
    """What each output sees through these taps, as one row for each group."""
    _, groups, group_channels, _ = kernel.shape
    samples = blend(table, *_by_position(index, weights, table, kernel)).astype(table.dtype)
    samples = samples.reshape(-1, len(index), groups, group_channels)
    return samples.transpose(2, 0, 1, 3).reshape(groups, len(samples), -1)


def _by_position(index: Array, weights: Array, table: Array, kernel: Array) -> list[Array]:
    """The taps' samples as one list, in order of position, then tap, then offset group."""
    shape = len(index), 4, -1, kernel.shape[1] * kernel.shape[2] // table.shape[1]
    return [each.reshape(shape).transpose(1, 2, 0, 3).reshape(4, -1) for each in (index, weights)]


def _stacked(kernel: Float[Array, "taps groups c k"]) -> Float[Array, "groups seen k"]:
    return jax.lax.collapse(kernel.swapaxes(0, 1), 1, 3)
