"""Runs commands in processes of their own, which talk over loopback only."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from tests.training import tiny

ROOT = Path(__file__).parents[2]
PATIENCE = 900  # seconds; it only keeps a broken test from hanging
_MAIN = "import sys; from jaxdet.cli import main; sys.exit(main())"


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def write_data(folder):
    """`tiny.DATA` as a YOLO data set."""
    for split, examples in tiny.DATA.items():
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for number, example in enumerate(examples):
            Image.fromarray(example["image"]).save(folder / "images" / split / f"{number:02}.png")
            x, y, side = *(value / tiny.SIDE for value in example["boxes"][0][:2]), tiny.CELL / tiny.SIDE
            row = f"{int(example['labels'] == ['red'])} {x + side / 2} {y + side / 2} {side} {side}\n"
            (folder / "labels" / split / f"{number:02}.txt").write_text(row)
    (folder / "data.yaml").write_text(
        json.dumps({"train": "images/train", "val": "images/val", "names": ["green", "red"]})
    )
    return folder


def train_command(data, workdir, *flags):
    return ["-c", _MAIN, "train", f"--config={tiny.__file__}", f"--data={data}", f"--workdir={workdir}", *flags]


@contextmanager
def started(arguments, log, *, devices=1):
    """A Python process whose output goes to the file `log`. It is killed if it outlives the block."""
    settings = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    environment = os.environ | settings | {"PYTHONPATH": str(ROOT)}
    with open(log, "w") as file:
        process = subprocess.Popen([sys.executable, *arguments], stdout=file, stderr=file, env=environment)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_until(condition, process):
    """Waits for `condition()` or the end of the process, and returns whether the process still runs."""
    deadline = time.monotonic() + PATIENCE
    while process.poll() is None and not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return process.poll() is None


def logged_step(workdir):
    """The step of the last whole row of a run's `metrics.jsonl`."""
    path = Path(workdir, "metrics.jsonl")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return json.loads(lines[-1])["step"] if lines else 0
