"""Files in a work folder, which may be local or in a bucket."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from etils import epath

from jaxdet.data.sources import open_path
from jaxdet.errors import UserError
from jaxdet.outputs.write_errors import describe_write_error
from jaxdet.storage import is_remote


def work_path(path: Any) -> epath.Path:
    """A local path made absolute, as orbax needs, or a `gs://` path."""
    if is_remote(path):
        if not os.fspath(path).startswith("gs://"):
            raise UserError(f"--workdir is {path}; give a local folder or a gs:// path")
        with open_path(os.fspath(path)) as remote:
            remote.exists()  # a missing package or credential shows here
        return remote
    return epath.Path(os.path.abspath(os.path.expanduser(path)))


def copy_folder(source: epath.Path, target: epath.Path) -> None:
    """Copies a folder's contents, to or from a bucket."""
    target.mkdir(parents=True, exist_ok=True)
    for entry in source.iterdir():
        if entry.is_dir():
            copy_folder(entry, target / entry.name)
        else:
            entry.copy(target / entry.name, overwrite=True)


@contextmanager
def writing(what: Any) -> Iterator[None]:
    """Turns a failed write, as on a full disk, into advice."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"could not write {what}: {describe_write_error(error)}. Make room there, then run the same command to "
            "resume from the last checkpoint"
        ) from error
