"""Merging boxes that agree, in place of suppressing all but one."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdet.ops.arguments import Scalar, building_block, check_count
from jaxdet.ops.loops import varying_like
from jaxdet.ops.overlaps import Corners
from jaxdet.ops.ranking import top_k
from jaxdet.ops.selection import leaving_out_nms, select_detections
from jaxdet.structures import Detections


@building_block
def merge_boxes(
    boxes: Float[Array, "n 4"],
    scores: Float[Array, "n"],
    *,
    max_distance: Scalar,
    max_detections: int,
    labels: Int[Array, "n"] | None = None,
    valid: Bool[Array, "n"] | None = None,
) -> Detections:
    """OverFeat's greedy merging (arXiv:1312.6229): joins the closest two boxes of a class while any are close enough.

    Their distance is `1 - IoU`, plus the distance between their centres in mean diagonals. The joined box is their
    mean, weighted by score, and its score is the sum of theirs, so that many weak votes can outrank one strong one. A
    box whose score is not above 0 takes no part. The result has no gradient, and is padded as by `select_detections`.

    >>> boxes = [[0, 0, 10, 10], [2, 0, 12, 10], [50, 50, 60, 60]]
    >>> found = ops.merge_boxes(boxes, [0.5, 0.5, 0.75], max_distance=0.7, max_detections=2)
    >>> found.boxes.tolist(), found.scores.tolist()
    ([[1.0, 0.0, 11.0, 10.0], [50.0, 50.0, 60.0, 60.0]], [1.0, 0.75])
    """
    check_count("max_detections", max_detections)
    labels = jnp.zeros(len(boxes), jnp.int32) if labels is None else labels
    votes = jnp.where((scores > 0) & (True if valid is None else valid), scores, 0)
    if leaving_out_nms.value:  # merging stands in for NMS, so it is left out too
        return select_detections(
            boxes, votes, labels=labels, score_threshold=0, iou_threshold=1, max_detections=max_detections
        )
    # One empty row more, so that there is always a row to index.
    boxes, votes = jax.lax.stop_gradient((jnp.pad(boxes, ((0, 1), (0, 0))), jnp.pad(votes, (0, 1))))
    labels, rows = jnp.pad(labels, (0, 1)), jnp.arange(len(boxes))

    # `bounds` spares a table of all pairs: no two boxes are closer than the lower of their bounds. A step measures the
    # box with the lowest, and if no bound is then under its nearest neighbour's distance, they are the closest pair.
    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        corners, votes, bounds = state
        i = bounds.argmin()
        distances = _distance(Corners(*corners[:, i]), Corners(*corners))
        near = (votes > 0) & (labels == labels[i]) & (rows != i) & (distances <= max_distance)
        distances = jnp.where(near, distances, jnp.inf)
        j = distances.argmin()
        bounds = jnp.where(rows == i, distances[j], bounds)
        join = near[j] & (distances[j] <= bounds.min())
        kept, gone, total = join & (rows == i), join & (rows == j), votes[i] + votes[j]
        mean = corners[:, i] + (corners[:, j] - corners[:, i]) * (votes[j] / total)
        return (
            jnp.where(kept, mean[:, None].astype(corners.dtype), corners),
            jnp.where(kept, total, jnp.where(gone, 0, votes)),
            jnp.where(kept, -jnp.inf, jnp.where(gone, jnp.inf, bounds)),
        )

    start = boxes.T, votes, jnp.where(votes > 0, -jnp.inf, jnp.inf).astype(boxes.dtype)
    start = varying_like(start, boxes, votes, labels, max_distance)
    corners, votes, _ = jax.lax.while_loop(lambda state: state[2].min() < jnp.inf, step, start)

    best, order = top_k(votes, max_detections)
    real = best > 0
    return Detections(
        boxes=jnp.where(real[:, None], corners.T[order], 0),
        scores=jnp.where(real, best, 0),
        labels=jnp.where(real, labels[order], 0),
        valid=real,
        overflow=(votes > 0).sum() > max_detections,
    )


def _distance(a: Corners, b: Corners) -> Array:
    diagonals = sum(jnp.sqrt((box.x1 - box.x0) ** 2 + (box.y1 - box.y0) ** 2) for box in (a, b))
    return 1 - a.iou(b) + 2 * jnp.sqrt(a.squared_distance(b)) / diagonals
