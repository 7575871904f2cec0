"""Selective search over a table. Each image's result is a file of its own in the cache, named after its content.

A file appears whole or not at all, so an interrupted run keeps what it found, and several runs can share the cache.
"""

import hashlib
import os
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, UInt16
from tqdm.auto import tqdm

from jaxdet.data.ahead import read_ahead
from jaxdet.data.proposals.search import Mode, in_original, segmentation, selective_search
from jaxdet.data.stored import get_size_limit, mark_as_used, prune, recall, remember
from jaxdet.data.table import Table
from jaxdet.messages import say

_QUICK_PIXELS = 128 * 128  # an image this small is searched in about the time that training on it takes


class SearchedTable(Sequence):
    """The best `count` proposals of each row, searched for when they are first needed."""

    def __init__(self, table: Table, mode: Mode, count: int) -> None:
        self._table, self._mode, self._count = table, mode, count
        self._unsaved: dict[int, bytes] = {}  # what a full or read-only cache refused

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, row: int) -> Float[np.ndarray, "p 4"]:  # type: ignore[override]
        return in_original(self._found(range(len(self))[row])[: self._count], self._table.sizes[row].tolist())

    def filled(self) -> "SearchedTable":
        """Searches now, on every core, all the images that would hold up a run."""
        large = np.flatnonzero(self._table.sizes.prod(axis=1) > _QUICK_PIXELS).tolist()
        rows = [row for row in large if not mark_as_used("proposals", self._key(row))]
        if not rows and len(large) == len(self):
            return self
        segmentation()  # a missing OpenCV is reported before anything is compiled
        if rows:
            say(f"Running selective search on {len(rows):,} {self._table.split} images. The results are cached.")
            threads = min(32, os.cpu_count() or 1)
            searches = read_ahead(self._found, rows, ahead=2 * threads, threads=threads)
            for _ in tqdm(searches, total=len(rows), desc="selective search", unit="image", delay=1, leave=False):
                pass
        prune("proposals", get_size_limit())
        return self

    def _found(self, row: int) -> UInt16[np.ndarray, "p 4"]:
        key = self._key(row)
        found = self._unsaved.get(row) or recall("proposals", key, bytes)
        if found is None:
            found = selective_search(self._table.images[row], self._mode).astype("<u2").tobytes()
            remember("proposals", key, found)
            if recall("proposals", key, bytes) is None:
                self._unsaved[row] = found
        return np.frombuffer(found, "<u2").reshape(-1, 4)

    def _key(self, row: int) -> bytes:
        images = self._table.images
        # A file's digest saves decoding it, but is of the stored pixels, before they are turned or resized.
        digests, turns = getattr(images, "digests", None), getattr(images, "orientations", None)
        digest = digests[row] if digests else hashlib.sha256(images[row].tobytes()).hexdigest()
        return f"{digest} {1 if turns is None else turns[row]} {self._table.sizes[row].tolist()} {self._mode}".encode()
