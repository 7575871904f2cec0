"""Bilinear resampling of an image in a padded buffer.

It is built from gathers. A matrix product would round on accelerators, and `jax.image` blends the padding into the
image's edge.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Real

from jaxdet.ops.loops import most
from jaxdet.platforms import is_accelerator_target


def resample(
    image: Real[Array, "h w c"],
    size: Int[Array, "2"],
    origin: Float[Array, "2"],
    step: Float[Array, "2"],
    *,
    shape: tuple[int, int],
    antialias: bool = False,
    whole_levels: bool = False,
) -> Float[Array, "rows columns c"]:
    """Samples the top left `size` of `image` on a grid: a resize, a crop and a flip in one.

    Output pixel `(i, j)` is the image at `origin + (i + 0.5, j + 0.5) * step`, in continuous pixels, or 0 where that
    is outside it. A negative step mirrors. With `antialias` the filter widens with the step, as in Pillow. With
    `whole_levels` the columns and then the rows are rounded, as Pillow does to 8-bit images. It has no reverse-mode
    gradient.
    """

    def along(axis: int, image: Array) -> Array:
        blended = _resample_axis(image, size[axis], origin[axis], step[axis], axis, shape[axis], antialias)
        return jnp.floor(blended + 0.5) if whole_levels else blended

    # Gathering columns is the slower, so it gets the fewer rows.
    first = 1 if whole_levels or len(image) <= shape[0] else 0
    return along(1 - first, along(first, image))


def _resample_axis(
    image: Array, size: Array, origin: Array, step: Array, axis: int, length: int, antialias: bool
) -> Array:
    position = origin + (jnp.arange(length, dtype=jnp.float32) + 0.5) * step
    inside = (position >= 0) & (position < size)
    centre = position - 0.5
    # The filter's width is traced, so a loop takes its taps a few at a time. It stays traced where it can only be 1:
    # without the loop XLA fuses both axes, and repeats the first for each tap of the second. On an accelerator that
    # repetition is cheaper than the loop's host round trip.
    radius = jnp.clip(jnp.abs(step), 1.0, jnp.inf if antialias else 1.0)
    first = jnp.floor(centre - radius).astype(jnp.int32) + 1
    group = 4 if antialias else 2

    def compute_weights(index: Array) -> Array:
        weight = jnp.maximum(1 - jnp.abs(index - centre) / radius, 0.0)
        return jnp.where(inside & (index >= 0) & (index < size), weight, 0.0)

    def sum_over_taps(term: Callable[[Array, Array], Array]) -> Array:
        def some(number: Array | int) -> Array:
            index = first + number * group + jnp.arange(group)[:, None]
            return term(index, compute_weights(index))

        groups = jnp.ceil(2 * radius / group).astype(jnp.int32)
        if is_accelerator_target():
            if not antialias:
                return some(0)
            groups = most(groups)  # taps beyond an image's own radius have no weight
        return jax.lax.fori_loop(1, groups, lambda number, so_far: so_far + some(number), some(0))

    if antialias and is_accelerator_target():  # one reduction over every pixel of the axis needs no loop
        total = compute_weights(jnp.arange(image.shape[axis])[:, None]).sum(0)
    else:
        total = sum_over_taps(lambda _, weight: weight.sum(0))
    total = jnp.where(inside, total, 1.0)

    def blend(index: Array, weight: Array) -> Array:
        index, weight = jnp.clip(index, 0, size - 1), jnp.expand_dims(weight / total, (2 - axis, 3))
        terms = [w * jnp.take(image, i, axis=axis, mode="clip") for i, w in zip(index, weight, strict=True)]
        return sum(terms[1:], terms[0])

    return sum_over_taps(blend)
