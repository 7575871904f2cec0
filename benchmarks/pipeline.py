"""Training input, in images a second, beside a PyTorch DataLoader on the same files.

    python benchmarks/pipeline.py --data=../shared/data/coco

Both read, decode and pad batches of similar aspect ratio, for training at 800/1333 with flips. Each pass starts a
new iterator, which is timed in its steady state, after its first batches. The 12-megapixel images are COCO's enlarged,
with noise and an EXIF rotation.
"""

import argparse
import functools
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from timing import Worker, answer, cores, machine, peer_python

SIZE, MAX_SIZE, BATCH = 800, 1333, 8
WARMUP_STEPS = 8
LARGE_IMAGE_COUNT, LARGE_WIDTH, LARGE_HEIGHT = 32, 4032, 3024
ACCELERATOR_RATE = 600  # images a second: the goal for RetinaNet R50 at 640 px on an H100


@functools.cache
def create_jaxdet_loader(data, steps, resize):
    """Returns a function that starts an iterator over `steps` batches."""
    from jaxdet.heap import keep_freed_memory

    keep_freed_memory()  # as `jaxdet train` does
    import jax

    from jaxdet.data import open_dataset
    from jaxdet.data.feed import Feed, Staged
    from jaxdet.data.resize import ResizeRule

    table = open_dataset(data).table("val")
    rule = ResizeRule(SIZE, MAX_SIZE, antialias=False).fitted_to(table.sizes, 4)
    feed = Feed(table, rule, augment={"flip": 0.5}, batch_size=BATCH, seed=0)
    prepare = jax.jit(Staged.prepare)
    return lambda: (jax.block_until_ready(prepare(staged)) if resize else staged for staged in feed.batches(0, steps))


def _pad_together(examples):
    images, targets = zip(*examples, strict=True)
    batch = images[0].new_zeros(len(images), 3, *(max(image.shape[axis] for image in images) for axis in (1, 2)))
    for padded, image in zip(batch, images, strict=True):
        padded[:, : image.shape[1], : image.shape[2]] = image
    return batch, targets


@functools.cache
def create_torch_loader(data, steps, resize):
    """Returns a function that starts an iterator over `steps` batches."""
    import torch
    from torchvision import datasets
    from torchvision.transforms import v2

    # torchvision resizes fastest while the pixels are uint8.
    resizing = [v2.Resize(SIZE, max_size=MAX_SIZE)] if resize else []
    transforms = v2.Compose([v2.ToImage(), v2.RandomHorizontalFlip(), *resizing, v2.ToDtype(torch.float32, scale=True)])
    coco = datasets.CocoDetection(
        f"{data}/val2017", f"{data}/annotations/instances_val2017.json", transforms=transforms
    )
    records = coco.coco.loadImgs(coco.ids)
    rows = [row for row, image in enumerate(coco.ids) if coco.coco.imgToAnns[image]]  # the wrapper needs a box
    rows.sort(key=lambda row: records[row]["width"] / records[row]["height"])
    batches = [rows[start : start + BATCH] for start in range(0, len(rows) - BATCH + 1, BATCH)]
    loader = torch.utils.data.DataLoader(
        datasets.wrap_dataset_for_transforms_v2(coco, target_keys=("boxes", "labels")),
        batch_sampler=[batches[step % len(batches)] for step in range(steps)],
        collate_fn=_pad_together,
        num_workers=cores(),
        persistent_workers=True,
    )
    return loader.__iter__


def serve_passes(backend):
    """Answers each request with the rate of one pass."""
    if backend == "one_core":
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    if backend == "pillow":
        sys.modules["tensorflow"] = None  # as if it were not installed
    create_loader = create_torch_loader if backend == "torch" else create_jaxdet_loader

    def time_pass(data, steps, warmup_steps, resize):
        batches = iter(create_loader(data, warmup_steps + steps, resize)())
        for _ in itertools.islice(batches, warmup_steps):
            pass
        start = time.perf_counter()
        batch_count = sum(1 for _ in batches)
        return {"rate": batch_count * BATCH / (time.perf_counter() - start)}

    answer(time_pass)


