"""What is timed, and the inputs that both sides get."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from object_counts import sample_objects
from PIL import Image

BENCHMARKS = Path(__file__).parents[1]
FAMILIES = sorted(file.stem for file in (BENCHMARKS / "families").glob("*.py"))
TASKS = ("train", "photo", "batch")
JAXDET = "jaxdet"  # the side that is not one of the peer's settings
CLASSES, OBJECTS = 91, 8
COCO_BATCH_COUNT = 10
RATE = 1e-6  # keeps the weights where they are, so that every repeat does the same work
PHOTO_SCALE = 1.25  # so that both sides have to resize


def family_of(name):
    return importlib.import_module(f"families.{name}")


@dataclass(frozen=True)
class Case:
    """What one process builds: a train step, or a predictor for the two other tasks."""

    family: str
    train: bool
    height: int
    width: int
    batch: int
    device: str
    precision: str
    output: str
    coco_objects: bool = False  # trains on several batches with COCO's distribution of object counts and sizes

    @property
    def folder(self):
        """For the family's weights and photos."""
        return Path(self.output) / self.family

    @property
    def photo_size(self):
        return round(PHOTO_SCALE * self.height), round(PHOTO_SCALE * self.width)

    @property
    def photo(self):
        return self.folder / f"{self.height}x{self.width}.jpg"

    def decoded(self):
        """A batch of photos in memory."""
        return [np.array(Image.open(self.photo)) for _ in range(self.batch)]

    def examples(self):
        """Images, boxes and labels. Two examples repeat, so that an even batch of any size has the same mean loss."""
        pair = [example(seed, self.height, self.width) for seed in range(2)]
        return [np.stack(column) for column in zip(*(pair[row % 2] for row in range(self.batch)), strict=True)]

    def create_batches(self):
        """The training batches to cycle through, each as images, boxes, labels and the objects' validity mask."""
        images, boxes, labels = self.examples()
        if not self.coco_objects:
            return [(images, boxes, labels, np.ones(labels.shape, bool))]
        sampled = [sample_objects(seed, self.batch, self.height, self.width) for seed in range(COCO_BATCH_COUNT)]
        return [(images, boxes, labels.astype(np.int64) + 1, valid) for boxes, labels, valid in sampled]


class Job(NamedTuple):
    """One side's work on one task."""

    call: Callable
    describe: Callable  # turns what `call` returned into `trained` or `detected`
    wait: Callable = lambda: None  # for the device to finish
    flops: Callable | None = None  # a peer's count for one call, by the direct method


def trained(loss, gradient_norm, parameters):
    return {"loss": float(loss), "gradient_norm": float(gradient_norm), "parameters": int(parameters)}


def detected(boxes, scores):
    return {"boxes": boxes.tolist(), "scores": scores.tolist()}


def example(seed, height, width):
    """Smooth noise, with boxes and labels that have nothing to do with it. No label is 0, the background's."""
    rng = np.random.default_rng(seed)
    image = Image.fromarray(rng.integers(0, 256, (height // 8, width // 8, 3), np.uint8)).resize((width, height))
    corners = rng.uniform(0, 0.5, (OBJECTS, 2))
    boxes = np.hstack([corners, corners + rng.uniform(0.05, 0.5, corners.shape)]) * np.tile([width, height], 2)
    return np.asarray(image), boxes.astype(np.float32), rng.integers(1, CLASSES, OBJECTS)


def write_photo(path, height, width, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(example(seed, height, width)[0]).save(path, quality=90)
