import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxdet import ops
from jaxdet.platforms import lowered_for
from tests.blocks.examples import LAYOUTS, plain_iou, plain_nms, scored_boxes


@pytest.fixture(params=[("cpu", None), ("cpu", "tiled"), ("gpu", None)], ids=["cpu", "tiled", "gpu"])
def form(request):
    target, form = request.param
    with lowered_for(target):
        yield form


def kept_by(boxes, scores, **options):
    indices, real = map(np.asarray, ops.nms(boxes, scores, **options))
    assert not indices[~real].any()
    assert_array_equal(real, np.arange(len(real)) < real.sum())
    return indices[real].tolist()


@pytest.mark.parametrize(
    "layout", [each if each == "tied" else pytest.param(each, marks=pytest.mark.slow) for each in LAYOUTS]
)
def test_equals_a_plain_loop(layout, form):
    for seed, threshold in enumerate(np.linspace(0.1, 0.9, 9, dtype=np.float32)):
        rng = np.random.default_rng(seed)
        boxes, scores = scored_boxes(seed, 1100, layout)
        labels, valid = rng.integers(1 + seed % 3, size=1100), rng.random(1100) < (1, 0.7)[seed % 2]
        expected = plain_nms(boxes, scores, threshold, labels, valid)
        boxes[~valid] = np.nan
        options = {"iou_threshold": jnp.asarray(threshold), "max_detections": 600, "form": form}
        assert kept_by(boxes, scores, labels=labels, valid=valid, **options) == expected[:600]


@pytest.mark.slow
@pytest.mark.parametrize(("box_count", "max_detections"), [(1500, 150), (5000, 2000)])
def test_images_of_a_batch_may_finish_after_different_tiles(box_count, max_detections, form):
    boxes, scores = map(np.stack, zip(*(scored_boxes(0, box_count, layout) for layout in LAYOUTS), strict=True))
    thresholds = np.float32([0.9, 0.3, 0.1, 0.5])
    options = {"max_detections": max_detections, "form": form}
    actual = jax.vmap(lambda b, s, t: ops.nms(b, s, iou_threshold=t, **options))(boxes, scores, thresholds)
    for indices, valid, *inputs in zip(*jax.device_get(actual), boxes, scores, thresholds, strict=True):
        assert indices[valid].tolist() == plain_nms(*inputs)[:max_detections]


def test_rules_on_four_boxes(form):
    def run(boxes, scores, valid=(True,) * 4):
        return kept_by(
            np.float32(boxes), np.float32(scores), valid=valid, iou_threshold=0.5, max_detections=6, form=form
        )

    apart = [[10 * i, 0, 10 * i + 5, 5] for i in range(4)]
    assert run(apart, [-3, -np.inf, -1e30, -1]) == [3, 0, 2, 1]
    assert run(apart, [-0.0, 0.0, np.nan, 1]) == [2, 3, 0, 1]
    assert run(apart, [1, 2, 3, 4], valid=[False] * 4) == []
    assert run([[0, 0, 4, 1], [0, 0, 2, 1], [0, 0, 3, 1], [0, 0, 4, 1]], [1, 1, 1, 1]) == [0, 1]  # IoU 0.5 stays
    assert run(np.zeros((4, 4)), [1, 2, 3, 4]) == [3, 2, 1, 0]


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
@pytest.mark.slow
def test_large_boxes_of_class_1200_in_16_bits(dtype):
    boxes, scores = scored_boxes(0, 100, "clustered")
    boxes, scores = (5 * boxes).astype(dtype), scores.astype(dtype)
    expected = plain_nms(boxes.astype(np.float32), scores.astype(np.float32), 0.5)
    assert 1 < len(expected) < 100
    assert kept_by(boxes, scores, labels=np.full(100, 1200), iou_threshold=0.5, max_detections=100) == expected


@pytest.mark.parametrize("decay", ["gaussian", "linear"])
def test_soft_nms_equals_a_plain_loop(decay):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        boxes, _ = scored_boxes(seed, 80, "clustered")
        scores, labels, valid = rng.random(80, np.float32), rng.integers(2, size=80), rng.random(80) < 0.3 * (seed + 1)
        left, expected = {i: scores[i] for i in np.flatnonzero(valid)}, {}
        while (left := {i: score for i, score in left.items() if score > 0.1}) and len(expected) < 40:
            best = max(left, key=left.get)
            expected[best] = left.pop(best)
            for i, iou in enumerate(plain_iou(boxes[[best]], boxes)[0]):
                if i in left and labels[i] == labels[best]:
                    left[i] *= np.exp(-iou * iou / 0.5) if decay == "gaussian" else 1 - iou * (iou > 0.3)
        options = {"max_detections": 40, "decay": decay, "score_threshold": 0.1}
        indices, lowered, real = map(np.asarray, ops.soft_nms(boxes, scores, labels=labels, valid=valid, **options))
        assert indices[real].tolist() == list(expected)
        assert_allclose(lowered[real], list(expected.values()), rtol=1e-5)
