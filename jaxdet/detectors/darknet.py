"""A network given by its Darknet layers, as `import_weights` reads them from a `.cfg` file."""

from dataclasses import replace
from typing import Annotated, Any

import flax.linen as nn
import jax
from jaxtyping import Array, Int, Real

from jaxdet import ops
from jaxdet.config.bounds import Bound
from jaxdet.detectors import Losses
from jaxdet.detectors._yolo import Yolo
from jaxdet.errors import UserError
from jaxdet.nn import Features, Mode
from jaxdet.nn.dropout import Keys
from jaxdet.nn.yolo import sections
from jaxdet.nn.yolo.head import Head
from jaxdet.nn.yolo.letterbox import letterbox
from jaxdet.nn.yolo.logistic_heads import IOU_WEIGHT, AnchorHead
from jaxdet.nn.yolo.network import parse_layers, run_layers
from jaxdet.nn.yolo.outputs import Predictions
from jaxdet.nn.yolo.squared_heads import CellHead, RegionHead
from jaxdet.ops.colour import to_grey
from jaxdet.structures import Batch, Detections

Pixels = Annotated[int, Bound(lambda value: 1 <= value <= 8192, "from 1 to 8,192")]


class Darknet(Yolo, kw_only=True):
    """The layer before each head leaves out its `filters` or `output`, which follow from the number of classes."""

    layers: tuple[str, ...]
    height: Pixels = 416  # of the images that it was defined for
    width: Pixels = 416
    grey: bool = False
    letterbox: bool = False  # `loss` and `detect` put each image in the middle of a grey square

    def loss(self, batch: Batch, step: Int[Array, ""] | int = 0) -> Losses:
        if self.letterbox:
            images, size, shift = letterbox(batch.images, batch.size)
            objects = replace(batch.objects, boxes=batch.objects.boxes + shift)
            batch = replace(batch, images=images, size=size, objects=objects)
        return super().loss(batch, step)

    def detect(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"]) -> Detections:
        if not self.letterbox:
            return super().detect(images, size)
        squares, square_size, shift = letterbox(images, size)
        found = super().detect(squares, square_size)
        return replace(found, boxes=jax.vmap(ops.clip_boxes)(found.boxes - shift, size))

    @nn.nowrap
    def network(self, image: Features, mode: Mode, keys: Keys) -> list[Predictions]:
        fixed = any(isinstance(layer, sections.Local | sections.Connected) for layer in parse_layers(self.layers))
        if fixed and image.values.shape[1:3] != self.example_size:
            raise UserError(
                f"this model has [local] or [connected] layers, so it takes only images stretched to {self.height} "
                f"rows and {self.width} columns; leave image_size and resize as they were imported"
            )
        if self.grey:
            image = image.map(to_grey)
        return run_layers(self.layers, image, mode, keys, self.num_classes)

    @property
    def heads(self) -> list[Head]:
        heads = [layer for layer in parse_layers(self.layers) if isinstance(layer, sections.Output)]
        return [_head(layer, [other for other in heads if isinstance(other, sections.Yolo)]) for layer in heads]

    @property
    def output_layers(self) -> list[str]:
        layers = enumerate(parse_layers(self.layers))
        return [f"layer{index - 1}" for index, layer in layers if isinstance(layer, sections.Output)]

    @property
    def example_size(self) -> tuple[int, int]:
        return self.height, self.width


def _head(layer: Any, scales: list[sections.Yolo]) -> Head:
    if isinstance(layer, sections.Yolo):
        # Only anchors that some scale has may compete. In Darknet, an object that suits another is never learned.
        shapes = {scale: [scale.anchors[2 * index : 2 * index + 2] for index in scale.used] for scale in scales}
        competing = list(dict.fromkeys(shape for own in shapes.values() for shape in own))
        return AnchorHead(
            anchors=sum(competing, ()),
            mask=tuple(map(competing.index, shapes[layer])),
            centre_scale=layer.scale_x_y,
            bounded_sides=bool(layer.new_coords),
            match_iou=layer.iou_thresh,
            ignore_iou=layer.ignore_thresh,
            box_loss=layer.iou_loss,
            box_weight=1.0 if layer.iou_loss == "mse" else IOU_WEIGHT,
        )
    shared = {
        "box_weight": layer.coord_scale,
        "object_weight": layer.object_scale,
        "no_object_weight": layer.noobject_scale,
        "class_weight": layer.class_scale,
        "rescore": bool(layer.rescore),
    }
    if isinstance(layer, sections.Region):
        return RegionHead(anchors=layer.anchors[: 2 * layer.num], in_cells=True, ignore_iou=layer.thresh, **shared)
    return CellHead(sqrt=bool(layer.sqrt), softmax=bool(layer.softmax), **shared)


PART = Darknet
