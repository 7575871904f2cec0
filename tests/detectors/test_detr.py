"""DETR with no peer: folders as transformers lays them out, padding, dropout and attention maps."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxdet
from jaxdet import Batch, Objects, UserError
from jaxdet.cli import main
from jaxdet.config import load_config
from jaxdet.data.resize import ResizeRule
from jaxdet.detectors import nest, variable_shapes
from jaxdet.inference import Model, Predictor, save_model
from jaxdet.weights.coco_names import COCO_NAMES, COCO_SLOTS
from jaxdet.weights.detr import resizing
from jaxdet.weights.hub import is_hub_name
from jaxdet.weights.transformers_folder import class_names

TINY = {"backbone.width": 2, "channels": 8, "heads": 2, "hidden": 8, "decoder_layers": 2, "queries": 5, "dropout": 0.3}
PIXELS = np.random.default_rng(0).integers(0, 256, (40, 64, 3), np.uint8)


@pytest.fixture(scope="module")
def model():
    module = jaxdet.build(load_config("detr:shapes", {f"model.{k}": v for k, v in TINY.items()}), num_classes=2)
    rng = np.random.default_rng(0)
    variables = {
        path: (rng.normal(0, 0.3, s.shape) + 2 * path.endswith(("var", "scale"))).astype(np.float32)
        for path, s in variable_shapes(module).items()
    }
    return Model(module, nest(variables), ResizeRule(40, 64, True, rounding="detr"), ("a", "b"), threshold=0)


@pytest.mark.slow
def test_boxes_and_attention_do_not_depend_on_the_canvas(model):
    tight, roomy = (
        Predictor(replace(model, resize=replace(model.resize, canvases=c)))(PIXELS) for c in ((), [(96, 128)])
    )
    assert tight.attention.shape == (5, 3, 4) and (np.diff(tight.scores) <= 0).all()
    np.testing.assert_allclose(tight.attention.sum(axis=(1, 2)), 1, atol=1e-5)
    for field in ("boxes", "scores", "attention"):
        np.testing.assert_allclose(getattr(roomy, field), getattr(tight, field), atol=1e-3)


@pytest.mark.slow
def test_predict_draws_a_panel_for_each_detection(model, tmp_path):
    save_model(model, tmp_path / "model")
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    assert main(["predict", f"--model={tmp_path}", "--attention", f"--output={tmp_path}", f"{tmp_path}/a.png"]) == 0
    assert Image.open(tmp_path / "a.detections.jpg").size == (4 * 400, 2 * 250)


@pytest.mark.slow
def test_dropout_follows_the_example_and_filler_images_count_for_nothing(model):
    valid = np.array([[True, False]] * 2)
    objects = Objects(np.tile(np.float32([5, 5, 30, 30]), (2, 2, 1)), np.ones((2, 2), int), valid, valid & False)
    module = model.module.clone(backbone=model.module.backbone.clone(frozen_norm=True))
    compiled = jax.jit(lambda batch: module.apply(model.variables, batch, method="loss"))

    def losses(seeds, real):
        keys = jax.vmap(jax.random.key)(np.array(seeds))
        batch = Batch(np.stack([PIXELS] * 2), np.array([[40, 64]] * 2), np.array(real), np.arange(2), keys, objects)
        return np.array(jax.tree.leaves(compiled(batch)))

    first, second = losses([1, 2], [True, False]), losses([2, 9], [True, False])
    assert np.abs(first - second).max() > 1e-3
    np.testing.assert_allclose(losses([1, 2], [True, True]), first + second, rtol=1e-5)


def test_too_few_queries_are_named(model):
    assert model.module.shortfall(5) is None and "--config.model.queries" in model.module.shortfall(6)


@pytest.mark.parametrize(
    ("size", "resized"), [((427, 640), (800, 1199)), ((640, 360), (1333, 750)), ((1, 9000), (1, 1333))]
)
def test_detrs_rounding(size, resized):
    assert ResizeRule.from_config(load_config("detr")).resized(*size) == resized


def test_cocos_unused_ids_are_no_class():
    names = class_names({str(slot): name or "hat" for slot, name in enumerate(COCO_SLOTS)})
    assert tuple(name for name in names if name != "__background__") == COCO_NAMES
    assert class_names({"1": "hat", "0": "cat"}) == ["cat", "hat"]


@pytest.mark.parametrize(
    ("config", "processor", "message"),
    [
        ({"model_type": "bert"}, {}, "a 'bert' model"),
        ({"position_embedding_type": "learned"}, {}, "position_embedding_type is 'learned'"),
        ({"backbone": "convnext_tiny"}, {}, "not one of the ResNets"),
        ({}, {"image_mean": [0.5] * 3}, "ImageNet's statistics"),
        ({}, {"size": {"height": 512, "width": 512}}, "needs a shortest_edge"),
        ({}, {}, r"no weights file .none of model\.safetensors"),
    ],
)
def test_what_jaxdet_would_misread_is_refused(tmp_path, config, processor, message):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "detr"} | config))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    with pytest.raises(UserError, match=message):
        jaxdet.load(tmp_path)


def test_a_mistyped_path_is_not_looked_up_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    assert is_hub_name("facebook/detr-resnet-50")
    assert not any(map(is_hub_name, ["runs/cels", "./a/b", "/a/b", "a/b/c", "cells"]))


def test_a_processor_that_pads_to_a_square_sets_the_box_frame():
    processor = {
        "size": {"max_height": 600, "max_width": 600},
        "do_pad": True,
        "pad_size": {"height": 600, "width": 600},
    }
    assert resizing(processor)["model.box_frame"] == "square"
    assert "model.box_frame" not in resizing(processor | {"pad_size": None})
    with pytest.raises(UserError, match="pads to"):
        resizing(processor | {"pad_size": {"height": 600, "width": 800}})


@pytest.mark.slow
def test_the_square_frame_scales_both_axes_by_the_longer_side_and_inner_dropout_needs_keys(model):
    inputs, keys = (jnp.asarray(PIXELS)[None], jnp.array([[40, 64]])), jax.random.split(jax.random.key(0), 1)

    def compute_boxes(keys=None, **settings):
        return jax.jit(model.module.clone(dropout=0.0, **settings).apply)(model.variables, *inputs, keys=keys).boxes

    boxes = compute_boxes(keys)
    np.testing.assert_allclose(compute_boxes(box_frame="square", inner_dropout=0.5), boxes * np.tile([1, 1.6], 2), 1e-4)
    assert not np.allclose(compute_boxes(keys, inner_dropout=0.5), boxes, atol=1e-3)
