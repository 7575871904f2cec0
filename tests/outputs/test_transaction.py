"""The output layer on its own: ownership, rollback, locks and buckets."""

import errno
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from jaxdet.errors import UserError
from jaxdet.outputs import list_generated_files, open_output_directory, open_output_file
from tests.training.test_faults import bucket  # noqa: F401

OLD, NEW = {"a.txt": "old a", "stale.txt": "old", "sub/b.txt": "old b"}, {"a.txt": "a", "c.txt": "c", "sub/b.txt": "b"}


def reject_all(path):
    return False


def write_files(directory, files, command="first", **options):
    with open_output_directory(directory, command, **{"is_own_output": reject_all} | options) as output:
        for name, text in files.items():
            output.write_text(name, text)
        output.commit(obsolete=output.list_recorded_files())


def read_files(directory):
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {path.as_posix(): (directory / path).read_text() for path in paths if not path.parts[0].startswith(".")}


def test_repeated_command_replaces_its_files_and_keeps_the_others(tmp_path):
    (tmp_path / "notes.txt").write_text("user")
    write_files(tmp_path, OLD)
    write_files(tmp_path, {"other.txt": "second"}, "second")
    write_files(tmp_path, NEW)
    assert read_files(tmp_path) == NEW | {"notes.txt": "user", "other.txt": "second"}
    assert list_generated_files(tmp_path) == {*NEW, "other.txt"}
    assert [path.name for path in tmp_path.glob(".*")] == [".jaxdet-outputs.json"]


def test_files_of_the_user_or_another_command_are_not_replaced(tmp_path):
    write_files(tmp_path, OLD)
    (tmp_path / "c.txt").write_text("user")
    with pytest.raises(UserError, match=r"c\.txt is not from an earlier `first`"):
        write_files(tmp_path, NEW)
    with pytest.raises(UserError, match=r"a\.txt was written by `first`"):
        write_files(tmp_path, NEW, "second", is_own_output=lambda path: True)
    assert read_files(tmp_path) == OLD | {"c.txt": "user"}
    (tmp_path / "a.txt").unlink()  # which releases the name
    write_files(tmp_path, {"a.txt": "second"}, "second")


@pytest.mark.parametrize("create_link", [Path.symlink_to, Path.hardlink_to])
def test_input_is_neither_replaced_nor_deleted_under_any_of_its_paths(tmp_path, create_link):
    write_files(directory := tmp_path / "out", OLD)
    create_link(tmp_path / "a", directory / "a.txt")
    with pytest.raises(UserError, match=r"a\.txt is an input"):
        write_files(directory, NEW, inputs=[tmp_path / "a"])
    write_files(directory, NEW, inputs=[directory / "sub/../stale.txt"])
    assert read_files(directory) == NEW | {"stale.txt": "old"}


def test_uncommitted_run_leaves_no_directory(tmp_path):
    with open_output_directory(tmp_path / "new/out", "first", is_own_output=reject_all) as output:
        output.write_text("a.txt", "a")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("failing_name", list(NEW))
def test_failure_while_publishing_restores_every_file(tmp_path, monkeypatch, failing_name):
    write_files(tmp_path, OLD)

    def replace_or_fail(source, target, replace=Path.replace):
        if source.as_posix().endswith(f"files/{failing_name}"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises(UserError, match="the disk is full"):
        write_files(tmp_path, NEW)
    assert read_files(tmp_path) == OLD and list_generated_files(tmp_path) == set(OLD)


KILLED_WHILE_PUBLISHING = f"""
import os, pathlib, signal, sys
from jaxdet.outputs import open_output_directory

def replace_or_kill(source, target, replace=pathlib.Path.replace):
    if source.name == "b.txt":
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(source, target)

pathlib.Path.replace = replace_or_kill
with open_output_directory(sys.argv[1], "first", is_own_output=lambda path: False) as output:
    for name, text in {NEW!r}.items():
        output.write_text(name, text)
    output.commit(obsolete=["stale.txt"])
"""


def test_next_run_rolls_back_a_run_that_was_killed_while_publishing(tmp_path):
    write_files(tmp_path, OLD)
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_PUBLISHING, tmp_path]).returncode == -signal.SIGKILL
    assert read_files(tmp_path) == NEW | {"sub/b.txt": "old b"}
    with open_output_directory(tmp_path, "second", is_own_output=reject_all):
        assert read_files(tmp_path) == OLD and list_generated_files(tmp_path) == set(OLD)


def test_file_output_locks_only_its_own_name(tmp_path):
    with open_output_file(tmp_path / "train.json", "convert", is_own_output=reject_all):
        with open_output_file(tmp_path / "val.json", "convert", is_own_output=reject_all) as output:
            output.write_text("val.json", "val")
            output.commit()
        second = open_output_file(tmp_path / "train.json", "convert", is_own_output=reject_all)
        with pytest.raises(UserError, match=r"train\.json is in use"), second:
            pass
    assert [path.name for path in tmp_path.iterdir()] == ["val.json"]


def test_bucket_follows_the_same_rules(bucket):  # noqa: F811
    write_files("gs://bucket/out", OLD)
    with pytest.raises(UserError, match="was written by `first`"):
        write_files("gs://bucket/out", NEW, "second")
    write_files("gs://bucket/out", NEW)
    assert read_files(bucket / "out") == NEW and list_generated_files(bucket / "out") == set(NEW)


def test_other_url_schemes_are_rejected():
    with pytest.raises(UserError, match="a local path or a gs:// path"):
        write_files("file://out", NEW)
