"""RetinaNet against torchvision, on real photos and randomised weights. Run with `-s` to see the differences."""

from types import SimpleNamespace

import numpy as np
import pytest

import jaxdet
from jaxdet.cli import main
from jaxdet.detectors import flatten
from jaxdet.weights.retinanet import torch_layer
from jaxdet.weights.torch_files import from_torch, torch_names
from tests.detectors.parity import assert_predicts_the_same_boxes, coco_inputs, gradient_error, relative, training_pass

pytestmark = [pytest.mark.peer, pytest.mark.real_data]
PARAMETERS = {"torchvision": 34_014_999, "torchvision_v2": 38_198_935}


@pytest.fixture(
    scope="module",
    params=[
        *[(variant, 240) for variant in PARAMETERS],
        *[pytest.param((variant, 800), marks=pytest.mark.full) for variant in PARAMETERS],
    ],
    ids=str,
)
def case(request, peer, shared_data, tmp_path_factory):
    (variant, side), folder = request.param, tmp_path_factory.mktemp("parity")
    scale = 1.0 if (variant, side) == ("torchvision", 800) else 0.45  # float64, below, is slow
    inputs = coco_inputs(shared_data, side, scale)
    # With batch statistics, rounding flips enough ReLUs to move torchvision's own float32 gradients by 2e-3.
    inputs["dtype"] = "float64" if variant == "torchvision_v2" else "float32"
    theirs = peer("retinanet", {"variant": variant, "weights": folder / "weights.pth", **inputs})

    flags = [f"--config=retinanet:{variant}", f"--config.image_size={side}", f"--weights={folder / 'weights.pth'}"]
    assert main(["import_weights", *flags, f"--output={folder / 'model'}"]) == 0
    return SimpleNamespace(variant=variant, model=folder / "model", theirs=theirs, **inputs)


def test_the_import_is_whole(case):
    detector = jaxdet.load(case.model)
    frozen_norm = detector.module.backbone.frozen_norm  # torchvision keeps frozen batch norm in buffers
    params = flatten(detector.variables["params"])
    count = sum(array.size for path, array in params.items() if not (frozen_norm and "_norm/" in path))
    assert count == case.theirs["parameters"] == PARAMETERS[case.variant]
    names = [detector.class_names[label] if label >= 0 else "N/A" for label in detector.model.slot_classes]
    assert names == ["N/A", *case.theirs["categories"][1:]]


def test_outputs_losses_and_gradients_agree(case):
    grads, terms, levels = training_pass(jaxdet.load(case.model), case)
    names, theirs = torch_names(grads, torch_layer), case.theirs
    if case.variant == "torchvision":  # with no weights to load, torchvision freezes nothing in v2
        assert set(names.values()) == set(theirs["gradients"])
    expected = {path: from_torch(theirs["gradients"][name]) for path, name in names.items()}
    errors = {
        "logits": relative(np.concatenate([level.logits for level in levels], 1), theirs["cls_logits"]),
        "deltas": relative(np.concatenate([level.deltas for level in levels], 1), theirs["bbox_regression"]),
        "classification": relative(terms["classification"], theirs["losses"]["classification"]),
        "box": relative(terms["box"], theirs["losses"]["bbox_regression"]),
        "gradients": gradient_error(grads, expected),
    }
    print(errors)
    assert max(errors.values()) < 1e-3, errors


def test_predict_returns_the_same_boxes(case, tmp_path):
    assert_predicts_the_same_boxes(case, tmp_path, least=101)
