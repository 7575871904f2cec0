"""Checks and times jaxdet on an NVIDIA GPU, within a time limit. It needs no dataset, network or TensorFlow.

    python benchmarks/accelerator.py [--output runs/accelerator] [--minutes 9] [--stages speed ops learning]

    speed       train steps beside torchvision and transformers, with COCO's distribution of object counts, in
                bfloat16. Saves a profile of each of jaxdet's steps under profiles/
    ops         every building block and its gradient, against the CPU
    learning    trains reduced models on generated shapes, and evaluates them again on the CPU

Each result is printed and appended to results.jsonl as soon as it is known. Work that is unfinished at the time limit
is reported as a timeout. The exit status is 1 if any row has not passed. The defaults suit 16 cores and 80 GB of GPU
memory. $JAXDET_PEER_PYTHON names an interpreter that has the baselines; by default it is this one.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from comparison.cases import FAMILIES, JAXDET, Case
from device_checks.deadline import Deadline
from device_checks.learning import check_learning
from device_checks.ops import check_ops
from device_checks.speed import Contender, compare_speed
from timing import cores

STAGES = ("speed", "ops", "learning")
SETTINGS = ("channels_last", "compiled", "cuda_graphs")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--output", type=Path, default=Path("runs/accelerator"), help="the directory for results and profiles")
    add("--minutes", type=float, default=9, help="the time limit")
    add("--stages", nargs="+", choices=STAGES, default=STAGES)
    add("--families", nargs="+", choices=FAMILIES, default=["retinanet", "faster_rcnn", "detr_random"], help="to time")
    add("--predict", nargs="*", choices=FAMILIES, default=["retinanet"], help="families whose prediction is timed too")
    add("--settings", nargs="+", choices=SETTINGS, default=SETTINGS, help="PyTorch's")
    add("--size", type=int, default=640, help="the images' height and width")
    add("--batch", type=int, default=16)
    add("--learn", nargs="+", default=["retinanet", "faster_rcnn", "detr", "yolov5"], help="configs to train")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu only tests this script")
    return parser.parse_args()


def run_speed_stage(arguments, deadline):
    with tempfile.TemporaryDirectory() as scratch:
        shape = arguments.size, arguments.size, arguments.batch
        precision = "bfloat16" if arguments.device == "cuda" else "float32"
        cases = [
            Case(family, train, *shape, arguments.device, precision, scratch, coco_objects=True)
            for train, families in ((True, arguments.families), (False, arguments.predict))
            for family in families
        ]
        groups = [[Contender(case, side) for side in (*arguments.settings, JAXDET)] for case in cases]
        yield from compare_speed(groups, arguments.output / "profiles", deadline)


def run_untimed_stages(arguments, deadline):
    platforms = "cuda,cpu" if arguments.device == "cuda" else "cpu"
    with ThreadPoolExecutor(max(cores() // 2, 1)) as pool:
        futures = []
        if "ops" in arguments.stages:
            futures.append(pool.submit(check_ops, platforms, max(cores() // 3, 1), arguments.output, deadline))
        if "learning" in arguments.stages:
            futures += [pool.submit(check_learning, family, platforms, deadline) for family in arguments.learn]
        yield from (future.result() for future in as_completed(futures))


def run_stages(arguments):
    deadline = Deadline(60 * arguments.minutes)
    if "speed" in arguments.stages:
        fraction = 1 if set(arguments.stages) == {"speed"} else 0.62
        yield from run_speed_stage(arguments, Deadline(fraction * deadline.remaining_seconds))
    yield from run_untimed_stages(arguments, deadline)


def main():
    arguments = parse_arguments()
    arguments.output = arguments.output.resolve()
    arguments.output.mkdir(parents=True, exist_ok=True)
    failure_count = 0
    with (arguments.output / "results.jsonl").open("a") as results:
        for row in run_stages(arguments):
            for stream in (results, sys.stdout):
                print(json.dumps(row), file=stream, flush=True)
            failure_count += not row["passed"]
    if failure_count:
        sys.exit(f"{failure_count} rows did not pass; see {arguments.output / 'results.jsonl'}")


if __name__ == "__main__":
    main()
