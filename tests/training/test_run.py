import json
import os
import re
import signal
import struct
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import jaxdet
from jaxdet import cli, evaluation
from jaxdet.errors import UserError
from jaxdet.outputs import list_generated_files, open_output_directory
from jaxdet.outputs.locks import LOCK_NAME, acquire_lock
from jaxdet.training import devices
from jaxdet.training.checkpoints import Checkpoints
from jaxdet.training.files import work_path
from tests.training import tiny
from tests.training.outcomes import assert_same_run, compilations, contents


def test_a_run_learns_and_its_folder_is_its_model(unbroken):
    folder = Path(unbroken.workdir)
    assert unbroken.metrics["AP50"] == 1
    assert json.loads((folder / "metrics.json").read_text()) == unbroken.metrics
    assert (folder / "report.html").exists()
    assert not (folder / "split.json").exists()

    detector = jaxdet.load(folder, tiny.get_config())
    assert detector.model.threshold == unbroken.detector.model.threshold == unbroken.metrics["best_F1"]["threshold"]
    example = tiny.DATA["val"][1]
    found = detector(example["image"])
    assert found.names == example["labels"]
    np.testing.assert_allclose(found.boxes, example["boxes"], atol=0.5)


def test_the_rows_are_logged_once_each_and_reach_tensorboard(unbroken):
    rows = tiny.rows_of(unbroken.workdir)
    assert [row["step"] for row in rows if "loss" in row] == [2, 4, 6, 8, 10, 12]
    assert [row["step"] for row in rows if "AP" in row] == [6, 12]
    assert rows[0]["loss"] == pytest.approx(rows[0]["loss/box"] + rows[0]["loss/class"])

    (file,) = Path(unbroken.workdir, "tensorboard").iterdir()
    records, events = file.read_bytes(), []
    while records:
        (length,) = struct.unpack_from("<Q", records)
        events.append(Event.FromString(records[12 : 12 + length]))
        records = records[16 + length :]
    shown = {(event.step, value.tag): value.simple_value for event in events for value in event.summary.value}
    assert all(0 <= shown.pop((step, "input_wait")) <= 1 for step in range(2, 13, 2))
    assert all(shown.pop((step, "images_per_second")) > 0 for step in range(2, 13, 2))
    logged = {(row["step"], tag): row[tag] for row in rows for tag in row if tag != "step" and row[tag] is not None}
    assert shown == pytest.approx(logged)


@pytest.mark.full
def test_tensorflow_reads_the_events(unbroken):
    read = "import sys, tensorflow as tf; print(len(list(tf.compat.v1.train.summary_iterator(sys.argv[1]))))"
    (file,) = Path(unbroken.workdir, "tensorboard").iterdir()
    assert int(subprocess.check_output([sys.executable, "-c", read, file])) == 1 + len(tiny.rows_of(unbroken.workdir))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first_and_the_run_resumes_exactly(train, unbroken, tmp_path, number):
    handler, seen = signal.getsignal(number), []
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, on_metrics=lambda row: row["step"] == 2 and os.kill(os.getpid(), number))
    assert signal.getsignal(number) is handler
    assert Checkpoints(work_path(tmp_path) / "checkpoints").steps() == [3]
    train(tmp_path, on_metrics=seen.append)
    assert seen[0]["step"] == 4
    assert_same_run(tmp_path, unbroken.workdir)


@pytest.mark.slow
def test_a_run_stopped_during_an_evaluation_loses_no_step(train, unbroken, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, on_metrics=lambda row: "AP" in row and 1 / 0)
    seen = []
    train(tmp_path, on_metrics=seen.append)
    assert (seen[0]["step"], "AP" in seen[0]) == (6, True)
    assert_same_run(tmp_path, unbroken.workdir)


def test_a_finished_run_trains_no_further(train, unbroken, finished):
    seen = []
    assert train(finished, on_metrics=seen.append).metrics == unbroken.metrics
    assert not seen
    assert_same_run(finished, unbroken.workdir)


