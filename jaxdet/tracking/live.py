"""Running a tracker from the host: any number of boxes in, NumPy out, and a table that grows."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxdet.errors import UserError
from jaxdet.tracking.bytetrack import ByteTrack
from jaxdet.tracking.packing import (
    DROPPED,
    FEATURES,
    ID,
    IS_HIDDEN,
    IS_NEW,
    LABEL,
    REAL,
    RESULT_COLUMNS,
    SCORE,
    SLOT,
    VALID,
    State,
    program,
)
from jaxdet.tracking.tracker import Tracker

MAX_DETECTIONS, MAX_TRACKS = 4096, 16384  # in a frame, and at once
UNNAMED = "object"
_CHUNK = 64  # frames to a call in `update_all`
_MAX_HISTORY = 1024  # detections of one hidden track; a longer history is subsampled

History = list[tuple[int, list[float]]]  # the frame and the box of each detection


class Seen(NamedTuple):
    """One frame's detections, unpadded. Scores default to 1, labels to 0, and only DeepSORT takes features."""

    boxes: ArrayLike
    scores: ArrayLike | None = None
    labels: ArrayLike | None = None
    features: ArrayLike | None = None


class Tracked(NamedTuple):
    """The objects in view in one frame. Boxes are `x0, y0, x1, y1`."""

    frame: int  # from 1
    ids: np.ndarray  # from 1, in order of first showing
    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    names: list[str]
    rows: np.ndarray  # each one's place among the detections, for looking up masks and the like
    # By id, for each track that has just appeared: its detections in the frames when it was not shown.
    histories: Mapping[int, History] = {}


class LiveTracker:
    """A tracker with its state. It makes room for `objects` a frame, and compiles again whenever it must double that.

    `class_names` are what the labels index; with none, a class is named by its number.
    """

    def __init__(self, tracker: Tracker | None = None, *, class_names: Sequence[str] = (), objects: int = 16) -> None:
        self.tracker = tracker or ByteTrack()
        self._names = dict(enumerate(class_names or [UNNAMED]))
        self._rows, self._features, self._frame = _room(objects), 0, 0
        self._state: State | None = None  # made at the first detection, which gives the length of the features
        self._histories: dict[int, History] = {}  # by slot

    def compile(self, *, features: int = 0) -> None:
        """Compiles `update` now, so that the first frame is as quick as the rest."""
        self._start(features)
        self._advance(self._packed([], 1))

    def update(
        self,
        boxes: ArrayLike,
        scores: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        features: ArrayLike | None = None,
    ) -> Tracked:
        """Takes in the next frame's detections. Call it for frames with none too."""
        packed = self._packed([Seen(boxes, scores, labels, features)], 1)
        return self._tracked(packed[0], self._advance(packed)[0])

    def update_all(self, frames: Iterable[Seen | tuple[Any, ...]]) -> Iterator[Tracked]:
        """`update` for each frame, with the same results, several times sooner. It reads 64 frames ahead."""
        frames = iter(frames)
        while some := [Seen(*frame) for frame in itertools.islice(frames, _CHUNK)]:
            packed = self._packed(some, _CHUNK)
            yield from list(map(self._tracked, packed[: len(some)], self._advance(packed)))

    def _start(self, features: int) -> None:
        if self._state is None:
            self._capacity, self._features = 2 * self._rows, features
            self._program = program(self.tracker, self._capacity, features)
            self._state = self._program.start(np.int32(self._frame))

    def _packed(self, frames: Sequence[Seen], length: int) -> np.ndarray:
        counts = [len(frame.boxes) for frame in frames]  # type: ignore[arg-type]
        if (most := max(counts, default=0)) > self._rows:
            self._rows = _room(most)
        if most and self._state is None:
            features = frames[counts.index(most)].features
            self._start(0 if features is None else np.shape(features)[-1])
        packed = np.zeros((length, self._rows, FEATURES + self._features), np.float32)
        packed[: len(frames), 0, REAL] = 1
        for place, count in enumerate(counts):
            if count:
                _fill(packed[place, :count], frames[place])
        return packed

    def _advance(self, packed: np.ndarray) -> np.ndarray:
        if self._state is None:
            return np.zeros((*packed.shape[:2], RESULT_COLUMNS), np.int32)
        while True:
            state, result = self._program.advance(self._state, packed)
            result = np.asarray(result)
            if not np.count_nonzero(result[:, 0, DROPPED]):
                self._state = state
                return result
            # The step is pure, so the same frames can be run again with more room.
            if (capacity := 2 * max(self._capacity, self._rows)) > MAX_TRACKS:
                raise UserError(f"over the limit of {MAX_TRACKS:,} tracks at once; raise the threshold")
            self._state, self._capacity = self._program.grow(self._state, capacity), capacity
            self._program = program(self.tracker, capacity, self._features)

    def _tracked(self, packed: np.ndarray, result: np.ndarray) -> Tracked:
        self._frame += 1
        rows, histories = result[:, ID].nonzero()[0], self._update_histories(packed, result)
        packed, result = packed.take(rows, axis=0), result.take(rows, axis=0)
        labels = packed[:, LABEL].astype(np.int32)
        names = [self._names.get(label) or str(label) for label in labels.tolist()]
        boxes = result.view(np.float32)[:, :4]
        return Tracked(self._frame, result[:, ID], boxes, packed[:, SCORE], labels, names, rows, histories)

    def _update_histories(self, packed: np.ndarray, result: np.ndarray) -> dict[int, History]:
        """Records the detections of hidden tracks, and returns those of the tracks that are now shown, by id."""
        histories = {}
        for row in result[:, IS_HIDDEN].nonzero()[0].tolist():
            slot = int(result[row, SLOT])
            if result[row, IS_NEW] or slot not in self._histories:
                self._histories[slot] = []
            history = self._histories[slot]
            history.append((self._frame, packed[row, :4].tolist()))
            if len(history) > _MAX_HISTORY:
                del history[1::2]
        if self._histories:
            for id_, _, slot, is_new in result[:, ID : IS_NEW + 1].tolist():
                # A new track's slot may still have the history of one that ended.
                if id_ and (history := self._histories.pop(slot, [])) and not is_new:
                    histories[id_] = history
        return histories


def _room(objects: int) -> int:
    if objects > MAX_DETECTIONS:
        raise UserError(f"{objects:,} detections in a frame are over the limit of {MAX_DETECTIONS:,}")
    return 1 << max(objects - 1, 1).bit_length()


def _fill(rows: np.ndarray, frame: Seen) -> None:
    boxes, scores, labels, features = frame
    length = rows.shape[1] - FEATURES
    for name, column, shape in (
        ("boxes", boxes, (len(rows), 4)),
        ("scores", scores, (len(rows),)),
        ("labels", labels, (len(rows),)),
        ("features", () if features is None and length else features, (len(rows), length)),
    ):
        if column is not None and np.shape(column) != shape:
            raise UserError(f"this frame's `{name}` must have the shape {list(shape)}, not {list(np.shape(column))}")
    rows[:, :4], rows[:, VALID] = boxes, 1
    rows[:, SCORE] = 1 if scores is None else scores
    if labels is not None:
        rows[:, LABEL] = labels
    if length:
        rows[:, FEATURES:] = features
