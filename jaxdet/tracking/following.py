"""From pictures to tracks: a detector, DeepSORT's features if it is the tracker, and a `LiveTracker`."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxdet.errors import UserError
from jaxdet.messages import warn
from jaxdet.ops import nms
from jaxdet.ops.arguments import check_choice
from jaxdet.tracking.bytetrack import ByteTrack
from jaxdet.tracking.deepsort import DeepSort
from jaxdet.tracking.iou import IouTracker
from jaxdet.tracking.live import UNNAMED, LiveTracker, Seen, Tracked
from jaxdet.tracking.mosse import Mosse
from jaxdet.tracking.sort import Sort
from jaxdet.tracking.tracker import Tracker

if TYPE_CHECKING:
    from jaxdet.inference.found import Found
    from jaxdet.inference.predictor import Predictor

Appearance = Callable[[np.ndarray, np.ndarray], ArrayLike]
"""Takes a frame's RGB pixels and boxes `[n, 4]`, and returns a vector for each box."""

TRACKERS = {"bytetrack": ByteTrack, "sort": Sort, "deepsort": DeepSort, "iou": IouTracker}
_DOUBLE_IOU, _LEAST_ROWS = 0.7, 128


def make_tracker(tracker: str | Tracker, defaults: Mapping[str, Any], **settings: Any) -> Tracker:
    """The tracker with the settings that are not None. One given by name starts from `defaults`."""
    given = {name: value for name, value in settings.items() if value is not None}
    if isinstance(tracker, Tracker):
        return replace(tracker, **given)
    check_choice("tracker", tracker, tuple(TRACKERS))
    return TRACKERS[tracker](**{**defaults, **given})


def appearance_for(tracker: Tracker, appearance: Appearance | str | None) -> Appearance | None:
    """DeepSORT's function of appearance, given it or the name of a backbone's weights. None for other trackers."""
    if not isinstance(tracker, DeepSort):
        if appearance is not None:
            raise UserError("only DeepSORT uses appearance; choose it with --tracker=deepsort")
        return None
    if callable(appearance):
        return appearance
    from jaxdet.tracking.appearance import DEFAULT_WEIGHTS, BackboneFeatures

    return BackboneFeatures(appearance or DEFAULT_WEIGHTS)


def described(seen: Seen, pixels: np.ndarray, appearance: Appearance | None, least_score: float) -> Seen:
    """The detections with their features. Those that score too low to be tracked get zeros, which saves the work."""
    wanted = np.asarray(seen.scores) >= least_score
    if appearance is None:
        return seen
    if not wanted.any():
        return Seen(np.zeros((0, 4)))
    some = np.asarray(appearance(pixels, np.asarray(seen.boxes, np.float32)[wanted]))
    if some.ndim != 2 or len(some) != wanted.sum():
        raise UserError(f"`appearance` must give a vector for each of {wanted.sum()} boxes, not {list(some.shape)}")
    features = np.zeros((len(wanted), some.shape[1]), np.float32)
    features[wanted] = some
    return seen._replace(features=features)


class ModelTracker:
    """Detects and tracks in one camera's frames.

    A `tracker` given by name trusts the scores that the model's own threshold passes, and takes `settings` such as
    `frame_rate=10`. The detector runs at the tracker's `least_score`, so ByteTrack sees the low scores that it needs.
    """

    def __init__(
        self,
        detector: "Predictor",
        tracker: str | Tracker = "bytetrack",
        *,
        classes: Collection[str] | None = None,
        appearance: Appearance | str | None = None,
        **settings: Any,
    ) -> None:
        from jaxdet.inference.folders import check_classes

        classes = [classes] if isinstance(classes, str) else classes
        check_classes(classes, detector.class_names)
        self._detector = detector
        defaults = {"threshold": (threshold := detector.model.threshold)}
        if tracker == "bytetrack" and settings.get("threshold") is None:
            # A model's threshold suits single images. Over a video, its brief false positives would each be counted.
            defaults["start_threshold"] = threshold + (1 - threshold) / 4
        self.tracker = make_tracker(tracker, defaults, **settings)
        if not 0 <= self.tracker.threshold <= 1:
            raise UserError(f"the threshold is {self.tracker.threshold}; a model's scores run from 0 to 1")
        self._appearance = appearance_for(self.tracker, appearance)
        self._live = LiveTracker(self.tracker, class_names=detector.class_names)
        self._chosen = np.array([classes is None or name in classes for name in detector.class_names])
        self._warned = False
        self.found: Found | None = None  # the last frame's detections, which `Tracked.rows` index

    def __call__(self, image: Any) -> Tracked:
        """The objects in the next frame, which is a path, a PIL image or an RGB array."""
        return self._track(self._detector(image, threshold=self.tracker.least_score))  # type: ignore[arg-type]

    def stream(self, images: Iterable[Any]) -> Iterator[Tracked]:
        """The objects in each frame. It reads a few frames ahead, so it suits a file, and calling suits a camera."""
        return map(self._track, self._detector.stream(images, threshold=self.tracker.least_score))

    def _track(self, found: "Found") -> Tracked:
        if found.overflow and found.scores.min(initial=1) >= self.tracker.threshold and not self._warned:
            self._warned = True
            warn("the model's limit on detections may leave objects out; raise it with --config.model.max_detections=N")
        self.found = found = _without_doubles(found.take(np.flatnonzero(self._chosen[found.labels])))
        seen = Seen(found.boxes, found.scores, found.labels)
        return self._live.update(*described(seen, found.image, self._appearance, self.tracker.least_score))


def _without_doubles(found: "Found") -> "Found":
    """A model with no suppression of its own, such as DETR, often boxes an object twice, and each would be counted."""
    if len(set(found.names)) == len(found):
        return found
    rows = max(_LEAST_ROWS, 1 << (len(found) - 1).bit_length())
    boxes, scores, labels = (
        np.resize(column, (rows, *column.shape[1:])) for column in (found.boxes, found.scores, found.labels)
    )
    real = np.arange(rows) < len(found)
    kept, valid = jax.device_get(
        nms(boxes, scores, iou_threshold=_DOUBLE_IOU, max_detections=rows, labels=labels, valid=real)  # type: ignore[arg-type]
    )
    return found.take(kept[valid])


def follow_box(frames: Iterable[np.ndarray], box: ArrayLike, name: str = UNNAMED) -> Iterator[Tracked]:
    """What is in `box` in the first frame, as track 1, by MOSSE. Frames where it is hidden have no track."""
    mosse, state, box = Mosse(), None, np.asarray(box, np.float32)
    for number, pixels in enumerate(frames, 1):
        if state is None:
            size = pixels.shape[1::-1]
            if box.shape != (4,) or not (np.minimum(box[2:], size) - np.maximum(box[:2], 0) >= 1).all():
                raise UserError(f"the box must be x0, y0, x1, y1 in the {size[0]}x{size[1]} frame, not {box.tolist()}")
            state, step, found = jax.jit(mosse.init)(pixels, box), jax.jit(mosse.step), True
        else:
            state, followed = step(state, pixels)
            box, found = np.asarray(followed.box), bool(followed.found)
        one, zero = np.ones(int(found), np.int32), np.zeros(int(found), np.int32)
        yield Tracked(number, one, np.asarray(box)[None][zero], one.astype(np.float32), zero, [name] * found, zero)
