"""What the comparison with torchvision cannot show of Faster R-CNN, Mask R-CNN and R-FCN."""

import itertools
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxdet
from jaxdet import UserError
from jaxdet.config import load_config
from jaxdet.detectors import Census, nest, variable_shapes
from jaxdet.nn import Features, Mode
from jaxdet.nn.regions import Samples
from tests.detectors.test_retinanet import batch_on

TINY = {
    "faster_rcnn:original": {"backbone.width": 1, "backbone.depth": 11, "anchor_sizes": (24.0,), "head_channels": 8},
    "mask_rcnn:shapes": {"backbone.width": 2, "neck.channels": 4, "neck.min_level": 4, "mask_pool_size": 3},
    "rfcn:shapes": {"backbone.width": 2, "channels": 4, "bins": 2, "hard_examples": 3},
}
FEW = {"rpn_channels": 4, "rpn_samples": 8, "train_proposals": 20, "proposals": 20, "samples": 8, "max_detections": 10}


def tiny(name, **settings):
    fields = {f"model.{field}": value for field, value in (FEW | TINY[name] | settings).items()}
    module, rng = jaxdet.build(load_config(name, fields), num_classes=2), np.random.default_rng(0)

    def random(path, shape):
        if len(shape) > 1:
            return rng.normal(0, np.prod(shape[:-1]) ** -0.5, shape)
        return rng.uniform(0.5, 1.5, shape) if path.endswith(("var", "scale")) else rng.normal(0.2, 0.1, shape)

    return module, nest({path: jnp.float32(random(path, s.shape)) for path, s in variable_shapes(module).items()})


def with_masks(batch):
    masks = np.broadcast_to(np.tri(12, dtype=np.float32), (*batch.objects.valid.shape, 12, 12))
    objects = replace(batch.objects, masks=masks, has_mask=batch.objects.valid)
    return replace(batch, objects=objects, key=jax.vmap(jax.random.key)(batch.index))


@partial(jax.jit, static_argnums=0)
def run(module, variables, batch):
    def loss(params):
        terms, _ = module.apply({**variables, "params": params}, batch, method="loss", mutable=["batch_stats"])
        return sum(total / jnp.maximum(count, 1) for total, count in terms.values()), terms

    grads, terms = jax.grad(loss, has_aux=True)(variables["params"])
    return terms, grads, module.apply(variables, batch.images, batch.size, method="detect")


@pytest.mark.full
@pytest.mark.parametrize("name", TINY)
def test_neither_the_canvas_nor_a_filler_image_nor_a_lack_of_objects_upsets_it(name):
    model, batch = tiny(name), with_masks(batch_on((64, 64)))
    terms, grads, found = jax.device_get(run(*model, batch))
    *padded, padded_found = jax.device_get(run(*model, with_masks(batch_on((96, 128), real=(True, False)))))
    assert all(total > 0 for total, _ in terms.values()) and found.valid.sum() > 3
    jax.tree.map(partial(assert_allclose, rtol=1e-3, atol=1e-3), padded, [terms, grads])
    jax.tree.map(lambda both, one: assert_allclose(both[:1], one, atol=1e-2), padded_found, found)

    nothing = replace(batch.objects, valid=batch.objects.ignore, boxes=batch.objects.boxes * np.nan)
    terms, grads, _ = jax.device_get(run(*model, replace(batch, objects=nothing)))
    assert all(np.isfinite(values).all() for values in jax.tree.leaves((terms, grads)))
    assert terms["objectness"][0] > 0 and terms["classification"][0] > 0 and terms["box"][0] == 0


def samples_of(boxes, labels, valid):
    """Samples whose objects are their own boxes."""
    boxes, labels, rows = jnp.float32([boxes]), jnp.array([labels]), jnp.arange(len(labels))[None]
    return Samples(boxes, jnp.array([valid]), labels >= 0, labels, boxes, rows, rows)


def test_rfcn_pools_each_bin_from_its_own_maps_and_trains_on_the_hardest():
    (module, variables), rng = tiny("rfcn:shapes"), np.random.default_rng(1)
    stage = Features.whole(jnp.float32(rng.normal(size=(1, 6, 7, 16))))
    # Boxes of 4x4 cells, so that each bin's four samples lie at the centres of its cells.
    corners, labels = [(0, 0), (1, 2), (3, 1), (2, 2), (3, 0), (1, 1)], [1, 0, -1, -1, -1, -1]
    samples = samples_of([np.array([x, y, x + 4, y + 4]) * 16 for x, y in corners], labels, [True] * 5 + [False])

    def second_stage(module, batch):
        _, maps = module.features([stage, stage], jnp.zeros((1, 96, 112, 3)), Mode())
        return module.second_losses(maps, samples, batch, batch.key)

    terms = jax.jit(partial(module.apply, method=second_stage))(variables, with_masks(batch_on((64, 64))))

    def layer(x, name):
        weights = jax.device_get(variables["params"]["score_maps"][name])
        return x @ weights["kernel"][0, 0] + weights["bias"]

    hidden = np.maximum(layer(np.array(stage.values[0]), "reduction"), 0)
    banks = [layer(hidden, name).reshape(6, 7, 2, 2, -1) for name in ("classes", "background", "deltas")]
    banks, expected = np.concatenate(banks, axis=-1), []
    for (x, y), label in zip(corners[:5], labels, strict=False):
        votes = np.mean([banks[y + i, x + j, i // 2, j // 2] for i, j in itertools.product(range(4), repeat=2)], axis=0)
        logits, error = votes[:3], np.abs(votes[3:])
        misfit = np.where(error < 1, error**2 / 2, error - 0.5).sum() * (label >= 0)
        expected.append((np.log(np.exp(logits).sum()) - logits[label], misfit))
    entropy, misfit = np.sum(sorted(expected, key=sum)[-3:], axis=0)
    assert_allclose([terms["classification"], terms["box"]], [(entropy, 3), (misfit, 3)], rtol=1e-4)


@pytest.mark.slow
def test_an_object_with_only_a_box_adds_no_mask_loss():
    (module, variables), batch = tiny("mask_rcnn:shapes"), with_masks(batch_on((64, 64)))
    maps = {4: Features.whole(jnp.float32(np.random.default_rng(0).normal(size=(1, 4, 4, 4))))}
    samples = samples_of(batch.objects.boxes[0], [1, 0], [True, True])

    @jax.jit
    def mask_term(**fields):
        changed = replace(batch, objects=replace(jax.tree.map(jnp.asarray, batch.objects), **fields))
        return jnp.array(module.apply(variables, maps, samples, changed, batch.key, method="second_losses")["mask"])

    first, second, both = (mask_term(has_mask=np.array([has], bool)) for has in ([1, 0], [0, 1], [1, 1]))
    assert first[0] > 0 and second[0] > 0 and both[1] == 2
    assert_allclose(first + second, both, rtol=1e-5)
    with pytest.raises(UserError, match=r"Objects\.masks"):
        mask_term(masks=None)


def test_limits_rise_for_dense_images():
    module = jaxdet.build("mask_rcnn", num_classes=2)
    assert module.fitted_to(Census(93)) == module
    dense = module.fitted_to(Census(1500))
    assert min(dense.max_detections, dense.proposals, dense.candidates, dense.train_proposals) >= 1500


def test_crossed_thresholds_are_named():
    with pytest.raises(UserError, match=r"model\.rpn_negative_iou is 0\.8"):
        tiny("rfcn:shapes", rpn_negative_iou=0.8)
