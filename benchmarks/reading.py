"""Times reading a generated annotation file of COCO train's size, and the scan for broken images.

    python benchmarks/reading.py [--shares 0.1 1] [--folder DIR]

Each figure comes from a fresh process. The images are hard links to a few generated 640x480 JPEGs, so the scan's time
is that of decoding, with no wait for the disk.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from timing import machine

IMAGES, OBJECTS, CLASSES = 118_000, 860_000, 80
POLYGON_POINTS = 28  # makes the file a little larger than COCO's own 450 MB
ORIGINALS = 16


def generate(folder, share):
    """A data set in COCO's layout, with a polygon for every object."""
    random = np.random.default_rng(0)
    images, objects = round(IMAGES * share), round(OBJECTS * share)
    (folder / "train2017").mkdir(parents=True)
    for index in range(images):
        path = folder / "train2017" / f"{index:012d}.jpg"
        if index < ORIGINALS:
            grain = Image.fromarray(random.integers(0, 256, (120, 160, 3), np.uint8))
            grain.resize((640, 480), Image.Resampling.BICUBIC).save(path, quality=88)
        else:
            os.link(path.with_stem(f"{index % ORIGINALS:012d}"), path)
    head = {
        "images": [{"id": i, "file_name": f"{i:012d}.jpg", "width": 640, "height": 480} for i in range(images)],
        "categories": [{"id": i + 1, "name": f"class {i}"} for i in range(CLASSES)],
    }
    outlines = [json.dumps([random.uniform(0, 480, 2 * POLYGON_POINTS).round(2).tolist()]) for _ in range(1000)]
    boxes, owners = random.uniform(1, 240, (objects, 4)).round(2).tolist(), random.integers(0, images, objects).tolist()
    rows = (
        f'{{"segmentation": {outlines[i % 1000]}, "area": {box[2] * box[3] / 2}, "iscrowd": 0, "image_id": {owner}, '
        f'"bbox": {box}, "category_id": {i % CLASSES + 1}, "id": {i + 1}}}'
        for i, (box, owner) in enumerate(zip(boxes, owners, strict=True))
    )
    with (folder / "instances_train2017.json").open("w") as file:
        file.write(json.dumps(head)[:-1] + ', "annotations": [' + next(rows))
        file.writelines(f", {row}" for row in rows)
        file.write("]}")


def measure(task, folder):
    """Runs one task in this process, and prints its seconds and peak memory."""
    from jaxdet.data import fingerprint, list_images, open_dataset, training_tables
    from jaxdet.data.reading.scan import scan_images

    start = time.perf_counter()
    if task == "labels alone":
        open_dataset(folder, with_images=False).table("train")
    elif task == "ready to train":  # also finds the images, checks, holds out a split and hashes the labels
        for table in training_tables(open_dataset(folder), seed=0, flips=True):
            fingerprint(table)
    else:
        scan_images(list_images([folder]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{task:16}{time.perf_counter() - start:8.1f} s{peak / 1e9:8.2f} GB")


def main():
    tasks = ["labels alone", "first scan", "cached scan", "ready to train"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shares", nargs="+", type=float, default=[0.1, 1], help="of COCO train's size")
    parser.add_argument("--tasks", nargs="*", choices=tasks, default=tasks)
    parser.add_argument("--folder", type=Path, help="keeps the generated files and the cache between runs")
    parser.add_argument("--child", choices=["generate", *tasks], help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        return generate(args.folder, *args.shares) if args.child == "generate" else measure(args.child, args.folder)
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        for share in args.shares:
            folder = (args.folder or Path(scratch)) / f"{share:g}"
            command = [sys.executable, __file__, f"--folder={folder / 'data'}", f"--shares={share}", "--child"]
            if not folder.exists():
                subprocess.run([*command, "generate"], check=True)
            megabytes = (folder / "data" / "instances_train2017.json").stat().st_size / 1e6
            print(f"{IMAGES * share:,.0f} images, {OBJECTS * share:,.0f} objects, {megabytes:.0f} MB", flush=True)
            for task in args.tasks:
                environment = {**os.environ, "JAXDET_CACHE": str(folder / "cache")}
                print(
                    subprocess.check_output([*command, task], env=environment, text=True).splitlines()[-1], flush=True
                )


if __name__ == "__main__":
    main()
