"""Groups a stream into batches of like items, and restores the stream's order afterwards."""

from collections.abc import Callable, Hashable, Iterable, Iterator


def group_into_batches[Item](
    items: Iterable[Item], get_key: Callable[[Item], Hashable], *, batch_size: int, max_delay: int
) -> Iterator[dict[int, Item]]:
    """Yields batches of items with equal keys, each by the item's index in the stream.

    A batch is yielded when it is full, or when `max_delay` further items have passed its first one. That bounds both
    the latency and the number of items in memory.
    """
    open_batches: dict[Hashable, dict[int, Item]] = {}  # in the order of their first items
    for index, item in enumerate(items):
        key = get_key(item)
        open_batches.setdefault(key, {})[index] = item
        if len(open_batches[key]) == batch_size:
            yield open_batches.pop(key)
        if open_batches and index - min(open_batches[oldest_key := next(iter(open_batches))]) >= max_delay:
            yield open_batches.pop(oldest_key)
    yield from open_batches.values()


def restore_order[Result](batches: Iterable[dict[int, Result]]) -> Iterator[Result]:
    """Yields the results by index from 0, each as soon as all the earlier ones have arrived."""
    waiting: dict[int, Result] = {}
    next_index = 0
    for batch in batches:
        waiting |= batch
        while next_index in waiting:
            yield waiting.pop(next_index)
            next_index += 1
