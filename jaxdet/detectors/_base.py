"""What the trainer, evaluator and predictor ask of a detector."""

from typing import Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Real

from jaxdet.structures import Batch, Detections

Losses = dict[str, tuple[Float[Array, ""], Float[Array, ""]]]
Group = Literal["frozen", "backbone", "head"]


class Census(NamedTuple):
    """What a detector may want to know of its training data."""

    most_objects: int  # in one image
    # Widths and heights on the canvas. None when training starts from a model, whose anchors must stay as they are.
    box_sizes: Float[np.ndarray, "n 2"] | None = None
    has_keypoints: bool = True  # whether any object has a labelled keypoint


class Detector(nn.Module, kw_only=True):
    """A pure Flax module. Images are RGB in 0..255, each filling the top left `size` of the canvas.

    Its variables are `params` and, where it has batch norm, `batch_stats`. `init` on `__call__` makes them all.
    """

    num_classes: int
    dtype: Any = jnp.float32  # of the activations; weights, boxes and losses stay float32
    axis_name: str | None = None  # the mapped axis that batch statistics span

    # Paths in `params` whose last axis, reshaped to [-1, num_classes], runs over the classes.
    class_parameters: ClassVar[tuple[str, ...]] = ()
    # Settings that `fitted_to` raises to so many for each object of the fullest image, as each draws several boxes.
    room_per_object: ClassVar[dict[str, int]] = {}
    # For each keypoint, the one that it becomes in a mirror: (1, 0, 2, 4, 3) for eyes, nose and the mouth's corners.
    keypoint_mirror: ClassVar[tuple[int, ...]] = ()

    def __call__(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"], train: bool = False) -> Any:
        """The network's raw outputs."""
        raise NotImplementedError

    def loss(self, batch: Batch, step: Int[Array, ""] | int = 0) -> Losses:
        """Each weighted term as a sum and a count. The loss is the total of `sum / max(count, 1)`, over all devices."""
        raise NotImplementedError

    def detect(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"]) -> Detections:
        """Final detections, in the canvas's pixels."""
        raise NotImplementedError

    @property
    def example_size(self) -> tuple[int, int]:
        """The height and width of a canvas to make the variables with."""
        return 64, 64

    @property
    def mask_side(self) -> int:
        """The side of the objects' masks that `loss` needs, or 0 if it needs none."""
        return 0

    @property
    def num_keypoints(self) -> int:
        """How many keypoints each object has in `loss` and each detection in `detect`, or 0."""
        return 0

    @property
    def has_quads(self) -> bool:
        """Whether `loss` needs each object's quadrilateral, and `detect` gives them."""
        return False

    @nn.nowrap
    def fitted_to(self, census: Census) -> "Detector":
        """This detector, with any settings that follow the data, such as its limits and anchors, set for it."""
        most = census.most_objects
        raised: dict[str, Any] = {
            name: max(getattr(self, name), each * most) for name, each in self.room_per_object.items()
        }
        if most > getattr(self, "max_detections", most):
            raised["max_detections"] = 2 * most  # some detections are false
        return self.clone(**raised)

    @nn.nowrap
    def with_room(self, times: int) -> "Detector":
        """This detector with `times` the room for candidates, for images where `detect` sets the extra `needs_room`."""
        raise NotImplementedError

    @nn.nowrap
    def shortfall(self, most_objects: int) -> str | None:
        """What stops it finding `most_objects` in one image, and the setting to change, if anything does."""
        return None

    @nn.nowrap
    def parameter_group(self, path: str) -> Group:
        """How the parameter at `path`, such as `backbone/stem_conv/kernel`, is trained.

        A part freezes parameters by having a method `is_frozen(path)`.
        """
        part, _, rest = path.partition("/")
        is_frozen = getattr(vars(self).get(part), "is_frozen", None)
        if is_frozen and is_frozen(rest):
            return "frozen"
        return "backbone" if part == "backbone" else "head"
