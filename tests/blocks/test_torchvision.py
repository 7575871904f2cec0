"""The building blocks beside torchvision's. One module, because starting the peer is slow."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import blocks_cases
from jaxdet import losses, matching, ops
from tests.blocks.examples import LAYOUTS, random_boxes, scored_boxes

pytestmark = pytest.mark.peer

THRESHOLDS = [round(0.1 * i, 1) for i in range(1, 10)]
OVERLAPS = {"iou": "box_iou", "giou": "generalized_box_iou", "diou": "distance_box_iou", "ciou": "complete_box_iou"}
POOLERS = [
    *[("roi_align", {"sampling_ratio": s, "aligned": a}) for s, a in itertools.product((-1, 1, 2, 3), (False, True))],
    *[("ps_roi_align", {"sampling_ratio": s}) for s in (-1, 2)],
    *[("multilevel_roi_align", {"sampling_ratio": s}) for s in (-1, 2)],
    ("roi_pool", {}),
    ("ps_roi_pool", {}),
]
FOCAL = [(0.25, 2.0), (None, 0.0), (0.6, 1.5), (0.25, 1.0)]
MATCHERS = [(0.5, 0.4, True), (0.7, 0.3, True), (0.5, 0.5, False)]
# The map, the kernel, the output's rows and columns, and the options.
DEFORMED = {
    "plain": ((9, 11, 8), (3, 3, 8, 5), (9, 11), {"padding": 1}),
    "groups": ((9, 11, 12), (3, 3, 4, 6), (5, 6), {"padding": 1, "stride": 2, "groups": 3, "offset_groups": 2}),
    "uneven": ((8, 7, 4), (3, 2, 4, 3), (5, 4), {"padding": (2, 0), "stride": (2, 1), "dilation": (1, 3)}),
    "depthwise": ((5, 6, 4), (3, 3, 1, 4), (3, 4), {"groups": 4, "offset_groups": 4}),
    "unmodulated": ((1, 6, 3), (1, 1, 3, 2), (1, 6), {}),
}


def deform_request(name):
    rng, (size, kernel, grid, options) = np.random.default_rng(0), DEFORMED[name]
    taps = options.get("offset_groups", 1) * kernel[0] * kernel[1]
    shapes = {"features": size, "offsets": (*grid, 2 * taps), "kernel": kernel}
    if name != "unmodulated":
        shapes |= {"bias": kernel[3:], "mask": (*grid, taps)}
    arrays = {key: rng.standard_normal(shape, np.float32) for key, shape in shapes.items()}
    # Whole numbers put samples on cells, on the map's edge and just beyond it, where the gradient jumps.
    arrays["offsets"] *= rng.choice(np.float32([0, 1, 1, 2, 30]), shapes["offsets"])
    arrays["offsets"] = np.where(rng.random(shapes["offsets"]) < 0.4, arrays["offsets"].round(), arrays["offsets"])
    return "deform", arrays, rng.standard_normal((*grid, kernel[3]), np.float32), options


def pooling_request(name, options):
    rng = np.random.default_rng(0)
    boxes = random_boxes(0, 1501, size=(384, 512)) * 2 - [200, 150, 200, 150]
    boxes[30:] = (boxes[30:] / 8).round() * 8  # these put samples exactly on the map's edge
    boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2] + 1)
    boxes[:3] = [[0, 0, 512, 384], [-900, -700, 1500, 1300], [600, 400, 700, 500]]
    boxes[3:6] = [[9, 9, 10, 10], [0, 0, 224, 224], [-50, 20, 470, 500]]
    if name == "multilevel_roi_align":
        strides, options = (4, 8, 16, 32), {**options, "spatial_scales": (1 / 4, 1 / 8, 1 / 16, 1 / 32)}
    else:
        strides, options = (16,), {**options, "spatial_scale": 1 / 16}
    channels = 2 * 21 if name.startswith("ps_") else 2
    features = [rng.standard_normal((384 // s, 512 // s, channels), np.float32) for s in strides]
    if name == "roi_pool":
        features = [features[0].round()]  # ties decide where the gradient goes
    weights = rng.standard_normal((len(boxes), 7, 3, 2), np.float32)
    if name == "ps_roi_pool":
        # torchvision's gradient reaches the last row and column, which its forward pass does not read.
        weights[(boxes[:, 2] > 512 - 40) | (boxes[:, 3] > 384 - 40)] = 0
    return "pool", name, features, boxes.astype(np.float32), weights, {**options, "output_size": (7, 3)}


@pytest.fixture(scope="module")
def cases(peer):
    """For each key: our arguments, and torchvision's answer."""
    rng = np.random.default_rng(0)
    a, b = random_boxes(1, 200, "clustered") + np.float32([0, 0, 1, 1]), random_boxes(1, 200) + np.float32([0, 0, 1, 1])
    requests = {
        "code": ("code", a, b, 20 * rng.standard_normal((200, 4), np.float32), (10.0, 10.0, 5.0, 5.0)),
        "anchors": ("anchors", (32, 40, 50), (0.5, 1.0, 2.0), (3, 5), (114, 120)),
    }
    for layout, threshold, classes in itertools.product(LAYOUTS, THRESHOLDS, (1, 3)):
        boxes, scores = scored_boxes(int(threshold * 10), 1200, layout)
        requests["nms", layout, threshold, classes] = "nms", boxes, scores, rng.integers(classes, size=1200), threshold
    for i, (name, options) in enumerate(POOLERS):
        requests["pool", i] = pooling_request(name, options)
    requests |= {("deform", name): deform_request(name) for name in DEFORMED}
    for seed, options in itertools.product(range(12), MATCHERS):
        boxes = random_boxes(seed, 1 + 3 * seed, ("scattered", "clustered")[seed % 2])
        boxes = np.concatenate([boxes, boxes[:1]]) if seed % 3 else boxes.round()
        requests["match", seed, options] = "match", blocks_cases.anchors((200, 300)), boxes, *options
    for ours, theirs in OVERLAPS.items():
        requests[ours] = "call", theirs, a, b
        if ours != "iou":
            requests[ours, "loss"] = "with_gradient", f"{theirs}_loss", a, a[::-1] * 0.25 + b * 0.75
    logits = np.concatenate([5 * rng.standard_normal(500), [0, 0, 100, -100]]).astype(np.float32)
    targets = rng.choice(np.float32([0, 1, 0.3]), len(logits))
    for alpha, gamma in FOCAL:
        requests[alpha, gamma] = "with_gradient", "sigmoid_focal_loss", logits, targets, alpha or -1, gamma
    answers = peer("blocks", requests)
    return {key: (request[1:], answers[key]) for key, request in requests.items()}


