"""The IoU tracker (Bochinski, Eiselein and Sikora, 2017)."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdet.structures import Detections
from jaxdet.tracking.tracker import Table, Tracker


@dataclass(frozen=True, kw_only=True)
class IouTracker(Tracker):
    """Links each box to one that it overlaps in the frame before, with no model of motion.

    Any detection over `low_threshold` starts a track, which is shown once one of its scores has reached `threshold`.
    """

    low_threshold: float = 0.1
    min_iou: float = 0.5
    hits: int = 1
    max_missed: int | None = 0

    @property
    def least_score(self) -> float:
        return min(self.low_threshold, self.threshold)

    def _starts(self, scores: Float[Array, "k"]) -> Bool[Array, "k"]:
        return scores >= self.least_score

    def _shown(self, table: Table) -> Bool[Array, "n"]:
        (trusted,) = table.memory
        return super()._shown(table) & trusted

    def _blank_memory(self, capacity: int, features: int) -> tuple[Array, ...]:
        return (jnp.zeros(capacity, bool),)

    def _remember(
        self, memory: tuple[Array, ...], seen: Detections, rows: Int[Array, "n"], new: Bool[Array, "n"]
    ) -> tuple[Array, ...]:
        (trusted,) = memory
        return ((trusted & ~new) | ((rows >= 0) & (seen.scores[rows] >= self.threshold)),)
