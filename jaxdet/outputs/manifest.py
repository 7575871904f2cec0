"""`.jaxdet-outputs.json`, which records the files that commands wrote in a directory."""

import json
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from etils import epath

from jaxdet.storage import create_path, write_whole

MANIFEST_NAME = ".jaxdet-outputs.json"


class ManifestEntry(NamedTuple):
    """The command that wrote a file. `complete` is false if that run failed or was interrupted."""

    command: str = ""
    complete: bool = True


Manifest = dict[str, ManifestEntry]  # by POSIX path, relative to the directory


def list_generated_files(directory: str | os.PathLike[str]) -> set[str]:
    """Returns the POSIX paths, relative to `directory`, of the files that commands wrote there.

    A training run's `checkpoints`, `model` and `tensorboard` are listed as directories. The set is empty if
    `directory` has no readable manifest.
    """
    return set(_read_raw_entries(create_path(directory)))


def read_manifest(directory: epath.Path) -> Manifest:
    """Returns the directory's entries, or none if its manifest is missing or corrupt."""
    return {
        name: ManifestEntry(entry.get("command", ""), entry.get("complete", True))
        for name, entry in _read_raw_entries(directory).items()
        if isinstance(entry, dict)
    }


def encode_manifest(manifest: Manifest) -> bytes:
    """Returns the content of the manifest file."""
    return json.dumps({"files": {name: manifest[name]._asdict() for name in sorted(manifest)}}).encode() + b"\n"


def record_generated_files(directory: epath.Path, command: str, names: Iterable[str]) -> None:
    """Adds files that `command` writes outside a transaction. The caller holds the directory's lock."""
    manifest = read_manifest(directory)
    if (updated := manifest | dict.fromkeys(names, ManifestEntry(command))) != manifest:
        write_whole(directory / MANIFEST_NAME, encode_manifest(updated))


def _read_raw_entries(directory: epath.Path) -> dict[str, Any]:
    try:
        return dict(json.loads((directory / MANIFEST_NAME).read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}
