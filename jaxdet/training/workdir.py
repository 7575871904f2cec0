"""A work folder belongs to one run, which `run.json` describes."""

import hashlib
import json
import re
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import jax
from etils import epath

from jaxdet.errors import UserError
from jaxdet.outputs.locks import LOCK_NAME, acquire_lock
from jaxdet.outputs.manifest import read_manifest, record_generated_files
from jaxdet.training import hosts
from jaxdet.training.files import work_path, writing
from jaxdet.training.record import REQUEST_FILE, SETTINGS_FILE, SPLIT_FILE, Record, read_record
from jaxdet.training.request import Description

_OUTPUTS = (
    *("checkpoints", "model", "model.json", "tensorboard", "pictures"),
    *("metrics.jsonl", "metrics.json", "detections.json", "report.html", "split.json"),
)
# The final report's files are recorded in the manifest when they are published.
_RUN_FILES = ("checkpoints", "model", "tensorboard", "metrics.jsonl", SETTINGS_FILE, REQUEST_FILE, SPLIT_FILE)
SHARING_SECONDS = 60.0  # a network file system may take this long to show a new file


def default_folder(config_name: str, data_name: str, description: Description) -> epath.Path:
    """`runs/<config>-<data>-<hash>`, for a new run. The hash is of `description`."""
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:8]
    return work_path("runs") / f"{_get_name_prefix(config_name, data_name)}{digest}"


def list_default_directories(config_name: str, data_name: str) -> list[epath.Path]:
    """The existing directories that `default_folder` gives for these names, with any hash."""
    return list(work_path("runs").glob(_get_name_prefix(config_name, data_name) + "[0-9a-f]" * 8))


def check_hosts_agree(description: Description) -> None:
    """Raises `UserError` on every host unless all of them pass the same `description`."""
    descriptions = hosts.gather(description)
    for host, other in enumerate(descriptions):
        if changes := describe_differences(descriptions[0], other, descriptions[0] | other):
            raise UserError(f"host {host} was started differently from host 0: {changes}; give all the same command")


@contextmanager
def claimed(folder: epath.Path, config_name: str, expected: Record | None) -> Iterator[None]:
    """Locks a directory for a run. Rejects one that is in use, holds other results or is not shared by the hosts.

    `expected` is the record that the directory held when the run was resolved, before the lock was taken.
    """
    with ExitStack() as stack:

        def claim() -> None:
            if folder.exists() and not folder.is_dir():
                raise UserError(f"--workdir {folder} is a file; give a folder")
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(acquire_lock(folder / LOCK_NAME, folder))
            _check_other_commands(folder)
            if not (folder / SETTINGS_FILE).exists() and (found := [n for n in _OUTPUTS if (folder / n).exists()]):
                raise UserError(
                    f"{folder} holds {found[0]}, which is not from a training run; choose another --workdir"
                )
            record = read_record(folder, config_name)
            if (record and record.settings) != (expected and expected.settings):
                raise UserError(f"another run wrote to {folder} while this one was starting; run the command again")
            if record is None or SETTINGS_FILE not in read_manifest(folder):  # a refused resume must change nothing
                with writing(folder):
                    record_generated_files(folder, "train", _RUN_FILES)

        hosts.on_lead(claim)
        if jax.process_count() > 1:
            _check_shared(folder)
        yield


def describe_differences(old: Description, new: Description, names: Iterable[str]) -> str:
    """Those of the settings `names` that differ, in words."""
    names = [name for name in names if old.get(name) != new.get(name)]
    changes = [f"{name} is {old.get(name)!r:.80} there and {new.get(name)!r:.80} here" for name in names[:5]]
    return "; ".join(changes) + (f"; and {len(names) - 5} more" if len(names) > 5 else "")


def _get_name_prefix(config_name: str, data_name: str) -> str:
    words = (re.sub(r"[\W_]+", "-", name).strip("-")[:40] for name in (config_name, data_name))
    return "".join(f"{word}-" for word in words if word)


def _check_other_commands(directory: epath.Path) -> None:
    """Raises `UserError` if another command wrote a file in `directory` that the run would replace."""
    for name, entry in read_manifest(directory).items():
        if entry.command != "train" and name.partition("/")[0] in _OUTPUTS and (directory / name).exists():
            raise UserError(
                f"{directory} holds {name}, which `{entry.command}` wrote; move it, or choose another --workdir"
            )


def _check_shared(folder: epath.Path) -> None:
    token = f".shared-{hosts.gather(uuid.uuid4().hex)[0]}"

    def look() -> None:
        deadline = time.monotonic() + SHARING_SECONDS
        while not (folder / token).exists():
            if time.monotonic() > deadline:
                raise UserError(
                    f"{folder} is not the folder that host 0 writes to; "
                    "give a --workdir that all hosts share, on a network file system or in a gs:// bucket"
                )
            time.sleep(0.2)

    hosts.on_lead(lambda: (folder / token).write_bytes(b""))
    try:
        hosts.together(look)
    finally:
        if hosts.is_lead():
            (folder / token).unlink()
