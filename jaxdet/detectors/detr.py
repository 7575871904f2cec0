"""DETR (Carion et al., "End-to-End Object Detection with Transformers", 2020)."""

from typing import Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Real, Shaped

from jaxdet import losses, ops
from jaxdet.config.bounds import Count, Natural, NotNegative, Share
from jaxdet.detectors import Detector, Losses
from jaxdet.errors import UserError
from jaxdet.matching.queries import too_few_queries
from jaxdet.nn import Conv, Features, Mode
from jaxdet.nn.backbones.resnet import ResNet
from jaxdet.nn.dropout import Rate
from jaxdet.nn.layers import Dense
from jaxdet.nn.transformer import DecoderLayer, EncoderLayer, Keys, sine_positions
from jaxdet.structures import Batch, Detections, Objects


class Outputs(NamedTuple):
    """Every query's prediction after each decoder layer."""

    logits: Float[Array, "b layers queries slots"]  # the classes, then "no object"
    boxes: Float[Array, "b layers queries 4"]
    attention: Float[Array, "b queries h w"]  # of the last layer


class DETR(Detector, kw_only=True):
    """A backbone, a transformer, and a fixed set of queries that each predict one object or none."""

    backbone: nn.Module = ResNet()
    channels: Count = 256
    heads: Count = 8
    hidden: Count = 2048
    encoder_layers: Natural = 6
    decoder_layers: Count = 6
    queries: Count = 100
    dropout: Share = 0.1  # of each sublayer's output
    inner_dropout: Rate = 0.0  # of the attention weights and the feed-forward hidden layer
    box_frame: Literal["image", "square"] = "image"  # boxes are fractions of the image, or of it padded to a square

    l1_weight: NotNegative = 5.0  # in the matching cost and in the loss alike
    giou_weight: NotNegative = 2.0
    no_object_weight: NotNegative = 0.1
    auxiliary_losses: bool = True

    class_parameters = ("classes/kernel", "classes/bias")

    @nn.compact
    def __call__(
        self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"], train: bool = False, keys: Keys = None
    ) -> Outputs:
        if self.channels % 4 or self.channels % self.heads:
            raise UserError(f"model.channels is {self.channels}; it must be a multiple of 4 and of model.heads")
        stages = self.backbone(Features.from_images(images, size, dtype=self.dtype), Mode(train, self.axis_name))
        features = Conv(self.channels, 1, kernel_init=nn.initializers.lecun_uniform(), name="projection")(stages[-1])
        batch, height, width, _ = features.values.shape
        layer = {name: getattr(self, name) for name in ("heads", "hidden", "dropout", "inner_dropout")}

        image, cells = (x.reshape(batch, -1, self.channels) for x in (features.masked(), sine_positions(features)))
        mask = features.mask.reshape(batch, -1)
        for number in range(self.encoder_layers):
            image = EncoderLayer(**layer, name=f"encoder{number}")(image, cells, mask, keys)

        learned = self.param("queries", nn.initializers.normal(1.0), (self.queries, self.channels))
        queries = jnp.broadcast_to(learned.astype(image.dtype), (batch, *learned.shape))
        x, decoded = jnp.zeros_like(queries), []
        for number in range(self.decoder_layers):
            x, attention = DecoderLayer(**layer, name=f"decoder{number}")(x, queries, image, cells, mask, keys)
            decoded.append(x)

        # The heads are small, and bfloat16 would place a box only to within several pixels.
        x = nn.LayerNorm(1e-5, jnp.float32, name="decoder_norm")(jnp.stack(decoded, axis=1))
        logits = jnp.concatenate([Dense(self.num_classes, name="classes")(x), Dense(1, name="no_object")(x)], axis=-1)
        for number in range(2):
            x = nn.relu(Dense(self.channels, name=f"box{number}")(x))
        shares = ops.convert_boxes(nn.sigmoid(Dense(4, name="box2")(x)), source="cxcywh", target="xyxy")
        boxes = shares * jnp.tile(self._get_frame(size)[:, None, None, ::-1], 2)
        return Outputs(logits, boxes, attention.reshape(batch, -1, height, width))

    def loss(self, batch: Batch, step: Int[Array, ""] | int = 0) -> Losses:
        size = batch.valid_size
        found, first = self(batch.images, size, train=True, keys=batch.key), 0 if self.auxiliary_losses else -1
        over_layers = jax.vmap(self._set_loss, in_axes=(0, 0, None, None))
        terms = jax.vmap(over_layers)(
            found.logits[:, first:], found.boxes[:, first:], batch.objects, self._get_frame(size)
        )

        def total(values: Shaped[Array, "b layers queries"]) -> Float[Array, ""]:
            return values.sum(where=batch.image_valid[:, None, None], dtype=jnp.float32)

        layers = terms.weight.shape[1]  # the layers' losses add up, so the counts are those of one layer
        weight, matched = total(terms.weight) / layers, total(terms.matches.positive) / layers
        return {
            "classification": (total(terms.classification), weight),
            "l1": (self.l1_weight * total(terms.l1), matched),
            "giou": (self.giou_weight * total(terms.giou), matched),
        }

    def detect(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"]) -> Detections:
        found = self(images, size)
        return jax.vmap(self._ranked)(found.logits[:, -1], found.boxes[:, -1], found.attention, size)

    @nn.nowrap
    def shortfall(self, most_objects: int) -> str | None:
        return too_few_queries(most_objects, self.queries)

    @nn.nowrap
    def _get_frame(self, size: Int[Array, "b 2"]) -> Int[Array, "b 2"]:
        return size if self.box_frame == "image" else jnp.maximum(size, size[:, ::-1])

    @nn.nowrap
    def _set_loss(
        self, logits: Float[Array, "q slots"], boxes: Float[Array, "q 4"], objects: Objects, size: Int[Array, "2"]
    ) -> losses.SetLoss:
        costs = {"l1_cost": self.l1_weight, "giou_cost": self.giou_weight}
        cost = losses.set_matching_cost(logits, boxes, objects, size=size, **costs)
        return losses.set_loss(logits, boxes, objects, size=size, cost=cost, no_object_weight=self.no_object_weight)

    @nn.nowrap
    def _ranked(
        self,
        logits: Float[Array, "q slots"],
        boxes: Float[Array, "q 4"],
        attention: Float[Array, "q h w"],
        size: Int[Array, "2"],
    ) -> Detections:
        chances = jax.nn.softmax(logits)[:, :-1]
        scores, order = ops.top_k(chances.max(axis=1), self.queries)
        return Detections(
            boxes=ops.clip_boxes(boxes[order], size),
            scores=scores,
            labels=chances.argmax(axis=1)[order],
            valid=jnp.ones(self.queries, bool),
            overflow=jnp.array(False),  # every query is returned
            extras={"attention": attention[order]},
        )


PART = DETR