@pytest.mark.slow
def test_more_steps_continue_a_finished_run_and_fewer_are_refused(train, unbroken, finished, capsys):
    train(finished, train__steps=16)
    assert re.search(r"from 12 steps to 16.*goes from 0\.0017 to 0\.0146", capsys.readouterr().out)
    before, rows = tiny.rows_of(unbroken.workdir), tiny.rows_of(finished)
    assert rows[: len(before)] == before
    assert {row["step"] for row in rows[len(before) :]} == {14, 16}
    with pytest.raises(UserError, match="at step 16, past the 12"):
        train(finished)


@pytest.mark.slow
def test_the_best_weights_are_kept_and_patience_ends_the_run(train, tmp_path, monkeypatch, capsys):
    scripted, real = iter([0.1, 0.6, 0.3, 0.5, 0.6]), evaluation.score
    monkeypatch.setattr(evaluation, "score", lambda *a, **k: real(*a, **k) | {"AP75": next(scripted)})
    fields = {"train__steps": 18, "train__evaluations": 6, "train__patience": 2, "train__metric": "AP75"}
    run = train(tmp_path, **fields)
    assert "Stopped early at step 12" in capsys.readouterr().out
    assert run.metrics["AP75"] == 0.6

    checkpoints = Checkpoints(run.workdir / "checkpoints")
    assert checkpoints.steps() == [12, 9, 6]
    best = checkpoints.read(6)[0]["average.params.classes.kernel"]
    for detector in (run.detector, jaxdet.load(tmp_path, tiny.get_config())):
        np.testing.assert_array_equal(detector.variables["params"]["classes"]["kernel"], best)
    train(tmp_path, **fields)
    assert tiny.rows_of(tmp_path)[-1]["step"] == 12


@pytest.mark.slow
def test_a_made_split_is_recorded_and_voc_can_pick_the_best(train, tmp_path):
    run = train(tmp_path, data=tiny.examples(30), train__metric="VOC_AP")
    split = json.loads((tmp_path / "split.json").read_text())
    assert (split["seed"], len(split["val"]), len({*split["train"], *split["val"]})) == (0, 6, 30)
    assert run.metrics["VOC_AP"] > 0.9
    assert jaxdet.evaluate(run.detector, tiny.examples(30), metric="voc") == run.metrics


@pytest.mark.slow
@pytest.mark.parametrize(("fields", "limit"), [({}, 7), ({"model__max_detections": 4}, 4)])
def test_crowded_images_raise_the_limit_on_detections_unless_it_was_set(train, tmp_path, capsys, fields, limit):
    crowded = tiny.DATA["val"][0] | {
        "boxes": [[x, 0, x + 4, 4] for x in range(0, 28, 4)],
        "masks": None,
        "labels": ["red"] * 7,
    }
    run = train(tmp_path, data={**tiny.DATA, "val": [crowded]}, **fields)
    assert run.detector.module.max_detections == limit
    assert ("sets model.max_detections to 7" in capsys.readouterr().out) == (limit == 7)


def test_init_starts_from_the_models_weights(train, unbroken, tmp_path):
    train(tmp_path, init=unbroken.workdir)
    assert tiny.rows_of(tmp_path)[0]["loss"] < 0.7 * tiny.rows_of(unbroken.workdir)[0]["loss"]


RELABELLED = {**tiny.DATA, "train": [tiny.DATA["train"][0] | {"labels": ["green"]}, *tiny.DATA["train"][1:]]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train__learning_rate": 0.2}, "train.learning_rate is 0.1 there and 0.2 here"),
        ({"model__width": 4}, "model.width is 8 there and 4 here"),
        ({"data": RELABELLED}, "training data is '24 images"),
    ],
)
def test_a_folder_with_a_different_run_is_refused_and_untouched(train, finished, change, message):
    before = contents(finished)
    with compilations() as compiled, pytest.raises(UserError, match=message):
        train(finished, **change)
    assert contents(finished) == before
    assert not compiled


def test_a_folder_in_use_or_with_other_results_is_refused(train, finished):
    with (
        acquire_lock(work_path(finished) / LOCK_NAME, finished),
        pytest.raises(UserError, match="in use by another run"),
    ):
        train(finished)
    with pytest.raises(UserError, match=r"holds model\.json"):
        train(finished / "model")
    with pytest.raises(UserError, match="is a file"):
        train(finished / "run.json")


