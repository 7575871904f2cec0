import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxdet import losses, matching, ops
from jaxdet.detectors import Detector
from jaxdet.nn import Conv, Features, Mode
from jaxdet.nn.heads import anchors_over


class Grid(Detector, kw_only=True):
    """One square anchor at each position of the map at stride 8."""

    backbone: nn.Module
    anchor_side: float = 16.0
    score_threshold: float = 0.05
    nms_iou: float = 0.5
    max_detections: int = 100

    class_parameters = ("classes/kernel", "classes/bias")

    @nn.compact
    def __call__(self, images, size, train=False):
        x = Features.from_images(images, size, dtype=self.dtype)
        features = self.backbone(x, Mode(train, self.axis_name))[1]
        logits = Conv(self.num_classes, bias_init=nn.initializers.constant(-4.0), name="classes")(features)
        deltas = Conv(4, kernel_init=nn.initializers.zeros, name="deltas")(features)
        rows = [jax.lax.collapse(each.values, 1, 3).astype(jnp.float32) for each in (logits, deltas)]
        return *rows, *anchors_over(features, 8, x.size, sizes=[self.anchor_side], ratios=[1], style="paper")

    def loss(self, batch, step=0):
        def image_loss(logits, deltas, anchors, valid, objects):
            matches = matching.match_by_threshold(anchors, objects, positive=0.5, negative=0.4, anchor_valid=valid)
            targets, count = matching.gather_targets(matches, objects), matches.positive.sum(dtype=jnp.float32)
            focal = losses.sigmoid_focal_loss(logits, jax.nn.one_hot(targets.labels, self.num_classes)).sum(axis=1)
            misfit = losses.giou_loss(ops.decode_boxes(deltas, anchors), targets.boxes)
            return {
                "classification": (focal.sum(where=matches.positive | matches.negative), count),
                "box": (misfit.sum(where=matches.positive), count),
            }

        outputs = self(batch.images, batch.valid_size, train=True)
        return jax.tree.map(jnp.sum, jax.vmap(image_loss)(*outputs, batch.objects))

    def detect(self, images, size):
        def image_detections(logits, deltas, anchors, valid, size):
            return ops.select_detections(
                ops.clip_boxes(ops.decode_boxes(deltas, anchors), size),
                nn.sigmoid(logits),
                valid=valid,
                score_threshold=self.score_threshold,
                iou_threshold=self.nms_iou,
                max_detections=self.max_detections,
            )

        return jax.vmap(image_detections)(*self(images, size), size)
