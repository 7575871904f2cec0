"""FCOS against torchvision, on real photos and randomised weights. Run with `-s` to see the differences."""

from types import SimpleNamespace

import numpy as np
import pytest

import jaxdet
from jaxdet.cli import main
from jaxdet.detectors import flatten
from jaxdet.weights import fcos
from jaxdet.weights.published import PUBLISHED
from jaxdet.weights.torch_files import from_torch, torch_names
from tests.detectors.parity import assert_predicts_the_same_boxes, coco_inputs, gradient_error, relative, training_pass

pytestmark = [pytest.mark.peer, pytest.mark.real_data]


@pytest.fixture(scope="module", params=[240, pytest.param(800, marks=pytest.mark.full)])
def case(request, peer, shared_data, tmp_path_factory):
    side, folder = request.param, tmp_path_factory.mktemp("parity")
    inputs = coco_inputs(shared_data, side, scale=1.0 if side == 800 else 0.45) | {"dtype": "float32"}
    theirs = peer("retinanet", {"variant": "fcos", "weights": folder / "weights.pth", **inputs})
    flags = ["--config=fcos:torchvision", f"--config.image_size={side}", f"--weights={folder / 'weights.pth'}"]
    assert main(["import_weights", *flags, f"--output={folder / 'model'}"]) == 0
    return SimpleNamespace(model=folder / "model", theirs=theirs, **inputs)


def test_the_import_is_whole_and_the_short_name_is_torchvisions(case):
    params = flatten(jaxdet.load(case.model).variables["params"])
    count = sum(array.size for path, array in params.items() if "_norm/" not in path)  # theirs are buffers
    assert count == case.theirs["parameters"] == 32_269_600
    assert PUBLISHED["fcos_resnet50_fpn"].url == case.theirs["url"]


def test_outputs_losses_and_gradients_agree(case):
    (grads, terms, levels), theirs = training_pass(jaxdet.load(case.model), case), case.theirs
    expected = fcos.adapted({name: from_torch(array) for name, array in theirs["gradients"].items()})
    names = torch_names(grads, fcos.torch_layer)
    assert set(names.values()) == set(expected)

    logits, distances, centreness, cells, _ = (np.concatenate(parts, 1) for parts in zip(*levels, strict=True))
    errors = {
        "logits": relative(logits, theirs["cls_logits"]),
        "distances": relative(distances / (cells[..., 2:3] - cells[..., :1]), theirs["bbox_regression"]),
        "centreness": relative(centreness, theirs["bbox_ctrness"]),
        "classification loss": relative(terms["classification"], theirs["losses"]["classification"]),
        "box loss": relative(terms["box"], theirs["losses"]["bbox_regression"]),
        "centreness loss": relative(terms["centreness"], theirs["losses"]["bbox_ctrness"]),
        "gradients": gradient_error(grads, {path: expected[name] for path, name in names.items()}),
    }
    print(errors)
    assert max(errors.values()) < 1e-3, errors


def test_predict_returns_the_same_boxes(case, tmp_path):
    assert_predicts_the_same_boxes(case, tmp_path, least=50)
