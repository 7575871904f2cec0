"""Moves staged files into their directory: all of them or none.

Each replaced file gets a backup in the staging directory, and a journal lists the backups. Deleting the journal
commits. An exception before that rolls back at once; after a kill, the next run that locks the directory does.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from etils import epath

from jaxdet.storage import write_whole

_JOURNAL = "journal.json"


def publish_files(sources: Mapping[str, Path | None], directory: Path, staging_directory: Path) -> None:
    """Replaces each name in `directory` with its source, which is a file or a directory. None deletes the name."""
    for path in filter(None, sources.values()):
        _sync_files(path)  # some file systems report a full disk only now
    entries = [[name, os.path.lexists(directory / name)] for name in sources]
    write_whole(epath.Path(staging_directory, _JOURNAL), json.dumps(entries).encode())
    try:
        for index, (name, source) in enumerate(sources.items()):
            target = directory / name
            if os.path.lexists(target):
                _back_up(target, staging_directory / f"backup-{index}", keep=source is not None and source.is_file())
            if source is not None:
                target.parent.mkdir(parents=True, exist_ok=True)
                source.replace(target)
        (staging_directory / _JOURNAL).unlink()
    except BaseException:
        roll_back(directory, staging_directory)
        raise


def roll_back(directory: Path, staging_directory: Path) -> None:
    """Undoes an unfinished `publish_files`, if there was one."""
    if not has_journal(staging_directory):
        return
    for index, (name, existed) in enumerate(json.loads((staging_directory / _JOURNAL).read_bytes())):
        target, backup = directory / name, staging_directory / f"backup-{index}"
        has_backup = os.path.lexists(backup)
        # A rename replaces only a file with a file.
        if os.path.lexists(target) and (not existed or (has_backup and (target.is_dir() or backup.is_dir()))):
            target.replace(staging_directory / f"discarded-{index}")
        if has_backup:
            backup.replace(target)
    (staging_directory / _JOURNAL).unlink()


def has_journal(staging_directory: Path) -> bool:
    """Whether the staging directory holds backups that are still needed."""
    return (staging_directory / _JOURNAL).exists()


def upload_files(sources: Mapping[str, Path | None], directory: epath.Path) -> None:
    """As `publish_files`, for a bucket. Each object is replaced atomically, but there is no rollback."""
    for name, source in sources.items():
        if source is not None:
            (directory / name).write_bytes(source.read_bytes())
    for name, source in sources.items():
        if source is None:
            (directory / name).unlink(missing_ok=True)


def _back_up(path: Path, backup: Path, *, keep: bool) -> None:
    """With `keep`, the backup is a hard link where possible, so that readers never find `path` missing."""
    if keep and not path.is_symlink():
        with suppress(OSError):
            backup.hardlink_to(path)
            return
    path.replace(backup)


def _sync_files(path: Path) -> None:
    for file_path in path.rglob("*") if path.is_dir() else [path]:
        if file_path.is_file():
            with file_path.open("r+b") as file:
                os.fsync(file.fileno())
