"""Detectors beside their peers, and the start-up of each command, as Markdown tables.

    python benchmarks/detectors.py                          everything, on the CPU
    python benchmarks/detectors.py --device=cuda            RetinaNet at 640 px in bfloat16; needs no data or network
    python benchmarks/detectors.py --output=bench --families ssd --tasks train      one piece
    python benchmarks/detectors.py --output=bench --table                           all the pieces so far

$JAXDET_PEER_PYTHON names an interpreter that has tests/peers/requirements.txt; by default it is this one.

    train   matching, the losses, the gradients and the update, on images with eight objects each
    photo   from one JPEG file to boxes, and to pasted masks
    batch   the same from decoded photos, as one batch

Both sides have the same weights, precision, threads, trainable layers and numbers of boxes. Each setting has its own
process, and on a CPU they take turns. `batch` follows `photo` in one process, so its peak memory covers both. Every
side's first results are checked against the peer's in float32 on the CPU, and the exit status is 1 if any disagrees or
fails. Compiled code is kept in $JAX_COMPILATION_CACHE_DIR and $TORCHINDUCTOR_CACHE_DIR, or else under --output.
"""

import argparse
import itertools
import re
import sys
import tempfile
from pathlib import Path
from subprocess import CalledProcessError

from comparison import commands, measuring, opencv_side, table, torch_side
from comparison.cases import FAMILIES, JAXDET, TASKS, Case, family_of
from comparison.results import Results

NAMED_SIZES = ("tuned", "untuned")
SETTINGS = (*torch_side.SETTINGS, *opencv_side.SETTINGS)
ON_CPU = {"precision": "float32", "sizes": NAMED_SIZES, "settings": SETTINGS}
ON_GPU = {"precision": "bfloat16", "sizes": ["640x640"], "settings": ["channels_last", "compiled"], "batch": 32}
HEADLINE = (*table.MAIN, "detr", "dfine", "yolov4_tiny")


def parse():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--families", nargs="+", choices=FAMILIES, help=f"default: {' '.join(HEADLINE)}, unless --commands is given")
    add("--commands", nargs="+", choices=commands.COMMANDS, help="default: all, unless --families is given")
    add("--tasks", nargs="+", choices=TASKS, default=TASKS)
    add("--sizes", nargs="+", help="HEIGHTxWIDTH, no taller than wide; or a family's own, tuned or untuned")
    add("--settings", nargs="*", choices=SETTINGS, help="the peers'; with none, only jaxdet is timed")
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--precision", choices=("float32", "bfloat16"))
    add("--batch", type=int, help="an even number (default: 2 to train and 4 to predict; 32 on a GPU)")
    add("--repeats", type=int, default=3)
    add("--photos", metavar="FOLDER", help="JPEG files for the command detr (default: one generated photo)")
    add("--output", type=Path, help="keeps rows.jsonl, the weights and the references, for later runs to add to")
    add("--warm", action="store_true", help="only fill the caches and make the references; time nothing")
    add("--table", action="store_true", help="only print what is in --output")
    on_cpu = parser.parse_args().device == "cpu"
    parser.set_defaults(**(ON_CPU if on_cpu else ON_GPU))
    args = parser.parse_args()

    if args.families is None and args.commands is None:
        args.families, args.commands = (HEADLINE, commands.COMMANDS) if on_cpu else (["retinanet"], None)
    for size in set(args.sizes) - set(NAMED_SIZES):
        if not (sides := re.fullmatch(r"(\d+)x(\d+)", size)) or not 32 <= int(sides[1]) <= int(sides[2]):
            parser.error(f"--sizes has {size}; write one such as 480x640, at least 32 tall and no taller than wide")
    if args.repeats < 1 or (args.batch is not None and (args.batch < 2 or args.batch % 2)):
        parser.error("--repeats must be 1 or more, and --batch even and 2 or more")
    if (args.warm or args.table) and args.output is None:
        parser.error("--warm and --table need --output")
    return args


def detector_rows(args, name, size, train, results):
    family = family_of(name)
    tasks = [task for task in family.TASKS if task in args.tasks and (task == "train") == train]
    if not tasks:
        return []
    height, width = map(int, dict(zip(NAMED_SIZES, family.SIZES, strict=True)).get(size, size).split("x"))
    batch = args.batch or (2 if train else 4)
    case = Case(name, train, height, width, batch, args.device, args.precision, str(args.output))
    sides = [*(setting for setting in family.SETTINGS if setting in args.settings), JAXDET]
    if args.warm:
        return measuring.measure(case, tasks, [side for side in sides if side in measuring.CACHES], 0, results)
    measuring.measure_rate(args.device, args.precision, args.output, results)
    return measuring.measure(case, tasks, sides, args.repeats, results)


def run(args, results):
    """Measures all that it can, and returns what went wrong."""
    faults = []

    def record(kind, rows_of, *what):
        try:
            for row in rows_of(*what):
                print(row, file=sys.stderr, flush=True)
                if not args.warm:
                    results.add(kind, **row)
                if row.get("failed") or row.get("agrees") is False:
                    faults.append(f"{what[0]}, {row['task']}, {row['size']}, {row['side']}")
        except CalledProcessError:  # the process has printed its own error
            faults.append(what[0])

    for piece in itertools.product(args.families or [], args.sizes, (True, False)):
        record("detector", lambda *piece: detector_rows(args, *piece, results), *piece)
    for name in [] if args.warm else args.commands or []:
        record("command", commands.measure, name, args.photos, args.repeats, args.device, args.output)
    return faults


def main():
    args = parse()
    with tempfile.TemporaryDirectory() as scratch:
        args.output = (args.output or Path(scratch)).resolve()
        args.output.mkdir(parents=True, exist_ok=True)
        results = Results(args.output)
        faults = [] if args.table else run(args, results)
        if not args.warm:
            print(table.report(results))
    if faults:
        sys.exit(f"These failed, or disagree with the reference: {'; '.join(faults)}")


if __name__ == "__main__":
    main()
