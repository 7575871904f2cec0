"""Names and files of version 0.1.0 keep working. tests/config/test_configs.py checks each config's parameter paths."""

import dataclasses
import importlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxdet
from jaxdet import cli
from jaxdet.config import base_config, config_names, load_config
from jaxdet.config.loading import FOLDER
from jaxdet.detectors import variable_shapes
from jaxdet.training import run as run_module
from jaxdet.training.request import describe, list_built_in_files
from tests.compatibility.released import STORED, assert_released_parameter_paths, read_stored

EXPECTED = read_stored("expected.json")
RUN = Path("runs/retinanet-shapes-squares-3e7cc86a")
COMMAND = [
    *("train", f"--config={EXPECTED['config']}", "--data=squares"),
    *(f"--config.{name}={value}" for name, value in EXPECTED["overrides"].items()),
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("runs", "squares"):
        shutil.copytree(STORED / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "tune_process", lambda: None)


@pytest.mark.parametrize("module_name", read_stored("import_paths.json"))
def test_documented_names_can_be_imported(module_name):
    module = importlib.import_module(module_name)
    assert [name for name in read_stored("import_paths.json")[module_name] if not hasattr(module, name)] == []


def test_setting_names_remain():
    for owner, expected_names in read_stored("setting_names.json").items():
        if owner == "config":
            names = set(describe(base_config().to_dict()))
        else:
            names = {field.name for field in dataclasses.fields(importlib.import_module(owner).PART)}
        assert set(expected_names) <= names, owner


def test_config_names_remain_and_every_file_counts_as_built_in():
    assert {key.split()[0] for key in read_stored("parameter_paths.json.xz")} <= set(config_names())
    assert sorted(list_built_in_files()) == sorted(FOLDER.glob("*.py"))


@pytest.mark.slow
@pytest.mark.parametrize("key", [key for key in read_stored("parameter_paths.json.xz") if " " in key])
def test_parts_that_no_config_uses_keep_their_parameter_paths(key):
    config_name, override = key.split()
    config = load_config(config_name, dict([override.split("=")]))
    assert_released_parameter_paths(key, variable_shapes(jaxdet.build(config, num_classes=91)))


def test_the_released_model_detects_what_it_did():
    actual = jaxdet.load(STORED / RUN / "model")(STORED / "squares/val/val_0.png", threshold=0)
    assert actual.names[:3] == EXPECTED["detections"]["names"]
    np.testing.assert_allclose(actual.boxes[:3], EXPECTED["detections"]["boxes"], atol=0.01)
    np.testing.assert_allclose(actual.scores[:3], EXPECTED["detections"]["scores"], atol=1e-4)


@pytest.mark.parametrize("flags", [[], [f"--workdir={RUN}"]])
def test_the_released_run_is_found_and_its_state_is_restored(project, flags, monkeypatch, capsys):
    def stop_before_compiling(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(run_module, "MappedStep", stop_before_compiling)
    assert cli.main([*COMMAND, *flags]) == 130
    assert "Resuming from step 60" in capsys.readouterr().out
    assert list(Path("runs").iterdir()) == [RUN]


def test_the_released_run_rejects_edited_settings_and_labels(project, capsys):
    assert cli.main([*COMMAND, f"--workdir={RUN}", "--config.train.momentum=0.5"]) == 1
    assert "train.momentum is 0.9 there and 0.5 here" in capsys.readouterr().err
    labels = json.loads(Path("squares/train.json").read_text())
    labels["annotations"][0]["bbox"][0] += 1
    Path("squares/train.json").write_text(json.dumps(labels))
    assert cli.main([*COMMAND, f"--workdir={RUN}"]) == 1
    assert "holds a different run: training data is" in capsys.readouterr().err


@pytest.mark.slow
def test_the_released_run_continues_with_the_losses_that_its_own_version_gave(project):
    assert cli.main(COMMAND) == 0
    rows = [row for row in map(json.loads, (RUN / "metrics.jsonl").read_text().splitlines()) if "loss" in row]
    assert [row["step"] for row in rows] == list(range(10, 121, 10))
    for actual, expected in zip(rows[6:], EXPECTED["resumed_rows"], strict=True):
        assert actual["learning_rate"] == pytest.approx(expected["learning_rate"], rel=1e-4)
        # Rounding differences grow with the number of steps.
        assert actual["loss"] == pytest.approx(expected["loss"], rel=0.01 if actual["step"] == 70 else 0.1)
