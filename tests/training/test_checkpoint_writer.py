"""Checkpoints in the background, and when they are due."""

import errno
import itertools
import signal
import threading
import time
from types import SimpleNamespace

import pytest

from jaxdet.errors import UserError
from jaxdet.training import checkpoints, loop
from jaxdet.training.checkpoints import Checkpoints
from jaxdet.training.faults import run_before_termination
from jaxdet.training.files import work_path
from tests.training import tiny
from tests.training.outcomes import assert_same_run

TIMEOUT_SECONDS = 60


@pytest.fixture
def saved_steps(monkeypatch):
    """The step of each checkpoint that is written."""
    steps, save = [], Checkpoints.save

    def record_and_save(self, state, progress):
        steps.append(progress.step)
        save(self, state, progress)

    monkeypatch.setattr(Checkpoints, "save", record_and_save)
    return steps


def test_training_continues_during_a_write_and_does_not_change_the_checkpoint(train, unbroken, tmp_path, monkeypatch):
    reached_step_10, save = threading.Event(), Checkpoints.save

    def save_late(self, state, progress):
        if progress.step == 8:
            assert reached_step_10.wait(TIMEOUT_SECONDS)
        save(self, state, progress)

    def stop_at_step_10(row):
        if row["step"] == 10:
            reached_step_10.set()
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save", save_late)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, on_metrics=stop_at_step_10)
    arrays, progress = Checkpoints(work_path(tmp_path) / "checkpoints").newest()
    assert (arrays["step"], progress.step, progress.rows[-1]["step"]) == (8, 8, 8)
    train(tmp_path)
    assert_same_run(tmp_path, unbroken.workdir)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("checkpoint_every", "expected_steps"), [(None, [4, 6, 10, 12]), (5, [5, 6, 10, 12])], ids=["minutes", "steps"]
)
def test_checkpoint_minutes_applies_unless_checkpoint_every_is_set(
    train, unbroken, tmp_path, monkeypatch, saved_steps, checkpoint_every, expected_steps
):
    # Each step takes one minute. The third requests a checkpoint, and the loop reads the request after the fourth.
    clock = SimpleNamespace(monotonic=itertools.count(step=60).__next__, perf_counter=time.perf_counter, time=time.time)
    monkeypatch.setattr(loop, "time", clock)
    train(tmp_path, train__checkpoint_every=checkpoint_every, train__checkpoint_minutes=3)
    assert saved_steps == expected_steps
    assert_same_run(tmp_path, unbroken.workdir)


@pytest.mark.slow
def test_a_failed_write_stops_the_run_before_the_next_checkpoint_is_due(train, tmp_path, monkeypatch):
    def fail_to_write(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def sleep_after_the_checkpoint(row):
        time.sleep(0.1 * (row["step"] > 100))

    monkeypatch.setattr(checkpoints, "_write_arrays", fail_to_write)
    fields = {"train__steps": 300, "train__checkpoint_every": 100, "train__evaluations": 1}
    with pytest.raises(UserError, match=r"could not write .*checkpoints/100: the disk is full"):
        train(tmp_path, on_metrics=sleep_after_the_checkpoint, **fields)
    assert tiny.rows_of(tmp_path)[-1]["step"] < 200


def test_sigterm_reaches_the_previous_handler_after_the_action():
    events = []
    original_handler = signal.signal(signal.SIGTERM, lambda *_: events.append("terminated"))
    try:
        with run_before_termination(lambda: events.append("written")):
            signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, original_handler)
    assert events == ["written", "terminated"]
