"""The three ways from inputs to tracks: a model, a file of detections, or one box to follow."""

import itertools
import os
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxdet.errors import UserError
from jaxdet.messages import say
from jaxdet.tracking.deepsort import DeepSort
from jaxdet.tracking.following import Appearance, ModelTracker, appearance_for, described, follow_box, make_tracker
from jaxdet.tracking.frames import DEFAULT_RATE, FrameFolder, Video
from jaxdet.tracking.live import UNNAMED, LiveTracker, Tracked
from jaxdet.tracking.mot_files import DetectionFile, sequence_info
from jaxdet.tracking.tracker import Tracker

if TYPE_CHECKING:
    from jaxdet.inference.predictor import Predictor


class Plan(NamedTuple):
    """How to track one input."""

    run: Callable[[Iterator[np.ndarray]], Iterator[Tracked]]  # takes the video's pictures, if there is one
    tracker: Tracker | None
    length: int  # in frames; 0 if it is not known


def with_model(
    model: "Predictor | str | os.PathLike[str]",
    video: Video,
    tracker: str | Tracker,
    *,
    classes: Collection[str] | None,
    prefer_people: bool = False,
    **options: Any,
) -> Plan:
    """Detects in each frame. The options are `ModelTracker`'s. With `prefer_people`, `classes` defaults to person."""
    from jaxdet.inference.loading import load

    predictor = load(model) if isinstance(model, str | os.PathLike) else model
    if prefer_people and classes is None and "person" in predictor.class_names:
        say("Tracking only the class person, as the ground truth has one class; --classes chooses others.")
        classes = ["person"]
    if isinstance(video, FrameFolder):
        video.value_range = predictor.model.resize.value_range
    following = ModelTracker(predictor, tracker, classes=classes, **options)
    return Plan(following.stream, following.tracker, video.length)


def with_detections(
    path: str | os.PathLike[str],
    video: Video | None,
    tracker: str | Tracker,
    faults: list[str],
    *,
    classes: Collection[str] | None,
    appearance: Appearance | str | None,
    **settings: Any,
) -> Plan:
    """Reads each frame's detections. What is wrong with the inputs but need not stop the run is added to `faults`."""
    name, file = _one_name(classes), DetectionFile(path)
    info = sequence_info(file.path.parent)
    made = make_tracker(tracker, {"frame_rate": info.frame_rate or DEFAULT_RATE}, **settings)
    if video is None and isinstance(made, DeepSort):
        raise UserError("DeepSORT looks at the objects, so give the video or the folder of frames too")
    describe, live = appearance_for(made, appearance), LiveTracker(made, class_names=[name])
    faults += [file.fault] if file.fault else []
    length = file.last_frame if file.fault else max(file.last_frame, info.length)

    def run(pictures: Iterator[np.ndarray]) -> Iterator[Tracked]:
        if video is None:
            yield from live.update_all(itertools.islice(file.frames(), length))
            return
        done = 0
        for pixels, seen in zip(pictures, file.frames(), strict=False):
            yield live.update(*described(seen, pixels, describe, made.least_score))
            done += 1
        if done < file.last_frame:
            faults.append(f"{path} goes on to frame {file.last_frame:,}, but {video.path} ends at {done:,}")

    return Plan(run, made, length if video is None else video.length)


def with_box(box: ArrayLike, video: Video, classes: Collection[str] | None) -> Plan:
    """Follows what is in one box of the first frame."""
    name = _one_name(classes)
    return Plan(lambda pictures: follow_box(pictures, box, name), None, video.length)


def _one_name(classes: Collection[str] | None) -> str:
    names = [classes] if isinstance(classes, str) else list(classes or [UNNAMED])
    if len(names) != 1:
        raise UserError("only a model tells classes apart; here --classes takes one name, which all objects get")
    return names[0]
