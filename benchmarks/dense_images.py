"""Times scoring images with thousands of objects, and merging the detections of many tiles.

    python benchmarks/dense_images.py [--images=10] [--objects=5000]

The objects overlap in clusters of ten that lie apart. pycocotools, which is quadratic in one image's objects, scores
each cluster as an image of its own. That gives the same AP, because no match crosses clusters and no scores tie.
"""

import argparse
import contextlib
import io
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from timing import machine

CLUSTER_OBJECTS, CLUSTER_SPACING, GRID_COLUMNS = 10, 300, 25
TILE_SIZE, OBJECT_SPACING = 100, 10


def generate_records(image_count, object_count):
    """Returns the annotations and the detections. Each has the number of its `cluster` beside its `image_id`."""
    random = np.random.default_rng(0)
    clusters = np.arange(image_count * object_count) // CLUSTER_OBJECTS
    images, cells = np.divmod(clusters, object_count // CLUSTER_OBJECTS)
    origins = CLUSTER_SPACING * np.column_stack(np.divmod(cells, GRID_COLUMNS))
    boxes = np.hstack([origins + random.uniform(0, 60, origins.shape), random.uniform(10, 130, origins.shape)])
    detected = random.integers(len(boxes), size=2 * len(boxes))
    noise = random.normal(0, 0.05, (len(detected), 4)) * np.tile(boxes[detected, 2:], 2)

    def create_record(row, box):
        return {"image_id": int(images[row]), "cluster": int(clusters[row]), "category_id": 1, "bbox": box}

    annotations = [
        create_record(row, box) | {"id": row + 1, "area": box[2] * box[3], "iscrowd": 0}
        for row, box in enumerate(boxes.tolist())
    ]
    detections = [
        create_record(row, box) | {"score": random.random()}
        for row, box in zip(detected, (boxes[detected] + noise).tolist(), strict=True)
    ]
    return annotations, detections


def create_labels(annotations):
    image_ids = sorted({record["image_id"] for record in annotations})
    images = [{"id": image_id, "file_name": f"{image_id}.jpg"} for image_id in image_ids]
    return {"info": {}, "images": images, "categories": [{"id": 1, "name": "cell"}], "annotations": annotations}


def score_clusters_with_pycocotools(annotations, detections):
    annotations, detections = (
        [record | {"image_id": record["cluster"]} for record in records] for records in (annotations, detections)
    )
    with contextlib.redirect_stdout(io.StringIO()):
        labels = COCO()
        labels.dataset = create_labels(annotations)
        labels.createIndex()
        evaluation = COCOeval(labels, labels.loadRes(detections), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return dict(zip(("AP", "AP50", "AP75", "APs", "APm", "APl"), evaluation.stats, strict=False))


def time_scoring(image_count, object_count):
    annotations, detections = generate_records(image_count, object_count)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "labels.json").write_text(json.dumps(create_labels(annotations)))
        Path(directory, "results.json").write_text(json.dumps(detections))
        script = Path(__file__).resolve().parents[1] / "scripts/evaluate.py"
        command = [sys.executable, script, "--detections=results.json", "--data=labels.json", "--output=scores"]
        start = time.perf_counter()
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
        seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        metrics = json.loads(Path(directory, "scores/metrics.json").read_text())
    expected = score_clusters_with_pycocotools(annotations, detections)
    difference = max(abs(metrics[key] - value) for key, value in expected.items())
    print(
        f"{image_count} images of {object_count:,} objects, {len(detections):,} detections: {seconds:.1f} s "
        f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {usage.ru_maxrss / 1e6:.2f} GB; "
        f"AP {metrics['AP']:.4f}; the six APs are within {difference:.0e} of pycocotools'"
    )


def time_tile_merging(tile_rows, tile_columns):
    """Returns the CPU seconds and the detection count for an image with an object every `OBJECT_SPACING` pixels."""
    from jaxdet.inference.found import Found
    from jaxdet.inference.tiles import detect_in_tiles

    corners = OBJECT_SPACING * np.float32(list(np.ndindex(*[TILE_SIZE // OBJECT_SPACING] * 2))) + 3
    boxes = np.hstack([corners, corners + 4])

    def stream(images, **options):
        for image in images:
            count = len(boxes) if image.shape[:2] == (TILE_SIZE, TILE_SIZE) else 0
            yield Found(boxes[:count], np.ones(count, np.float32), np.zeros(count, int), [], False, image)

    predictor = SimpleNamespace(stream=stream, class_names=("cell",), model=SimpleNamespace(proposals=None))
    height, width = (80 * count + 20 for count in (tile_rows, tile_columns))  # tiles overlap by 20 pixels
    start = time.process_time()
    merged = detect_in_tiles(predictor, np.broadcast_to(np.uint8(0), (height, width, 3)), tile=TILE_SIZE)
    seconds = time.process_time() - start
    assert len(merged) == height * width // OBJECT_SPACING**2
    return seconds, tile_rows * tile_columns * len(boxes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10)
    parser.add_argument("--objects", type=int, default=5000)
    args = parser.parse_args()
    time_scoring(args.images, args.objects)
    runs = [(time_tile_merging(12, 16), time_tile_merging(40, 48)) for _ in range(3)]
    small, large = (min(timings) for timings in zip(*runs, strict=True))
    for seconds, count in (small, large):
        print(f"Merging {count:,} detections: {seconds:.2f} s of CPU, the best of 3")
    print(f"Ratio: {large[0] / small[0]:.1f}")
    print(machine())


if __name__ == "__main__":
    main()
