"""Putting an export and its description in place: both or neither, and never over somebody else's file."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from etils import epath

from jaxdet.errors import UserError
from jaxdet.outputs import OutputTransaction, open_output_file
from jaxdet.outputs.recognition import read_json_object
from jaxdet.storage import is_remote


def description_path(output: Path) -> Path:
    """Where an export's description lies."""
    return output.with_name(f"{output.name}.json")


def resolve_export_path(output: str | os.PathLike[str], *, is_directory: bool) -> Path:
    """Returns the absolute path of an export, which is a directory for a SavedModel and otherwise a file."""
    if is_remote(output):
        raise UserError(f"{output}: an export is checked on this machine; write it to a local path, and copy it")
    path = Path(os.path.abspath(os.path.expanduser(output)))
    if path.is_dir() and not (is_directory and path.name):
        raise UserError(f"{output} is a folder; give a new name for the export, such as {Path(output, 'model')}")
    return path


@contextmanager
def open_export(path: Path) -> Iterator[OutputTransaction]:
    """Locks `path`, which must be absent, empty, or an earlier export that has not changed since."""
    description = description_path(path)

    def is_export(existing: epath.Path) -> bool:
        recorded = read_json_object(epath.Path(description))
        digest = recorded.get("sha256") if "jaxdet_version" in recorded else None
        if existing.name == description.name:
            return digest is not None
        return _is_empty(path) or (digest is not None and digest == _digest(path))

    with open_output_file(path, "export", is_own_output=is_export) as transaction:
        transaction.check_replaceable([description.name, path.name])
        yield transaction


def publish_export(transaction: OutputTransaction, name: str, description: dict[str, Any]) -> None:
    """Commits the staged export `name` together with its description."""
    path = transaction.get_staging_path(name)
    text = json.dumps(description | {"sha256": _digest(path)}, indent=1)
    transaction.write_text(description_path(path).name, text + "\n")
    transaction.commit()


def _is_empty(path: Path) -> bool:
    return not any(path.iterdir()) if path.is_dir() else path.is_file() and not path.stat().st_size


def _digest(path: Path) -> str:
    """A file's SHA-256, or that of a folder's names and their digests."""
    if path.is_dir():
        return hashlib.sha256(json.dumps({p.name: _digest(p) for p in sorted(path.iterdir())}).encode()).hexdigest()
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
