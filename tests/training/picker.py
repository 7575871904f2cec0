"""A detector of a few weights that takes proposals and gives masks, and data for it."""

import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from jaxdet import ops
from jaxdet.config import base_config
from jaxdet.detectors import Detector
from jaxdet.structures import Detections

SIDE = 14


class Picker(Detector, kw_only=True):
    """Scores each proposal by how closely it fits something bright, and learns each pixel's mask from its colour."""

    @property
    def mask_side(self):
        return SIDE

    @nn.compact
    def __call__(self, images, size, train=False, boxes=None):
        boxes = jnp.ones((len(images), 1, 4)) if boxes is None else boxes
        options = {"output_size": SIDE, "spatial_scale": 1, "sampling_ratio": 1, "aligned": True}
        crops = jax.vmap(lambda image, own: ops.roi_align(image / 255, own, **options))(images, boxes)
        return nn.Dense(1, name="mask")(crops - 0.5)[..., 0], crops.mean((2, 3, 4))

    def loss(self, batch, step=0):
        objects = batch.objects
        logits, _ = self(batch.images, batch.size, True, objects.boxes)
        entropy = (nn.softplus(logits) - objects.masks * logits).mean((2, 3))
        best = jax.vmap(ops.box_iou)(objects.boxes, batch.proposals.boxes * batch.proposals.valid[..., None]).max(2)
        return {
            "mask": (entropy.sum(where=objects.has_mask), objects.has_mask.sum(dtype=jnp.float32)),
            "recall": (best.sum(where=objects.valid), objects.valid.sum(dtype=jnp.float32)),
        }

    def detect(self, images, size, proposals=None):
        logits, brightness = self(images, size, False, proposals.boxes)
        scores, order = jax.lax.top_k(jnp.where(proposals.valid, brightness, -1), 3)
        boxes, logits = (jax.vmap(lambda rows, own: rows[own])(each, order) for each in (proposals.boxes, logits))
        none = jnp.zeros(len(images), bool)
        return Detections(boxes, scores, jnp.zeros_like(order), scores >= 0, none, masks=nn.sigmoid(logits))


def get_config():
    config = base_config()
    config.image_size = 32
    config.model = {"family": Picker}
    config.proposals.update(source="selective_search", count=6, mode="single")
    config.train.update(batch_size=8, base_batch_size=8, steps=20, optimizer="adamw", learning_rate=0.3)
    config.train.update(warmup_steps=0, evaluations=1, log_every=5, metric="mask_AP50")
    return config


def write_data(folder):
    """A COCO folder of dark photos, each with one white triangle; and proposals, of which the second is its box."""
    rng, proposals = np.random.default_rng(0), []
    for split, count in (("train", 8), ("val", 3)):
        (folder / split).mkdir(parents=True)
        images, annotations = [], []
        for number in range(1, count + 1):
            name, (x, y) = f"{split}_{number}.png", rng.integers(20, 50, 2).tolist()
            pixels = np.zeros((96, 128, 3), np.uint8)
            pixels[y : y + 40, x : x + 40][np.tri(40, dtype=bool)] = 255
            Image.fromarray(pixels).save(folder / split / name)
            images.append({"id": number, "file_name": name, "height": 96, "width": 128})
            outline = [[x, y, x + 40, y + 40, x, y + 40]]
            annotations.append(
                {"id": number, "image_id": number, "category_id": 5, "bbox": [x, y, 40, 40], "segmentation": outline}
                | {"area": 800, "iscrowd": 0}
            )
            proposals += [{"file_name": name, "bbox": box} for box in ([0, 0, 15, 15], [x, y, 40, 40], [5, 5, 99, 80])]
        if split == "val":  # a loose outline, and an object that is not there, so that the scores are not all 1
            annotations[0]["segmentation"][0][2] += 10
            annotations.append(
                annotations[1] | {"id": 9, "bbox": [100, 0, 20, 20], "segmentation": [[100, 0, 120, 0, 120, 20]]}
            )
        content = {"info": {}, "images": images, "annotations": annotations, "categories": [{"id": 5, "name": "sail"}]}
        (folder / f"{split}.json").write_text(json.dumps(content))
    file = folder.parent / "boxes.json"
    file.write_text(json.dumps(proposals))
    return file
