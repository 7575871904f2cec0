"""The layers that predict. Boxes and classes have separate weights, so that fine-tuning can change the classes."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdet.nn.features import Features
from jaxdet.nn.layers import Conv, Dense, Initializer
from jaxdet.nn.yolo.layers import flattened

PRIOR = 0.02  # objectness before training, so that the background does not swamp the first steps


class Predictions(NamedTuple):
    """The raw outputs on one grid. A head says what they mean."""

    offsets: Float[Array, "*b h w a 4"]  # for x, y, width and height
    objectness: Float[Array, "*b h w a"]
    classes: Float[Array, "*b h w #a classes"]  # YOLOv1's boxes share their cell's
    valid: Bool[Array, "*b h w 1"]  # False on the canvas's padding
    stride: Float[Array, "*b 2"]  # a cell's height and width in pixels
    size: Int[Array, "*b 2"]  # the image's

    @property
    def grid(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self.valid.shape[-3], self.valid.shape[-2]


class ConvOutput(nn.Module):
    """A convolution that gives a box, its objectness and its classes for each of a cell's anchors."""

    anchors: int
    num_classes: int
    side: int = 1

    @nn.compact
    def __call__(self, x: Features, image: Features) -> Predictions:
        def predict(name: str, biases: list[float]) -> Float[Array, "b h w a k"]:
            channels, init = self.anchors * len(biases), nn.initializers.normal(0.01)
            bias_init = _repeating(biases)
            values = Conv(channels, self.side, kernel_init=init, bias_init=bias_init, full_precision=True, name=name)(
                x
            ).values
            return values.reshape(*values.shape[:3], self.anchors, -1).astype(jnp.float32)

        boxes = predict("boxes", [0.0, 0.0, 0.0, 0.0, math.log(PRIOR / (1 - PRIOR))])
        classes = predict("classes", [-math.log(self.num_classes)] * self.num_classes)
        stride = jnp.array([image.values.shape[axis] / x.values.shape[axis] for axis in (1, 2)])
        strides = jnp.broadcast_to(stride, image.size.shape)
        return Predictions(boxes[..., :4], boxes[..., 4], classes, x.mask, strides, image.size)


class DenseOutput(nn.Module):
    """YOLOv1's last layer: from the whole map, `boxes` boxes and one set of classes for each cell of a square grid."""

    side: int
    boxes: int
    num_classes: int

    @nn.compact
    def __call__(self, x: Features, image: Features) -> Predictions:
        def predict(name: str, count: int, biases: list[float]) -> Float[Array, "b side side n k"]:
            row = flattened(x)
            init = nn.initializers.normal(0.1 / math.sqrt(row.shape[1]))
            values = Dense(self.side**2 * count * len(biases), init, _repeating(biases), name=name)(row)
            return values.reshape(-1, self.side, self.side, count, len(biases)).astype(jnp.float32)

        boxes = predict("boxes", self.boxes, [0.5, 0.5, 0.5, 0.5, PRIOR])
        classes = predict("classes", 1, [1 / self.num_classes] * self.num_classes)
        valid = jnp.broadcast_to((image.size[:, 0] > 0)[:, None, None, None], (*boxes.shape[:3], 1))
        stride = jnp.maximum(image.size, 1) / self.side
        return Predictions(boxes[..., :4], boxes[..., 4], classes, valid, stride, image.size)


def _repeating(values: list[float]) -> Initializer:
    return lambda key, shape, dtype=jnp.float32: jnp.resize(jnp.array(values, dtype), shape)
