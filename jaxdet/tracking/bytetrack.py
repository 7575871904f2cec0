"""ByteTrack (Zhang et al., 2022, arXiv:2110.06864)."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdet.structures import Detections
from jaxdet.tracking.kalman import SIZES, BoxFilter, Estimate, SizeFilter
from jaxdet.tracking.tracker import Table, Tracker


@dataclass(frozen=True, kw_only=True)
class ByteTrack(Tracker):
    """Matches the trusted detections first, and then lets doubtful ones carry on the tracks that are left.

    So an object keeps its track while it is half hidden and scores low, but low scores start nothing.
    """

    threshold: float = 0.6
    low_threshold: float = 0.1
    start_threshold: float | None = None  # the least score that starts a track; None is `threshold`
    min_iou: float = 0.2
    low_min_iou: float = 0.5  # for the doubtful detections

    @property
    def least_score(self) -> float:
        return min(self.low_threshold, self.threshold)

    @property
    def filter(self) -> BoxFilter:
        return SizeFilter(self.frame_rate)

    def _predict(self, table: Table) -> Estimate:
        # A box narrows as its object goes behind another, and would go on shrinking while it is hidden.
        frozen = (table.missed > 0)[:, None] & jnp.array(SIZES)
        return self.filter.predict(table.estimate._replace(rate=jnp.where(frozen, 0, table.estimate.rate)))

    def _pairs(self, table: Table, seen: Detections, overlap: Float[Array, "k n"]) -> tuple[Array, Array]:
        trusted, shown = (seen.scores >= self.threshold)[:, None], table.ids > 0
        carries_on = shown & (table.missed == 0) & (overlap >= self.low_min_iou)
        # Tracks on probation choose last, so that a double detection cannot take over an object.
        return jnp.where(trusted | carries_on, overlap, 0), jnp.where(shown, jnp.where(trusted, 0, 1), 2)

    def _starts(self, scores: Float[Array, "k"]) -> Bool[Array, "k"]:
        return scores >= (self.threshold if self.start_threshold is None else self.start_threshold)

    def _shown(self, table: Table) -> Bool[Array, "n"]:
        return super()._shown(table) | (table.frame == 1)
