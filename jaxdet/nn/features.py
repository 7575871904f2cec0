"""Feature maps that know which part of them is image and which is padding."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int, Real

from jaxdet.nn.activations import relu
from jaxdet.platforms import is_accelerator_target

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


def widened(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The values in float32, if they have fewer bits."""
    return values.astype(jnp.promote_types(values.dtype, jnp.float32))


def area(size: Int[Array, "b 2"]) -> Int[Array, "b"]:
    """Each image's number of positions."""
    return size[:, 0] * size[:, 1]


def inside(size: Int[Array, "b 2"], height: int, width: int) -> Bool[Array, "b h w"]:
    """Which cells of a grid lie in each image's top left `size`."""
    rows = jnp.arange(height) < size[:, :1]
    columns = jnp.arange(width) < size[:, 1:]
    return rows[:, :, None] & columns[:, None, :]


class Features(struct.PyTreeNode):
    """A batch of feature maps. Spatial layers read zeros beyond `size`, so results do not depend on the canvas."""

    values: Array  # [b, h, w, c]
    size: Array  # [b, 2]: each image's rows and columns

    # Hints for `masked()` on accelerators. They are not fields, so `replace` and JAX's transformations drop them.
    _is_zero_padded = False
    _relu_input = None  # if `values` is the result of a ReLU

    @classmethod
    def from_images(
        cls,
        images: Real[Array, "b h w 3"],
        size: Int[Array, "b 2"],
        *,
        dtype: DTypeLike,
        multiple: int = 1,
        mean: Sequence[float | int] | float | int = IMAGENET_MEAN,
        deviation: Sequence[float | int] | float | int = IMAGENET_DEVIATION,
    ) -> "Features":
        """Scales pixels to 0..1 and normalises them. Each image counts as padded with zeros to a `multiple`."""
        pixels = jnp.asarray(images, jnp.promote_types(dtype, jnp.float32))
        scaled = (pixels / 255 - jnp.array(mean)) / jnp.array(deviation)
        values = cls(scaled.astype(dtype), size).masked()
        padded_size = jnp.minimum(-(-size // multiple) * multiple, jnp.array(images.shape[1:3]))
        return cls.from_zero_padded(values, padded_size)

    @classmethod
    def from_zero_padded(cls, values: Float[Array, "b h w c"], size: Int[Array, "b 2"]) -> "Features":
        """Feature maps whose `values` are already zero beyond `size`."""
        return cls(values, size)._set_hint("_is_zero_padded", True)

    @classmethod
    def whole(cls, values: Float[Array, "b h w c"]) -> "Features":
        """Maps with no padding, such as crops."""
        return cls.from_zero_padded(values, jnp.broadcast_to(jnp.array(values.shape[1:3]), (len(values), 2)))

    @classmethod
    def concatenate(cls, maps: Sequence["Features"]) -> "Features":
        """The channels of several maps of one size."""
        joined = cls(jnp.concatenate([each.values for each in maps], axis=-1), maps[0].size)
        return joined._set_hint("_is_zero_padded", all(each._is_zero_padded for each in maps))

    @property
    def mask(self) -> Bool[Array, "b h w 1"]:
        """True on the image, False on the padding."""
        return inside(self.size, *self.values.shape[1:3])[..., None]

    def masked(self) -> Float[Array, "b h w c"]:
        """The values, with zeros on the padding."""
        if self._is_zero_padded:
            return self.values
        if self._relu_input is None:
            return jnp.where(self.mask, self.values, 0)
        # The ReLU zeroes the padding, so one convolution kernel does both, and the gradient needs no mask.
        dtype = self.values.dtype
        return relu(self._relu_input + jnp.where(self.mask, 0, jnp.finfo(dtype).min / 2).astype(dtype))

    def get_convolution_input(self) -> Float[Array, "b h w c"]:
        """`masked()`, in a form that fuses into the convolution that computed `values`. They must be finite."""
        if self._is_zero_padded or self._relu_input is not None or not is_accelerator_target():
            return self.masked()
        # Behind the barrier, XLA cannot rewrite the product as a select, which cuDNN does not fuse.
        return self.values * jax.lax.optimization_barrier(self.mask.astype(self.values.dtype))

    def map(self, function: Callable[[Array], Array]) -> "Features":
        """Applies a function that treats each position alone, such as an activation."""
        if is_accelerator_target() and function in (relu, jax.nn.relu):
            result = self.replace(values=relu(self.values))._set_hint("_relu_input", self.values)
            return result._set_hint("_is_zero_padded", self._is_zero_padded)
        values = function(self.values)
        return self if values is self.values else self.replace(values=values)

    def _set_hint(self, name: str, value: Array | bool) -> "Features":
        if is_accelerator_target():
            object.__setattr__(self, name, value)
        return self

    def image_mean(self, values: Float[Array, "b h w c"]) -> Float[Array, "b 1 1 c"]:
        """The mean of `values` over each image's positions, ready to broadcast against them."""
        count = jnp.maximum(area(self.size), 1)[:, None, None, None]
        return jnp.where(self.mask, values, 0).sum(axis=(1, 2), keepdims=True) / count

    def __add__(self, other: "Features") -> "Features":
        total = self.replace(values=self.values + other.values)
        return total._set_hint("_is_zero_padded", self._is_zero_padded and other._is_zero_padded)
