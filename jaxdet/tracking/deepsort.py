"""DeepSORT (Wojke, Bewley and Paulus, 2017, arXiv:1703.07402)."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdet.errors import UserError
from jaxdet.ops.arguments import check_count
from jaxdet.structures import Detections
from jaxdet.tracking.kalman import AspectFilter, BoxFilter
from jaxdet.tracking.tracker import Table, Tracker

_GATE = 9.4877  # the 0.95 quantile of chi-squared with four degrees of freedom


@dataclass(frozen=True, kw_only=True)
class DeepSort(Tracker):
    """Matches by appearance within a gate on motion, the most recently seen tracks first, and then the rest by IoU.

    Each detection's appearance vector is in `detections.extras["features"]`. Only its direction matters.
    """

    max_distance: float = 0.2  # the cosine distance from the nearest vector in a track's gallery
    motion_weight: float = 0.01  # the paper's lambda: the Mahalanobis distance's share of the cost
    gallery: int = 100  # the latest vectors that each track keeps

    @property
    def filter(self) -> BoxFilter:
        return AspectFilter(self.frame_rate)

    def _pairs(self, table: Table, seen: Detections, overlap: Float[Array, "k n"]) -> tuple[Array, Array]:
        vectors, stored = table.memory
        likeness = jnp.einsum("kd,ngd->kng", _directions(seen, vectors), vectors, precision="highest")
        unlike = 1 - jnp.where(jnp.arange(self.gallery) < stored[:, None], likeness, -1).max(axis=-1)
        far = self.filter.squared_distance(table.estimate, self.filter.coordinates(seen.boxes))
        admitted = (table.ids > 0) & (far < _GATE) & (unlike < self.max_distance)
        gain = self.motion_weight * (_GATE - far) + (1 - self.motion_weight) * (self.max_distance - unlike)
        by_overlap = jnp.where(table.missed == 0, overlap, 0)
        return jnp.where(admitted, gain, by_overlap), jnp.where(admitted, table.missed, self.patience + 1)

    def _blank_memory(self, capacity: int, features: int) -> tuple[Array, ...]:
        if features < 1:
            raise UserError("DeepSORT needs appearance `features`: their length for `init`, and vectors for `update`")
        check_count("gallery", self.gallery)
        return jnp.zeros((capacity, self.gallery, features), jnp.float32), jnp.zeros(capacity, jnp.int32)

    def _remember(
        self, memory: tuple[Array, ...], seen: Detections, rows: Int[Array, "n"], new: Bool[Array, "n"]
    ) -> tuple[Array, ...]:
        vectors, stored = memory
        stored = jnp.where(new, 0, stored)
        place = jnp.where(rows >= 0, stored % self.gallery, self.gallery)
        vectors = vectors.at[jnp.arange(len(rows)), place].set(_directions(seen, vectors)[rows], mode="drop")
        return vectors, stored + (rows >= 0)


def _directions(seen: Detections, gallery: Float[Array, "n g d"]) -> Float[Array, "k d"]:
    wanted = (len(seen.scores), gallery.shape[-1])
    if jnp.shape(seen.extras.get("features", 0)) != wanted:
        raise UserError(f'DeepSORT needs appearance vectors of shape {list(wanted)} in detections.extras["features"]')
    features = jnp.asarray(seen.extras["features"], jnp.float32)
    # A vector with no direction resembles nothing.
    return jnp.nan_to_num(features / jnp.linalg.norm(features, axis=-1, keepdims=True), posinf=0, neginf=0)
