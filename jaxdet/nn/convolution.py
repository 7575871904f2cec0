"""Convolution in which every output channel sees every input channel."""

import itertools
import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import Precision
from jaxtyping import Float

from jaxdet.nn.lowering import stored
from jaxdet.nn.products import get_full_precision, matmul, weight_gradient
from jaxdet.nn.windows import Window
from jaxdet.platforms import get_target, is_cpu_target

_NARROW, _WIDE = 64, 256  # channels
_CHANNEL_MULTIPLE = 8  # that tensor cores need for 16-bit types


def native(
    x: Float[Array, "b h w c"], kernel: Float[Array, "r s g k"], window: Window, precision: Precision | None = None
) -> Float[Array, "b oh ow k"]:
    """XLA's own convolution, in as many groups as the kernel's shape implies."""
    strides, dilation, layouts = (window.stride,) * 2, (window.dilation,) * 2, ("NHWC", "HWIO", "NHWC")
    groups = x.shape[-1] // kernel.shape[2]
    return jax.lax.conv_general_dilated(
        x, kernel, strides, window.padding, None, dilation, layouts, groups, 1, precision
    )


def convolve_on_accelerator(
    x: Float[Array, "b h w c"],
    kernel: Float[Array, "r s c k"],
    bias: Float[Array, "k"] | None,
    window: Window,
    *,
    full_precision: bool = False,
) -> Float[Array, "b oh ow k"]:
    """`native` plus `bias`, in shapes that XLA passes to cuDNN without copying a feature map first."""
    channel_count = kernel.shape[-1]
    if extra := -channel_count % _CHANNEL_MULTIPLE if get_target() == "gpu" else 0:
        # XLA's own padding would separate the bias from the convolution, and copy the gradient.
        kernel, bias = jax.tree.map(lambda x: jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, extra)]), (kernel, bias))
    if window.stride > 1 and window == Window.of(1, window.stride):
        y = _convolve_subsampled(x, kernel, window.stride)
    else:
        y = native(x, kernel, window, get_full_precision(x) if full_precision else None)
    return (y if bias is None else y + bias)[..., :channel_count]


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _convolve_subsampled(x: Array, kernel: Array, stride: int) -> Array:
    """A strided 1x1 convolution. XLA's would first copy all of `x` but its unused last row and column."""
    return native(jax.lax.slice(x, (0,) * 4, x.shape, (1, stride, stride, 1)), kernel, Window.of(1))


@_convolve_subsampled.defjvp
def _convolve_subsampled_jvp(
    stride: int, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    """The input's gradient comes from the strided convolution, which writes it without a separate padding pass."""
    x, kernel = primals
    y, by_kernel = jax.jvp(lambda kernel: _convolve_subsampled.fun(x, kernel, stride), (kernel,), tangents[1:])
    return y, by_kernel + native(tangents[0], kernel, Window.of(1, stride))


def convolve(x: Float[Array, "b h w c"], kernel: Float[Array, "r s c k"], window: Window) -> Float[Array, "b oh ow k"]:
    """`native`, in the forms that are fastest on this platform."""
    if not is_cpu_target():
        return native(x, kernel, window)
    if window.sides == (1, 1):
        return matmul(window.taps(x)[0], kernel[0, 0])
    if window.dilation > 1 and window.stride == 1 and window.growth == (0, 0) and _mostly_padding(x, kernel, window):
        return _by_tap(x, kernel, window)
    return _convolve(x, kernel, window)


def _mostly_padding(x: Array, kernel: Array, window: Window) -> bool:
    """Whether a wide layer reaches so far that a third of its multiplications would be of the padding."""
    reach = max(map(max, window.padding))
    return min(kernel.shape[2:]) >= _WIDE and reach < min(x.shape[1:3]) <= 4 * reach


def _by_tap(x: Float[Array, "b h w c"], kernel: Float[Array, "r s c k"], window: Window) -> Float[Array, "b h w k"]:
    """Each tap multiplies only the positions that it sees inside the map."""

    def shifted(row: int, column: int) -> Array:
        steps = [tap * window.dilation - before for tap, (before, _) in zip((row, column), window.padding, strict=True)]
        cuts = [(min(-step, 0), min(step, 0), 0) for step in steps]
        seen = jax.lax.pad(x, zero, [whole, *cuts, whole])
        margins = [(-after, -before, 0) for before, after, _ in cuts]
        return jax.lax.pad(matmul(seen, kernel[row, column]), zero, [whole, *margins, whole])

    zero, whole = jnp.zeros((), x.dtype), (0, 0, 0)
    return stored(reduce(jnp.add, itertools.starmap(shifted, np.ndindex(window.sides))))


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve(x: Array, kernel: Array, window: Window) -> Array:
    shape = jax.eval_shape(partial(native, window=window), x, kernel).shape
    narrow_on_image = x.shape[-1] <= 4 and shape[-1] < _NARROW
    wide_on_small_map = shape[-1] >= max(_WIDE, math.prod(shape[:3]))
    if narrow_on_image or wide_on_small_map:  # XLA's convolution is the slower on these
        return (_patches(x, window) @ kernel.reshape(-1, shape[-1])).reshape(shape)
    return native(x, kernel, window)


def _patches(x: Float[Array, "b h w c"], window: Window) -> Float[Array, "outputs seen"]:
    """All that each output sees, as one row. A gather compiles far sooner than a concatenation of slices."""
    padded, channels = stored(window.pad(x)), x.shape[-1]
    places, run = window.places(padded), channels
    if window.dilation == 1:  # each row of the window is one run of memory
        places, run = places[..., 0], channels * window.sides[1]
    dimensions = jax.lax.GatherDimensionNumbers(offset_dims=(1,), collapsed_slice_dims=(), start_index_map=(0,))
    runs = jax.lax.gather(
        padded.ravel(), places.reshape(-1, 1) * channels, dimensions, (run,), mode="promise_in_bounds"
    )
    return stored(runs.reshape(len(places), -1))


@partial(jax.jit, static_argnums=0)
def _backward(window: Window, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel, dy = stored((*saved, dy))
    if window.stride == 1:
        mirrored = stored(kernel[::-1, ::-1].swapaxes(2, 3))
        dx = native(dy, mirrored, window.mirrored(x.shape[1:3]))
    else:  # XLA's gradient would multiply the zeros between the strides too
        (dx,) = jax.vjp(lambda x: jnp.concatenate(window.taps(x), -1) @ kernel.reshape(-1, dy.shape[-1]), x)[1](dy)
    return dx, weight_gradient(_patches(x, window), dy.reshape(-1, dy.shape[-1])).reshape(kernel.shape)


_convolve.defvjp(lambda x, kernel, window: (_convolve(x, kernel, window), (x, kernel)), _backward)
