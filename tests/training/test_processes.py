"""The `train` command in real processes: killed, resumed on other devices, and in pairs."""

import json
import random
import signal
import time
from contextlib import ExitStack, contextmanager

import pytest

from tests.training import steps, tiny
from tests.training.outcomes import assert_same_run, last_state
from tests.training.processes import PATIENCE, free_address, logged_step, started, train_command, wait_until, write_data

# SGD, since Adam turns the rounding in a gradient near zero into a whole step.
FLAGS = [
    f"--config.train.{setting}"
    for setting in ("steps=120", "checkpoint_every=5", "evaluations=4", "optimizer=sgd", "learning_rate=0.002")
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def reference(data, tmp_path_factory):
    """An unbroken run on one device."""
    return finish(data, tmp_path_factory.mktemp("reference") / "run")


def finish(data, workdir, devices=1):
    log = workdir.with_suffix(".log")
    with started(train_command(data, workdir, *FLAGS), log, devices=devices) as process:
        assert process.wait(PATIENCE) == 0, log.read_text()
    return workdir


@contextmanager
def pair(data, workdirs, logs, extra_flags=()):
    flags = [*FLAGS, *extra_flags, "--distributed", f"--coordinator={free_address()}", "--processes=2"]
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                started(train_command(data, workdir, *flags, f"--process_id={host}"), logs / f"{host}.log")
            )
            for host, workdir in enumerate(workdirs)
        ]


def assert_close_run(workdir, reference):
    assert steps.distances({"state": weights(workdir)}, {"state": weights(reference)})["state"] < 1e-4
    assert [row["step"] for row in tiny.rows_of(workdir)] == [row["step"] for row in tiny.rows_of(reference)]
    ours, theirs = (json.loads((folder / "detections.json").read_text()) for folder in (workdir, reference))
    assert sorted(found["image_id"] for found in ours) == sorted(found["image_id"] for found in theirs)
    assert tiny.rows_of(workdir)[-1] == pytest.approx(tiny.rows_of(reference)[-1])


def weights(workdir):
    return {name: values for name, values in last_state(workdir).items() if name.startswith("params")}


def half_written(workdir):
    return [folder for folder in workdir.glob("checkpoints/*") if not (folder / "checkpoint.json").exists()]


@pytest.mark.slow
@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.full)])
def test_a_run_killed_at_random_ends_as_an_unbroken_one(data, reference, tmp_path, kills):
    workdir, rng, during_saves = tmp_path / "run", random.Random(kills), 0
    for kill, step in enumerate(sorted(rng.sample(range(2, 100), kills))):
        launched = time.time_ns()
        with started(train_command(data, workdir, *FLAGS), tmp_path / "log") as process:
            assert wait_until(
                lambda: logged_step(workdir) >= step and (workdir / "metrics.jsonl").stat().st_mtime_ns > launched,  # noqa: B023
                process,
            ), (tmp_path / "log").read_text()
            if kill % 2:
                time.sleep(rng.uniform(0, 0.2))
            else:
                wait_until(lambda: half_written(workdir), process)
                time.sleep(rng.uniform(0, 0.005))
        during_saves += bool(half_written(workdir))
    print(f"{during_saves} of {kills} kills left a half-written checkpoint")
    assert during_saves or kills < 20
    assert_same_run(finish(data, workdir), reference)


@pytest.mark.full
@pytest.mark.parametrize(("first", "second"), [(4, 1), (1, 4)])
def test_sigterm_saves_and_another_device_count_resumes(data, reference, tmp_path, first, second):
    workdir = tmp_path / "run"
    with started(train_command(data, workdir, *FLAGS), tmp_path / "log", devices=first) as process:
        assert wait_until(lambda: logged_step(workdir) >= 10, process)
        process.terminate()
        assert process.wait(PATIENCE) == 128 + signal.SIGTERM
    assert "run the same command to resume" in (tmp_path / "log").read_text()
    assert_close_run(finish(data, workdir, second), reference)


@pytest.mark.full
@pytest.mark.parametrize(("victim", "number"), [(1, signal.SIGKILL), (0, signal.SIGKILL), (1, signal.SIGTERM)])
def test_stopping_one_of_two_processes_ends_the_other_and_the_pair_resumes(data, reference, tmp_path, victim, number):
    workdir = tmp_path / "run"
    with pair(data, [workdir] * 2, tmp_path) as hosts:
        assert wait_until(lambda: logged_step(workdir) >= 12, hosts[0]), (tmp_path / "0.log").read_text()
        hosts[victim].send_signal(number)
        status = hosts[1 - victim].wait(PATIENCE)
    said = (tmp_path / f"{1 - victim}.log").read_text()
    assert status == (1 if number == signal.SIGKILL else 143), said
    assert ("lost contact with another host" if number == signal.SIGKILL else "Saved step") in said
    assert "Traceback" not in said

    with pair(data, [workdir] * 2, tmp_path) as hosts:
        assert [host.wait(PATIENCE) for host in hosts] == [0, 0], (tmp_path / "0.log").read_text()
    assert "Resuming from step" in (tmp_path / "0.log").read_text()
    assert "Step 120" not in (tmp_path / "1.log").read_text()
    assert_close_run(workdir, reference)


@pytest.mark.slow
def test_two_processes_agree_on_timed_checkpoints(data, reference, tmp_path):
    workdir = tmp_path / "run"
    flags = ["--config.train.checkpoint_every=none", "--config.train.checkpoint_minutes=1e-5"]
    with pair(data, [workdir] * 2, tmp_path, flags) as hosts:
        assert [host.wait(PATIENCE) for host in hosts] == [0, 0], (tmp_path / "0.log").read_text()
    assert any(int(path.name) % 30 for path in workdir.glob("checkpoints/*")), "only evaluations saved"
    assert_close_run(workdir, reference)


@pytest.mark.slow
def test_a_run_with_another_learning_rate_and_length_adds_nothing_to_the_compilation_cache(data, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXDET_CACHE", str(tmp_path / "cache"))
    entries = []
    for name, flags in (("a", []), ("b", ["--config.train.learning_rate=0.03", "--config.train.steps=17"])):
        with started(train_command(data, tmp_path / name, *flags), tmp_path / "log") as process:
            assert process.wait(PATIENCE) == 0, (tmp_path / "log").read_text()
        entries.append({path.name for path in tmp_path.glob("cache/compiled*/*/*")})
    assert len(entries[0]) >= 3  # at least the step, the resize and the network
    assert entries[1] == entries[0]


@pytest.mark.full
def test_a_folder_that_the_hosts_do_not_share_is_refused(data, tmp_path):
    with pair(data, [tmp_path / "a", tmp_path / "b"], tmp_path) as hosts:
        assert [host.wait(PATIENCE) for host in hosts] == [1, 1]
    for host in "01":
        assert "give a --workdir that all hosts share" in (tmp_path / f"{host}.log").read_text()
    assert not (tmp_path / "a" / "run.json").exists()
