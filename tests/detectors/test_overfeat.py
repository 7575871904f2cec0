"""OverFeat against a window that is slid by hand, with a backbone of one layer."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdet
from jaxdet import UserError
from jaxdet.detectors import Census, variable_shapes
from jaxdet.detectors.overfeat import UNITS
from jaxdet.nn import Features, Mode
from tests.blocks.examples import plain_iou
from tests.detectors.test_on_proposals import BOXES, LABELS, Patches, batch_of, randomised

HEADS = {"classifier_widths": (8, 8), "regressor_widths": (8,)}
MODULE = jaxdet.build("overfeat:shapes", num_classes=2).clone(backbone=Patches(), scales=(1.5, 1.0, 0.5), **HEADS)


@pytest.fixture(scope="module")
def step():
    """From a batch to the first image's windows, the loss terms and their gradient."""
    variables = randomised(MODULE)

    def total(variables, batch):
        terms = MODULE.apply(variables, batch, method="loss")
        windows = jax.tree.map(lambda rows: rows[0], MODULE.apply(variables, batch.images, batch.size))
        return sum(total for total, _ in terms.values()), (windows, terms)

    compiled = jax.jit(jax.grad(total, has_aux=True))
    return lambda batch: jax.device_get(compiled(variables, batch))


@pytest.mark.parametrize(("window", "pool"), [(2, 2), (1, 3), (3, 1)])
def test_every_place_equals_the_network_on_its_own_window(window, pool):
    module = MODULE.clone(scales=(1.0,), window=window, pool=pool)
    variables, batch = randomised(module), batch_of()

    def run(self):
        image = Features.from_images(batch.images, batch.size, dtype=jnp.float32)
        return self(batch.images, batch.size), self.backbone(image, Mode())[0].values[0]

    found, cells = jax.device_get(jax.jit(partial(module.apply, method=run))(variables))
    params = variables["params"]

    def layer(weights, x):
        return x.ravel() @ weights["kernel"].reshape(x.size, -1) + weights["bias"]

    whole = (found.boxes[0] >= 0).all(axis=1) & (found.boxes[0] <= 40).all(axis=1)
    assert whole.sum() == (5 - window * pool + 1) ** 2  # one at every cell: the fine stride
    for box, logits, shifts in zip(
        *(rows[0][whole] for rows in (found.boxes, found.logits, found.shifts)), strict=True
    ):
        x0, y0, x1, y1 = (box // 8).astype(int)
        pooled = cells[y0:y1, x0:x1].reshape(window, pool, window, pool, -1).max((1, 3))
        hidden = layer(params["classifier"]["fc7"], layer(params["classifier"]["fc6"], pooled).clip(0)).clip(0)
        expected = np.append(layer(params["classes"], hidden), layer(params["background"], hidden))
        np.testing.assert_allclose(logits, expected, atol=1e-5)
        expected = layer(params["edges"], layer(params["regressor"]["fc6"], pooled).clip(0))
        np.testing.assert_allclose(shifts, expected, atol=1e-5)


def plain_targets(windows):
    """Each window's object or -1, and whether it may be a negative."""
    overlaps = plain_iou(windows.boxes, BOXES[:2]) * windows.valid[:, None]
    positive = (overlaps.max(axis=1) >= 0.5) | np.isclose(overlaps, overlaps.max(axis=0)).any(axis=1)
    on_crowd = (np.minimum(windows.boxes[:, 2:], BOXES[2, 2:]) - np.maximum(windows.boxes[:, :2], BOXES[2, :2])).clip(0)
    on_crowd = on_crowd.prod(axis=1) >= (windows.boxes[:, 2:] - windows.boxes[:, :2]).prod(axis=1) / 2
    negative = windows.valid & ~positive & ~on_crowd & (overlaps.max(axis=1) < 0.4)
    return np.where(positive, overlaps.argmax(axis=1), -1), negative


def wanted_shifts(windows, objects):
    return UNITS * (BOXES[objects] - windows.boxes) / np.tile(windows.boxes[:, 2:] - windows.boxes[:, :2], 2)


@pytest.mark.full
def test_the_loss_equals_a_plain_loop(step):
    _, (windows, terms) = step(batch_of())
    assert np.unique((windows.boxes[:, 2] - windows.boxes[:, 0]).round(1)).tolist() == pytest.approx([21.3, 32, 64])
    objects, negative = plain_targets(windows)
    entropy = np.log(np.exp(windows.logits).sum(axis=1, keepdims=True)) - windows.logits
    positives = [entropy[row, LABELS[own]] for row, own in enumerate(objects) if own >= 0]
    hardest = sorted(entropy[negative, -1], reverse=True)[: 3 * len(positives)]
    assert len(hardest) < negative.sum()
    np.testing.assert_allclose(terms["classification"], (sum(positives + hardest), 4 * len(positives)), rtol=1e-5)
    errors = ((windows.shifts - wanted_shifts(windows, objects)) ** 2).mean(axis=1)
    np.testing.assert_allclose(terms["box"], (errors[objects >= 0].sum(), len(positives)), rtol=1e-5)


@pytest.mark.full
def test_the_training_targets_merge_into_the_objects(step):
    _, (windows, _) = step(batch_of())
    objects, _ = plain_targets(windows)
    logits = 30 * np.eye(3, dtype=np.float32)[np.where(objects >= 0, np.array(LABELS)[objects], 2)]
    perfect = jax.tree.map(jnp.array, windows._replace(logits=logits, shifts=wanted_shifts(windows, objects)))
    found = jax.device_get(jax.jit(MODULE._image_detections)(perfect, jnp.array([40, 40])))
    assert found.valid.sum() == 2
    for own in range(2):
        (row,), votes = np.flatnonzero(found.valid & (found.labels == LABELS[own])), (objects == own).sum()
        np.testing.assert_allclose([*found.boxes[row], found.scores[row]], [*BOXES[own], votes / (1 + votes)], 1e-5)


@pytest.mark.full
def test_padding_and_fillers_change_nothing_and_no_objects_is_finite(step):
    gradients, (_, terms) = step(batch_of())
    padded, (_, padded_terms) = step(batch_of(fill=255))
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-5), (padded, padded_terms), (gradients, terms))
    _, (_, both) = step(batch_of(filler=False))
    jax.tree.map(lambda two, one: np.testing.assert_allclose(two, 2 * one, rtol=1e-5), both, terms)
    gradients, (_, terms) = step(batch_of(objects=False))
    assert terms["box"] == (0, 0) and terms["classification"][0] > 0
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


def test_limits_follow_the_data_and_a_mistake_is_named():
    fitted = MODULE.fitted_to(Census(1500))
    assert fitted.candidates > fitted.max_detections >= 1500
    with pytest.raises(UserError, match=r"model\.negative_iou"):
        variable_shapes(MODULE.clone(negative_iou=0.6))
