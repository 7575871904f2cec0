"""Tracking a whole input into a folder. Decoding, detection, and drawing with encoding each have a thread."""

import os
import sys
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from tqdm.auto import tqdm

from jaxdet.errors import UserError
from jaxdet.messages import warn
from jaxdet.outputs import open_output_directory
from jaxdet.tracking import outputs, plan
from jaxdet.tracking.counting import Counter
from jaxdet.tracking.encoding import VideoWriter
from jaxdet.tracking.following import Appearance
from jaxdet.tracking.frames import Frame, Video
from jaxdet.tracking.live import Tracked
from jaxdet.tracking.overlay import Marks, Overlay
from jaxdet.tracking.regions import Line, Zone
from jaxdet.tracking.scoring import GroundTruth
from jaxdet.tracking.sort import Sort
from jaxdet.tracking.sources import frames_ahead, open_video
from jaxdet.tracking.tracker import Tracker

if TYPE_CHECKING:
    from jaxdet.inference.predictor import Predictor

Where = str | os.PathLike[str]
_BEHIND = 4  # frames that may wait to be drawn
_TRAIL_SECONDS, _LONGEST_TRAIL = 2, 240


class Results(NamedTuple):
    """The contents of `counts.json` and, given ground truth, of `metrics.json`."""

    counts: dict[str, Any]
    metrics: dict[str, Any] | None


def track(
    video: Where | None = None,
    *,
    output: Where,
    model: "Predictor | Where | None" = None,
    detections: Where | None = None,
    box: ArrayLike | None = None,
    tracker: str | Tracker = "bytetrack",
    classes: Collection[str] | None = None,
    appearance: Appearance | str | None = None,
    lines: Mapping[str, Line] | None = None,
    zones: Mapping[str, Zone] | None = None,
    anchor: str = "centre",
    ground_truth: Where | None = None,
    benchmark: str | None = None,
    draw: bool = True,
    frame_rate: float | None = None,
    **settings: Any,
) -> Results:
    """Tracks and counts, as `jaxdet track` does, with one of `model`, `detections` and MOSSE's `box`.

    `settings` are the tracker's own. If the input is cut off or the run is interrupted, the results so far are
    written before the error is raised.
    """
    if sum(source is not None for source in (model, detections, box)) != 1:
        raise UserError("give one of --model, --detections and --box")
    if video is None and detections is None:
        raise UserError("name a video or a folder of frames")
    video, detections, ground_truth = (path and os.path.expanduser(path) for path in (video, detections, ground_truth))
    source = None if video is None else open_video(video, frame_rate=frame_rate)
    truth = None if ground_truth is None else GroundTruth(ground_truth, benchmark)

    if source is not None and frame_rate is None and isinstance(tracker, str):
        frame_rate = source.frame_rate
    options = {"classes": classes, "appearance": appearance, "frame_rate": frame_rate, **settings}
    faults: list[str] = []
    if detections is not None:
        steps = plan.with_detections(detections, source, tracker, faults, **options)
    elif model is not None:
        prefer_people = truth is not None and truth.class_count == 1
        steps = plan.with_model(model, source, tracker, prefer_people=prefer_people, **options)  # type: ignore[arg-type]
    else:
        steps = plan.with_box(box, source, classes)  # type: ignore[arg-type]

    optional = {
        outputs.CROSSINGS: lines,
        outputs.OCCUPANCY: zones,
        outputs.VIDEO: source and draw,
        outputs.METRICS: truth,
    }
    names = [outputs.TRACKS, outputs.OBJECTS, *(name for name, wanted in optional.items() if wanted)]
    inputs = [path for path in (video, detections, ground_truth) if path]
    counter = Counter(lines=lines, zones=zones, anchor=anchor, patience=_longest_absence(steps.tracker))
    with open_output_directory(output, "track", is_own_output=outputs.is_track_output, inputs=inputs) as transaction:
        files, metrics = outputs.Outputs(transaction, names), None
        writer = VideoWriter(transaction.get_staging_path(outputs.VIDEO), source) if source and draw else None
        try:
            with closing(files):
                files.start()
                _stream(steps, source, counter, files, writer, faults)
            if truth is not None and not faults:
                metrics = truth.score(transaction.get_staging_path(outputs.TRACKS))
        except (UserError, KeyboardInterrupt) as error:
            kept = _keep(files, counter, str(error) or "interrupted")
            if isinstance(error, UserError):
                raise UserError(f"{error}{kept}") from None
            warn(f"interrupted{kept}")
            raise
        if faults:
            raise UserError(faults[0] + _keep(files, counter, faults[0]))
        files.publish(counter.summary(), metrics)
    if steps.tracker is not None and not counter.objects:
        warn(f"nothing was tracked; the threshold is {steps.tracker.threshold:.3g}, and --threshold lowers it")
    return Results(counter.summary(), metrics)


