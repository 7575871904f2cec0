"""What all trackers of detections share: a table of tracks, and the life of a track in it."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdet.errors import UserError
from jaxdet.ops import box_iou
from jaxdet.ops.arguments import check_count
from jaxdet.ops.loops import true_first
from jaxdet.structures import Detections
from jaxdet.tracking.association import inverse, match_in_turns
from jaxdet.tracking.kalman import BoxFilter, Estimate

_FARTHEST = 1e8  # pixels; the square of anything much larger overflows in the filters


class Table(NamedTuple):
    """A tracker's state. Every array but the last two has a row for each slot."""

    live: Array  # whether the slot holds a track
    ids: Array  # 0 until the track is first shown
    labels: Array
    streak: Array  # matches in a row; the detection that starts a track is not one
    missed: Array  # frames since its last detection
    estimate: Estimate
    memory: tuple[Array, ...]  # whatever else the tracker keeps of a track
    frame: Array  # the number of frames seen
    last_id: Array

    def grown(self, capacity: int) -> Self:
        """The same tracks in a table with more slots."""
        more = capacity - len(self.live)
        return jax.tree.map(lambda x: jnp.pad(x, [(0, more)] + [(0, 0)] * (x.ndim - 1)) if x.ndim else x, self)


class Tracks(NamedTuple):
    """A frame's tracks, in the rows of the detections that they matched."""

    ids: Array  # [k]; they count from 1 in order of first showing, and 0 is no track
    boxes: Array  # [k, 4]; filtered
    dropped: Array  # how many new objects found no free slot
    slots: Array  # [k]; the table's row for each detection's track, even one that is not shown yet, or -1

    @property
    def valid(self) -> Array:
        """The rows that hold a track."""
        return self.ids > 0


