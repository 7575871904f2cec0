"""Drawing tracks, their trails and the counts on frames."""

from collections import deque
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw

from jaxdet.inference.drawing import class_colour, draw_boxes, draw_tag, pen_for, written_name
from jaxdet.tracking.counting import Counter
from jaxdet.tracking.live import Tracked
from jaxdet.tracking.regions import Point

_MOST_CLASSES = 6  # in the corner of the frame
_REGION_COLOUR = "white"


class Marks(NamedTuple):
    """All that is drawn on one frame. It shares nothing with later frames, so another thread may draw it."""

    tracked: Tracked
    trails: list[list[Point]]
    outlines: list[tuple[Point, ...]]
    captions: list[tuple[str, str]]  # each outline's name and counts
    totals: list[tuple[int, str, int]]  # label, name, count

    def draw(self, pixels: UInt8[np.ndarray, "h w 3"]) -> Image.Image:
        """A copy of the frame with the marks on it."""
        picture, tracked = Image.fromarray(pixels), self.tracked
        canvas, pen = ImageDraw.Draw(picture), pen_for(picture)
        for outline in self.outlines:
            canvas.line(outline, "black", pen.line + 2)
            canvas.line(outline, _REGION_COLOUR, pen.line)
        ids = tracked.ids.tolist()
        colours = list(map(class_colour, ids))
        for trail, colour in zip(self.trails, colours, strict=True):
            canvas.line(trail, colour, pen.line)
        names = map(written_name, tracked.labels.tolist(), tracked.names)
        draw_boxes(picture, tracked.boxes, colours, [(name, f" {id_}") for name, id_ in zip(names, ids, strict=True)])
        for row, (label, name, count) in enumerate(self.totals):
            draw_tag(picture, (0, row * pen.tag_height), written_name(label, name), f": {count}", _REGION_COLOUR)
        for row, (outline, (name, counts)) in enumerate(zip(self.outlines, self.captions, strict=True), 1):
            x, y = max(outline, key=lambda point: point[1])
            place = x, min(max(y, 0), picture.height - pen.tag_height)
            draw_tag(picture, place, written_name(row, name, kind="line or zone"), f": {counts}", _REGION_COLOUR)
        return picture


class Overlay:
    """Keeps each object's last `trail` places. Given a counter, it also shows its regions and counts."""

    def __init__(self, counter: Counter | None = None, *, trail: int = 30) -> None:
        self._counter, self._length = counter or Counter(), trail
        self._trails: dict[int, deque[Point]] = {}
        self._last_seen: dict[int, int] = {}
        self._labels: dict[str, int] = {}

    def draw(self, pixels: UInt8[np.ndarray, "h w 3"], tracked: Tracked) -> Image.Image:
        """A copy of the next frame with its boxes, ids and trails. Update the counter first."""
        return self.marks(tracked).draw(pixels)

    def marks(self, tracked: Tracked) -> Marks:
        """Takes in the next frame, and leaves the drawing for later."""
        counter, ids = self._counter, tracked.ids.tolist()
        for id_, (x, y) in zip(ids, counter.points(tracked).tolist(), strict=True):
            self._trails.setdefault(id_, deque(maxlen=self._length)).append((x, y))
            self._last_seen[id_] = tracked.frame
        for id_ in [id_ for id_, frame in self._last_seen.items() if tracked.frame - frame > self._length]:
            del self._trails[id_], self._last_seen[id_]
        self._labels.update(zip(tracked.names, tracked.labels.tolist(), strict=True))

        outlines = [line.points for line in counter.lines.values()]
        outlines += [(*zone.points, zone.points[0]) for zone in counter.zones.values()]
        captions = [
            (name, ", ".join(f"{way} {counts.total()}" for way, counts in ways.items()))
            for name, ways in counter.crossings.items()
        ]
        captions += [(name, str(inside.total())) for name, inside in counter.occupancy.items()]
        totals = [(self._labels.get(name, 0), name, n) for name, n in counter.objects.most_common(_MOST_CLASSES)]
        return Marks(tracked, [list(self._trails[id_]) for id_ in ids], outlines, captions, totals)
