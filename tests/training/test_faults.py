import json
import resource
import shutil
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import fsspec
import jax
import numpy as np
import pytest
from etils.epath import backend, gpath
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem

import jaxdet
from jaxdet.errors import UserError
from jaxdet.outputs import locks
from jaxdet.training.checkpoints import Checkpoints, fill_state
from jaxdet.training.devices import MappedStep
from jaxdet.training.files import work_path
from jaxdet.training.progress import Progress
from tests.training import steps, tiny
from tests.training.outcomes import assert_same_run, contents, last_state

STORED = Path(__file__).parent / "stored" / "format_1"


def flip_bits(folder):
    for path, content in contents(folder).items():
        if path.parent.name == "d":
            middle = len(content) // 2
            path.write_bytes(content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :])


def swap_arrays(folder):
    shutil.rmtree(folder / "state")
    shutil.copytree(folder.with_name("8") / "state", folder / "state")


DAMAGE = {
    "flipped bits": flip_bits,
    "truncated arrays": lambda folder: [path.write_bytes(b"") for path in contents(folder) if path.parent.name == "d"],
    "no arrays": lambda folder: shutil.rmtree(folder / "state"),
    "truncated record": lambda folder: (folder / "checkpoint.json").write_text('{"format": 1, "check'),
    "another step's arrays": swap_arrays,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_resumes_from_the_one_before(train, unbroken, finished, damage, capsys):
    DAMAGE[damage](finished / "checkpoints" / "12")
    train(finished)
    output = capsys.readouterr()
    assert "12, which is damaged" in output.err
    assert "Resuming from step 8" in output.out
    assert_same_run(finished, unbroken.workdir)


@pytest.mark.parametrize("lost", ["model", "checkpoints/6/state"])
def test_the_model_and_the_best_checkpoint_stand_in_for_each_other(train, finished, lost):
    manifest = finished / "checkpoints" / "12" / "checkpoint.json"
    manifest.write_text(manifest.read_text().replace('"best_step": 12', '"best_step": 6'))
    step = 6 if lost == "model" else 12
    wanted = Checkpoints(work_path(finished) / "checkpoints").read(step)[0]["average.params.classes.kernel"]
    shutil.rmtree(finished / lost)
    train(finished)
    np.testing.assert_array_equal(
        jaxdet.load(finished, tiny.get_config()).variables["params"]["classes"]["kernel"], wanted
    )


def test_weights_that_overflowed_are_not_saved(tmp_path):
    with pytest.raises(UserError, match="overflowed by step 3"):
        Checkpoints(work_path(tmp_path)).save({"weights": np.float32([1, np.inf])}, Progress(step=3))
    assert not list(tmp_path.iterdir())


def test_with_every_checkpoint_damaged_nothing_is_overwritten(train, finished):
    for manifest in finished.glob("checkpoints/*/checkpoint.json"):
        manifest.write_text("")
    before = contents(finished)
    with pytest.raises(UserError, match="every checkpoint"):
        train(finished)
    assert contents(finished) == before


def test_a_newer_format_is_refused_by_name(train, finished):
    manifest = finished / "checkpoints" / "12" / "checkpoint.json"
    manifest.write_text(json.dumps({"format": 2}))
    with pytest.raises(UserError, match="checkpoint format 2, and this jaxdet reads up to 1"):
        train(finished)


@pytest.mark.slow
def test_the_stored_checkpoint_still_resumes():
    arrays, progress = Checkpoints(work_path(STORED)).newest()
    _, module, recipe, like = steps.pieces(overrides={"train.optimizer": "adamw"})
    step = MappedStep(module, recipe)
    state, metrics = step(step.place(fill_state(like, arrays)), tiny.batch_of(tiny.examples(6)))
    assert (progress.step, progress.best_score, state.step) == (12, 1, 13)
    assert metrics["loss/class"] < 15  # 22 before training

    with pytest.raises(UserError, match="does not fit the model at"):
        fill_state(steps.pieces(overrides={"train.optimizer": "adamw", "model.width": 4})[3], arrays)


@contextmanager
def restored_file_limit():
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    try:
        yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "room", "victim"), [(8, 1500, "(checkpoints/8|metrics.jsonl)"), (8, 0, ""), (6, 0, "model")]
)
def test_a_full_disk_leaves_the_run_resumable(train, unbroken, tmp_path, capsys, caplog, step, room, victim):
    """A limit on file size makes the system refuse writes, orbax's included."""
    with (
        restored_file_limit() as limit,
        pytest.raises(UserError, match=f"could not write .*{victim}.*File too large.*Make room"),
    ):
        train(tmp_path, on_metrics=lambda row: row["step"] == step and (step == 8 or "AP" in row) and limit(room))
    assert Checkpoints(work_path(tmp_path) / "checkpoints").steps() == [6, 4]
    assert not [record for record in caplog.records if record.exc_info]
    train(tmp_path)
    assert "Resuming from step 6" in capsys.readouterr().out
    assert_same_run(tmp_path, unbroken.workdir)


