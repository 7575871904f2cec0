"""Opening an output: its path is expanded, its directory created and locked, and a transaction started."""

import hashlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from etils import epath

from jaxdet.errors import UserError
from jaxdet.outputs.locks import LOCK_NAME, acquire_lock
from jaxdet.outputs.publishing import has_journal, roll_back
from jaxdet.outputs.transaction import OutputTransaction, PathLike, Recognizer
from jaxdet.outputs.write_errors import translate_bucket_errors, translate_full_disk
from jaxdet.storage import create_path, is_remote


def expand_output_path(output: PathLike) -> epath.Path:
    """Returns a `gs://` path, or a local one with `~` expanded."""
    text = os.fspath(output)
    if is_remote(text) and not text.startswith("gs://"):
        raise UserError(f"the output is {text}; give a local path or a gs:// path")
    return create_path(os.path.expanduser(text))


@contextmanager
def open_output_directory(
    output: PathLike,
    command: str,
    *,
    is_own_output: Recognizer,
    inputs: Iterable[PathLike] = (),
    has_manifest: bool = True,
    is_locked: bool = False,
) -> Iterator[OutputTransaction]:
    """Locks a directory for one run. A block that does not call `commit` leaves no trace in it.

    Args:
        output: a local or `gs://` directory, which is created if necessary.
        command: the name that the manifest and the error messages give the writer.
        is_own_output: recognizes the command's earlier output among the files that the manifest does not list.
        inputs: the files that the run reads, which it never replaces.
        has_manifest: False neither reads nor writes a manifest, and leaves every decision to `is_own_output`.
        is_locked: the caller already holds a lock that covers the directory, and reports failed writes itself.
    """
    directory = expand_output_path(output)
    with ExitStack() as stack:
        if not is_locked:
            stack.enter_context(translate_full_disk(directory, directory))
        with translate_bucket_errors(directory):
            stack.enter_context(_create_directory(directory))
            if not is_locked:
                stack.enter_context(acquire_lock(directory / LOCK_NAME, directory))
            staging_directory = stack.enter_context(_create_staging_directory(directory, ".jaxdet-staging"))
            transaction = OutputTransaction(
                directory,
                staging_directory,
                command,
                inputs=inputs,
                is_own_output=is_own_output,
                has_manifest=has_manifest,
            )
        yield transaction


@contextmanager
def open_output_file(
    output: PathLike, command: str, *, is_own_output: Recognizer, inputs: Iterable[PathLike] = ()
) -> Iterator[OutputTransaction]:
    """As `open_output_directory`, for an output that identifies itself and so needs no manifest.

    The transaction's directory is the parent of `output`. Only that one name is locked, so other runs may write
    beside it.
    """
    path = expand_output_path(output)
    if path.name in ("", ".."):
        raise UserError(f"the output {path} is a directory; give a file name")
    prefix = ".jaxdet-" + hashlib.sha256(os.fsencode(path.name.casefold())).hexdigest()[:16]
    with translate_full_disk(path, path.parent), ExitStack() as stack:
        with translate_bucket_errors(path):
            stack.enter_context(_create_directory(path.parent))
            stack.enter_context(acquire_lock(path.parent / f"{prefix}-lock", path))
            staging_directory = stack.enter_context(_create_staging_directory(path.parent, f"{prefix}-staging"))
        yield OutputTransaction(
            path.parent, staging_directory, command, inputs=inputs, is_own_output=is_own_output, has_manifest=False
        )


@contextmanager
def _create_directory(directory: epath.Path) -> Iterator[None]:
    """Creates a directory with its parents, and at the end removes those of them that are still empty."""
    if is_remote(directory):  # a bucket has only objects
        yield
        return
    ancestors = [Path(directory), *Path(directory).parents]
    missing = list(itertools.takewhile(lambda path: not path.exists(), ancestors))
    if not (existing := ancestors[len(missing)]).is_dir():
        raise UserError(f"{existing} is a file, not a directory; choose another output")
    try:
        ancestors[0].mkdir(parents=True, exist_ok=True)
        yield
    finally:
        with suppress(OSError):
            for path in missing:
                path.rmdir()


@contextmanager
def _create_staging_directory(directory: epath.Path, name: str) -> Iterator[Path]:
    """Creates an empty local directory, on the file system of `directory` if that is local."""
    if is_remote(directory):
        with tempfile.TemporaryDirectory(prefix="jaxdet-") as temporary_directory:
            yield Path(temporary_directory)
        return
    staging_directory = Path(directory, name)
    if staging_directory.exists():  # left by a run that was killed
        roll_back(Path(directory), staging_directory)
        shutil.rmtree(staging_directory)
    staging_directory.mkdir()
    try:
        yield staging_directory
    finally:
        if not has_journal(staging_directory):
            shutil.rmtree(staging_directory, ignore_errors=True)
