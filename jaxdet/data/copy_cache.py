"""The bounded caches of dataset copies. An entry is a directory, and is never evicted while a process uses it."""

import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from jaxdet.cache import cache_folder
from jaxdet.data.stored import get_size_limit

_USERS = ".users"  # in an entry: a lock file for each process that has used it
_held_locks: dict[Path, FileLock] = {}  # released by the operating system when this process ends


def acquire_entry(kind: str, key: str, *, expected_bytes: int = 0) -> Path:
    """Returns the directory of an entry, and protects it from eviction until this process ends.

    Before a new entry is created, others are evicted to leave `expected_bytes` within the limit.
    """
    entry = cache_folder(kind) / key
    if entry in _held_locks and entry.is_dir():
        return entry
    if not entry.is_dir():
        evict_entries(kind, expected_bytes)
    with suppress(OSError), _lock_cache(kind):  # a read-only cache is still read, and nothing evicts from it
        (entry / _USERS).mkdir(parents=True, exist_ok=True)
        _is_in_use(entry)  # removes the lock files of processes that have ended
        lock = FileLock(entry / _USERS / uuid.uuid4().hex, thread_local=False)
        lock.acquire()
        _held_locks[entry] = lock
        os.utime(entry)
    return entry


def evict_entries(kind: str, reserved_bytes: int = 0) -> None:
    """Removes unused entries, least recently used first, until the rest and `reserved_bytes` fit in the limit."""
    limit = get_size_limit()
    with suppress(OSError), _lock_cache(kind):
        entries = sorted(filter(Path.is_dir, cache_folder(kind).iterdir()), key=os.path.getmtime)
        sizes = [_measure_bytes(entry) for entry in entries]
        total = reserved_bytes + sum(sizes)
        for entry, size in zip(entries, sizes, strict=True):
            if total > limit and not _is_in_use(entry):
                # Renamed first, so that an interrupted removal leaves no partial entry under its key.
                shutil.rmtree(entry.rename(entry.with_name(f"evicted-{uuid.uuid4().hex}")))
                total -= size


def _lock_cache(kind: str) -> FileLock:
    return FileLock(cache_folder(kind) / ".lock")


def _is_in_use(entry: Path) -> bool:
    is_in_use = False
    for path in entry.glob(f"{_USERS}/*"):
        try:
            FileLock(path).acquire(blocking=False).lock.release()
            path.unlink(missing_ok=True)
        except Timeout:
            is_in_use = True
    return is_in_use


def _measure_bytes(directory: Path) -> int:
    total = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            with suppress(FileNotFoundError):  # another process is updating the entry
                total += os.lstat(os.path.join(parent, name)).st_size
    return total
