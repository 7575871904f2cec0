"""Nesterov momentum, the final phase without augmentation, and layers that must not stay frozen at random values."""

import jax
import numpy as np
import pytest
import safetensors.numpy

import jaxdet
from jaxdet.config import load_config
from jaxdet.detectors import flatten, variable_shapes
from jaxdet.training.devices import AXIS, MappedStep
from jaxdet.training.fitting import untrained_model
from jaxdet.training.inputs import read_data
from jaxdet.training.optimizer import direction
from jaxdet.training.phases import create_training_feed
from jaxdet.training.recipe import Recipe
from jaxdet.training.state import State
from jaxdet.weights import resnet
from jaxdet.weights.torch_files import torch_names
from tests.training import tiny

NARROW = {"model.backbone.depth": 10, "model.backbone.width": 2, "model.neck.channels": 4, "model.head_depth": 0}


def test_nesterov_momentum_follows_its_formula():
    optimizer = direction(Recipe.from_config(load_config("yolov5"), steps_per_epoch=10))
    params, velocity = {"bias": np.zeros(1, np.float32)}, 0.0
    state = optimizer.init(params)
    for gradient in (1.0, -3.0):
        update, state = optimizer.update({"bias": np.float32([gradient])}, state, params)
        velocity = 0.937 * velocity + gradient
        np.testing.assert_allclose(update["bias"], gradient + 0.937 * velocity, rtol=1e-6)


def test_the_last_steps_keep_only_flips_and_resume_identically():
    overrides = {"augment.flip": 0.5, "augment.mosaic": 1.0, "augment.colour": 0.3, "train.unaugmented_fraction": 0.25}
    config = load_config(tiny.__file__, overrides)
    feed = create_training_feed(config, read_data(tiny.DATA, config, {}), Recipe.from_config(config, steps_per_epoch=3))
    batches = list(feed.batches(0, 12))
    settings = [(each.augmentation.flip, each.augmentation.colour, each.pixels.shape[1]) for each in batches]
    assert settings == [(0.5, 0.3, 4)] * 9 + [(0.5, 0.0, 1)] * 3
    for start in (8, 10):
        jax.tree.map(np.testing.assert_array_equal, list(feed.batches(start, 12)), batches[start:])


@pytest.mark.parametrize(
    ("weights", "is_resumed", "expected"), [("", False, "backbone"), ("", True, "frozen"), ("timm/x", False, "frozen")]
)
def test_a_new_run_freezes_only_a_pretrained_backbone(weights, is_resumed, expected):
    config = load_config("retinanet", NARROW | {"backbone_weights": weights})
    data = read_data(tiny.DATA, config, {})
    module = untrained_model(config, data, keep_anchors=False, keep_limits=False, is_resumed=is_resumed).module
    for path in ("backbone/stem_conv/kernel", "backbone/stage4_0_1_norm/scale"):
        assert module.parameter_group(path) == expected


@pytest.mark.slow
def test_init_variables_loads_the_backbone_and_random_frozen_layers_are_reported(tmp_path, capsys):
    config = load_config("retinanet", NARROW | {"backbone_weights": str(tmp_path / "backbone.safetensors")})
    module, rng = jaxdet.build(config, num_classes=2, axis_name=AXIS), np.random.default_rng(0)
    shapes = {path: like.shape for path, like in variable_shapes(module).items() if "/backbone/" in path}
    pretrained = {path: rng.uniform(0.5, 1, shape).astype(np.float32) for path, shape in shapes.items()}
    names = torch_names(shapes, lambda layer: resnet.torch_layer(layer.removeprefix("backbone/")))
    state = {
        f"model.{names[path]}": x.transpose(3, 2, 0, 1).copy() if x.ndim > 1 else x for path, x in pretrained.items()
    }
    safetensors.numpy.save_file(state, config.backbone_weights)

    variables = jaxdet.init_variables(config, num_classes=2)
    np.testing.assert_equal({path: flatten(variables)[path] for path in pretrained}, pretrained)

    recipe = Recipe.from_config(config, steps_per_epoch=3)
    random_variables = jaxdet.init_variables(load_config(config, {"backbone_weights": ""}), num_classes=2)
    for each, is_reported in ((variables, False), (random_variables, True)):
        MappedStep(module, recipe).place(State.create(module, each, recipe))
        assert ("frozen at their random" in capsys.readouterr().err) == is_reported
