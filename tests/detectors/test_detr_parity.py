"""DETR against transformers. Run with `-s` to see the differences."""

import json

import jax
import numpy as np
import pytest
from PIL import Image

import jaxdet
from jaxdet import Batch, ops
from jaxdet.data import open_dataset
from jaxdet.detectors import flatten, nest
from jaxdet.weights import detr
from jaxdet.weights.torch_files import from_torch, torch_names

pytestmark = pytest.mark.real_data


def relative(ours, theirs):
    return float(np.linalg.norm(np.ravel(ours) - np.ravel(theirs)) / np.linalg.norm(np.ravel(theirs)))


@pytest.mark.peer
@pytest.mark.parametrize(
    "kind", ["published", *(pytest.param(k, marks=pytest.mark.full) for k in ("dc5", "own_resnet"))]
)
def test_outputs_and_each_loss_and_its_gradient_agree(kind, peer, shared_data, tmp_path):
    table, (height, width) = open_dataset(shared_data / "coco").table("val"), (150, 200)
    rows = [i for i, size in enumerate(table.sizes.tolist()) if size == [480, 640] and table.labels[table.rows(i)].size]
    images = np.stack([Image.fromarray(table.images[i]).resize((width, height)) for i in rows[:2]])
    boxes = [table.boxes[table.rows(i)][:8] * height / 480 for i in rows[:2]]
    labels = [table.labels[table.rows(i)][:8].astype(np.int64) % 3 for i in rows[:2]]
    theirs = peer("detr", {"kind": kind, "folder": tmp_path, "images": images, "boxes": boxes, "labels": labels})

    detector = jaxdet.load(tmp_path / kind)
    module, variables = detector.module, flatten(detector.variables)
    each = [ops.pad_objects(*own, capacity=8) for own in zip(boxes, labels, strict=True)]
    objects = jax.tree.map(lambda *leaves: np.stack(leaves), *each)
    padded = np.pad(images, [(0, 0), (0, 42), (0, 24), (0, 0)], constant_values=255)  # which the peer does not get
    batch = Batch(padded, np.tile([height, width], (2, 1)), np.ones(2, bool), np.arange(2), None, objects)

    def loss(params, variables, batch, chosen):
        losses = module.apply(nest(variables | params), batch, method="loss")
        total = sum(chosen[name] * total / count for name, (total, count) in losses.items())
        return total, module.apply(nest(variables | params), batch.images, batch.size)

    trained = {
        p: a for p, a in variables.items() if p.startswith("params/") and module.parameter_group(p[7:]) != "frozen"
    }
    names, errors = torch_names(trained, detr.torch_layer), {}
    differentiate, terms = jax.jit(jax.value_and_grad(loss, has_aux=True)), ("classification", "l1", "giou")
    for term in terms:
        (value, found), grads = differentiate(trained, variables, batch, {name: float(name == term) for name in terms})
        expected = detr.adapted({name: from_torch(grad) for name, grad in theirs[term][1].items()})
        pairs = [(np.ravel(grads[path]), expected[name].ravel()) for path, name in names.items()]
        errors[term] = relative(value, theirs[term][0])
        errors[f"{term} gradient"] = relative(*map(np.concatenate, zip(*pairs, strict=True)))

    shares = ops.convert_boxes(found.boxes[:, -1] / np.tile([width, height], 2), source="xyxy", target="cxcywh")
    cells = [-(-side // (16 if kind == "dc5" else 32)) for side in (height, width)]
    errors["logits"], errors["boxes"] = (
        relative(found.logits[:, -1], theirs["logits"]),
        relative(shares, theirs["boxes"]),
    )
    errors["attention"] = relative(found.attention[..., : cells[0], : cells[1]], theirs["attention"])
    print({name: f"{error:.1e}" for name, error in errors.items()})
    assert max(errors.values()) < 1e-3, errors


@pytest.fixture(scope="module")
def scored(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scored")
    return jaxdet.evaluate("facebook/detr-resnet-50", shared_data / "coco", output=folder), folder


@pytest.mark.full
def test_the_published_model_scores_as_in_transformers(scored):
    assert scored[0]["AP"] == pytest.approx(0.4305, abs=0.004)


@pytest.mark.full
def test_each_sure_detection_has_a_partner_in_transformers(scored, shared_data):
    files = scored[1] / "detections.json", shared_data / "reference/detr_r50_coco_val.json"
    ours, theirs = (json.loads(file.read_text()) for file in files)

    def overlap(a, b):
        sides = np.minimum(np.add(a[:2], a[2:]), np.add(b[:2], b[2:])) - np.maximum(a[:2], b[:2])
        shared = np.maximum(sides, 0).prod()
        return shared / (a[2] * a[3] + b[2] * b[3] - shared)

    def partners(a, b):
        same = (a["image_id"], a["category_id"]) == (b["image_id"], b["category_id"])
        return same and abs(a["score"] - b["score"]) <= 0.02 and overlap(a["bbox"], b["bbox"]) >= 0.95

    for side, other in ((ours, theirs), (theirs, ours)):
        sure, near = [a for a in side if a["score"] >= 0.9], [b for b in other if b["score"] >= 0.88]
        alone = [a for a in sure if not any(partners(a, b) for b in near)]
        print(f"{len(sure)} sure detections, {len(alone)} with no partner")
        assert len(sure) > 500 and alone == []
