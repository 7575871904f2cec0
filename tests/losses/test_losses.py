"""Each loss beside its formula in float64, with gradients by central differences."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment
from scipy.special import expit, log_expit, softmax

from jaxdet import losses, ops
from tests.blocks.examples import plain_iou, random_boxes


def entropy(x, t):
    return -t * log_expit(x) - (1 - t) * log_expit(-x)


def focal(x, t, gamma):
    return entropy(x, t) * (t * expit(-x) + (1 - t) * expit(x)) ** gamma * (0.25 * t + 0.75 * (1 - t))


ELEMENTWISE = {
    "focal": (losses.sigmoid_focal_loss, functools.partial(focal, gamma=2)),
    "focal 0.5": (functools.partial(losses.sigmoid_focal_loss, gamma=0.5), functools.partial(focal, gamma=0.5)),
    "quality": (losses.quality_focal_loss, lambda x, t: entropy(x, t) * (t - expit(x)) ** 2),
    "varifocal": (losses.varifocal_loss, lambda x, t: entropy(x, t) * np.where(t > 0, t, 0.75 * expit(x) ** 2)),
    "l1": (functools.partial(losses.smooth_l1_loss, beta=0), lambda x, t: abs(x - t)),
    "smooth l1": (
        functools.partial(losses.smooth_l1_loss, beta=2),
        lambda x, t: np.where(abs(x - t) < 2, (x - t) ** 2 / 4, abs(x - t) - 1),
    ),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_values_and_gradients(name):
    ours, plain = ELEMENTWISE[name]
    x, t = np.meshgrid([-100, -30, *np.arange(-8, 8, 0.125), 30, 100], [0, 0.3, 1])
    value, backward = jax.vjp(ours, np.float32(x), np.float32(t))
    by_x, by_t = map(np.asarray, backward(np.ones_like(value)))
    assert_allclose(value, plain(x, t), rtol=1e-4, atol=1e-12)
    assert_allclose(by_x, (plain(x + 1e-6, t) - plain(x - 1e-6, t)) / 2e-6, rtol=1e-4, atol=1e-6)
    assert_allclose(by_t[1], (plain(x[1], t[1] + 1e-6) - plain(x[1], t[1] - 1e-6)) / 2e-6, rtol=1e-4, atol=1e-5)
    assert np.isfinite(by_t).all()


def test_dice_counts_valid_pixels():
    rng = np.random.default_rng(0)
    logits, masks, valid = rng.normal(size=(3, 5, 6)), rng.random((3, 5, 6)) < 0.4, rng.random((5, 6)) < 0.7
    logits[2], masks[2] = -100, False
    p, t = expit(logits[:, valid]), masks[:, valid]
    expected = 1 - (2 * (p * t).sum(axis=1) + 1) / (p.sum(axis=1) + t.sum(axis=1) + 1)
    assert_allclose(losses.dice_loss(logits, masks, valid=valid), expected, atol=1e-6)


@pytest.mark.parametrize("loss", [losses.iou_loss, losses.giou_loss, losses.diou_loss, losses.ciou_loss])
@pytest.mark.slow
def test_empty_boxes_have_finite_gradients(loss):
    kinds = np.float32([[0, 0, 0, 0], [5, 5, 5, 5], [0, 2, 9, 2], [9, 9, 1, 1], [0, 0, 1e-12, 1e-12], [1, 1, 4, 6]])
    value, backward = jax.vjp(loss, np.repeat(kinds, 6, axis=0), np.tile(kinds, (6, 1)))
    by_boxes, by_targets = backward(np.ones(36, np.float32))
    assert np.isfinite([*value, *np.ravel(by_boxes), *np.ravel(by_targets)]).all()
    assert_allclose([value[-1], *by_boxes[-1]], 0, atol=1e-6)  # a perfect box is left alone


@jax.jit
def set_terms(logits, boxes, objects):
    def total(logits, boxes):
        terms = losses.set_loss(logits, boxes, objects, size=(200, 300))
        return (terms.classification + terms.l1 + terms.giou).sum(), terms

    return jax.grad(total, argnums=(0, 1), has_aux=True)(logits, boxes)


LOGITS, QUERIES = np.random.default_rng(0).normal(0, 3, (12, 4)).astype(np.float32), random_boxes(50, 12)


@pytest.mark.parametrize("count", [0, 1, 7, 15])
@pytest.mark.slow
def test_set_loss_follows_the_paper(count):
    boxes, labels = random_boxes(count, count), np.arange(count) % 3
    objects = ops.pad_objects(boxes, labels, capacity=16)
    objects.boxes[count:] = np.nan
    gradients, terms = jax.device_get(set_terms(LOGITS, QUERIES, objects))

    a, b = boxes[:, None], QUERIES
    shift = (a - b) / [300, 200, 300, 200]
    l1 = (abs(shift[..., :2] + shift[..., 2:]) / 2 + abs(shift[..., 2:] - shift[..., :2])).sum(-1)
    iou = plain_iou(boxes, QUERIES)
    union = ((a[..., 2:] - a[..., :2]).prod(-1) + (b[:, 2:] - b[:, :2]).prod(-1)) / (1 + iou)
    giou = iou - 1 + union / (np.maximum(a[..., 2:], b[:, 2:]) - np.minimum(a[..., :2], b[:, :2])).prod(-1)
    p = softmax(np.float64(LOGITS), axis=1)
    rows, queries = linear_sum_assignment(5 * l1 - 2 * giou - p[:, labels].T)
    expected = np.stack([-0.1 * np.log(p[:, -1]), np.full(12, 0.1), np.zeros(12), np.zeros(12)])
    expected[:, queries] = -np.log(p[queries, labels[rows]]), rows * 0 + 1, l1[rows, queries], 1 - giou[rows, queries]

    assert_array_equal(terms.matches.index[queries], rows)
    assert_allclose(terms[:4], expected, atol=1e-5)
    assert np.isfinite(gradients).all()
    assert_array_equal(gradients[1].any(axis=1), terms.matches.positive)


def test_set_loss_spares_queries_on_a_crowd():
    _, terms = set_terms(LOGITS, QUERIES, ops.pad_objects([[0, 0, 300, 200]], [0], ignore=[True], capacity=16))
    assert not np.any(terms[:4])


def test_set_loss_shows_a_fault():
    assert np.isnan(
        set_terms(LOGITS, QUERIES, ops.pad_objects([[0, 0, 9, 9]], [3], capacity=16))[1].classification
    ).all()
    broken = np.where(np.arange(12)[:, None] == 5, np.nan, QUERIES)
    assert np.isnan(
        set_terms(LOGITS, broken, ops.pad_objects([[0, 0, 9, 9]], [0], capacity=16))[1].classification
    ).all()
