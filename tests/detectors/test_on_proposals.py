"""R-CNN, SPP-net and Fast R-CNN against plain loops, with a backbone of one layer."""

import dataclasses
import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxdet
from jaxdet import UserError, ops
from jaxdet.config import load_config
from jaxdet.detectors import Census, flatten, nest, variable_shapes
from jaxdet.detectors._proposed import candidates
from jaxdet.detectors._staged import Staged
from jaxdet.nn import Features, regions
from jaxdet.nn.layers import Dense
from jaxdet.nn.regions import svms
from jaxdet.nn.regions.single import pool_pyramid, warp_regions
from jaxdet.structures import Batch, Proposals
from tests.blocks.examples import plain_iou

BOXES, LABELS = np.float32([[4, 4, 20, 24], [14, 8, 30, 28], [0, 32, 40, 40]]), [1, 0, 0]  # the last is a crowd
PROPOSED = np.float32(
    [[5, 4, 21, 26], [4, 4, 20, 15], [12, 9, 30, 27], [24, 8, 40, 28], [0, 0, 40, 40], [32, 0, 40, 6], [2, 33, 9, 39]]
)
SEEN = np.concatenate([PROPOSED[:-1], BOXES[:2]])  # the last proposal is on the crowd
SETTINGS = {"fast_rcnn": {"pool_size": 2}, "sppnet": {"pyramid": (1, 2)}, "rcnn": {"crop_side": 16, "context": 2}}