@pytest.mark.parametrize("form", ["cpu", "tiled"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_nms(cases, layout, form):
    for threshold, classes, limit in itertools.product(THRESHOLDS, (1, 3), (100, 1200)):
        (boxes, scores, labels, _), expected = cases["nms", layout, threshold, classes]
        options = {"iou_threshold": jnp.float32(threshold), "max_detections": limit, "form": form}
        kept, real = map(np.asarray, ops.nms(boxes, scores, labels=labels, **options))
        assert_array_equal(kept[real], expected[:limit])


@pytest.mark.parametrize("i", range(len(POOLERS)), ids=lambda i: str(POOLERS[i]))
def test_pooling(cases, i):
    (name, features, boxes, weights, options), (expected, gradients) = cases["pool", i]

    def pool(features):
        if name == "multilevel_roi_align":
            return ops.multilevel_roi_align(features, boxes, aligned=False, **options)
        return getattr(ops, name)(features[0], boxes, **options)

    pooled, backward = jax.vjp(pool, features)
    assert_allclose(pooled, expected, atol=5e-5)
    for ours, theirs in zip(backward(weights)[0], gradients, strict=True):
        assert np.abs(theirs).max() > 0
        assert_allclose(ours, theirs, atol=2e-4)


@pytest.mark.parametrize("name", DEFORMED)
def test_deformable_convolution(cases, name, lowering_target):
    (arrays, weights, options), (expected, gradients) = cases["deform", name]

    @jax.jit
    def both(arrays):
        result, backward = jax.vjp(lambda arrays: ops.deform_conv2d.__wrapped__(**arrays, **options), arrays)
        return result, backward(weights)[0]

    result, ours = both(arrays)
    assert_allclose(result, expected, atol=2e-5)
    for key, theirs in zip(arrays, gradients, strict=True):
        assert np.abs(theirs).max() > 0
        assert_allclose(ours[key], theirs, atol=5e-5, err_msg=key)


@pytest.mark.parametrize("options", MATCHERS)
def test_threshold_matching(cases, options):
    for seed in range(12):
        (anchors, boxes, positive, negative, rescue), expected = cases["match", seed, options]
        objects = ops.pad_objects(boxes, np.zeros(len(boxes), int), capacity=50)
        matches = matching.match_by_threshold(anchors, objects, positive=positive, negative=negative, rescue=rescue)
        assert_array_equal(np.where(matches.positive, matches.index, np.where(matches.negative, -1, -2)), expected)


@pytest.mark.parametrize("name", OVERLAPS)
def test_overlaps_and_their_losses(cases, name):
    (_, a, b), expected = cases[name]
    assert_allclose(getattr(ops, f"box_{name}")(a, b), expected, atol=1e-6)
    if name != "iou":
        (_, a, b), (expected, gradient) = cases[name, "loss"]
        loss, backward = jax.vjp(lambda a: getattr(losses, f"{name}_loss")(a, b), a)
        assert_allclose(loss, expected, atol=1e-6)
        assert_allclose(backward(np.ones_like(expected))[0], gradient, atol=1e-6)


@pytest.mark.parametrize(("alpha", "gamma"), FOCAL)
def test_focal_loss(cases, alpha, gamma):
    (_, logits, targets, *_), (expected, gradient) = cases[alpha, gamma]
    loss, backward = jax.vjp(lambda x: losses.sigmoid_focal_loss(x, targets, alpha=alpha, gamma=gamma), logits)
    assert_allclose(loss, expected, rtol=1e-5, atol=1e-6)
    assert_allclose(backward(np.ones_like(expected))[0], gradient, rtol=1e-5, atol=1e-6)


def test_coder(cases):
    (boxes, anchors, deltas, weights), (encoded, decoded) = cases["code"]
    assert_allclose(ops.encode_boxes(boxes, anchors, weights=weights), encoded, rtol=1e-5, atol=1e-5)
    assert_allclose(ops.decode_boxes(deltas, anchors, weights=weights), decoded, rtol=1e-5, atol=1e-3)


def test_anchors(cases):
    (sizes, ratios, shape, stride), expected = cases["anchors"]
    cell = ops.cell_anchors(sizes, ratios).round()
    assert_array_equal(ops.grid_anchors(cell, shape, stride=stride, offset=0), expected)