@pytest.mark.slow
def test_a_loss_that_keeps_failing_stops_the_run_and_names_the_image(train, tmp_path, capsys):
    with pytest.raises(UserError, match=r"had each: train.17 \(10\), "):
        train(tmp_path, model__poison=17, train__steps=60)
    assert capsys.readouterr().err.count("is skipped") == 9
    assert sum(row.get("skipped_steps", 0) for row in tiny.rows_of(tmp_path)) == 9
    state = last_state(tmp_path)
    assert state["step"] == 28
    assert all(np.isfinite(values).all() for values in state.values())


@pytest.mark.slow
def test_running_out_of_memory_gives_advice_and_frees_the_folder(train, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            MappedStep, "dispatch_step", lambda *_, **__: jax.numpy.zeros(2**50, np.uint8).block_until_ready()
        )
        with pytest.raises(UserError, match=r"out of memory, with 2 images.*train\.accumulate=2"):
            train(tmp_path)
    assert train(tmp_path, seed=1).metrics["AP50"] > 0


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """Makes `gs://` mean a local folder."""

    class StandIn(DirFileSystem):
        def _join(self, path):
            return super()._join(path.removeprefix("gs://") if isinstance(path, str) else path)

        def open(self, path, mode="rb", **options):
            assert "a" not in mode, "a bucket's objects cannot grow"
            return super().open(path, mode, **options)

    files = StandIn(str(tmp_path), LocalFileSystem(auto_mkdir=True))
    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: False)
    monkeypatch.setattr(
        backend.fsspec_backend, "_get_filesystem", lambda name: files if name == "gcs" else fsspec.filesystem("file")
    )
    return tmp_path / "bucket"


@pytest.mark.slow
def test_a_run_in_a_bucket_resumes(train, unbroken, bucket):
    with pytest.raises(ZeroDivisionError):
        train("gs://bucket/run", on_metrics=lambda row: 1 / (10 - row["step"]))
    assert tiny.rows_of(bucket / "run")[-1]["step"] in (8, 10)  # the logs are uploaded in the background
    assert str(train("gs://bucket/run").workdir) == "gs://bucket/run"
    assert_same_run(bucket / "run", unbroken.workdir)
    assert (bucket / "run" / "report.html").exists()


def test_a_bucket_is_in_use_while_its_lease_is_renewed(bucket, monkeypatch):
    folder, lease = work_path("gs://bucket"), bucket / locks.LOCK_NAME

    def until_renewed(_, sleep=time.sleep):
        before = lease.read_text()
        while lease.read_text() == before:
            sleep(0.001)

    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.01)
    with monkeypatch.context() as patch, locks.acquire_lock(folder / locks.LOCK_NAME, folder):
        patch.setattr(time, "sleep", until_renewed)
        with pytest.raises(UserError, match="in use"), locks.acquire_lock(folder / locks.LOCK_NAME, folder):
            pass
    assert not lease.exists()

    lease.write_text("a dead run's")
    with locks.acquire_lock(folder / locks.LOCK_NAME, folder):
        assert lease.read_text() != "a dead run's"
