"""Which examples make up each step's batch: a pure function of the seed and the step."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from jaxtyping import Bool, Int, UInt32

MOSAIC_TILES = 4
_STEPS_AT_A_SIZE = 10


@dataclass(frozen=True)
class Step:
    """One batch. All its images belong to one group, and so share a canvas."""

    group: int
    size: int  # which of the image sizes, in multi-scale training
    rows: Int[np.ndarray, "b tiles"]  # each example, then its mosaic partners, or -1
    valid: Bool[np.ndarray, "b"]  # False for a repeat that only fills the batch
    keys: UInt32[np.ndarray, "b 2 2"]  # the data of two random keys: for augmentation, and for the detector

    def share(self, part: int, parts: int) -> "Step":
        """One host's slice of the batch."""
        rows, valid, keys = (np.split(array, parts)[part] for array in (self.rows, self.valid, self.keys))
        return Step(self.group, self.size, rows, valid, keys)


class Plan:
    """Shuffles examples into batches so that an epoch holds each exactly once.

    An example's keys and partners depend on the seed, the epoch and the example, and not on the batch size.
    """

    def __init__(
        self, groups: Int[np.ndarray, "n"], *, batch_size: int, seed: int, mosaic: float = 0.0, sizes: int = 1
    ) -> None:
        self._batch_size, self._seed, self._mosaic, self._sizes = batch_size, seed % 2**64, mosaic, sizes
        self._examples = len(groups)
        self._members = {group: np.flatnonzero(groups == group) for group in np.unique(groups).tolist()}
        self._epoch = lru_cache(maxsize=2)(self._draw_epoch)  # prefetched steps straddle the end of an epoch
        self.tiles = MOSAIC_TILES if mosaic else 1
        self.steps_per_epoch = sum(map(self._batch_count, self._members.values()))

    def step(self, number: int) -> Step:
        """The global batch of a step, counted from 0."""
        epoch, within = divmod(number, self.steps_per_epoch)
        batches, tiles, keys = self._epoch(epoch)
        group, examples = batches[within]
        filled = np.resize(examples, self._batch_size)
        size = int(np.random.PCG64([self._seed, number // _STEPS_AT_A_SIZE, 1]).random_raw()) % self._sizes
        return Step(group, size, tiles[filled], np.arange(self._batch_size) < len(examples), keys[filled])

    def _batch_count(self, members: np.ndarray) -> int:
        return -(-len(members) // self._batch_size)

    def _draw_epoch(self, epoch: int) -> tuple[list[tuple[int, np.ndarray]], np.ndarray, np.ndarray]:
        # NumPy promises that raw bits stay the same between versions, and makes no such promise for its shuffles.
        bits = np.random.PCG64([self._seed, epoch]).random_raw
        keys = bits((self._examples, 2, 2)).astype(np.uint32)
        tiles = np.full((self._examples, self.tiles), -1, np.int32)
        batches = []
        for group, members in self._members.items():
            tiles[members, 0] = members
            tiled = members[bits(len(members)) / 2**64 < self._mosaic]
            tiles[tiled, 1:] = members[bits((len(tiled), self.tiles - 1)) % len(members)]
            # Even parts, since a last batch of one or two images would make a noisy step.
            parts = np.array_split(members[np.argsort(bits(len(members)))], self._batch_count(members))
            batches += [(group, part) for part in parts]
        return [batches[number] for number in np.argsort(bits(len(batches)))], tiles, keys
