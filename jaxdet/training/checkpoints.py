"""Checkpoints: `<step>/state`, written by orbax, and then `<step>/checkpoint.json`, which makes it count.

The state is the same on every device, so one host saves it as plain arrays, and any number of devices can resume it.
"""

import errno
import json
import logging
import os
import sys
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from jaxdet.errors import UserError
from jaxdet.messages import warn
from jaxdet.storage import is_remote, remove_directory, write_whole
from jaxdet.training.files import copy_folder, writing
from jaxdet.training.progress import Progress
from jaxdet.training.state import State

FORMAT = 1
_MANIFEST = "checkpoint.json"
_WRITE_FAILURES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
Arrays = dict[str, np.ndarray]


class Checkpoints:
    """A folder that keeps the best checkpoint and the two newest, in case the newest is damaged."""

    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        """The steps of the complete checkpoints, newest first."""
        return sorted((step for step, folder in self._folders().items() if (folder / _MANIFEST).exists()), reverse=True)

    def save(self, state: State, progress: Progress) -> None:
        """Writes a checkpoint, and only then removes those that are no longer needed."""
        arrays = named_arrays(state)
        if not all(np.isfinite(values).all() for values in arrays.values()):
            raise UserError(f"the weights overflowed by step {progress.step:,}; lower train.learning_rate")
        folder = self.folder / str(progress.step)
        manifest = {"format": FORMAT, "checksum": checksum(arrays), "progress": asdict(progress)}
        with writing(folder):
            _remove(folder)
            try:
                _write_arrays(folder / "state", arrays)
                write_whole(folder / _MANIFEST, json.dumps(manifest).encode())
            except OSError:
                with suppress(OSError):
                    _remove(folder)
                raise
            # Any with a later step were passed over as damaged.
            keep = {*[step for step in self.steps() if step <= progress.step][:2], progress.best_step}
            for step, old in self._folders().items():
                if step not in keep:
                    _remove(old)

    def update(self, progress: Progress) -> None:
        """Adds what an evaluation found to the checkpoint of its step."""
        path = self.folder / str(progress.step) / _MANIFEST
        with writing(path):
            write_whole(path, json.dumps(json.loads(path.read_bytes()) | {"progress": asdict(progress)}).encode())

    def newest(self) -> tuple[Arrays, Progress] | None:
        """The newest checkpoint that is whole, or None if none has been written."""
        steps = self.steps()
        for step in steps:
            if saved := self.read(step):
                return saved
        if steps:
            raise UserError(f"every checkpoint in {self.folder} is damaged; choose another --workdir to start afresh")
        return None

    def read_newest_progress(self) -> Progress | None:
        """The progress in the newest checkpoint whose manifest is readable. It reads no arrays."""
        for step in self.steps():
            with suppress(ValueError, KeyError, TypeError):
                return Progress(**json.loads((self.folder / str(step) / _MANIFEST).read_bytes())["progress"])
        return None

    def read(self, step: int) -> tuple[Arrays, Progress] | None:
        """One checkpoint, or None and a warning if it is damaged."""
        folder = self.folder / str(step)
        try:
            return self._read(folder)
        except (UserError, MemoryError, PermissionError):
            raise
        except Exception as error:  # orbax and tensorstore raise many kinds
            warn(f"passing over {folder}, which is damaged: {_reason(error)}")
            return None

    def _read(self, folder: epath.Path) -> tuple[Arrays, Progress]:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise UserError(
                f"{folder} has checkpoint format {manifest['format']}, and this jaxdet reads up to {FORMAT}; "
                "upgrade jaxdet"
            )
        arrays = _read_arrays(folder / "state")
        if checksum(arrays) != manifest["checksum"]:
            raise ValueError("its arrays do not match their checksum")
        return arrays, Progress(**manifest["progress"])

    def _folders(self) -> dict[int, epath.Path]:
        entries = self.folder.iterdir() if self.folder.exists() else ()
        return {int(entry.name): entry for entry in entries if entry.name.isdecimal()}


def named_arrays(tree: Any) -> Arrays:
    """A pytree's arrays on the host, under names such as `params.backbone.stem_conv.kernel`."""
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def fill_state(like: State, arrays: Arrays) -> State:
    """The state with the structure of `like` and a checkpoint's values."""
    wanted = {_name(path): leaf.shape for path, leaf in jax.tree.leaves_with_path(like)}
    if misfits := wanted.items() ^ {name: values.shape for name, values in arrays.items()}.items():
        raise UserError(
            f"the checkpoint does not fit the model at {min(misfits)[0]}; "
            "if the model's code has changed, choose another --workdir"
        )
    return jax.tree.map_with_path(lambda path, _: arrays[_name(path)], like)


def checksum(arrays: Mapping[str, np.ndarray]) -> int:
    """The CRC-32 of the arrays' bytes, in the order of their names."""
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(np.ascontiguousarray(arrays[name]).data, total)
    return total


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".").replace("/", ".")


def _remove(folder: epath.Path) -> None:
    if (folder / _MANIFEST).exists():  # first, so that a half-removed checkpoint does not count
        (folder / _MANIFEST).unlink()
    if folder.exists():
        remove_directory(folder)


def _reason(error: Exception) -> str:
    """The system's words, where tensorstore's long message quotes them, or else the message's start."""
    quoted = (words for words in map(os.strerror, _WRITE_FAILURES) if words in str(error))
    return next(quoted, str(error).partition("\n")[0][:200] or type(error).__name__)


@contextmanager
def _checkpointer() -> Iterator[ocp.Checkpointer]:
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    # Weights barely compress, and trying takes longer than writing them.
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone, use_compression=False)
    with _without_tracebacks(), ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
        yield checkpointer


@contextmanager
def _without_tracebacks() -> Iterator[None]:
    """Besides raising an error, orbax logs it, and each array still in flight prints a traceback of its own."""
    hook, logger = sys.unraisablehook, logging.getLogger("absl")

    def quieter(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            hook(unraisable)

    logging.getLogger("asyncio").addFilter(_not_orbaxs_task)  # such a task complains whenever it is collected
    sys.unraisablehook, logger.disabled, was_disabled = quieter, True, logger.disabled
    try:
        yield
    finally:
        logger.disabled = was_disabled
    sys.unraisablehook = hook  # after a failure it stays, as some of those tracebacks come later


def _not_orbaxs_task(record: logging.LogRecord) -> bool:
    return not ("never retrieved" in record.getMessage() and "orbax" in record.getMessage())


@contextmanager
def _local(folder: epath.Path) -> Iterator[epath.Path]:
    """`folder`, or a local stand-in for it: orbax would reach a bucket by its own client, not through epath."""
    if not is_remote(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="jaxdet-") as scratch:
        yield epath.Path(scratch) / folder.name


def _write_arrays(folder: epath.Path, arrays: Arrays) -> None:
    with _local(folder) as local, _checkpointer() as checkpointer:
        local.parent.mkdir(parents=True, exist_ok=True)
        try:
            checkpointer.save(local, arrays)
        except ValueError as error:  # as tensorstore reports the system's errors
            raise OSError(_reason(error)) from error
        if local != folder:
            copy_folder(local, folder)


def _read_arrays(folder: epath.Path) -> Arrays:
    with _local(folder) as local, _checkpointer() as checkpointer:
        if local != folder:
            copy_folder(folder, local)
        return {name: np.asarray(values) for name, values in checkpointer.restore(local).items()}
