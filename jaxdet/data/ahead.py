"""Reading ahead in threads."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

_MAX_PARALLEL_BATCHES = 8  # each one occupies host memory


def get_core_count() -> int:
    """Returns the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_parallel_batch_count() -> int:
    """Returns the number of training batches to load concurrently."""
    return min(get_core_count(), _MAX_PARALLEL_BATCHES)


def read_ahead[Item, Result](
    read: Callable[[Item], Result], items: Iterable[Item], *, ahead: int, threads: int
) -> Generator[Result]:
    """`map(read, items)`, with up to `ahead` results prepared before they are asked for."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(read, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
