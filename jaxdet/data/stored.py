"""What was learnt about a file or folder, kept in the cache so that the data set itself is never written to."""

import contextlib
import hashlib
import math
import os
import tempfile
from pathlib import Path
from typing import Any

import msgspec

from jaxdet import __version__
from jaxdet.cache import cache_folder
from jaxdet.errors import UserError

CACHE_SIZE_VARIABLE = "JAXDET_CACHE_GB"  # for each of the caches of zips, buckets, embedded images and proposals
_DEFAULT_GIGABYTES = 32


def get_size_limit(variable: str = CACHE_SIZE_VARIABLE) -> int:
    """Returns the limit in bytes that an environment variable gives in gigabytes."""
    text = os.environ.get(variable) or _DEFAULT_GIGABYTES
    with contextlib.suppress(ValueError):
        if 0 <= (gigabytes := float(text)) < math.inf:
            return int(gigabytes * 1e9)
    raise UserError(f"{variable} is {text!r}; set it to a number of gigabytes, 0 or more")


def recall(kind: str, path: Path | bytes, schema: Any) -> Any:
    """What `remember` stored for `path`, as the type `schema`; or None."""
    try:
        return msgspec.msgpack.decode(get_entry_path(kind, path).read_bytes(), type=schema)
    except (OSError, msgspec.DecodeError):
        return None


def remember(kind: str, path: Path | bytes, value: Any) -> None:
    """Stores a value for `path`, if the cache can be written: without it, the next run is only slower."""
    with contextlib.suppress(OSError):
        write_atomically(get_entry_path(kind, path), msgspec.msgpack.encode(value))


def write_atomically(entry_path: Path, content: bytes | memoryview) -> None:
    """Writes a cache entry that other processes may be reading or writing. A failure leaves no partial file."""
    descriptor, temporary_path = tempfile.mkstemp(dir=entry_path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(temporary_path, entry_path)
    finally:
        Path(temporary_path).unlink(missing_ok=True)


def mark_as_used(kind: str, path: Path | bytes) -> bool:
    """Makes the value for `path` the last that `prune` evicts. Returns whether it exists."""
    try:
        os.utime(get_entry_path(kind, path))
    except OSError:  # a read-only cache may still have it
        return recall(kind, path, Any) is not None
    return True


def prune(kind: str, most_bytes: int) -> None:
    """Forgets the values of a kind that were used longest ago, until the rest fit in `most_bytes`."""
    with contextlib.suppress(OSError):  # another run may be pruning too
        files = [(file.stat(), file) for file in cache_folder(kind).iterdir()]
        total = 0
        for status, file in sorted(files, key=lambda pair: -pair[0].st_mtime_ns):
            total += status.st_size
            if total > most_bytes:
                file.unlink()


def get_entry_path(kind: str, path: Path | bytes) -> Path:
    """Returns the file in the cache that holds the value for `path`."""
    return cache_folder(kind) / hashlib.sha256(__version__.encode() + os.fsencode(path)).hexdigest()[:32]
