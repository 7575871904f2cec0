"""D-FINE with no peer: padding, filler images, fine-tuning, and folders as transformers lays them out."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdet
from jaxdet import Batch, UserError, ops
from jaxdet.config import load_config
from jaxdet.data.resize import ResizeRule
from jaxdet.detectors import flatten, nest, variable_shapes
from jaxdet.inference import Model
from jaxdet.training.remat import recomputing
from jaxdet.weights import dfine, initial_variables
from jaxdet.weights.coco_names import COCO_NAMES
from jaxdet.weights.transformers_folder import class_names

TINY = {"backbone.layers": (1,) * 4, "neck.min_level": 5, "points": (2,), "queries": 8, "denoising": 3}
CONFIG = load_config("dfine:shapes", {f"model.{field}": value for field, value in TINY.items()})
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 96, 128, 3), np.uint8)


@pytest.fixture(scope="module")
def model():
    module, rng = jaxdet.build(CONFIG, num_classes=2), np.random.default_rng(0)
    variables = {
        path: np.float32(rng.normal(0, 0.1, s.shape) + path.endswith(("var", "scale", "gain")))
        for path, s in variable_shapes(module).items()
    }
    return Model(module, nest(variables), ResizeRule.from_config(CONFIG), ("a", "b"))


def batch_of(images, counts):
    """Images of 64x90, which have fewer cells than the model has queries."""
    each = [ops.pad_objects(np.float32([[5, 5, 30, 30], [30, 9, 80, 60]])[:n], [0, 1][:n], capacity=2) for n in counts]
    rows, objects = np.arange(len(images)), jax.tree.map(lambda *leaves: np.stack(leaves), *each)
    return Batch(images, np.tile([64, 90], (len(rows), 1)), rows == 0, rows, jax.vmap(jax.random.key)(rows), objects)


@pytest.mark.slow
def test_padding_and_filler_images_change_nothing(model):
    @jax.jit
    def run(variables, batch):
        found = model.module.apply(variables, batch.images, batch.size, method="detect")
        losses, _ = model.module.apply(variables, batch, method="loss", mutable=["batch_stats"])
        return losses, found.boxes[0], found.scores[0], found.labels[0]

    alone, padded = (run(model.variables, b) for b in (batch_of(PIXELS[:1, :64, :90], [2]), batch_of(PIXELS, [2, 1])))
    assert all(total > 0 for total, _ in alone[0].values()) and len(alone[0]) == 12
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=2e-3, atol=1e-4), alone, padded)


@pytest.mark.slow
def test_the_gradient_traces_with_remat_in_bfloat16(model):
    def loss(params):
        module, variables = model.module.clone(dtype=jnp.bfloat16), {**model.variables, "params": params}
        with recomputing():
            losses, _ = module.apply(variables, batch, method="loss", mutable=["batch_stats"])
        return sum(total for total, _ in losses.values())

    batch = jax.tree.map(jnp.asarray, batch_of(PIXELS, [2, 1]))
    value, grads = jax.eval_shape(jax.value_and_grad(loss), model.variables["params"])
    assert {leaf.dtype for leaf in jax.tree.leaves((value, grads))} == {np.dtype("float32")}


def test_fine_tuning_keeps_every_array_of_a_shared_class(model):
    old, module = flatten(model.variables), model.module.clone(num_classes=3)
    new = flatten(initial_variables(module, CONFIG, class_names=["b", "c", "d"], init=model))
    by_class = {path for path in old if old[path].shape != new[path].shape}
    assert by_class == {f"params/{path}" for path in module.class_parameters}
    for path in by_class:
        np.testing.assert_array_equal(new[path][..., 0], old[path][..., 1])


def test_too_few_queries_are_named(model):
    assert model.module.shortfall(8) is None and "--config.model.queries" in model.module.shortfall(9)


@pytest.mark.parametrize(
    ("field", "value"), [("points", (3, 3)), ("bins", 7), ("channels", 33), ("neck.channels", 30), ("backbone.stem", 8)]
)
def test_a_setting_that_cannot_work_is_named(field, value):
    with pytest.raises(UserError, match=re.escape(f"model.{field} is")):
        variable_shapes(jaxdet.build(load_config(CONFIG, {f"model.{field}": value}), num_classes=2))


def test_the_decoders_heads_win_over_their_copies_and_newer_names_are_read():
    state = {"model.decoder.class_embed.0.bias": 1, "class_embed.0.bias": 2, "class_embed.1.bias": 3}
    state |= {"model.encoder.aifi.0.layers.0.mlp.layers.1.bias": 4}
    assert dfine.adapted(state) == {
        "model.decoder.class_embed.0.bias": 1,
        "model.decoder.class_embed.1.bias": 3,
        "model.encoder.encoder.0.layers.0.fc2.bias": 4,
    }


def test_cocos_classes_get_cocos_spelling():
    spelt = [{"couch": "sofa", "tv": "tvmonitor"}.get(name, name) for name in COCO_NAMES]
    assert tuple(class_names({str(slot): name for slot, name in enumerate(spelt)})) == COCO_NAMES
    assert class_names({"0": "sofa"}) == ["sofa"]


@pytest.mark.parametrize(
    ("config", "processor", "message"),
    [
        ({"eval_idx": -2}, {}, "eval_idx is -2"),
        ({"eval_size": 640}, {}, "eval_size is 640"),
        ({"encode_proj_layers": [1]}, {}, "encode_proj_layers"),
        ({"backbone_config": {"model_type": "resnet"}}, {}, "backbone's model_type is 'resnet'"),
        ({}, {"do_normalize": True}, "do_normalize is True"),
        ({}, {"size": {"max_height": 512, "max_width": 512}}, "needs a height and a width"),
        ({}, {"do_pad": True, "pad_size": {"height": 800, "width": 800}}, "pad_size"),
        ({}, {}, r"no weights file .none of model\.safetensors"),
    ],
)
def test_what_jaxdet_would_misread_is_refused(tmp_path, config, processor, message):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "d_fine"} | config))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    with pytest.raises(UserError, match=message):
        jaxdet.load(tmp_path)
