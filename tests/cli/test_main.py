import subprocess
import sys
from pathlib import Path

import pytest

from jaxdet.cli import COMMANDS, main

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_script_gives_help_with_an_example_and_without_jax_or_tensorflow(name):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / f"scripts/{name}.py", "--help"], capture_output=True
    )
    assert run.returncode == 0 and f"  jaxdet {name}".encode() in run.stdout
    imported = {line.rpartition(b"|")[2].strip() for line in run.stderr.splitlines()}
    assert b"argparse" in imported and not imported & {b"jax", b"jaxlib", b"tensorflow"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "invalid choice: 'trian'"),
        (["train", "--config=retinanet", "--epochs=3"], "unrecognized arguments: --epochs=3"),
        (["train", "--config=retinanet", "config.seed=3"], "unrecognized arguments: config.seed=3"),
        (
            ["train", "--config=retinanet", "--config.resize.antialias", "false"],
            "write --config.resize.antialias=VALUE",
        ),
        (["train", "--config=retinanet", "--config.train.epoch=3"], "did you mean train.epochs?"),
        (["train", "--config=retinanet", "--data=no/such/folder"], "no/such/folder"),
        (["models", "--config.seed=3"], "unrecognized arguments"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message, capsys):
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ") and message in line