def test_train_records_its_files_and_keeps_those_of_another_command(train, finished):
    assert {"metrics.json", "checkpoints", "run.json"} <= list_generated_files(finished)
    (finished / "metrics.json").unlink()
    with open_output_directory(finished, "track", is_own_output=lambda _: False) as output:
        output.write_text("metrics.json", "{}")
        output.commit()
    with pytest.raises(UserError, match=r"holds metrics\.json, which `track` wrote"):
        train(finished)


@pytest.mark.slow
def test_the_default_folder_follows_the_config_and_the_data(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for change in ({}, {}, {"data": RELABELLED}, {"seed": 1}):
        with pytest.raises(ZeroDivisionError):
            train(None, on_metrics=lambda row: 1 / 0, **change)
    names = [folder.name for folder in (tmp_path / "runs").iterdir()]
    assert len(names) == 3
    assert all(re.fullmatch("custom-examples-[0-9a-f]{8}", name) for name in names)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "give a config"),
        (["--config=retinanet", "--config.train.optimizer=adam"], "train.optimizer is 'adam'"),
        (["--config=retinanet", "--config.seed=-1"], "seed is -1"),
        (["--config=retinanet", "--config.augment.flip=2"], "flip"),
        (["--config=retinanet", "--config.model.box_loss=l2"], "model.box_loss is 'l2'"),
        (["--config=retinanet", "--data=nowhere"], "nowhere"),
        (["--init=nowhere"], "nowhere"),
        (["--config=retinanet", "--processes=2"], "need --distributed"),
        (["--config=retinanet", "--distributed", "--processes=2"], "give all of"),
    ],
)
def test_a_mistake_gets_one_message_before_any_compiling(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "tune_process", lambda: None)
    with compilations() as compiled:
        assert cli.main(["train", *flags]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not compiled
    assert not list(tmp_path.iterdir())


def test_an_idle_gpu_is_reported(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(devices, "_GPU_FILES", [tmp_path / "nvidia0"])
    devices.describe_devices()
    assert capsys.readouterr() == (f"Devices: {jax.device_count()} x cpu\n", "")
    (tmp_path / "nvidia0").touch()
    devices.describe_devices()
    assert "JAX is using the CPU" in capsys.readouterr().err


@pytest.mark.slow
def test_nothing_compiles_once_each_canvas_has_been_seen(train, tmp_path):
    data = {split: some + tiny.examples(8, width=48) for split, some in tiny.DATA.items()}
    counts = {}
    with compilations() as compiled:
        train(tmp_path, data=data, model__width=6, on_metrics=lambda row: counts.update({row["step"]: len(compiled)}))
    # The first weights, and then for each of the two canvases the step, prediction's resize and its network.
    assert 5 <= len(compiled) <= 7
    assert len(compiled) == counts[6]


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_host_memory_is_flat_over_5000_steps(train, tmp_path):
    resident, counts = {}, {}

    def measure(row):
        resident[row["step"]] = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        counts[row["step"]] = len(compiled)

    fields = {"steps": 6000, "log_every": 20, "checkpoint_every": 250, "evaluations": 12}
    with compilations() as compiled:
        train(tmp_path, on_metrics=measure, **{f"train__{name}": value for name, value in fields.items()})
    print({step: round(resident[step] / 1e6, 1) for step in range(500, 6001, 500)})
    assert resident[6000] - resident[1000] < 10e6  # keeping one batch in ten would add 12 MB
    assert counts[6000] == counts[500]


@pytest.mark.slow
def test_a_test_split_does_not_choose_the_checkpoint(tmp_path, monkeypatch, capsys):
    falling_scores, compute_scores = iter([0.9, 0.1]), jaxdet.evaluation.score
    monkeypatch.setattr(
        jaxdet.evaluation,
        "score",
        lambda *args, **kwargs: compute_scores(*args, **kwargs) | {"AP": next(falling_scores)},
    )
    data = tiny.DATA | {"test": tiny.examples(4, seed=2)}
    run = jaxdet.train(tiny.__file__, data=data, workdir=tmp_path, train_split="trainval")
    assert run.metrics["AP"] == 0.1
    assert "29 train+val images" in capsys.readouterr().out
    monkeypatch.undo()
    jaxdet.evaluate(run.detector, data=data)
    assert "Scoring the split 'test'" in capsys.readouterr().out
