"""Every command that writes: repeated, killed, run twice at once, and run on a full disk.

`train` has the same tests in tests/training: test_processes.py kills it, test_faults.py fills the disk, and
test_run.py starts it in a locked directory.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from jaxdet import cli
from jaxdet.inference import save_model
from jaxdet.outputs import MANIFEST_NAME, OutputTransaction, list_generated_files
from tests.data.exports import SCENE, yolo
from tests.detectors.darknet_models import ONE_HEAD, write_model
from tests.evaluation.cases import detection, labels_file
from tests.exporting import cells
from tests.tracking.scenes import pictures, write_video

PREDICTOR = cells.detector()
MODEL = ["--model=model", f"--config={cells.__file__}"]
# The arguments of each command, and a flag that changes its result.
COMMANDS = {
    "check": (["check", "--data=dataset", "--config.image_size=64"], "--classes=cat"),
    "convert": (["convert", "--data=dataset", "--split=train"], "--classes=cat"),
    "predict": (["predict", *MODEL, "--threshold=0", "dataset"], "--classes=red"),
    "evaluate": (["evaluate", "--detections=results.json", "--data=labels.json"], "--iou=0.3"),
    "evaluate_model": (["evaluate", *MODEL, "--data=dataset", "--split=train", "--rename=cat=red"], "--iou=0.3"),
    "track": (["track", "--detections=det.txt", "video.mp4"], "--classes=car"),
    "export": (["export", *MODEL, "--format=stablehlo", "--raw"], "--image_size=16"),
    "import_weights": (["import_weights", "--config=model.cfg", "--weights=model.weights"], "--names=names.txt"),
}
FILE_COMMANDS = ("convert", "export")

PAUSED_BEFORE_PUBLISHING = """
import sys
from jaxdet import cli
from jaxdet.outputs import transaction

def pause(*arguments):
    print("staged", flush=True)
    sys.stdin.read()

transaction.publish_files = pause
cli.main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    yolo(directory / "dataset", {f"{index}.jpg": SCENE["a.jpg"] for index in range(6)})
    save_model(cells.detector().model, directory / "model")
    config, weights, _ = write_model(directory, ONE_HEAD)
    config.rename(directory / "model.cfg")
    weights.rename(directory / "model.weights")
    (directory / "names.txt").write_text("cone\ncube\n")
    (directory / "labels.json").write_text(json.dumps(labels_file([(1, 1, [1, 1, 9, 9])])))
    (directory / "results.json").write_text(json.dumps([detection(1, 1, [1, 1, 9, 9])]))
    (directory / "det.txt").write_text("".join(f"{frame},-1,4,4,16,16,1\n" for frame in range(1, 5)))
    write_video(directory / "video.mp4", pictures(4))
    return directory


