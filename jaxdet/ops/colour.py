"""Changes of colour, on RGB pixels."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_LARGEST_HUE_TURN = math.radians(30)  # at full strength
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_MID_GREY = 127.5


def to_grey(image: Float[Array, "*pixels 3"]) -> Float[Array, "*pixels 1"]:
    """Each pixel's luma."""
    return (image * jnp.array(_LUMA, image.dtype)).sum(axis=-1, keepdims=True)


def jitter_colour(image: Float[Array, "h w 3"], amounts: Float[Array, "4"]) -> Float[Array, "h w 3"]:
    """Changes hue, saturation, contrast and brightness by `amounts` in -1..1, as one affine map of RGB in 0..255."""
    angle, (saturation, contrast, brightness) = amounts[0] * _LARGEST_HUE_TURN, 1 + amounts[1:]
    identity = np.eye(3, dtype=np.float32)
    about_grey = (np.roll(identity, 1, 0) - np.roll(identity, 1, 1)) / math.sqrt(3)
    hue = jnp.cos(angle) * identity + (1 - jnp.cos(angle)) / 3 + jnp.sin(angle) * about_grey
    matrix = brightness * contrast * (saturation * hue + (1 - saturation) * _LUMA)
    offset = brightness * (1 - contrast) * _MID_GREY
    return jnp.clip(sum(image[..., c, None] * matrix[:, c] for c in range(3)) + offset, 0, 255)
