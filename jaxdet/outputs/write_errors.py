"""Messages for failed writes."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxdet.errors import UserError
from jaxdet.storage import is_remote

_CAUSES = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "the disk quota is full",
    errno.EFBIG: "the file size limit is reached",
}


def describe_write_error(error: OSError) -> str:
    """Returns the cause of a failed write, such as `the disk is full (No space left on device)`."""
    reason = error.strerror or str(error)
    return f"{_CAUSES[error.errno]} ({reason})" if error.errno in _CAUSES else reason


@contextmanager
def translate_full_disk(output: os.PathLike[str], directory: os.PathLike[str]) -> Iterator[None]:
    """Raises `UserError` if the block runs out of space for `output`, which is staged in `directory`."""
    try:
        yield
    except OSError as error:
        if error.errno not in _CAUSES:
            raise
        # The cache, or the temporary directory that stages a bucket's files, may be on another disk.
        path = Path(os.path.abspath(str(error.filename).removeprefix("file:"))) if error.filename else None
        is_elsewhere = path is not None and (
            is_remote(directory) or not path.is_relative_to(os.path.abspath(directory))
        )
        raise UserError(
            f"could not write {path if is_elsewhere else output}: {describe_write_error(error)}. "
            "Free some space or choose another output; earlier results are unchanged"
        ) from error


@contextmanager
def translate_bucket_errors(path: os.PathLike[str]) -> Iterator[None]:
    """Raises `UserError` for any failure of the storage client in the block, if `path` is in a bucket."""
    try:
        yield
    except Exception as error:  # the client's own errors have no common base
        if isinstance(error, UserError) or not is_remote(path):
            raise
        reason = "a bucket needs gcsfs; run `pip install gcsfs`" if isinstance(error, ImportError) else error
        raise UserError(f"could not write {path}: {reason}") from error
