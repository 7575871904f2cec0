"""A detector that compiles in a moment, data for it, and a config file: `--config=tests/training/tiny.py`."""

import json
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxdet.config import base_config
from jaxdet.detectors import Detector
from jaxdet.structures import Batch, Detections, Objects

SIDE, CELL = 32, 8


class Tiny(Detector, kw_only=True):
    """Predicts a class and a box for each cell. It has a parameter of each group, batch norm, and random noise."""

    width: int = 8
    frozen_norm: bool = False
    max_detections: int = 4
    poison: int = -1  # the image whose loss is NaN

    class_parameters = ("classes/kernel", "classes/bias")

    @nn.compact
    def __call__(self, images, size, train=False, valid=None):
        batch, height, width, _ = images.shape
        cells = (images / 255).reshape(batch, height // CELL, CELL, width // CELL, CELL, 3).mean((2, 4))
        x = nn.Dense(self.width, name="stem", dtype=self.dtype)(cells.reshape(batch, -1, 3))
        x = nn.Dense(self.width, use_bias=False, name="backbone", dtype=self.dtype)(x).astype(jnp.float32)
        mean = self.variable("batch_stats", "mean", jnp.zeros, self.width)
        centre = mean.value
        if train and not self.frozen_norm:
            sums = (x.sum((0, 1), where=valid[:, None, None]), valid.sum() * x.shape[1])
            total, count = jax.lax.psum(sums, self.axis_name) if self.axis_name else sums
            centre = total / jnp.maximum(count, 1)
            mean.value += 0.1 * (centre - mean.value)
        x = nn.tanh(x - centre)
        rows, columns = np.indices(cells.shape[1:3]).reshape(2, -1)
        anchors = CELL * np.stack([columns, rows, columns + 1, rows + 1], 1)
        return nn.Dense(self.num_classes, name="classes")(x), anchors, 0.1 * nn.Dense(4, name="boxes")(x)

    def loss(self, batch, step=0):
        noise = jax.vmap(jax.random.normal)(batch.key)[:, None, None, None]
        logits, anchors, shifts = self(batch.images + 4 * noise, batch.size, True, batch.image_valid)
        objects = batch.objects
        misfit = objects.boxes[:, None] - anchors[None, :, None]
        hit = (jnp.abs(misfit).max(-1) < CELL / 2) & objects.valid[:, None] & batch.image_valid[:, None, None]
        wanted = (hit[..., None] * jax.nn.one_hot(objects.labels, self.num_classes)[:, None]).max(2)
        entropy = (nn.softplus(logits) - wanted * logits).sum((1, 2)) * jnp.where(batch.index == self.poison, np.nan, 1)
        return {
            "class": (jnp.where(batch.image_valid, entropy, 0).sum(), batch.image_valid.sum(dtype=jnp.float32)),
            "box": (jnp.square(misfit - shifts[:, :, None]).sum(where=hit[..., None]), hit.sum(dtype=jnp.float32)),
        }

    def detect(self, images, size):
        logits, anchors, shifts = self(images, size)
        scores, best = jax.lax.top_k(nn.sigmoid(logits.max(-1)), self.max_detections)
        boxes = jnp.clip(jnp.take_along_axis(anchors + shifts, best[..., None], 1), 0)
        labels = jnp.take_along_axis(logits.argmax(-1), best, 1)
        return Detections(boxes, scores, labels, jnp.ones_like(scores, bool), jnp.zeros(len(images), bool))

    @nn.nowrap
    def fitted_to(self, census):
        most_objects = census.most_objects
        return self.clone(max_detections=max(self.max_detections, most_objects))

    @nn.nowrap
    def parameter_group(self, path):
        return "frozen" if path.startswith("stem/") else super().parameter_group(path)


def get_config():
    config = base_config()
    config.image_size = SIDE
    config.model = {"family": Tiny, "width": 8, "frozen_norm": False, "max_detections": 4, "poison": -1}
    config.augment.flip = 0.0
    config.train.update(batch_size=8, base_batch_size=8, steps=12, optimizer="adamw", learning_rate=0.1)
    config.train.update(warmup_steps=2, schedule="cosine", average_decay=0.9, clip_norm=10.0)
    config.train.update(log_every=2, checkpoint_every=4, evaluations=2)
    return config


def examples(count, seed=0, width=SIDE):
    """Dark images, each with a red or a green square that fills one cell."""
    rng = np.random.default_rng(seed)
    made = []
    for number in range(count):
        image, (x, y) = rng.integers(0, 40, (SIDE, width, 3), np.uint8), CELL * rng.integers(0, SIDE // CELL, 2)
        image[y : y + CELL, x : x + CELL, number % 2] = 255
        labels, masks = [("red", "green")[number % 2]], image[None, ..., number % 2] == 255
        made.append({"image": image, "boxes": [[x, y, x + CELL, y + CELL]], "labels": labels, "masks": masks})
    return made


DATA = {"train": examples(24), "val": examples(5, seed=1)}


def batch_of(some):
    """Examples as a `Batch`."""
    count = len(some)
    labels = np.array([[example["labels"] == ["red"]] for example in some], np.int32)
    boxes = np.array([example["boxes"] for example in some], np.float32)
    return Batch(
        images=np.stack([example["image"] for example in some]),
        size=np.tile(np.int32(some[0]["image"].shape[:2]), (count, 1)),
        image_valid=np.ones(count, bool),
        index=np.arange(count, dtype=np.int32),
        key=jax.random.split(jax.random.key(0), count),
        objects=Objects(boxes, labels, np.ones((count, 1), bool), np.zeros((count, 1), bool)),
    )


def rows_of(folder):
    """A run's `metrics.jsonl`, less what depends on the clock."""
    rows = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
    timings = ("time", "input_wait", "images_per_second")
    return [{name: value for name, value in row.items() if name not in timings} for row in rows]
