"""Whole commands, from process start to exit: cold, with an empty compilation cache, and then warm.

The jobs are tiny, so that the times are mostly start-up. `train` takes two steps of `retinanet:small` from random
weights and evaluates on four images; the others use that model. `detr` is `predict` with the published DETR, beside a
transformers script that also writes JSON and pictures.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import peer_python, spread

from comparison.cases import BENCHMARKS, JAXDET, write_photo
from comparison.measuring import CACHES, environment
from comparison.memory import watching

COMMANDS = ("help", "train", "evaluate", "predict", "export", "track", "detr")
DETR, THRESHOLD = "facebook/detr-resnet-50", "0.5"
UNSET = (CACHES[JAXDET], "PYTHONDONTWRITEBYTECODE")  # as most users have them


def measure(name, photos, repeats, device, output):
    """Yields a row for jaxdet, and for `detr` one for the script. `photos` is a folder of JPEG files, or None."""
    folder = Path(output) / "commands"
    _write_inputs(folder)
    photos = Path(photos or folder / "photo").resolve()
    sides = _sides(name, folder, photos)
    label = f"predict, DETR, photos: {len(list(photos.glob('*.jpg')))}" if name == "detr" else name
    shared = {variable: value for variable, value in environment(device).items() if variable not in UNSET}

    with tempfile.TemporaryDirectory() as cache:
        variables = shared | {"JAXDET_CACHE": cache}
        if name == "detr":  # downloads the model, after which neither side asks the hub anything
            _run(_sides(name, folder, folder / "photo")["transformers"], variables)
            variables["HF_HUB_OFFLINE"] = "1"
        elif name not in ("help", "train") and not (folder / "model").exists():
            _run(_sides("train", folder, photos)[JAXDET], variables | {"JAXDET_CACHE": f"{cache}/other"}, folder)
        cold, _ = _run(sides[JAXDET], variables, folder if name == "train" else None)
        turns = [{side: _run(command, variables) for side, command in sides.items()} for _ in range(repeats)]
    for side in sides:
        times, peaks = zip(*(turn[side] for turn in turns), strict=True)
        yield {"command": label, "side": side, "cold": cold if side == JAXDET else None, "peak": max(peaks)} | spread(
            times
        )


def _sides(name, folder, photos):
    """Each side's command line. It runs in an empty folder, and writes `out` there."""
    model, data, out = f"--model={folder / 'model'}", f"--data={folder / 'data'}", "--output=out"
    short = ["--config=retinanet:small", "--config.backbone_weights=", "--config.train.steps=2"]
    script, *flags = {
        "help": ["train", "--help"],
        "train": ["train", *short, data, "--workdir=out"],
        "evaluate": ["evaluate", model, data, out],
        "predict": ["predict", model, out, folder / "photo"],
        "export": ["export", model, "--format=stablehlo", out],
        "track": ["track", model, out, folder / "data" / "images" / "train"],
        "detr": ["predict", f"--model={DETR}", f"--threshold={THRESHOLD}", out, photos],
    }[name]
    sides = {JAXDET: [sys.executable, BENCHMARKS.parent / "scripts" / f"{script}.py", *flags]}
    if name == "detr":
        python = Path(shutil.which(peer_python())).absolute()
        sides["transformers"] = [python, "-m", "comparison.transformers_predict", DETR, THRESHOLD, "out", photos]
    return sides


def _run(command, variables, keep_model_in=None):
    """Seconds, and the peak of resident bytes."""
    with tempfile.TemporaryDirectory() as place:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=place, env=variables, stdout=subprocess.DEVNULL)
        with watching(process.pid) as totals:
            if process.wait():
                raise subprocess.CalledProcessError(process.returncode, command)
            seconds = time.perf_counter() - start
        if keep_model_in:
            shutil.copytree(Path(place) / "out" / "model", keep_model_in / "model", dirs_exist_ok=True)
    return seconds, max(totals)


def _write_inputs(folder):
    """One photo, and a data set in YOLO's layout."""
    write_photo(folder / "photo" / "photo.jpg", 480, 640)
    for seed in range(12):
        split = "train" if seed < 8 else "val"
        write_photo(folder / "data" / "images" / split / f"{seed}.jpg", 480, 640, seed)
        (labels := folder / "data" / "labels" / split).mkdir(parents=True, exist_ok=True)
        (labels / f"{seed}.txt").write_text("0 0.3 0.3 0.2 0.3\n1 0.7 0.6 0.4 0.2\n")
    (folder / "data" / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [one, other]\n")
