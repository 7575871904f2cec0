"""FCOS (Tian et al., "FCOS: A Simple and Strong Anchor-free Object Detector", 2020)."""

from typing import ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Real

from jaxdet import matching, ops
from jaxdet.config.bounds import Count, Natural, NotNegative, Positive, Share
from jaxdet.detectors import Detector, Losses
from jaxdet.losses.regression import BoxLoss, box_loss_of
from jaxdet.nn import Features, Mode, apply_shared
from jaxdet.nn.backbones.resnet import ResNet
from jaxdet.nn.features import widened
from jaxdet.nn.heads import AnchorStyle, Tower, anchors_over
from jaxdet.nn.levels import PRIOR_LOGIT, best_of_each_level, join_levels, sum_focal_loss
from jaxdet.nn.necks.fpn import FPN
from jaxdet.structures import Batch, Detections, Objects


class Level(NamedTuple):
    """One pyramid level's cells and the predictions for them."""

    logits: Float[Array, "*b n classes"]  # in the activations' type
    distances: Float[Array, "*b n 4"]  # in pixels, from the cell's centre to the left, top, right and bottom
    centreness: Float[Array, "*b n 1"]  # a logit
    cells: Float[Array, "*b n 4"]  # one stride wide
    valid: Bool[Array, "*b n"]  # False on the canvas's padding

    @property
    def points(self) -> Float[Array, "*b n 2"]:
        return (self.cells[..., :2] + self.cells[..., 2:]) / 2

    @property
    def boxes(self) -> Float[Array, "*b n 4"]:
        return ops.decode_distances(self.distances, self.points)


class FCOS(Detector, kw_only=True):
    """A backbone, a pyramid, and two towers that give each cell a class, a box, and how central it is in that box."""

    backbone: nn.Module = ResNet()
    neck: nn.Module = FPN(p6_from="p5")
    head_depth: Natural = 4
    level_scales: bool = True  # a learned factor on each level's distances
    cell_style: AnchorStyle = "paper"

    centre_radius: Positive = 1.5  # in strides
    reach: Positive = 8.0  # in strides: a level takes the objects whose farthest edge is from half of it to all of it
    focal_alpha: Share = 0.25
    focal_gamma: NotNegative = 2.0
    box_loss: Literal["iou", "giou", "diou", "ciou"] | BoxLoss = "giou"
    box_weight: NotNegative = 1.0
    weigh_by_centreness: bool = True  # each cell's box loss

    score_threshold: Share = 0.05
    candidates: Count = 1000  # at each level
    nms_iou: Share = 0.6
    max_detections: Count = 100

    room_per_object: ClassVar[dict[str, int]] = {"candidates": 20}
    class_parameters = ("classifier/output/kernel", "classifier/output/bias")

    @nn.compact
    def __call__(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"], train: bool = False) -> list[Level]:
        mode = Mode(train, self.axis_name)
        x = Features.from_images(images, size, dtype=self.dtype, multiple=32)
        pyramid = self.neck(self.backbone(x, mode), mode)

        classifier = Tower(self.num_classes, self.head_depth, "group", PRIOR_LOGIT, biased=True, name="classifier")
        # Distances start at one stride, as one that starts under the ReLU's zero gets no gradient.
        regressor = Tower(5, self.head_depth, "group", 1.0, biased=True, full_precision=True, name="regressor")
        towers = (apply_shared(tower, list(pyramid.values())) for tower in (classifier, regressor))

        levels = []
        for level, *maps in zip(pyramid, *towers, strict=True):
            logits, regressed = (jax.lax.collapse(each.values, 1, 3) for each in maps)
            regressed = widened(regressed)
            scale = self.param(f"scale{level}", nn.initializers.ones_init(), ()) if self.level_scales else 1.0
            stride = 2**level
            cells = anchors_over(pyramid[level], stride, x.size, sizes=[stride], ratios=[1], style=self.cell_style)
            levels.append(Level(logits, stride * nn.relu(scale * regressed[..., :4]), regressed[..., 4:], *cells))
        return levels

    def loss(self, batch: Batch, step: Int[Array, ""] | int = 0) -> Losses:
        levels = self(batch.images, batch.valid_size, train=True)
        return jax.tree.map(jnp.sum, jax.vmap(self._image_loss)(levels, batch.objects))

    def detect(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"]) -> Detections:
        return jax.vmap(self._image_detections)(self(images, size), size)

    @nn.nowrap
    def _image_loss(self, levels: list[Level], objects: Objects) -> Losses:
        found = join_levels(levels, axis=0)
        matches = matching.match_by_centre(
            found.cells,
            objects,
            level_sizes=tuple(len(level.cells) for level in levels),
            radius=self.centre_radius,
            reach=self.reach,
            anchor_valid=found.valid,
        )
        targets, positive = matching.gather_targets(matches, objects), matches.positive

        logits, included = [level.logits for level in levels], positive | matches.negative
        focal = sum_focal_loss(logits, targets.labels, included, alpha=self.focal_alpha, gamma=self.focal_gamma)

        boxes = jnp.where(positive[:, None], targets.boxes, found.cells)
        central = centreness(ops.encode_distances(boxes, found.points))
        entropy = nn.softplus(found.centreness[:, 0]) - central * found.centreness[:, 0]
        weights = jnp.where(positive, central if self.weigh_by_centreness else 1.0, 0)
        misfit = box_loss_of(self.box_loss)(found.boxes, boxes)

        count = positive.sum(dtype=jnp.float32)
        return {
            "classification": (focal, count),
            "box": (self.box_weight * (weights * misfit).sum(where=positive), weights.sum()),
            "centreness": (entropy.sum(where=positive), count),
        }

    @nn.nowrap
    def _image_detections(self, levels: list[Level], size: Int[Array, "2"]) -> Detections:
        products = [
            nn.sigmoid(widened(each.logits)) * (nn.sigmoid(each.centreness) * each.valid[:, None]) for each in levels
        ]
        best, product, labels = best_of_each_level(levels, products, self.candidates)
        return ops.select_detections(
            ops.clip_boxes(best.boxes, size),
            jnp.sqrt(product),
            labels=labels,
            score_threshold=self.score_threshold,
            iou_threshold=self.nms_iou,
            max_detections=self.max_detections,
        )


def centreness(distances: Float[Array, "n 4"]) -> Float[Array, "n"]:
    """1 for a point at its box's centre, falling to 0 at the edges."""
    ratios = jnp.minimum(distances[:, :2], distances[:, 2:]) / jnp.maximum(distances[:, :2], distances[:, 2:])
    return jnp.sqrt(ratios[:, 0] * ratios[:, 1])


PART = FCOS