class Patches(nn.Module):
    """A backbone of stride 8."""

    @nn.compact
    def __call__(self, x, mode):
        batch, height, width, _ = x.values.shape
        cells = x.masked().reshape(batch, height // 8, 8, width // 8, 8, 3).mean((2, 4))
        return [Features(jnp.abs(Dense(4, name="layer")(cells)), -(-x.size // 8))]


def randomised(module):
    rng = np.random.default_rng(0)
    return nest({path: rng.normal(0, 0.3, s.shape).astype(s.dtype) for path, s in variable_shapes(module).items()})


def batch_of(*, objects=True, filler=True, fill=0):
    """An image of 40x40 on a larger canvas, and a copy."""
    images = np.full((2, 48, 64, 3), fill, np.uint8)
    images[:, :40, :40] = np.random.default_rng(1).integers(0, 256, (10, 10, 3)).repeat(4, 0).repeat(4, 1)
    count = 3 * objects
    ignore = [[False, False, True][:count]] * 2
    padded = ops.batch_objects([BOXES[:count]] * 2, [LABELS[:count]] * 2, ignore=ignore, capacity=4)
    proposed = np.concatenate([PROPOSED, np.full((1, 4), fill, np.float32) + np.float32([0, 0, 9, 9])])
    proposals = Proposals(np.stack([proposed] * 2), np.stack([np.arange(8) < 7] * 2))
    keys = jax.random.split(jax.random.key(0))
    batch = Batch(images, np.full((2, 2), 40), np.array([True, not filler]), np.arange(2), keys, padded, proposals)
    return jax.tree.map(jnp.asarray, batch)


def reduced(family, **settings):
    module = jaxdet.build(f"{family}:shapes", num_classes=2)
    return module.clone(backbone=Patches(), head_channels=8, samples=32, **SETTINGS[family] | settings)


@pytest.fixture(scope="module", params=["fast_rcnn", "sppnet", pytest.param("rcnn", marks=pytest.mark.full)])
def model(request):
    """A module, its variables, and a function from a batch to the loss terms and each term's gradients."""
    module = reduced(request.param)
    variables = randomised(module)

    @jax.jit
    def losses(batch):
        terms, backward = jax.vjp(lambda variables: module.apply(variables, batch, method="loss"), variables)
        picks = jnp.eye(len(terms))
        weights = {name: (pick, jnp.zeros(len(terms))) for name, pick in zip(terms, picks, strict=True)}
        gradients = jax.lax.map(backward, weights)[0]
        return terms, {name: jax.tree.map(lambda g, i=i: g[i], gradients["params"]) for i, name in enumerate(terms)}

    return module, variables, lambda batch: jax.device_get(losses(batch))


def coded(box, target):
    (w, h), (tw, th) = box[2:] - box[:2], target[2:] - target[:2]
    dx, dy = (target[:2] + target[2:] - box[:2] - box[2:]) / 2
    return np.array([10 * dx / w, 10 * dy / h, 5 * math.log(tw / w), 5 * math.log(th / h)])


def outputs_for_seen(module, variables):
    batch, seen = batch_of(), Proposals(jnp.array(SEEN)[None], jnp.ones((1, len(SEEN)), bool))

    def run(self):
        found = self(batch.images[:1], batch.size[:1], proposals=seen)
        if not isinstance(self, Staged):
            return found
        return self.classify(self.shared(batch.images[:1], batch.size[:1]), seen), found.deltas, found.margins

    return [np.float64(each[0]) for each in jax.jit(partial(module.apply, method=run))(variables)]


@pytest.mark.slow
def test_the_loss_equals_a_plain_loop(model):
    module, variables, losses = model
    logits, deltas, *margins = outputs_for_seen(module, variables)
    entropy = smooth = hinge = squared = 0.0
    for row, (box, overlaps) in enumerate(zip(SEEN, plain_iou(SEEN, BOXES[:2]), strict=True)):
        best, label = overlaps.max(), LABELS[overlaps.argmax()]
        error = np.abs(deltas[row, :, label] - coded(box, BOXES[overlaps.argmax()]))
        entropy += np.log(np.exp(logits[row]).sum()) - logits[row, label if best >= 0.5 else -1]
        smooth += (best >= 0.5) * np.where(error < 1, error**2 / 2, error - 0.5).sum()
        squared += (best >= 0.6) * (error**2).sum() / 2
        for own, overlap in zip(LABELS, overlaps if margins else (), strict=False):
            margin = margins[0][row, own]
            hinge += 2 * max(1 - margin, 0) if overlap == 1 else max(1 + margin, 0) if overlap < 0.3 else 0
    staged = {"softmax": entropy, "svm": hinge, "box": squared}
    expected = staged if margins else {"classification": entropy, "box": smooth}
    terms, _ = losses(batch_of())
    assert terms.keys() == expected.keys()
    for name, total in expected.items():
        np.testing.assert_allclose(terms[name], (total, len(SEEN)), rtol=1e-4, err_msg=name)


@pytest.mark.slow
def test_each_loss_trains_only_its_own_stage(model):
    module, _, losses = model
    trained = {
        name: {path.rpartition("/")[0] for path, gradient in flatten(gradients).items() if gradient.any()}
        for name, gradients in losses(batch_of())[1].items()
    }
    convolutions, head = {"backbone/layer"}, {"head/fc6", "head/fc7"}
    staged = {"svm": {"linear/svms"}, "box": {"linear/regressors"}}
    assert (
        trained
        == {
            "RCNN": staged | {"softmax": convolutions | head | {"classes", "background"}},
            "SPPNet": staged | {"softmax": head | {"classes", "background"}},
            "FastRCNN": {
                "classification": convolutions | head | {"predictor/classes", "predictor/background"},
                "box": convolutions | head | {"predictor/deltas"},
            },
        }[type(module).__name__]
    )
    assert (module.parameter_group("backbone/layer/kernel") == "frozen") == (type(module).__name__ == "SPPNet")
    assert {f"params/{path}" for path in module.class_parameters} <= variable_shapes(module).keys()


@pytest.mark.slow
def test_padding_and_fillers_change_nothing_and_no_objects_is_finite(model):
    losses = model[2]
    expected = losses(batch_of())
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-5), losses(batch_of(fill=255)), expected)
    both = losses(batch_of(filler=False))[0]
    jax.tree.map(lambda two, one: np.testing.assert_allclose(two, 2 * one, rtol=1e-5), both, expected[0])
    terms, gradients = losses(batch_of(objects=False))
    assert terms["box"] == (0, len(PROPOSED))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((terms, gradients)))


@pytest.mark.slow
def test_the_training_targets_decode_to_the_objects():
    """Descends on the outputs themselves, through the SVMs' and the regressors' losses."""
    batch = batch_of()
    objects, proposals = jax.tree.map(lambda rows: rows[0], (batch.objects, candidates(batch)))

    @jax.jit
    def detections():
        samples = svms.sample_for_svms(batch.key[0], proposals, objects, count=12)

        def loss(found):
            hinge = svms.hinge_losses(found.margins, samples, objects, negative_iou=0.3)
            return hinge.sum() + svms.regression_losses(found.deltas, samples, objects, least_iou=0.6).sum()

        start = svms.Verdicts(jnp.zeros((12, 2)), jnp.zeros((12, 4, 2)))
        found = jax.tree.map(jnp.subtract, start, jax.grad(loss)(start))
        regressed = ops.decode_boxes(found.deltas.sum(-1), samples.boxes, weights=regions.BOX_WEIGHTS)
        limits = {"score_threshold": 0.5, "iou_threshold": 0.3, "max_detections": 3}
        seen = Proposals(samples.boxes, samples.valid)
        return regions.select_regions(found.scores, found.deltas, seen, batch.size[0], **limits), regressed

    found, regressed = jax.device_get(detections())
    pairs = zip(found.boxes[found.valid].tolist(), found.labels.tolist(), strict=False)
    assert sorted(pairs) == list(zip(BOXES[:2].tolist(), LABELS, strict=False))
    assert (plain_iou(BOXES[:2], regressed) > 0.9999).sum(axis=1).tolist() == [2, 2]  # its own box, and a proposal


@pytest.mark.full
def test_rcnn_in_chunks_equals_all_at_once():
    module, batch = reduced("rcnn"), batch_of()
    valid = np.arange(40) < np.array([[40], [5]])
    proposals = Proposals(jnp.tile(batch.proposals.boxes, (1, 5, 1)) + jnp.arange(40)[:, None] / 9, jnp.array(valid))

    def both(self):
        shared = self.shared(batch.images, batch.size - jnp.array([[0], [9]]))
        return self.judge(shared, proposals), Staged.judge(self, shared, proposals)

    for chunked, whole in zip(*jax.jit(partial(module.apply, method=both))(randomised(module)), strict=True):
        np.testing.assert_allclose(np.array(chunked)[valid], np.array(whole)[valid], atol=1e-4)


def test_warping_takes_context_and_fills_with_the_mean():
    image = np.random.default_rng(0).normal(size=(20, 30)).astype(np.float32)
    canvas = Features(
        jnp.array(np.pad(image, ((0, 4), (0, 2)), constant_values=9))[None, ..., None], jnp.array([[20, 30]])
    )
    proposals = Proposals(jnp.float32([[[8, 6, 14, 9], [18, 8, 30, 20]]]), jnp.ones((1, 2), bool))
    crops = jax.jit(partial(warp_regions, side=16, context=2))(canvas, proposals).values[..., 0]
    expected = Image.fromarray(image).resize((16, 16), Image.Resampling.BILINEAR, (7, 5.5, 15, 9.5))
    np.testing.assert_allclose(crops[0], expected, atol=1e-5)
    np.testing.assert_allclose(crops[1], np.pad(image[6:, 16:], (0, 2)), atol=1e-5)


def test_pyramid_pooling_equals_the_papers_bins():
    values, sides = np.random.default_rng(0).random((13, 17, 2), np.float32), (1, 2, 3, 4)
    cells = np.array([[0, 0, 16, 12], [3, 2, 9, 10], [5, 5, 5, 6]])
    proposals = Proposals(jnp.float32(4 * cells)[None], jnp.ones((1, 3), bool))
    found = jax.jit(partial(pool_pyramid, level=2, sides=sides))(
        Features.whole(jnp.array(values)[None]), regions=proposals
    )
    for pooled, (x0, y0, x1, y1) in zip(np.array(found[0]), cells, strict=True):
        window = values[y0 : y1 + 1, x0 : x1 + 1]
        height, width, _ = window.shape
        expected = [
            window[i * height // n : -(-(i + 1) * height // n), j * width // n : -(-(j + 1) * width // n)].max((0, 1))
            for n in sides
            for i, j in np.ndindex(n, n)
        ]
        np.testing.assert_array_equal(pooled, expected)


@pytest.mark.parametrize(("least", "count"), [(0.0, 8), (0.1, 7)])
@pytest.mark.slow
def test_far_proposals_are_negatives_only_if_least_iou_allows(least, count):
    batch = batch_of()
    assert jax.jit(reduced("fast_rcnn", least_iou=least)._sample)(batch.key, batch).valid.sum() == count


def test_the_detection_limit_follows_the_data():
    assert reduced("rcnn").fitted_to(Census(1500)).max_detections >= 1500


@pytest.mark.parametrize(
    ("family", "overrides", "words"),
    [
        ("rcnn", {"model.context": 16}, "under half of model.crop_side"),
        ("sppnet", {"model.level": 7}, "levels are 2, 3, 4, 5"),
        ("sppnet", {"model.pyramid": (0, 2)}, "1 or more"),
        ("fast_rcnn", {"model.head_dropout": 1.0}, "less than 1"),
        ("fast_rcnn", {"model.least_iou": 0.5}, "under model.positive_iou"),
        ("fast_rcnn", {}, "needs proposals"),
    ],
)
def test_a_mistake_is_named(family, overrides, words):
    with pytest.raises(UserError, match=words):
        module = jaxdet.build(load_config(f"{family}:shapes", overrides), num_classes=2)
        batch = dataclasses.replace(batch_of(), proposals=None)
        jax.eval_shape(partial(module.apply, method="loss"), nest(variable_shapes(module)), batch)
