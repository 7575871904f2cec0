"""Keeps a second run away from an output. The lock of a run that is killed expires by itself."""

import itertools
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import filelock
from etils import epath

from jaxdet.errors import UserError
from jaxdet.messages import say
from jaxdet.storage import is_remote

LOCK_NAME = ".jaxdet-lock"
RENEW_SECONDS = 10.0


@contextmanager
def acquire_lock(path: epath.Path, output: epath.Path) -> Iterator[None]:
    """Holds the lock file `path`, which guards `output`. Raises `UserError` if another run holds it."""
    with (_acquire_lease if is_remote(path) else _acquire_file_lock)(path, output):
        yield


def _create_in_use_error(output: epath.Path) -> UserError:
    return UserError(f"{output} is in use by another run; wait for that one or stop it, or choose another output")


@contextmanager
def _acquire_file_lock(path: epath.Path, output: epath.Path) -> Iterator[None]:
    lock = filelock.FileLock(str(path))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise _create_in_use_error(output) from None
    try:
        yield
    finally:
        with suppress(OSError):  # safe before the release, because filelock rejects a lock on an unlinked file
            path.unlink()
        lock.release()


@contextmanager
def _acquire_lease(path: epath.Path, output: epath.Path) -> Iterator[None]:
    """A bucket has no locks, so the holder keeps rewriting a file. One that stays the same was left by a dead run."""
    if path.exists():
        say(f"Watching for {3 * RENEW_SECONDS:.0f} s whether another run is using {output}")
        before = path.read_bytes()
        time.sleep(3 * RENEW_SECONDS)
        if path.exists() and path.read_bytes() != before:
            raise _create_in_use_error(output)

    holder, released = uuid.uuid4().hex, threading.Event()

    def renew() -> None:
        for renewal in itertools.count(1):
            if released.wait(RENEW_SECONDS):
                return
            with suppress(OSError):  # the next one may get through
                path.write_text(f"{holder} {renewal}")

    path.write_text(holder)
    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        thread.join()
        path.unlink(missing_ok=True)
