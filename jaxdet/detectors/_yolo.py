"""What the YOLO families share. Each gives its network, and a head for each grid that the network predicts on."""

from typing import ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Real

from jaxdet import ops
from jaxdet.config.bounds import Count, Positive, Positives, Share
from jaxdet.detectors import Census, Detector, Losses
from jaxdet.errors import UserError
from jaxdet.nn import Features, Mode
from jaxdet.nn.backbones.darknet import DarknetBackbone
from jaxdet.nn.dropout import Keys
from jaxdet.nn.yolo.head import Head, Terms
from jaxdet.nn.yolo.outputs import ConvOutput, Predictions
from jaxdet.structures import Batch, Detections


class Yolo(Detector, kw_only=True):
    """One pass of a network predicts boxes, objectness and classes on one or more grids."""

    score_threshold: Share = 0.005
    candidates: Count = 1000
    nms_iou: Share = 0.45
    suppression: Literal["iou", "diou"] = "iou"
    diou_power: Positive = 0.6  # of the distance term; Darknet's `beta_nms`
    max_detections: Count = 100

    room_per_object: ClassVar[dict[str, int]] = {"candidates": 20}
    loss_per: ClassVar[str] = "image"  # or "positive"

    def network(self, image: Features, mode: Mode, keys: Keys) -> list[Predictions]:
        """Makes the layers, in the order that Darknet stores their weights, and predicts on each grid."""
        raise NotImplementedError

    @property
    def heads(self) -> list[Head]:
        """One for each of the network's grids."""
        raise NotImplementedError

    @property
    def output_layers(self) -> list[str]:
        """The names of the layers that predict."""
        return [f"output{grid}" for grid in range(len(self.heads))]

    @property
    def class_parameters(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"{layer}/classes/{part}" for layer in self.output_layers for part in ("kernel", "bias"))

    @nn.compact
    def __call__(
        self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"], train: bool = False, keys: Keys = None
    ) -> list[Predictions]:
        # Darknet's networks take pixels in 0..1, and other backbones ImageNet's normalisation.
        plain = not hasattr(self, "backbone") or isinstance(self.backbone, DarknetBackbone)
        statistics = {"mean": 0, "deviation": 1} if plain else {}
        image = Features.from_images(images, size, dtype=self.dtype, multiple=32, **statistics)
        return self.network(image, Mode(train, self.axis_name), keys)

    def loss(self, batch: Batch, step: Int[Array, ""] | int = 0) -> Losses:
        grids = self(batch.images, batch.valid_size, train=True, keys=batch.key)
        each = [
            jax.vmap(lambda found, objects, head=head: head.loss(found, objects, step))(found, batch.objects)
            for head, found in zip(self.heads, grids, strict=True)
        ]
        terms = Terms(*(jnp.stack(parts).sum() for parts in zip(*each, strict=True)))._asdict()
        positives = terms.pop("positives")
        count = positives if self.loss_per == "positive" else batch.image_valid.sum(dtype=jnp.float32)
        return {name: (total, count) for name, total in terms.items()}

    def detect(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"]) -> Detections:
        return jax.vmap(self._image_detections)(self(images, size), size)

    @nn.nowrap
    def _image_detections(self, grids: list[Predictions], size: Int[Array, "2"]) -> Detections:
        boxes, scores = [], []
        for head, found in zip(self.heads, grids, strict=True):
            boxes.append(head.boxes(found).reshape(-1, 4))
            scores.append(jnp.where(found.valid[..., None], head.scores(found), 0).reshape(-1, self.num_classes))
        return ops.select_detections(
            ops.clip_boxes(jnp.concatenate(boxes), size),
            jnp.concatenate(scores),
            score_threshold=self.score_threshold,
            max_candidates=self.candidates,
            iou_threshold=self.nms_iou,
            max_detections=self.max_detections,
            distance_power=self.diou_power if self.suppression == "diou" else None,
        )


class AnchoredYolo(Yolo, kw_only=True):
    """A YOLO whose boxes start from anchors, which training can take from its data."""

    anchors: Positives  # widths and heights in turn, in pixels, from the smallest to the largest
    cluster_anchors: bool = False  # replaces them with as many from the training data, unless starting from a model

    def setup(self) -> None:
        if len(self.anchors) % 2:
            raise UserError(f"model.anchors has {len(self.anchors)} numbers; give a width and a height for each anchor")

    @nn.nowrap
    def fitted_to(self, census: Census) -> Detector:
        fitted = super().fitted_to(census)
        if not self.cluster_anchors or census.box_sizes is None or not len(census.box_sizes):
            return fitted
        anchors = ops.cluster_anchors(census.box_sizes, max(len(self.anchors) // 2, 1))
        return fitted.clone(anchors=tuple(float(f"{side:.3g}") for side in anchors.ravel()))


class PyramidYolo(AnchoredYolo, kw_only=True):
    """A YOLO that predicts at several scales, the finest of which has the smallest anchors."""

    scales: Count = 3
    anchors_per_scale: Count = 3  # neighbouring scales share some if there are too few to go round

    @property
    def masks(self) -> list[tuple[int, ...]]:
        """The numbers of each scale's anchors, from the finest scale."""
        count, each = len(self.anchors) // 2, self.anchors_per_scale
        if not each <= count <= each * self.scales:
            raise UserError(
                f"model.anchors has {count} pairs; {self.scales} scales of {each} take {each} to {each * self.scales}"
            )
        starts = (scale * (count - each) // max(self.scales - 1, 1) for scale in range(self.scales))
        return [tuple(range(start, start + each)) for start in starts]

    @nn.nowrap
    def predict(self, x: Features, scale: int, image: Features) -> Predictions:
        """One scale's last layer."""
        return ConvOutput(len(self.masks[scale]), self.num_classes, name=f"output{scale}")(x, image)


def last_maps(maps: list[Features], count: int) -> list[Features]:
    """A backbone's coarsest maps."""
    if len(maps) < count:
        raise UserError(f"the model needs {count} maps of different sizes, but model.backbone gives {len(maps)}")
    return maps[-count:]