def write_large_images(coco_directory, output_directory):
    """Writes a COCO dataset of 12-megapixel JPEGs in portrait orientation."""
    import numpy as np
    from PIL import ExifTags, Image, ImageChops

    for name in ("val2017", "annotations"):
        (output_directory / name).mkdir(parents=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 12, (LARGE_HEIGHT, LARGE_WIDTH, 3), np.uint8))
    labels = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "object"}]}
    for index, path in enumerate(sorted((coco_directory / "val2017").iterdir())[:LARGE_IMAGE_COUNT], 1):
        image = Image.open(path).convert("RGB").resize(noise.size, Image.Resampling.BILINEAR)
        ImageChops.add(image, noise).save(output_directory / "val2017" / path.name, quality=92, exif=exif)
        labels["images"].append({"id": index, "file_name": path.name, "width": LARGE_HEIGHT, "height": LARGE_WIDTH})
        labels["annotations"].append({"id": index, "image_id": index, "category_id": 1, "bbox": [9, 9, 900, 900]})
    (output_directory / "annotations" / "instances_val2017.json").write_text(json.dumps(labels))


def print_rates(rates, baseline):
    """Prints each row's median and range, and its speedup over the row `baseline`."""
    for name, values in rates.items():
        median = statistics.median(values)
        speedup = median / statistics.median(rates[baseline])
        print(f"{name:52}{median:7.1f} images/s ({min(values):.1f} to {max(values):.1f}) {speedup:6.2f}x", flush=True)


def benchmark_coco(workers, data, steps, repeats):
    """Alternates between the pipelines, so that all meet the same load on the machine."""
    rows = {
        "jaxdet, tf.data": ("tf_data", False, steps),
        "jaxdet, tf.data on one core": ("one_core", False, steps // 2),
        "jaxdet, Pillow": ("pillow", False, steps),
        "jaxdet, with the device's resize on the same cores": ("tf_data", True, steps // 4),
        "DataLoader, no resize": ("torch", False, steps // 2),
        "DataLoader": ("torch", True, steps // 4),
    }
    rates = {name: [] for name in rows}
    for _, (name, (backend, resize, step_count)) in itertools.product(range(repeats + 1), rows.items()):
        reply = workers[backend].ask(data=str(data), steps=step_count, warmup_steps=WARMUP_STEPS, resize=resize)
        rates[name].append(reply["rate"])
    rates = {name: values[1:] for name, values in rates.items()}  # the first pass imports and compiles
    print_rates(rates, "DataLoader, no resize")
    all_cores, one_core = (statistics.median(values) for values in list(rates.values())[:2])
    print(f"{cores()} cores give {all_cores / one_core:.2f}x one core")
    per_core = all_cores / cores()
    print(f"{per_core:.0f} images/s a core, so {ACCELERATOR_RATE} need {ACCELERATOR_RATE / per_core:.1f} cores")


def benchmark_large_images(workers, data, repeats):
    """Times the first epoch, which fills the image cache, and later epochs, which read it."""
    steps = LARGE_IMAGE_COUNT // BATCH

    def time_epochs(backend, epochs, warmup_steps):
        case = {"data": str(data), "steps": epochs * steps, "warmup_steps": warmup_steps}
        return workers[backend].ask(**case, resize=backend == "torch")["rate"]

    rates = {
        "12 MP: jaxdet, first epoch": [time_epochs("tf_data", 1, 0)],
        "12 MP: jaxdet, later epochs": [time_epochs("tf_data", 8, WARMUP_STEPS) for _ in range(repeats)],
        "12 MP: DataLoader, with its resize": [time_epochs("torch", 1, 0) for _ in range(3)][1:],
    }
    print_rates(rates, "12 MP: jaxdet, first epoch")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="a directory with val2017/ and annotations/")
    parser.add_argument("--steps", type=int, default=120, help="batches in a pass; slower pipelines take fewer")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    print(machine())
    with tempfile.TemporaryDirectory() as temporary_directory, ExitStack() as stack:
        environment = os.environ | {"JAXDET_CACHE": f"{temporary_directory}/cache"}
        pythons = dict.fromkeys(("tf_data", "one_core", "pillow"), sys.executable) | {"torch": peer_python()}
        workers = {
            backend: stack.enter_context(Worker(__file__, "--serve", backend, python=python, env=environment))
            for backend, python in pythons.items()
        }
        benchmark_coco(workers, args.data, args.steps, args.repeats)
        write_large_images(args.data, large_directory := Path(temporary_directory, "large"))
        benchmark_large_images(workers, large_directory, args.repeats)


if __name__ == "__main__":
    serve_passes(sys.argv[2]) if sys.argv[1:2] == ["--serve"] else main()
