import re
import tomllib
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import jaxdet
from jaxdet import UserError
from jaxdet.config import config_names, load_config
from jaxdet.data.resize import ResizeRule
from jaxdet.detectors import nest, variable_shapes
from jaxdet.training.recipe import check_fields
from tests.compatibility.released import assert_released_parameter_paths


def get_tier(name):
    if re.match(r"efficientdet:d[02-7]", name):  # these differ from d1 only in their numbers
        return pytest.mark.full
    return () if name in ("retinanet", "retinanet:small") else pytest.mark.slow


@pytest.mark.parametrize("name", [pytest.param(name, marks=get_tier(name)) for name in config_names()])
def test_every_config_traces_at_full_size(name):
    config = load_config(name)
    check_fields(config)
    module = jaxdet.build(config, num_classes=91)
    shapes = variable_shapes(module)
    assert_released_parameter_paths(name, shapes)
    variables = nest(shapes)
    pinned = tomllib.loads((Path(__file__).parent / "parameters" / f"{name.partition(':')[0]}.toml").read_text())
    assert sum(array.size for array in jax.tree.leaves(variables["params"])) == pinned[name]

    images = jax.ShapeDtypeStruct((2, *ResizeRule.from_config(config).canvas(480, 640), 3), jnp.uint8)
    boxes = jnp.ones((2, config.proposals.count, 4))
    given = [jaxdet.Proposals(boxes, boxes[..., 0] > 0)] if config.proposals.source else []
    found = jax.eval_shape(
        lambda *inputs: module.apply(*inputs, method="detect"), variables, images, jnp.ones((2, 2), int), *given
    )
    assert found.boxes.shape == (2, config.model.get("max_detections") or config.model.queries, 4)


@pytest.mark.parametrize("family", jaxdet.detectors.families())
def test_the_recipe_lists_every_setting_of_the_model(family):
    config = load_config(family)
    assert jaxdet.detectors.settings_of(jaxdet.build(config, num_classes=1)) == config.model.to_dict()


@pytest.mark.parametrize(
    ("depth", "published"), [(18, 11_689_512), (34, 21_797_672), (50, 25_557_032), (101, 44_549_160), (152, 60_192_808)]
)
@pytest.mark.slow
def test_resnets_have_torchvisions_sizes(depth, published):
    shapes = variable_shapes(jaxdet.build(load_config("retinanet", {"model.backbone.depth": depth}), num_classes=1))
    imagenet_head = ((512 if depth < 50 else 2048) + 1) * 1000
    assert sum(s.size for path, s in shapes.items() if path.startswith("params/backbone")) + imagenet_head == published


def test_text_is_read_as_each_fields_type():
    overrides = {
        "train.steps": "1e3",
        "train.learning_rate": "1",
        "train.clip_norm": "None",
        "resize.antialias": "false",
        "augment.scale": "0.5,2",
        "model.anchor_ratios": "1",
        "backbone_weights": "123",
    }
    config = load_config("retinanet:small", overrides)
    assert [config[field] for field in overrides] == [1000, 1.0, None, False, (0.5, 2), (1,), "123"]
    assert type(config.train.steps) is int


@pytest.mark.parametrize(
    ("spec", "overrides", "message"),
    [
        ("retina", {}, "no config retina; give the path of a .py file, or one of: "),
        ("configs/none.py:small", {}, "no config configs/none.py"),
        ("retinanet:tiny", {}, "no variant 'tiny'; it has: small"),
        ("retinanet", {"train.epoch": "3"}, "no field train.epoch; did you mean train.epochs?"),
        ("retinanet", {"trian.epochs": "3"}, "did you mean train?"),
        ("retinanet", {"train": "3"}, "train is a section"),
        ("retinanet", {"train.batch_size": "2.5"}, "train.batch_size takes a whole number, not '2.5'"),
        ("retinanet", {"train.batch_size": "none"}, "takes a whole number"),
        ("retinanet", {"train.learning_rate": "nan"}, "takes a number"),
        ("retinanet", {"resize.antialias": "no"}, "takes true or false"),
        ("retinanet", {"image_size": "0"}, "image_size is 0"),
        ("retinanet", {"model.family": "yolo"}, "model.family is 'yolo'; choose from "),
        ("retinanet", {"model.backbone.depth": "51"}, "model.backbone.depth is 51; choose from 10, 18"),
        ("faster_rcnn:original", {"model.neck.kind": "pan"}, "model.neck is None in this config"),
        ("retinanet", {"model.neck.kind": "nasfpn"}, "in place of fpn, choose from fpn, pan, bifpn, nas_fpn"),
        ("retinanet", {"model.neck.kind": "nas_fpn", "model.neck.norm": "none"}, "no field model.neck.norm"),
        (
            "retinanet:shapes",
            {"model.neck.kind": "nas_fpn", "model.neck.min_level": "2", "model.neck.max_level": "7"},
            "6 at most",
        ),
        ("retinanet", {"model.max_detections": "0"}, "model.max_detections is 0; it must be 1 or more"),
        ("retinanet", {"model.nms_iou": "50"}, "model.nms_iou is 50.0; it must be from 0 to 1"),
        ("retinanet", {"model.anchor_ratios": "0,1"}, "model.anchor_ratios is (0, 1); it must be more than 0"),
        ("retinanet", {"model.negative_iou": "0.6"}, "model.negative_iou"),
        ("retinanet:small", {"model.neck.channels": "100"}, "100 channels do not divide into"),
    ],
)
def test_a_mistake_is_named(spec, overrides, message):
    with pytest.raises(UserError, match=re.escape(message)):
        variable_shapes(jaxdet.build(load_config(spec, overrides), num_classes=2))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("config.train.lr = 0.1", "no field train.lr"),
        ("config.model.depth = 3", "model.depth is not a setting"),
        ("config.train.epochs = 'ten'", "mine.py line 5: TypeError"),
        ("config.seed = ", "SyntaxError"),
    ],
)
def test_a_mistake_in_a_users_file_is_named(tmp_path, line, message):
    file = tmp_path / "mine.py"
    body = ["config = load_config('retinanet:small').unlock()", line, "return config"]
    file.write_text("from jaxdet.config import load_config\n\ndef get_config():\n    " + "\n    ".join(body))
    with pytest.raises(UserError, match=message):
        jaxdet.build(str(file), num_classes=2)


def test_loading_copies_a_config_and_no_data_means_the_reduced_model():
    config = load_config("retinanet:small")
    assert load_config(config, {"seed": 5}).seed == 5 and config.seed == 0
    assert load_config("retinanet:small", shapes=True).name == "retinanet:shapes"