@dataclass(frozen=True, kw_only=True)
class Tracker:
    """Settings, and two pure functions of them: `init` and `step`.

    A track only ever matches detections of its own class. Empty boxes, and rows that are not finite, are passed over.
    """

    threshold: float = 0.5  # the least score of a detection that is trusted
    min_iou: float = 0.3  # between a detection and a track's predicted box
    hits: int = 2  # the matches in a row that a new track needs to be shown
    max_missed: int | None = None  # the frames that a track outlives its last detection by; None is a second's worth
    frame_rate: float = 30.0

    probation: ClassVar[bool] = True  # whether a miss ends a track that has not been shown

    def __post_init__(self) -> None:
        for name, fits, wanted in (
            ("threshold", math.isfinite(self.threshold), "a finite number"),
            ("min_iou", 0 <= self.min_iou <= 1, "from 0 to 1"),
            ("hits", 0 <= self.hits <= 1e6, "from 0 to a million"),
            ("max_missed", 0 <= (self.max_missed or 0) <= 1e6, "from 0 to a million"),
            ("frame_rate", 1e-3 <= self.frame_rate <= 1e6, "from 0.001 to a million"),
        ):
            if not fits:
                raise UserError(f"the tracker's {name} is {getattr(self, name)}; it must be {wanted}")

    @property
    def least_score(self) -> float:
        """The threshold to run the detector with. The tracker has no use for anything lower."""
        return self.threshold

    @property
    def patience(self) -> int:
        """`max_missed`, or its default."""
        return max(round(self.frame_rate), 1) if self.max_missed is None else self.max_missed

    @property
    def filter(self) -> BoxFilter:
        """The model of motion."""
        return BoxFilter()

    def init(self, capacity: int = 64, *, features: int = 0) -> Table:
        """An empty table for `capacity` tracks. `features` is the length of DeepSORT's appearance vectors."""
        check_count("capacity", capacity)
        slots, count = jnp.zeros(capacity, jnp.int32), jnp.zeros((), jnp.int32)
        estimate = Estimate(*[jnp.zeros((capacity, 4), jnp.float32)] * 5)
        memory = self._blank_memory(capacity, features)
        return Table(jnp.zeros(capacity, bool), slots, slots, slots, slots, estimate, memory, count, count)

    def step(self, table: Table, detections: Detections) -> tuple[Table, Tracks]:
        """Takes in one frame. It has the form that `jax.lax.scan` wants, and `jax.vmap` gives it many cameras."""
        seen, capacity = self._usable(detections), len(table.live)
        table = table._replace(estimate=self._predict(table), frame=table.frame + 1)
        possible = seen.valid[:, None] & table.live & (seen.labels[:, None] == table.labels)
        overlap = box_iou(seen.boxes, self.filter.boxes(table.estimate.position))
        gain, turn = self._pairs(table, seen, jnp.where(overlap >= self.min_iou, overlap, 0))
        slots = match_in_turns(jnp.where(possible, gain, 0), turn)

        matched = inverse(slots, capacity) >= 0
        waits = (table.missed < self.patience) & ((table.ids > 0) | (not self.probation))
        kept = table.live & (matched | waits)
        starts = seen.valid & (slots < 0) & self._starts(seen.scores)
        place = jnp.cumsum(starts) - 1
        fits = place < (~kept).sum()
        slots = jnp.where(starts & fits, true_first(~kept)[place], slots)

        rows = inverse(slots, capacity)
        new = (rows >= 0) & ~matched
        table = table._replace(
            live=kept | new,
            ids=jnp.where(kept, table.ids, 0),
            labels=jnp.where(new, seen.labels[rows], table.labels),
            streak=jnp.where(matched, table.streak + 1, 0),
            missed=jnp.where(kept & ~matched, table.missed + 1, 0),
            estimate=self._estimate(table.estimate, seen.boxes[rows], matched, kept),
            memory=self._remember(table.memory, seen, rows, new),
        )
        return self._show(table, slots, (starts & ~fits).sum())

    def _predict(self, table: Table) -> Estimate:
        """Where the tracks should be in the coming frame."""
        return self.filter.predict(table.estimate)

    def _pairs(self, table: Table, seen: Detections, overlap: Float[Array, "k n"]) -> tuple[Array, Array]:
        """Each pair's gain and turn, for `match_in_turns`. `overlap` is 0 where it is under `min_iou`."""
        return overlap, jnp.zeros((1, 1), jnp.int32)

    def _starts(self, scores: Float[Array, "k"]) -> Bool[Array, "k"]:
        """Which detections start a track if they match none."""
        return scores >= self.threshold

    def _shown(self, table: Table) -> Bool[Array, "n"]:
        """Which tracks are reported if they have a detection."""
        return (table.ids > 0) | (table.streak >= self.hits)

    def _blank_memory(self, capacity: int, features: int) -> tuple[Array, ...]:
        return ()

    def _remember(
        self, memory: tuple[Array, ...], seen: Detections, rows: Int[Array, "n"], new: Bool[Array, "n"]
    ) -> tuple[Array, ...]:
        """`Table.memory` after this frame. `rows` holds each slot's detection, or -1."""
        return memory

    def _usable(self, detections: Detections) -> Detections:
        boxes, scores = jnp.asarray(detections.boxes, jnp.float32), jnp.asarray(detections.scores, jnp.float32)
        if boxes.shape != (scores.size, 4) or not scores.size:
            raise UserError(
                f"`step` takes one frame's detections, padded to at least one row, but got boxes {list(boxes.shape)} "
                f"and scores {list(scores.shape)}; for many frames use jax.lax.scan, and for many cameras jax.vmap"
            )
        sound = (jnp.abs(boxes) < _FARTHEST).all(axis=1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        valid, labels = detections.valid & sound & (scores >= self.least_score), jnp.asarray(detections.labels, "int32")
        return replace(detections, boxes=jnp.where(valid[:, None], boxes, 0), scores=scores, labels=labels, valid=valid)

    def _estimate(self, predicted: Estimate, boxes: Array, matched: Array, kept: Array) -> Estimate:
        def choose(corrected: Array, coasting: Array, started: Array) -> Array:
            return jnp.where(matched[:, None], corrected, jnp.where(kept[:, None], coasting, started))

        measured = self.filter.coordinates(boxes)
        return jax.tree.map(choose, self.filter.correct(predicted, measured), predicted, self.filter.start(measured))

    def _show(self, table: Table, slots: Array, dropped: Array) -> tuple[Table, Tracks]:
        shown = (slots >= 0) & self._shown(table)[slots]
        first = shown & (table.ids[slots] == 0)
        fresh = table.last_id + jnp.cumsum(first, dtype=jnp.int32)
        ids = jnp.where(first, fresh, jnp.where(shown, table.ids[slots], 0))
        named = table.ids.at[jnp.where(first, slots, len(table.ids))].set(ids, mode="drop")
        boxes = jnp.where(shown[:, None], self.filter.boxes(table.estimate.position[slots]), 0)
        return table._replace(ids=named, last_id=fresh[-1]), Tracks(ids, boxes, dropped.astype(jnp.int32), slots)
