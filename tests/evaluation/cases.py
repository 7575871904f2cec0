"""Small COCO files, the command run on them, and pycocotools' scores for them."""

import contextlib
import copy
import io
import json
from types import SimpleNamespace

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from jaxdet.cli import main

KEYS = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]
HEIGHT, WIDTH = 240, 320


def labels_file(objects, *, images=(1,), categories=None, size=(HEIGHT, WIDTH)):
    """A COCO file from `(image, category, bbox)` or `(image, category, bbox, other fields)`."""
    return {
        "info": {},
        "images": [{"id": id_, "file_name": f"{id_}.png", "height": size[0], "width": size[1]} for id_ in images],
        "categories": [{"id": id_, "name": name} for id_, name in (categories or {1: "cat", 2: "dog"}).items()],
        "annotations": [
            {"id": id_, "image_id": image, "category_id": category, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
            | dict(*other)
            for id_, (image, category, box, *other) in enumerate(objects, 1)
        ],
    }


def detection(image, category, box, score=0.9):
    return {"image_id": image, "category_id": category, "bbox": box, "score": score}


def triangle(box):
    x, y, width, height = box
    return [[x, y, x + width, y, x, y + height]]


def random_files(seed, *, masks=False):
    """Labels and results with crowds, every size, tied scores, an unused class, and ids out of order."""
    random = np.random.default_rng(seed)
    images, objects, results = (random.permutation(12) * 9 + 1).tolist(), [], []

    def box():
        return np.r_[random.uniform(0, 100, 2), random.choice([15, 60, 150]) * random.uniform(0.8, 1.2, 2)]

    for image in images:
        for _ in range(random.integers(8)):
            true, category = box().round(2).tolist(), int(random.choice([0, 7, 90]))
            fields = {"iscrowd": int(random.random() < 0.1), "area": true[2] * true[3] / 2}
            objects.append((image, category, true, fields | {"segmentation": triangle(true)}))
            for _ in range(random.integers(4)):
                near = (true + random.normal(0, 0.06 * true[2], 4)).round(2).tolist()
                results.append(detection(image, category if random.random() < 0.9 else 7, near))
        results += [detection(image, int(random.choice([0, 7, 8])), box().round(2).tolist()) for _ in range(3)]
    for record in results:
        record["score"] = int(random.integers(1, 10)) / 10
        if masks:
            rle = coco_mask.frPyObjects(triangle(record["bbox"]), HEIGHT, WIDTH)[0]
            record["segmentation"] = rle | {"counts": rle["counts"].decode()}
    return labels_file(objects, images=images, categories={90: "cat", 0: "dog", 7: "owl", 8: "unused"}), results


def reference(labels, results, kind="bbox", **params):
    """pycocotools' evaluation, with its twelve scores as `.scores`."""
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = copy.deepcopy(labels)
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(copy.deepcopy(results)), kind)
        vars(evaluation.params).update(params)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    evaluation.scores = {key: None if value < 0 else value for key, value in zip(KEYS, evaluation.stats, strict=True)}
    return evaluation


def twelve(metrics, prefix=""):
    return {key: metrics[prefix + key] for key in KEYS}


def run_command(folder, labels, results, *flags):
    """`jaxdet evaluate --detections`: gives `metrics.json`, or None if it failed. `results` may be the file's bytes."""
    (folder / "labels.json").write_text(json.dumps(labels))
    (folder / "results.json").write_bytes(results if isinstance(results, bytes) else json.dumps(results).encode())
    paths = [f"--detections={folder}/results.json", f"--data={folder}/labels.json", f"--output={folder}/out"]
    return None if main(["evaluate", *paths, *flags]) else json.loads((folder / "out" / "metrics.json").read_text())


class Replay:
    """Stands in for a predictor: reads each image, and gives the next of its `(boxes, labels, scores)`."""

    def __init__(self, class_names, answers, overflow=()):
        self.class_names, self.answers, self.overflow = class_names, answers, overflow
        resize = SimpleNamespace(value_range=())
        self.model = SimpleNamespace(config_name="replay", held_out=(), proposals=None, threshold=0.5, resize=resize)

    def stream(self, images, *, threshold):
        for place, (read, (boxes, labels, scores)) in enumerate(zip(images, self.answers, strict=True)):
            assert read().ndim == 3 and threshold == 0
            yield SimpleNamespace(
                boxes=np.array(boxes, np.float32).reshape(-1, 4),
                labels=np.array(labels, int),
                scores=np.array(scores, np.float32),
                overflow=place in self.overflow,
                masks=None,
                keypoints=None,
                quads=None,
            )
