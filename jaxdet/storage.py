"""Paths on a disk or in a bucket: choosing the client, and writing and removing files safely."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from etils import epath
from etils.epath import gpath


def is_remote(path: Any) -> bool:
    """Whether a path names a bucket's object."""
    return "://" in os.fspath(path)


def select_bucket_client() -> None:
    """Makes epath use gcsfs for `gs://`, not TensorFlow's client, unless the user has set `EPATH_USE_TF`.

    epath caches its choice at the first use of any path, even a local one such as JAX's compilation cache.
    """
    os.environ.setdefault("EPATH_USE_TF", "0")
    with suppress(AttributeError):  # private to etils, which has no public way to reset it
        gpath._is_tf_installed.cache_clear()


def create_path(path: str | os.PathLike[str]) -> epath.Path:
    """Returns a local or remote path. Every remote path is created here, so that all use one client."""
    if is_remote(path):
        select_bucket_client()
    return epath.Path(path)


def remove_directory(directory: epath.Path) -> None:
    """Removes a directory tree, and truncates its local files first.

    Google Drive moves a deleted file to its bin, where the file's last size still counts against the quota.
    """
    if not is_remote(directory) and not os.path.islink(directory):
        for parent, _, names in Path(directory).walk():
            for path in (parent / name for name in names):
                with suppress(OSError):
                    if not path.is_symlink() and path.stat().st_nlink == 1:  # a link shares its content
                        os.truncate(path, 0)
    directory.rmtree()


def write_whole(path: epath.Path, content: bytes) -> None:
    """Replaces a file, so that a reader finds all of the old content or all of the new."""
    if is_remote(path):  # an object appears only when it is complete
        path.write_bytes(content)
        return
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(partial, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
