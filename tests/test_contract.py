"""What every detector family must do, on its reduced config. A new family gets these tests by being listed."""

import json
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdet
from jaxdet import detectors
from jaxdet.config import load_config
from jaxdet.data import open_dataset
from jaxdet.data.quads import clockwise, enclosing_boxes
from jaxdet.data.resize import resize
from jaxdet.detectors import flatten, nest, variable_shapes
from jaxdet.nn.lowering import lowered_for
from jaxdet.training.devices import AXIS
from jaxdet.training.inputs import read_config, read_data
from jaxdet.training.recipe import Recipe
from jaxdet.training.state import State
from jaxdet.training.step import Share, train_step
from tests.exporting.models import loops, random_detector
from tests.training import tiny

TIERS = {"retinanet": (), "detr": pytest.mark.slow}  # the other families run with the full checks
FAMILIES = [pytest.param(name, marks=TIERS.get(name, pytest.mark.full)) for name in detectors.families()]
# Even without their last NMS, these loop: over regions, the taps of an antialiased resize, or the cells of a row.
LOOPING = ("faster_rcnn", "mask_rcnn", "rfcn", "fast_rcnn", "sppnet", "rcnn", "overfeat", "east", "mtcnn")
OVERRIDES = {"image_size": 64, "train.batch_size": 8, "train.steps": 12, "train.log_every": 4, "train.evaluations": 1}


def outlined(example, points):
    """The example with keypoints across its square, and a quadrilateral a little turned."""
    corner = np.array(example["boxes"])[:, None, :2]
    keypoints = corner + np.linspace((1, 2), (7, 6), points)
    quads = corner + np.array([(1, 0), (8, 1), (7, 8), (0, 7)])
    return example | {"keypoints": keypoints if points else None, "quads": quads}


@pytest.fixture(scope="module", params=FAMILIES)
def config(request):
    return load_config(request.param, OVERRIDES, shapes=True)


@pytest.fixture(scope="module")
def data(config):
    """Labels of every kind, of which a family takes those that it asks for."""
    points = detectors.build(config, num_classes=2).num_keypoints
    return {split: [outlined(example, points) for example in examples] for split, examples in tiny.DATA.items()}


@pytest.fixture(scope="module")
def run(config, data, tmp_path_factory):
    return jaxdet.train(config, data=data, workdir=tmp_path_factory.mktemp("run"))


def test_training_lowers_the_loss(run):
    losses = [row["loss"] for row in tiny.rows_of(run.workdir) if "loss" in row]
    assert len(losses) == 3
    assert 0 < losses[-1] < losses[0]


def test_the_saved_model_scores_and_predicts_as_the_trained_one(run, data, tmp_path):
    detector = jaxdet.load(run.workdir)
    jax.tree.map(np.testing.assert_array_equal, flatten(detector.variables), flatten(run.detector.variables))
    metrics, module = jaxdet.evaluate(detector, data=data, output=tmp_path), detector.module
    assert metrics["AP"] == run.metrics["AP"] and metrics.get("F") == run.metrics.get("F")
    assert ("F" in metrics, "mask_AP" in metrics) == (module.has_quads, module.mask_side > 0)
    scored = json.loads((tmp_path / "detections.json").read_text())
    assert scored == json.loads((run.workdir / "detections.json").read_text())

    found = detector([example["image"] for example in tiny.DATA["val"]], threshold=0)
    assert 0 < len(scored) == sum(len(each.boxes) for each in found)
    for each in found:
        assert ((each.boxes >= 0) & (each.boxes <= tiny.SIDE)).all()
        assert (np.diff(each.scores) <= 0).all()
        assert set(each.names) <= {"red", "green"}
        assert np.shape(each.masks) == ((len(each), tiny.SIDE, tiny.SIDE) if module.mask_side else ())
        assert np.shape(each.keypoints) == ((len(each), module.num_keypoints, 2) if module.num_keypoints else ())
        assert np.shape(each.quads) == ((len(each), 4, 2) if module.has_quads else ())
        if module.has_quads:
            np.testing.assert_allclose(enclosing_boxes(each.quads).clip(0, tiny.SIDE), each.boxes, atol=1e-3)
            np.testing.assert_array_equal(clockwise(each.quads), each.quads)


def test_init_alone_implies_the_small_recipe_and_keeps_the_architecture(run, config):
    implied, _ = read_config(None, None, run.workdir, shapes=False)
    assert implied.name == f"{config.model.family}:small"
    assert detectors.build(implied, num_classes=2) == run.detector.module