@pytest.fixture(autouse=True)
def environment(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(inputs)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(cli, "tune_process", lambda: None)
    monkeypatch.setattr("jaxdet.inference.loading.load", lambda *_, **__: PREDICTOR)  # which compiles only once


def get_arguments(name, *, changed=False, output=None):
    arguments, flag = COMMANDS[name]
    output = output or ("~/out/result" if name in FILE_COMMANDS else "~/out")
    return [*arguments, f"--output={output}", *[flag] * changed]


def read_results(directory):
    """The content of each file that is not hidden, by its relative path."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {path.as_posix(): (directory / path).read_bytes() for path in paths if not path.parts[0].startswith(".")}


@pytest.fixture(params=COMMANDS)
def name(request):
    return request.param


@pytest.fixture
def earlier(name, tmp_path):
    """The results of a finished run of the command in `~/out`."""
    assert cli.main(get_arguments(name)) == 0
    assert not Path("~").exists()
    return read_results(tmp_path / "out")


@pytest.mark.slow
def test_command_replaces_its_own_output_with_or_without_a_manifest(name, earlier, tmp_path):
    if name not in FILE_COMMANDS:
        assert list_generated_files(tmp_path / "out") == set(earlier)
        (tmp_path / "out" / MANIFEST_NAME).unlink()  # as version 0.1.0 left it
    assert cli.main(get_arguments(name, changed=True)) == 0
    assert read_results(tmp_path / "out") != earlier
    assert cli.main(get_arguments(name)) == 0
    assert read_results(tmp_path / "out").keys() == earlier.keys()


@pytest.mark.slow
def test_command_keeps_a_users_files_of_the_same_names(name, earlier, tmp_path, capsys):
    (tmp_path / "out" / MANIFEST_NAME).unlink(missing_ok=True)
    for file_name in earlier:
        (tmp_path / "out" / file_name).write_text('{"user": 1}')
    assert cli.main(get_arguments(name)) == 1
    assert "is not from an earlier" in capsys.readouterr().err
    assert read_results(tmp_path / "out") == dict.fromkeys(earlier, b'{"user": 1}')


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_full_disk_is_named_and_keeps_the_earlier_output(name, earlier, tmp_path, monkeypatch, capsys):
    get_staging_path = OutputTransaction.get_staging_path
    for failing_name in {Path(file_name).suffix: file_name for file_name in earlier if earlier[file_name]}.values():

        def link_to_full_device(transaction, file_name, failing_name=failing_name):
            path = get_staging_path(transaction, file_name)
            if file_name == failing_name and not path.is_symlink():
                path.symlink_to("/dev/full")
            return path

        monkeypatch.setattr(OutputTransaction, "get_staging_path", link_to_full_device)
        assert cli.main(get_arguments(name, changed=True)) == 1, failing_name
        assert f"could not write {tmp_path}/out" in (message := capsys.readouterr().err)
        assert "the disk is full" in message
        assert read_results(tmp_path / "out") == earlier


@pytest.mark.slow
def test_second_run_is_rejected_and_a_killed_run_keeps_the_earlier_output(name, earlier, tmp_path, capsys):
    command = [sys.executable, "-c", PAUSED_BEFORE_PUBLISHING, *get_arguments(name, changed=True)]
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables) as first:
        try:
            assert b"staged\n" in first.stdout
            assert cli.main(get_arguments(name, changed=True)) == 1
            assert "in use by another run" in capsys.readouterr().err
        finally:
            first.kill()
    assert read_results(tmp_path / "out") == earlier
    assert cli.main(get_arguments(name, changed=True)) == 0
    assert {path.name for path in (tmp_path / "out").glob(".*")} <= {MANIFEST_NAME}


def test_convert_keeps_its_inputs(tmp_path, capsys):
    archive = Path(shutil.make_archive(tmp_path / "export", "zip", "dataset"))
    assert cli.main(get_arguments("convert", output=tmp_path / "train.json")) == 0
    assert json.loads((tmp_path / "train.json").read_text())["info"]["generator"] == "jaxdet"
    for path in (archive, tmp_path / "train.json"):
        content = path.read_bytes()
        assert cli.main(["convert", f"--data={path}", "--images=dataset", "--classes=cat", f"--output={path}"]) == 1
        assert "is an input" in capsys.readouterr().err and path.read_bytes() == content


def test_convert_replaces_a_file_from_version_0_1_0(tmp_path):
    (path := tmp_path / "train.json").write_text('{"info":{"description":"split train"},"categories":[],"images":[]}')
    assert cli.main(get_arguments("convert", output=path)) == 0
    assert len(json.loads(path.read_text())["images"]) > 1


def test_evaluate_keeps_the_results_of_a_training_run_without_a_manifest(tmp_path, capsys):
    assert cli.main(get_arguments("evaluate")) == 0
    (tmp_path / "out" / MANIFEST_NAME).rename(tmp_path / "out/run.json")
    assert cli.main(get_arguments("evaluate", changed=True)) == 1
    assert "metrics.json is not from an earlier `evaluate`" in capsys.readouterr().err


def test_evaluate_scores_the_detections_in_its_own_output_directory(tmp_path):
    assert cli.main(get_arguments("evaluate_model")) == 0
    earlier = read_results(tmp_path / "out")
    flags = ["--detections=~/out/detections.json", "--data=dataset", "--split=train", "--output=~/out"]
    assert cli.main(["evaluate", *flags]) == 0
    results = read_results(tmp_path / "out")
    assert results.keys() == earlier.keys() and results["detections.json"] == earlier["detections.json"]


def test_save_model_keeps_another_librarys_model_json(tmp_path):
    (tmp_path / "model.json").write_text('{"modelTopology": {}}')
    with pytest.raises(cli.UserError, match=r"model\.json is not from an earlier `save_model`"):
        save_model(cells.detector().model, tmp_path)
    assert read_results(tmp_path) == {"model.json": b'{"modelTopology": {}}'}
