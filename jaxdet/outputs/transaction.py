"""One run's output files: staged, checked against what they would replace, and published together."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from etils import epath

from jaxdet.errors import UserError
from jaxdet.outputs.manifest import MANIFEST_NAME, Manifest, ManifestEntry, encode_manifest, read_manifest
from jaxdet.outputs.publishing import publish_files, upload_files
from jaxdet.outputs.write_errors import translate_bucket_errors
from jaxdet.storage import is_remote

PathLike = str | os.PathLike[str]
Recognizer = Callable[[epath.Path], bool]
"""Whether an existing file that no manifest lists is, by its content, the command's own earlier output."""


class OutputTransaction:
    """Collects files in a staging directory. Nothing in `directory` changes before `commit`.

    Names are POSIX paths relative to `directory`. `open_output_directory` and `open_output_file` create one.
    """

    def __init__(
        self,
        directory: epath.Path,
        staging_directory: Path,
        command: str,
        *,
        inputs: Iterable[PathLike],
        is_own_output: Recognizer,
        has_manifest: bool,
    ) -> None:
        self.directory, self.command = directory, command
        self._staging_directory, self._inputs, self._is_own_output = staging_directory, inputs, is_own_output
        self._has_manifest = has_manifest
        self._manifest: Manifest = read_manifest(directory) if has_manifest else {}
        self._staged_paths: dict[str, Path] = {}

    def get_staging_path(self, name: str) -> Path:
        """Returns the local path at which to write `name`. It is published if it exists at `commit`."""
        if name not in self._staged_paths:
            path = self._staging_directory / "files" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            self._staged_paths[name] = path
        return self._staged_paths[name]

    def write_bytes(self, name: str, content: bytes) -> None:
        """Stages a file. Threads may stage different names at once."""
        self.get_staging_path(name).write_bytes(content)

    def write_text(self, name: str, text: str) -> None:
        """Stages a UTF-8 file. Surrogates, as in a file name that is not valid Unicode, are escaped."""
        self.write_bytes(name, text.encode(errors="backslashreplace"))

    def check_replaceable(self, names: Iterable[str]) -> None:
        """Raises `UserError` if one of `names` exists and is an input, or is not this command's earlier output."""
        with translate_bucket_errors(self.directory):
            for name in names:
                if self._has_path(name) and (conflict := self._describe_conflict(name)):
                    raise UserError(conflict)

    def has_complete_output(self, name: str) -> bool:
        """Whether `name` exists and comes from a run that finished."""
        return self._has_path(name) and self._manifest.get(name, ManifestEntry()).complete

    def list_recorded_files(self) -> list[str]:
        """Returns the names that the manifest attributes to earlier runs of this command."""
        return [
            name
            for name, entry in self._manifest.items()
            if entry.command == self.command and ".." not in PurePosixPath(name).parts
        ]

    def commit(
        self, *, renames: Mapping[str, str | None] | None = None, obsolete: Iterable[str] = (), complete: bool = True
    ) -> None:
        """Publishes the staged files.

        Args:
            renames: for a staged name, the name to publish it under, or None to discard it.
            obsolete: files to delete, where they are this command's earlier output and neither staged nor an input.
            complete: False records that the run failed or was interrupted.
        """
        renames = renames or {}
        staged = {
            target: path
            for name, path in self._staged_paths.items()
            if (target := renames.get(name, name)) is not None and path.exists()
        }
        self.check_replaceable(staged)
        with translate_bucket_errors(self.directory):
            deleted = [
                name
                for name in obsolete
                if name not in staged and self._has_path(name) and not self._describe_conflict(name)
            ]
            sources: dict[str, Path | None] = dict.fromkeys(deleted)
            if self._has_manifest:  # before the files, so that dataset scans never find one that is unlisted
                sources[MANIFEST_NAME] = self._stage_manifest(staged, deleted, complete)
            if is_remote(self.directory):
                upload_files(sources | staged, self.directory)
            else:
                publish_files(sources | staged, Path(self.directory), self._staging_directory)

    def _stage_manifest(self, names: Iterable[str], deleted: Iterable[str], complete: bool) -> Path:
        written = dict.fromkeys(names, ManifestEntry(self.command, complete))
        others = self._manifest.keys() - written.keys() - set(deleted)
        manifest = {name: self._manifest[name] for name in others if self._has_path(name)} | written
        path = self._staging_directory / MANIFEST_NAME
        path.write_bytes(encode_manifest(manifest))
        return path

    def _has_path(self, name: str) -> bool:
        path = self.directory / name
        return path.exists() if is_remote(path) else os.path.lexists(path)

    def _describe_conflict(self, name: str) -> str | None:
        path = self.directory / name
        if _get_identity(path, follow_symlinks=False) in self._input_identities:
            return f"{path} is an input, and `{self.command}` would replace it; choose another output"
        entry = self._manifest.get(name)
        if entry is not None and entry.command != self.command:
            return f"{path} was written by `{entry.command}`; move it, or choose another output for `{self.command}`"
        if not (path.is_file() if entry is not None else self._is_own_output(path)):
            return (
                f"{path} is not from an earlier `{self.command}`, which would replace it; "
                "move it, or choose another output"
            )
        return None

    @functools.cached_property
    def _input_identities(self) -> set[object]:
        identities = (_get_identity(path, follow_symlinks=follow) for path in self._inputs for follow in (True, False))
        return set(identities) - {None}


def _get_identity(path: PathLike, *, follow_symlinks: bool) -> object:
    """A value that is equal for all the paths of one file, or None if there is no such file."""
    if is_remote(path):
        return os.fspath(path)
    with suppress(OSError, ValueError):
        status = os.stat(os.path.expanduser(path), follow_symlinks=follow_symlinks)
        return status.st_dev, status.st_ino
    return None