def test_with_no_data_the_first_line_says_so(config, capsys):
    reduced, _ = read_config(config.model.family, None, None, shapes=True)
    assert reduced.model == config.model
    assert re.search(f"reduced model.*generated {config.generated}.*--data", capsys.readouterr().out.splitlines()[0])


def test_the_generated_data_has_the_labels_that_it_learns_from(config):
    module, table = detectors.build(config, num_classes=1), open_dataset(f"generated:{config.generated}").table("val")
    assert not module.mask_side or all(table.segmentations)
    assert not module.num_keypoints or table.keypoints.shape[1] == len(module.keypoint_mirror) == module.num_keypoints
    assert not module.has_quads or table.quads is not None


def test_the_step_traces_with_both_ways_of_saving_memory(config, data):
    config = load_config(config, {"train.remat": True, "train.accumulate": 2})
    module = detectors.build(config, num_classes=2, axis_name=AXIS)
    recipe, variables = Recipe.from_config(config, steps_per_epoch=3), nest(variable_shapes(module))
    (staged,) = read_data(data, config, {}).feed.batches(0, 1)
    state = State.create(module, jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), variables), recipe)
    after, _ = jax.eval_shape(mapped_step(module, recipe), state, Share(staged, staged.image_valid))
    assert jax.tree.map(np.shape, after) == jax.tree.map(np.shape, state)


def mapped_step(module, recipe):
    return jax.shard_map(
        partial(train_step, module, recipe),
        mesh=jax.sharding.Mesh(np.array(jax.devices()), AXIS),
        in_specs=(jax.P(), jax.P(AXIS)),
        out_specs=jax.P(),
        check_vma=False,
    )


def assert_lowers(function, *arguments):
    for target, platform in (("tpu", "tpu"), ("gpu", "cuda")):
        with lowered_for(target):
            text = jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
            assert re.search(r"(convolution|dot_general).*bf16", text)
            assert not re.search(r"callback|stablehlo\.(send|recv|infeed|outfeed)", text)


def test_the_step_lowers_for_accelerators_in_bfloat16(run, config, data):
    module = detectors.build(config, num_classes=2, dtype=jnp.bfloat16, axis_name=AXIS)
    recipe = Recipe.from_config(config, steps_per_epoch=3)
    (staged,) = read_data(data, config, {}).feed.batches(0, 1)
    step = mapped_step(module, recipe)
    assert_lowers(step, State.create(module, run.detector.variables, recipe), Share(staged, staged.image_valid))


def test_prediction_lowers_for_accelerators_in_bfloat16(run, config):
    module, rule = detectors.build(config, num_classes=2, dtype=jnp.bfloat16), run.detector.model.resize

    def predict(variables, staged, sizes):
        images = jax.vmap(partial(resize, canvas=rule.canvas(48, 64), antialias=rule.antialias))(staged, sizes, sizes)
        boxes = jnp.ones((2, config.proposals.count, 4))
        given = [jaxdet.Proposals(boxes, boxes[..., 0] > 0)] if config.proposals.source else []
        found = module.apply(variables, images, sizes, *given, method="detect")
        for each in jax.tree.leaves((found.boxes, found.scores, found.keypoints, found.quads)):
            assert each.dtype == jnp.float32
        return found

    assert_lowers(predict, run.detector.variables, np.zeros((2, 160, 160, 3), np.uint8), np.full((2, 2), 48, np.int32))


@pytest.mark.parametrize(
    "format", [pytest.param(name, marks=pytest.mark.full) for name in ("stablehlo", "saved_model")]
)
def test_it_exports_for_xla(config, format, tmp_path):
    """`export` itself runs the file, and raises unless it agrees with the model."""
    description = jaxdet.export(random_detector(config), tmp_path / "model", format=format)
    assert json.loads((tmp_path / "model.json").read_text()).items() >= description.items()


@pytest.mark.full
def test_it_exports_to_onnx_with_and_without_nms(config, tmp_path):
    detector = random_detector(config)
    jaxdet.export(detector, tmp_path / "whole.onnx", format="onnx")
    jaxdet.export(detector, tmp_path / "raw.onnx", format="onnx", raw=True)
    suppresses = any(hasattr(detector.module, name) for name in ("nms_iou", "nms_sigma", "merge_distance"))
    assert loops(tmp_path / "raw.onnx") == loops(tmp_path / "whole.onnx") - suppresses
    assert loops(tmp_path / "raw.onnx") == 0 or config.model.family in LOOPING
