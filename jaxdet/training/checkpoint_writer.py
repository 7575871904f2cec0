"""Writes checkpoints on a background thread, while training continues."""

from collections.abc import Callable
from concurrent import futures
from dataclasses import replace
from typing import Self

import jax
import numpy as np

from jaxdet.training.checkpoints import Checkpoints
from jaxdet.training.progress import Progress
from jaxdet.training.state import State


class CheckpointWriter:
    """Holds at most one pending write, so the host keeps at most one copy of the state.

    As a context manager it finishes that write on exit, even after an exception.
    """

    def __init__(self, checkpoints: Checkpoints) -> None:
        self._checkpoints = checkpoints
        self._executor = futures.ThreadPoolExecutor(1, "jaxdet-checkpoint")
        self._pending: futures.Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown()

    @property
    def has_failed(self) -> bool:
        """Whether the last write has raised an exception, which `start_write` and `finish_write` raise again."""
        return self._pending is not None and self._pending.done() and self._pending.exception() is not None

    def start_write(self, state: State, progress: Progress, on_written: Callable[[], None]) -> None:
        """Returns once `state` and `progress` are copied, so the caller may donate or change them."""
        self.finish_write()
        # Allocated by the writer's thread, the copy does not fragment the main heap, which holds XLA's scratch memory.
        host_state = self._executor.submit(_copy_to_host, state).result()
        progress = replace(progress, rows=list(progress.rows), sums=dict(progress.sums))

        def write_checkpoint() -> None:
            self._checkpoints.save(host_state, progress)
            on_written()

        self._pending = self._executor.submit(write_checkpoint)

    def finish_write(self) -> None:
        """Waits for the pending write, and raises its exception if it failed."""
        if self._pending is not None:
            self._pending.result()

    def wait_until_idle(self) -> None:
        """Waits for the pending write, whether it succeeds or fails."""
        if self._pending is not None:
            futures.wait([self._pending])


def _copy_to_host(state: State) -> State:
    host_state = jax.device_get(state)
    # On a CPU these are views of buffers that the next step is going to reuse.
    return jax.tree.map(np.array, host_state) if jax.default_backend() == "cpu" else host_state
