"""SSD's choice of the patch to train on (Liu et al., 2016, sections 2.2 and 3.6), with static shapes."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key

from jaxdet.ops.overlaps import box_iou
from jaxdet.structures import Objects

_ZOOM_OUT_CHANCE, _WIDEST_VIEW = 0.5, 4.0
_TRIALS = 50
_LEAST_SIDE, _MOST_ASPECT = 0.3, 2.0
_LEAST_IOUS = np.array([0.0, 0.1, 0.3, 0.5, 0.7, 0.9], np.float32)


def sample_patch(key: Key[Array, ""], size: Int[Array, "2"], objects: Objects) -> Float[Array, "4"]:
    """A box in shares of the image's sides, like the objects'. It may reach past the image.

    Half the time the image is first placed in a view up to four times its size. Then one of seven choices is made
    evenly: the whole view, or for each least IoU, the first trial patch that has it with an object whose centre it
    holds. An IoU that no trial reaches is not a choice.
    """
    draws = jax.random.uniform(key, (_TRIALS + 1, 5))
    chance, zoom, corner, choice = draws[0, 0], draws[0, 1], draws[0, 2:4], draws[0, 4]
    view = jnp.where(chance < _ZOOM_OUT_CHANCE, 1 + (_WIDEST_VIEW - 1) * zoom, 1.0)
    origin = corner * (1 - view)

    sides = view * (_LEAST_SIDE + (1 - _LEAST_SIDE) * draws[1:, :2])
    low = origin + draws[1:, 2:4] * (view - sides)
    trials = jnp.concatenate([low, low + sides], 1)
    pixels = sides * size[::-1]
    shapely = pixels.max(1) <= _MOST_ASPECT * pixels.min(1)
    held = holds_centres(trials[:, None], objects.boxes) & objects.valid & ~objects.ignore & shapely[:, None]
    passes = jnp.where(held, box_iou(trials, objects.boxes), -1.0).max(1) >= _LEAST_IOUS[:, None]

    # The IoUs rise, so those that can be reached come first.
    reached = passes.any(1).sum()
    chosen = jnp.floor(choice * (reached + 1)).astype(jnp.int32)
    return jnp.where(chosen < reached, trials[passes.argmax(1)[chosen]], jnp.concatenate([origin, origin + view]))


def holds_centres(patches: Float[Array, "*#each 4"], boxes: Float[Array, "*#each 4"]) -> Bool[Array, "*each"]:
    """Whether each box's centre lies in its patch."""
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    return ((centres > patches[..., :2]) & (centres < patches[..., 2:])).all(-1)
