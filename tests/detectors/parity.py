"""What the comparisons with torchvision's one-stage detectors share."""

import json

import jax
import numpy as np
from PIL import Image

from jaxdet import Batch, ops
from jaxdet.cli import main
from jaxdet.data import open_dataset
from jaxdet.detectors import flatten, nest


def relative(ours, theirs):
    return np.linalg.norm(np.ravel(ours) - np.ravel(theirs)) / np.linalg.norm(np.ravel(theirs))


def coco_inputs(shared_data, side, scale):
    """Photos to predict on at `side` px, and two labelled images, shrunk by `scale`, to train on."""
    table = open_dataset(shared_data / "coco").table("val")
    shapes = [(480, 640), (427, 640), (640, 427), (360, 640)] if side == 800 else [(480, 640)]
    rows = [i for i, size in enumerate(table.sizes.tolist()) if size == [480, 640] and table.labels[table.rows(i)].size]
    size = int(640 * scale), int(480 * scale)
    return {
        "images": [np.array(Image.fromarray(table.images[i]).resize(size)) for i in rows[:2]],
        "boxes": [(table.boxes[table.rows(i)] * scale).astype(np.float32) for i in rows[:2]],
        "labels": [table.labels[table.rows(i)].astype(np.int64) for i in rows[:2]],
        "photos": [table.images.paths[table.sizes.tolist().index(list(shape))] for shape in shapes],
        "sides": (side, side * 1333 / 800),
    }


def training_pass(detector, case):
    """The gradients of the parameters that train, each term of the loss, and the network's outputs."""
    module, size = detector.module.clone(dtype=case.dtype), case.images[0].shape[:2]
    variables = {path: array.astype(case.dtype) for path, array in flatten(detector.variables).items()}
    objects = ops.batch_objects(case.boxes, case.labels, capacity=max(map(len, case.labels)))
    images = np.pad(case.images, [(0, 0), *[(0, -side % 32) for side in size], (0, 0)])
    batch = Batch(images, np.tile(size, (2, 1)), np.ones(2, bool), np.arange(2), None, objects)

    def loss(params, variables, batch):
        losses, changed = module.apply(
            nest(variables | params),
            batch,
            method="loss",
            mutable=["batch_stats", "intermediates"],
            capture_intermediates=lambda part, method: part.name is None and method == "__call__",
        )
        terms = {name: total / count for name, (total, count) in losses.items()}
        return sum(terms.values()), (terms, changed["intermediates"]["__call__"][0])

    params = {path: array for path, array in variables.items() if path.startswith("params/")}
    trained = {path: array for path, array in params.items() if module.parameter_group(path[7:]) != "frozen"}
    with jax.enable_x64(case.dtype == "float64"):
        grads, (terms, outputs) = jax.device_get(jax.jit(jax.grad(loss, has_aux=True))(trained, variables, batch))
    return grads, terms, outputs


def gradient_error(ours, theirs):
    """Over all arrays together. Prints those of single arrays."""
    by_array = [relative(ours[path], theirs[path]) for path in ours if theirs[path].any()]
    print(f"gradients by array: median {np.median(by_array):.1e}, worst {max(by_array):.1e}")
    return relative(*(np.concatenate([each[path].ravel() for path in ours]) for each in (ours, theirs)))


def assert_predicts_the_same_boxes(case, folder, *, least):
    flags = [f"--model={case.model}", "--threshold=0", f"--output={folder}"]
    assert main(["predict", *flags, *map(str, case.photos)]) == 0
    predictions = json.loads((folder / "predictions.json").read_text())
    for photo, ours, theirs in zip(case.photos, predictions, case.theirs["detections"], strict=True):
        names = np.array(case.theirs["categories"])[theirs["labels"]]
        real = ~np.isin(names, ["N/A", "__background__"])
        assert len(ours["boxes"]) == real.sum() >= least
        # Scores that differ only by rounding may swap places, so each box looks for its partner.
        distance = np.abs(np.array(ours["boxes"])[:, None] - theirs["boxes"][real]).max(axis=2)
        distance[np.array(ours["names"])[:, None] != names[real]] = np.inf
        scores = np.abs(ours["scores"] - theirs["scores"][real][distance.argmin(axis=1)]).max()
        print(Image.open(photo).size, f"boxes within {distance.min(axis=1).max():.3f} px, scores within {scores:.1e}")
        assert distance.min(axis=1).max() < 0.05 and scores < 1e-3
