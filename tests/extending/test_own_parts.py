"""A user's backbone, neck, loss and detector, from a package outside jaxdet, as the guide shows them."""

import json
import re
from pathlib import Path

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdet
from jaxdet import UserError, detectors
from jaxdet.cli import main
from jaxdet.config import load_config
from jaxdet.data.resize import ResizeRule
from jaxdet.detectors.ssd import SSD
from jaxdet.inference.model_folder import Model, save_model
from tests.training import tiny

HERE = Path(__file__).parent
PARTS, GRID = str(HERE / "parts_config.py"), str(HERE / "grid_config.py")
SHORT = {"image_size": tiny.SIDE, "train.steps": 12, "train.log_every": 4, "train.warmup_steps": 1}
SHORT |= {"train.evaluations": 1, "augment.scale": (1, 1), "augment.colour": 0, "model.max_detections": 5}


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.setattr("jaxdet.cli.tune_process", lambda: None)


@pytest.fixture
def parts(installed):
    from my_package import parts

    return parts


def zeros_for(module):
    return detectors.nest({path: np.zeros(s.shape, s.dtype) for path, s in detectors.variable_shapes(module).items()})


def test_the_guide_shows_these_files():
    page = (HERE.parents[1] / "docs" / "adding_a_detector.md").read_text("utf-8")
    shown = dict(re.findall(r"```python\n# (\S+\.py)\n(.*?)```", page, re.S))
    assert shown == {name: (HERE / name).read_text() for name in shown} and len(shown) == 4


@pytest.mark.full
@pytest.mark.parametrize(
    ("config", "own"),
    [(PARTS, {"model.head_depth": 0}), (GRID, {"model.anchor_side": 8})],
    ids=["parts", "detector"],
)
def test_it_trains_reloads_and_exports(config, own, tmp_path):
    run = jaxdet.train(config, data=tiny.DATA, workdir=tmp_path / "run", overrides=SHORT | own)
    losses = [row["loss"] for row in tiny.rows_of(run.workdir) if "loss" in row]
    assert 0 < losses[-1] < losses[0]

    with pytest.raises(UserError, match="not part of jaxdet; pass the config"):
        jaxdet.load(run.workdir)
    loaded = jaxdet.load(run.workdir, config=config)
    assert loaded.module == run.detector.module  # with the overrides, which the file does not hold
    jax.tree.map(np.testing.assert_array_equal, *map(detectors.flatten, (loaded.variables, run.detector.variables)))

    file, image = tmp_path / "model.stablehlo", tiny.DATA["val"][0]["image"]
    flags = [f"--model={run.workdir}", f"--config={config}", "--format=stablehlo", f"--output={file}"]
    assert main(["export", *flags]) == 0
    canvas = json.loads(Path(f"{file}.json").read_text())["canvas"]
    images, sizes = np.zeros((1, *canvas, 3), np.uint8), np.full((1, 2), tiny.SIDE, np.int32)
    images[0, : tiny.SIDE, : tiny.SIDE] = image
    exported = jax.export.deserialize(bytearray(file.read_bytes())).call(images=images, sizes=sizes)
    found = run.detector(image, threshold=0)
    assert len(found.boxes) == exported["valid"].sum() > 0
    np.testing.assert_allclose(exported["boxes"][exported["valid"]], found.boxes, atol=1e-2)


@pytest.mark.parametrize("family", ["fcos", "retinanet"])
@pytest.mark.slow
def test_a_box_loss_of_ones_own_is_the_one_used(family, parts):
    changes = {"model.backbone": {"kind": parts.Plain, "channels": 2}, "model.head_depth": 0}
    changes |= {"model.neck": {"kind": parts.OneLevel, "channels": 2}, "model.box_weight": 1}
    config = load_config(f"{family}:shapes", changes | {"model.box_loss": lambda boxes, targets: 0 * boxes[:, 0] + 7})
    module = jaxdet.build(config, num_classes=2)
    loss = jax.jit(lambda *inputs: module.apply(*inputs, method="loss", mutable=True)[0]["box"])
    total, count = loss(zeros_for(module), tiny.batch_of(tiny.DATA["val"][:1]))
    assert count > 0 and total / count == pytest.approx(7)


def test_a_subclass_of_a_family_adds_a_loss():
    class Penalised(SSD):
        def loss(self, batch, step=0):
            return super().loss(batch, step) | {"penalty": (jnp.ones(()), jnp.ones(()))}

    module = jaxdet.build(load_config("ssd:shapes", {"model.family": Penalised}), num_classes=2)
    batch = tiny.batch_of(tiny.examples(1))
    terms = jax.eval_shape(lambda *inputs: module.apply(*inputs, method="loss"), zeros_for(module), batch)
    assert set(terms) == {"classification", "box", "penalty"}


def test_anchors_that_training_fitted_survive_a_reload_with_the_config(parts, tmp_path):
    config = load_config("yolov3:shapes", {"model.backbone": {"kind": parts.Plain, "channels": 2}})
    built = jaxdet.build(config, num_classes=1)
    fitted = built.clone(anchors=tuple(side + 1 for side in built.anchors))
    save_model(Model(fitted, zeros_for(fitted), ResizeRule.from_config(config), ("cat",)), tmp_path)
    assert jaxdet.load(tmp_path, config=config).module == fitted != built


@pytest.mark.full
@pytest.mark.parametrize("family", [name for name in detectors.families() if "backbone" in load_config(name).model])
def test_every_family_takes_a_backbone_of_ones_own(family, parts):
    config = load_config(f"{family}:shapes", {"model.backbone": {"kind": parts.Plain, "channels": 32}})
    assert "params/backbone/layer2/conv/kernel" in detectors.variable_shapes(jaxdet.build(config, num_classes=2))


@pytest.mark.full
@pytest.mark.parametrize(("family", "own"), [("faster_rcnn", {}), ("mask_rcnn", {}), ("dfine", {"model.points": 4})])
def test_the_other_families_on_a_pyramid_take_a_neck_of_ones_own(family, own, parts):
    changes = {"model.neck": {"kind": parts.OneLevel, "channels": 32}} | own
    assert "params/neck/p3/kernel" in detectors.variable_shapes(
        jaxdet.build(load_config(f"{family}:shapes", changes), num_classes=2)
    )


def test_mistakes_are_named(parts):
    for changes, message in [
        ({"model.backbone": {"kind": parts.Plain}}, r"model\.backbone: .*missing.*'channels'"),
        ({"model.backbone": {"kind": dict}}, "model.backbone.kind is dict, which must be a subclass of Module"),
        ({"model.family": parts.Plain}, "model.family is Plain, which must be a subclass of Detector"),
        ({"model.box_loss": "mine"}, "model.box_loss is 'mine'; choose from iou, giou"),
        ({"model.neck": {"channels": 8}}, "model.neck is a section"),
    ]:
        with pytest.raises(UserError, match=message):
            jaxdet.build(load_config("fcos:small", changes), num_classes=1)
