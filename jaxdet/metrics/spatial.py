"""Finds the boxes of two sets that may intersect, without comparing every pair."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

_MAX_BLOCK_PAIRS = 8192  # below this, one more split costs more than it saves
_MIN_BLOCK_ROWS = 16


def iterate_overlap_blocks(
    first: Float[np.ndarray, "n 4"], second: Float[np.ndarray, "m 4"]
) -> Iterator[tuple[Int[np.ndarray, "rows"], Int[np.ndarray, "columns"]]]:
    """Yields indices into `first` and into `second`. Each pair of boxes that intersect is in exactly one block.

    `first` is split at the median, as in a k-d tree, and each half keeps the boxes of `second` that touch its bounds.
    """
    pending = [(np.arange(len(first)), np.arange(len(second)))]
    while pending:
        rows, columns = pending.pop()
        if len(rows) * len(columns) > _MAX_BLOCK_PAIRS and len(rows) > _MIN_BLOCK_ROWS:
            doubled_centers = first[rows, :2] + first[rows, 2:]
            order = np.argpartition(doubled_centers[:, np.ptp(doubled_centers, axis=0).argmax()], len(rows) // 2)
            candidates = second[columns]
            for half in np.split(rows[order], [len(rows) // 2]):
                low, high = np.fmin.reduce(first[half, :2]), np.fmax.reduce(first[half, 2:])
                touches = ((candidates[:, :2] <= high) & (candidates[:, 2:] >= low)).all(axis=1)
                pending.append((half, columns[touches]))
        elif len(rows) and len(columns):
            yield rows, columns
