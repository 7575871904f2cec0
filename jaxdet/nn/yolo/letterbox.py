"""Darknet's letterbox: an image in the middle of a grey square."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Real

from jaxdet.nn.features import inside

_GREY = 127.5
_MULTIPLE = 32


def letterbox(
    images: Real[Array, "b h w 3"], size: Int[Array, "b 2"]
) -> tuple[Float[Array, "b side side 3"], Int[Array, "b 2"], Float[Array, "b 1 4"]]:
    """The squares, their sizes, and what to add to an image's boxes to move them there."""
    height, width = images.shape[1:3]
    side = -(-max(height, width) // _MULTIPLE) * _MULTIPLE
    square = jnp.tile(-(-size.max(axis=1, keepdims=True) // _MULTIPLE) * _MULTIPLE, 2)
    corner = (square - size) // 2

    padded = jnp.pad(images.astype(jnp.float32), ((0, 0), (0, side - height), (0, side - width), (0, 0)))
    bordered = jnp.where(inside(size, side, side)[..., None], padded, _GREY)
    moved = jax.vmap(lambda image, shift: jnp.roll(image, shift, axis=(0, 1)))(bordered, corner)
    return moved, square, jnp.tile(corner[:, None, ::-1], 2).astype(jnp.float32)
