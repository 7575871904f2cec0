import importlib.util
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import jax
import nbclient
import nbformat
import pytest
from packaging.requirements import Requirement

from tests.data.coco_server import serve_coco
from tests.training.processes import ROOT

# From googlecolab/backend-info, December 2026: what an install must not replace, since the kernel has imported it or it
# is built for the accelerator.
COLAB_COMMON = {"numpy": "2.4.6", "Pillow": "13.0.0", "optax": "0.2.9", "orbax-checkpoint": "0.12.13"}
COLAB_RUNTIMES = {
    "cpu_and_gpu": COLAB_COMMON | {"jax": "0.11.1", "jaxlib": "0.11.1", "protobuf": "6.33.6", "tensorflow": "2.22.0"},
    "tpu": COLAB_COMMON | {"jax": "0.11.2", "jaxlib": "0.11.2", "protobuf": "7.37.0"},
}
MOCK_COLAB = """
import sys, types
mock_drive = types.SimpleNamespace(mount=lambda path: sys.modules.pop("google.colab"))  # JAX would use the rest of it
sys.modules["google.colab"] = types.SimpleNamespace(drive=mock_drive)
"""


def read(tag):
    notebook = nbformat.read(ROOT / "notebooks" / "train_on_tpu.ipynb", as_version=4)
    return notebook, next(cell for cell in notebook.cells if tag in cell.metadata.get("tags", ()))


def test_installing_holds_jax_to_the_runtimes_version(tmp_path, monkeypatch):
    commands, source = [], read("install")[1].source
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(importlib.util, "find_spec", lambda name: None)
        patch.setattr(
            subprocess, "run", lambda given, **_: commands.append(given) or subprocess.CompletedProcess(given, 0)
        )
        exec(source, {"SOURCE": "a.whl", "Path": Path, "sys": sys})
    assert commands[0][-2:] == ["--constraint=constraints.txt", "a.whl"]
    assert f"jax=={jax.__version__}" in (tmp_path / "constraints.txt").read_text().split()


@pytest.mark.parametrize("runtime", COLAB_RUNTIMES)
def test_the_dependencies_admit_colabs_versions(runtime):
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    specifiers = {requirement.name: requirement.specifier for requirement in map(Requirement, dependencies)}
    for name, version in COLAB_RUNTIMES[runtime].items():
        assert name == "jaxlib" or version in specifiers[name], name


@pytest.mark.full
@pytest.mark.parametrize("runtime", COLAB_RUNTIMES)
def test_the_install_resolves_against_colabs_versions(runtime, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_SYSTEM_CERTS", "1")
    pins = [f"{name.lower()}=={version}" for name, version in COLAB_RUNTIMES[runtime].items()]
    (tmp_path / "pins.txt").write_text("\n".join(pins))
    options = ["--python-version=3.13", "--python-platform=x86_64-manylinux_2_39", f"--constraint={tmp_path}/pins.txt"]
    command = [sys.executable, "-m", "uv", "pip", "compile", *options, ROOT / "pyproject.toml"]
    assert set(pins) <= set(subprocess.check_output(command, text=True).split())


def execute_notebook(parameters, directory):
    """Runs every cell in a new kernel, with `parameters` appended to the first. Returns the printed text."""
    notebook, cell = read("parameters")
    cell.source += f"\n{parameters}"
    nbclient.execute(notebook, cwd=directory, timeout=None)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert "image/png" in outputs[-1]["data"]
    return "".join(output.get("text", "") for output in outputs)


@pytest.mark.full
def test_it_downloads_coco_and_resumes_on_a_new_machine_with_its_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    machine, drive, cache_entries = tmp_path / "machine", tmp_path / "drive", []
    with serve_coco() as server:
        for steps, expected in ((4, "2 classes: human, car"), (8, "Resuming from step 4")):
            machine.mkdir()
            parameters = {
                "CONFIG": "retinanet:shapes",
                "DATA": "coco",
                "DATA_OPTIONS": {"rename": {"person": "human"}, "classes": ["human", "car"]},
                "OVERRIDES": {"train.steps": steps, "train.batch_size": 4, "train.evaluations": 1, "image_size": 64},
                "COCO_URL": server.url,
                "DRIVE": str(drive),
            }
            assert expected in execute_notebook(f"globals().update({parameters!r}){MOCK_COLAB}", machine)
            shutil.rmtree(machine)
            entries = [*drive.rglob("scans/*"), *drive.rglob("compiled-*/*/*")]
            cache_entries.append({path: path.stat().st_mtime_ns for path in entries})
    assert len(cache_entries[0]) >= 3 and cache_entries[1] == cache_entries[0]  # nothing is scanned or compiled again
    assert not list(drive.rglob("train2017"))


@pytest.mark.full
def test_it_trains_on_simulated_devices_and_resumes_in_a_new_session(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    for steps, expected in ((8, "Devices: 4 x cpu"), (12, "Resuming from step 8")):
        assert expected in execute_notebook(f"OVERRIDES |= {{'train.steps': {steps}, 'image_size': 64}}", tmp_path)
