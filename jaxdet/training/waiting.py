"""How long the devices stand idle because the next batch is not ready."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from jaxdet.messages import warn

_HIGH_SHARE, _NOTICEABLE_SECONDS = 0.1, 10


class InputWait:
    """Steps are asynchronous, so the host's wait for a batch costs nothing until the running step has ended."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock, self._watcher = clock, ThreadPoolExecutor(1)
        self._step_end: Future[float] | None = None
        self._counted_to = self._waited = self._stepped = 0.0
        self._at_last_share = (0.0, 0.0)
        self._warned = False

    def timed[Item](self, batches: Iterator[Item]) -> Iterator[Item]:
        """The batches of one stretch of steps. The time between stretches, as for an evaluation, does not count."""
        self._counted_to = asked = self._clock()
        for batch in batches:
            if self._step_end is None:
                self._waited += self._clock() - asked
            elif self._step_end.done():
                self._waited += self._clock() - max(asked, self._step_end.result())
            self._count_time()
            yield batch
            asked = self._clock()

    def watch(self, result: Any) -> Future[float]:
        """Takes an output of the step that has just been started, and returns the time at which it will be ready."""
        self._step_end = self._watcher.submit(self._time_when_ready, result)
        return self._step_end

    def take_share(self) -> float:
        """The share of the time since the last call that was spent waiting. Warns once if the run's is high."""
        self._count_time()
        waited, stepped = self._waited - self._at_last_share[0], self._stepped - self._at_last_share[1]
        self._at_last_share = self._waited, self._stepped
        if not self._warned and self._waited > max(_HIGH_SHARE * self._stepped, _NOTICEABLE_SECONDS):
            self._warned = True
            warn(
                f"the devices have waited for images {self._waited / self._stepped:.0%} of the time. Put the data on a "
                "faster disk, shrink very large photos beforehand, or give the run more cores"
            )
        return waited / stepped if waited else 0.0

    def _count_time(self) -> None:
        before, self._counted_to = self._counted_to, self._clock()
        self._stepped += self._counted_to - before

    def _time_when_ready(self, result: Any) -> float:
        jax.block_until_ready(result)
        return self._clock()
