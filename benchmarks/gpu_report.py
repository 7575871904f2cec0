"""Compiles each family for an H100, and reports its kernels, memory traffic, host round trips and memory.

    pip install "jax[cuda13]"    # no GPU is needed
    python benchmarks/gpu_report.py [CONFIG ...] [--size 640 --batch_size 16] [--output runs/gpu_report.jsonl]
    python benchmarks/gpu_report.py --memory_only [--devices 8]

The figures come from XLA's GPU compiler, in bfloat16 and with autotuning off: they are compiled, not run. `train` is
the trainer's whole step on one device, with the resize, the augmentation and the update. `detect` is the network and
the decoding. By default each config runs at its recipe's batch size, on the recipe's largest canvas.

The body of a data-dependent loop counts as often as it runs. To find that, the same program runs on the CPU with
random weights, on synthetic batches with COCO's distribution of object counts. Each test of such a loop and each
conditional is one host round trip. Trained weights change the counts of NMS and of the Hungarian solver.
"""

import argparse
import json
import math
import os
import sys
import traceback
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
from gpu_analysis.compiler import DEVICE_NAME, compile_for_gpu, create_compile_only_device, get_memory_bytes
from gpu_analysis.control_flow import TracedProgram
from gpu_analysis.totals import compute_totals
from gpu_analysis.workloads import create_workload

from jaxdet import UserError
from jaxdet.config import load_config
from jaxdet.platforms import lowered_for

CONFIGS = sorted(file.stem for file in (Path(__file__).parents[1] / "configs").glob("*.py"))
TASKS = ("train", "detect")
COLUMNS = {
    "config": "Config",
    "task": "Task",
    "canvas": "Canvas",
    "batch_size": "Batch size",
    "kernel_count": "Kernels",
    "traffic_gb": "Traffic, GB",
    "round_trip_count": "Host round trips",
    "memory_gb": "Memory, GB",
    "error": "Error",
}


def analyze_config(name, task, options):
    """One row of the report."""
    config = load_config(name, {"image_size": options.size, "augment.sizes": ()} if options.size else None)
    batch_size = options.batch_size or math.ceil(config.train.batch_size / options.devices)
    batch_count = 1 if options.memory_only else options.batches
    workload = create_workload(config, task, batch_size=batch_size, batch_count=batch_count, square=bool(options.size))
    arguments = workload.create_arguments(initialize=False)[0]
    with lowered_for("gpu"):
        program = TracedProgram(workload.function, *arguments)
    compiled = compile_for_gpu(program, arguments, workload.donate_argnums)
    row = {"canvas": "{}x{}".format(*workload.canvas), "batch_size": batch_size}
    row["memory_gb"] = round(get_memory_bytes(compiled) / 1e9, 2)
    if not options.memory_only:
        argument_lists = workload.create_arguments(initialize=program.has_control_flow)
        totals = compute_totals(compiled.as_text(), program.count_events(argument_lists))
        row["kernel_count"] = round(totals.kernel_count)
        row["traffic_gb"] = round(totals.traffic_bytes / 1e9, 1)
        row["round_trip_count"] = round(totals.round_trip_count, 1)
    return row


def format_table(rows):
    """A Markdown table of the columns that any row has."""
    keys = [key for key in COLUMNS if any(key in row for row in rows)]
    lines = [[COLUMNS[key] for key in keys], ["---"] * len(keys)]
    lines += [[str(row.get(key, "")) for key in keys] for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def parse_options():
    def parse_positive_int(text):
        if int(text) < 1:
            raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
        return int(text)

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("configs", nargs="*", default=CONFIGS, help="such as retinanet:torchvision; default: all")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, help="default: both, or train with --memory_only")
    parser.add_argument("--size", type=parse_positive_int, help="square images of this size, instead of the recipe's")
    parser.add_argument("--batch_size", type=parse_positive_int, help="on one device, instead of the recipe's")
    parser.add_argument("--devices", type=parse_positive_int, default=1, help="split the recipe's batch over so many")
    parser.add_argument("--batches", type=parse_positive_int, default=2, help="average the loop counts over so many")
    parser.add_argument("--memory_only", action="store_true", help="only compile, and skip the run on the CPU")
    parser.add_argument("--output", type=Path, default=Path("runs/gpu_report.jsonl"), help="rows are appended to it")
    return parser.parse_args()


def main():
    options, rows = parse_options(), []
    create_compile_only_device()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    for name in options.configs:
        for task in options.tasks or (("train",) if options.memory_only else TASKS):
            row = {"config": name, "task": task, "compiled_for": DEVICE_NAME, "jax": jax.__version__}
            try:
                row |= analyze_config(name, task, options)
            except Exception as error:  # one family's failure must not lose the rows of the others
                if not isinstance(error, UserError):
                    traceback.print_exc()
                row["error"] = f"{type(error).__name__}: {error}".splitlines()[0]
            rows.append(row)
            with options.output.open("a") as file:
                print(json.dumps(row), file=file)
            print(json.dumps(row), file=sys.stderr)
            jax.clear_caches()
    print(format_table(rows))
    return int(any("error" in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
