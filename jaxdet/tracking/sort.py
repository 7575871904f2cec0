"""SORT (Bewley et al., 2016, arXiv:1602.00763)."""

from dataclasses import dataclass
from typing import ClassVar

from jaxtyping import Array, Bool

from jaxdet.tracking.kalman import AreaFilter, BoxFilter
from jaxdet.tracking.tracker import Table, Tracker


@dataclass(frozen=True, kw_only=True)
class Sort(Tracker):
    """Matches detections to Kalman-predicted boxes by IoU. The defaults are its authors'.

    A track is shown while it has `hits` matches in a row, and every track is in the first `hits` frames.
    """

    hits: int = 3
    max_missed: int | None = 1

    probation: ClassVar[bool] = False

    @property
    def filter(self) -> BoxFilter:
        return AreaFilter()

    def _shown(self, table: Table) -> Bool[Array, "n"]:
        return (table.streak >= self.hits) | (table.frame <= self.hits)