def _longest_absence(tracker: Tracker | None) -> int:
    """The frames after which an id is not expected back."""
    if tracker is None:  # MOSSE's one object may be found again at any time
        return sys.maxsize
    # SORT also hides a track for as long as it keeps missing it.
    return 300 + 10 * tracker.patience if isinstance(tracker, Sort) else tracker.patience


def _keep(files: outputs.Outputs, counter: Counter, fault: str) -> str:
    """Keeps the results of a run that stopped early, if it has any, and says so."""
    if not counter.frames:
        return ""
    path = files.publish(counter.summary() | {"fault": fault}, None, complete=False)
    return f"\nThe tracks of {counter.frames:,} frames are in {path}, with the counts beside them"


def _stream(
    steps: plan.Plan,
    video: Video | None,
    counter: Counter,
    files: outputs.Outputs,
    writer: VideoWriter | None,
    faults: list[str],
) -> None:
    held: deque[Frame] = deque()  # read, and not yet tracked

    def pictures(frames: Iterator[Frame]) -> Iterator[np.ndarray]:
        for frame in frames:
            held.append(frame)
            yield frame.pixels

    with ExitStack() as stack:
        stack.callback(lambda: files.record(counter.finish()))
        frames: Iterator[Frame] = iter(())
        if video is not None:
            frames = stack.enter_context(closing(frames_ahead(video, faults)))
            painter = None if writer is None else stack.enter_context(closing(_Painter(writer, counter, video)))
        progress = stack.enter_context(tqdm(total=steps.length or None, unit="frame", disable=None, leave=False))
        for tracked in steps.run(pictures(frames)):
            if video is not None and tracked.frame == 1:
                _check_regions(counter, *held[0].pixels.shape[:2])
            files.add(tracked)
            files.record(counter.update(tracked))
            if video is not None:
                frame = held.popleft()
                if painter is not None:
                    painter.add(frame, tracked)
            progress.update()


def _check_regions(counter: Counter, height: int, width: int) -> None:
    for name, region in [*counter.lines.items(), *counter.zones.items()]:
        low, high = np.min(region.points, axis=0), np.max(region.points, axis=0)  # type: ignore[attr-defined]
        if (high <= 1).all() or (high < 0).any() or (low > (width, height)).any():
            raise UserError(
                f"{name} is not in the {width}x{height} frame; lines and zones are in the upright frame's pixels"
            )


class _Painter:
    """Draws and encodes in a thread of its own."""

    def __init__(self, writer: VideoWriter, counter: Counter, video: Video) -> None:
        trail = min(max(round(_TRAIL_SECONDS * video.frame_rate), 2), _LONGEST_TRAIL)
        self._writer, self._overlay = writer, Overlay(counter, trail=trail)
        self._thread, self._waiting = ThreadPoolExecutor(1), deque[Future[None]]()

    def add(self, frame: Frame, tracked: Tracked) -> None:
        self._waiting.append(self._thread.submit(self._paint, frame, self._overlay.marks(tracked)))
        if len(self._waiting) > _BEHIND:
            self._waiting.popleft().result()

    def close(self) -> None:
        self._thread.shutdown()
        with closing(self._writer):
            for painted in self._waiting:
                painted.result()

    def _paint(self, frame: Frame, marks: Marks) -> None:
        self._writer.write(frame._replace(pixels=np.asarray(marks.draw(frame.pixels))))
