"""SSD300 and SSDLite against torchvision, on real photos and randomised weights. `-s` shows the differences."""

import importlib
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from PIL import Image

import jaxdet
from jaxdet import Batch, ops
from jaxdet.cli import main
from jaxdet.data import open_dataset
from jaxdet.detectors import flatten, nest
from jaxdet.weights.published import PUBLISHED
from jaxdet.weights.torch_files import from_torch, torch_names
from tests.detectors.parity import relative

pytestmark = [pytest.mark.peer, pytest.mark.real_data]
# torchvision's name, the image's side, the training batch, and the published parameter count
MODELS = {
    "ssd": ("ssd300_vgg16", 300, 2, 35_641_826),
    "ssdlite": ("ssdlite320_mobilenet_v3_large", 320, 4, 3_440_060),
}


# Gradients are compared in float64. In float32, rounding flips enough ReLUs and maxima to move them by 1e-3.
@pytest.fixture(
    scope="module",
    params=[
        *[(family, "float32") for family in MODELS],
        *[pytest.param((family, "float64"), marks=pytest.mark.full) for family in MODELS],
    ],
    ids="-".join,
)
def case(request, peer, shared_data, tmp_path_factory):
    (family, dtype), folder = request.param, tmp_path_factory.mktemp("parity")
    name, side, count, parameters = MODELS[family]
    table = open_dataset(shared_data / "coco").table("val")
    photos = [table.images.paths[table.sizes.tolist().index(shape)] for shape in ([480, 640], [640, 427])]

    rows = [i for i in range(len(table)) if table.labels[table.rows(i)].size > 8][:count]
    images = [np.array(Image.fromarray(table.images[i]).resize((side, side))) for i in rows]
    boxes = [(table.boxes[table.rows(i)] * side / np.tile(table.sizes[i][::-1], 2)).astype(np.float32) for i in rows]
    labels = [table.labels[table.rows(i)].astype(np.int64) for i in rows]
    inputs = {"name": name, "images": images, "boxes": boxes, "photos": photos, "dtype": dtype}
    theirs = peer("ssd", {"weights": folder / "weights.pth", "labels": [each + 1 for each in labels], **inputs})

    flags = [f"--config={family}:torchvision", f"--weights={folder / 'weights.pth'}", f"--output={folder / 'model'}"]
    assert main(["import_weights", *flags]) == 0
    detector = jaxdet.load(folder / "model")
    return SimpleNamespace(
        family=family, detector=detector, theirs=theirs, labels=labels, parameters=parameters, **inputs
    )


def test_the_import_is_whole_and_the_short_name_is_torchvisions(case):
    count = sum(array.size for array in jax.tree.leaves(case.detector.variables["params"]))
    assert count == case.theirs["parameters"] == case.parameters
    names = [case.detector.class_names[label] if label >= 0 else "N/A" for label in case.detector.model.slot_classes]
    assert names == case.theirs["categories"][1:]
    entry = PUBLISHED[case.name]
    assert (entry.config, entry.url) == (f"{case.family}:torchvision", case.theirs["url"])
    assert entry.score.endswith(str(case.theirs["_metrics"]["COCO-val2017"]["box_map"]))


def test_outputs_losses_and_gradients_agree(case):
    module, theirs, exact = case.detector.module.clone(dtype=case.dtype), case.theirs, case.dtype == "float64"
    variables = {path: array.astype(case.dtype) for path, array in flatten(case.detector.variables).items()}
    count, objects = len(case.images), ops.batch_objects(case.boxes, case.labels, capacity=64)
    size = np.tile(case.images[0].shape[:2], (count, 1))
    batch = Batch(np.stack(case.images), size, np.ones(count, bool), np.arange(count), None, objects)

    def loss(params, variables, batch):
        losses, changed = module.apply(
            nest(variables | params),
            batch,
            method="loss",
            mutable=["batch_stats", "intermediates"],
            capture_intermediates=lambda part, method: part.name is None and method == "__call__",
        )
        terms = {name: total / count for name, (total, count) in losses.items()}
        return sum(terms.values()), (terms, changed.pop("intermediates")["__call__"][0], flatten(changed))

    params = {path: array for path, array in variables.items() if path.startswith("params/")}
    with jax.enable_x64(exact):
        compiled = jax.jit(jax.grad(loss, has_aux=True) if exact else loss)
        grads, (terms, found, statistics) = jax.device_get(compiled(params, variables, batch))

    def beside_theirs(ours, state):
        mapping = importlib.import_module(f"jaxdet.weights.{case.family}")
        state = mapping.adapted({name: from_torch(array) for name, array in state.items()})
        names = torch_names(ours, mapping.torch_layer)
        return relative(
            *(np.concatenate([*map(np.ravel, each)]) for each in (ours.values(), map(state.get, names.values())))
        )

    np.testing.assert_array_equal(found.anchors[0], theirs["anchors"])
    errors = {
        "logits": relative(np.concatenate([found.background, found.logits], axis=-1), theirs["cls_logits"]),
        "deltas": relative(found.deltas, theirs["bbox_regression"]),
        "classification": relative(terms["classification"], theirs["losses"]["classification"]),
        "box": relative(terms["box"], theirs["losses"]["bbox_regression"]),
    }
    if statistics:
        errors["statistics"] = beside_theirs(statistics, theirs["statistics"])
    if exact:
        errors["gradients"] = beside_theirs(grads, theirs["gradients"])
    print(errors)
    assert max(errors.values()) < (1e-5 if exact else 1e-4), errors


def test_predict_returns_the_same_boxes(case):
    for photo, theirs in zip(case.photos, case.theirs["detections"], strict=True):
        ours, names = case.detector(photo, threshold=0), np.array(case.theirs["categories"])[theirs["labels"]]
        real = names != "N/A"
        assert len(ours.boxes) == real.sum() > 100
        # Scores that differ only by rounding may swap places, so each box looks for its partner.
        distance = np.abs(ours.boxes[:, None] - theirs["boxes"][real]).max(axis=2)
        distance[np.array(ours.names)[:, None] != names[real]] = np.inf
        boxes, scores = (
            distance.min(axis=1).max(),
            np.abs(ours.scores - theirs["scores"][real][distance.argmin(1)]).max(),
        )
        print(Image.open(photo).size, f"boxes within {boxes:.3f} px, scores within {scores:.1e}")
        assert boxes < 0.05 and scores < 1e-3
