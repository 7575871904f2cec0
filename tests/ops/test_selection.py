import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxdet import ops
from tests.blocks.examples import plain_nms, random_boxes


@pytest.mark.parametrize("shape", [(30,), (50_003,), (3000, 11), (5, 4000), (9000, 1)])
def test_top_k_equals_a_stable_sort(shape):
    rng = np.random.default_rng(0)
    normal = rng.standard_normal(shape, np.float32) - 9
    mostly_masked = np.where(rng.random(shape) < 0.0002, normal, -np.inf)
    for scores in (normal, normal.round(), np.sort(normal, axis=0), np.ones_like(normal), mostly_masked):
        values, indices = ops.top_k(scores, 20)
        assert_array_equal(indices, np.argsort(-scores.ravel(), kind="stable")[:20])
        assert_array_equal(values, scores.ravel()[indices])


def test_top_k_ranks_nan_first():
    scores = np.arange(50_003, dtype=np.float32)
    scores[[77, 4000]] = np.nan, -np.nan
    assert ops.top_k(scores, 20)[1][:4].tolist() == [77, 4000, 50_002, 50_001]


def test_top_k_pads_and_differentiates():
    values, indices = ops.top_k([1, 3], 3)
    assert (values.tolist(), indices.tolist()) == ([3, 1, -np.inf], [1, 0, 0])
    assert jax.grad(lambda x: ops.top_k(x, 2)[0] @ jnp.array([1.0, 2]))(jnp.array([5.0, 1, 7])).tolist() == [2, 0, 1]


def test_top_k_does_not_sort_the_scores_when_its_result_is_sliced():
    text = jax.jit(lambda x: ops.top_k(x, 20)[1][:5]).lower(jnp.zeros(300)).compile().as_text()
    assert " sort(" not in text


@pytest.mark.parametrize("max_candidates", [None, 60])
def test_select_detections_equals_its_steps(max_candidates):
    overflows = []
    for seed, threshold in enumerate(np.float32([0.1, 0.9, 0.99, 2])):
        rng = np.random.default_rng(seed)
        boxes, scores, valid = (
            random_boxes(seed, 90, "clustered"),
            rng.random((90, 3), np.float32),
            rng.random(90) < 0.8,
        )
        passed = [i for i in np.argsort(-scores.ravel()) if scores.flat[i] > threshold and valid[i // 3]]
        rows, labels = np.divmod(np.array(passed[:max_candidates], int), 3)
        kept = plain_nms(boxes[rows], scores[rows, labels], 0.5, labels)
        options = {"max_candidates": max_candidates, "iou_threshold": 0.5, "max_detections": 70}
        found = ops.select_detections(boxes, scores, valid=valid, score_threshold=jnp.asarray(threshold), **options)
        found = jax.device_get(found)
        assert_array_equal(found.boxes[found.valid], boxes[rows][kept[:70]])
        assert_array_equal(found.labels[found.valid], labels[kept[:70]])
        assert_array_equal(found.scores[found.valid], scores[rows, labels][kept[:70]])
        assert not found.boxes[~found.valid].any()
        overflows.append(found.overflow)
    assert overflows == [True, False, False, False]


def test_overflow_only_when_a_detection_is_left_out():
    boxes, options = [[0, 0, 5, 5]] * 3, {"score_threshold": -5, "iou_threshold": 0.5, "max_detections": 2}
    assert ops.select_detections(boxes, [-1, -2, -3], labels=[4, 5, 6], **options).overflow
    found = ops.select_detections(boxes, [-1, -2, -3], labels=[4, 4, 6], **options)
    assert (found.labels.tolist(), found.scores.tolist(), bool(found.overflow)) == ([4, 6], [-1, -3], False)


@pytest.mark.slow
def test_keypoints_follow_their_boxes_and_a_box_inside_another_can_be_dropped():
    boxes, scores = np.float32([[2, 2, 5, 5], [0, 0, 10, 10], [8, 0, 18, 10], [-9, -9, 11, 11]]), [0.8, 0.9, 0.7, 0.6]
    options = {"score_threshold": 0.1, "iou_threshold": 0.7, "max_detections": 4, "keypoints": boxes.reshape(4, 2, 2)}
    for over, kept in {"union": [1, 0, 2, 3], "smaller": [1, 2]}.items():
        found = ops.select_detections(boxes, scores, over=over, **options)
        assert found.boxes[: found.valid.sum()].tolist() == boxes[kept].tolist()
        assert found.keypoints.ravel().tolist() == found.boxes.ravel().tolist()
