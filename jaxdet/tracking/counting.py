"""Counts by class: distinct objects, crossings of lines, and the occupancy of zones."""

import collections
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdet.ops.arguments import check_choice
from jaxdet.tracking.live import Tracked
from jaxdet.tracking.regions import Line, Zone

ANCHORS = ("centre", "bottom")
_MARGIN = 0.5  # of a box's shorter side: how far it must get from a line for its crossing to be final


class Visit(NamedTuple):
    """An object that has gone."""

    id: int
    name: str
    first_frame: int
    last_frame: int


class Crossing(NamedTuple):
    """An object's passage over a line. It is reported once it is final, some frames after `frame`."""

    frame: int
    line: str
    direction: str
    id: int
    name: str


class Occupancy(NamedTuple):
    """A change in the number of a class's objects that are in view in a zone."""

    frame: int
    zone: str
    name: str
    objects: int


Event = Visit | Crossing | Occupancy


@dataclass
class _Approach:
    """An object's place beside a line, and its crossings that are not final."""

    along: float
    distance: float
    net: int = 0  # to the positive side, less those back
    frame: int = 0  # of the last of them


@dataclass
class _Object:
    name: str
    first_frame: int
    last_frame: int
    approaches: dict[str, _Approach] = field(default_factory=dict)
    zones: set[str] = field(default_factory=set)  # those that it has been in


class Counter:
    """Counts the output of one tracker. An object is at its box's `anchor`, and is forgotten after `patience` frames.

    Crossings to and fro cancel until the object is half its shorter side clear of the line, or gone. So one that
    jitters on its way over counts once, and one that only touches the line does not count.
    """

    def __init__(
        self,
        *,
        lines: Mapping[str, Line] | None = None,
        zones: Mapping[str, Zone] | None = None,
        anchor: str = "centre",
        patience: int = 300,
    ) -> None:
        check_choice("anchor", anchor, ANCHORS)
        self.lines, self.zones, self.anchor, self._patience = dict(lines or {}), dict(zones or {}), anchor, patience
        self.frames = 0
        self.objects: collections.Counter[str] = collections.Counter()
        self.crossings: dict[str, dict[str, collections.Counter[str]]] = {
            name: {way: collections.Counter() for way in sorted(line.directions)} for name, line in self.lines.items()
        }
        self.occupancy, self._peak, self._total, self._visitors = (
            {name: collections.Counter[str]() for name in self.zones} for _ in range(4)
        )
        self._present: collections.OrderedDict[int, _Object] = collections.OrderedDict()  # the longest unseen first
        self._last_id = 0

    def update(self, tracked: Tracked) -> list[Event]:
        """Takes in the next frame, and returns what became final in it."""
        self.frames, ids = self.frames + 1, tracked.ids.tolist()
        for id_, name in zip(ids, tracked.names, strict=True):
            if id_ not in self._present:
                self._present[id_] = _Object(name, tracked.frame, tracked.frame)
                # Ids rise, so an object that comes back after it was forgotten is not new.
                self.objects[name] += id_ > self._last_id
            self._present[id_].last_frame = tracked.frame
            self._present.move_to_end(id_)
        self._last_id = max([self._last_id, *ids])
        events: list[Event] = []
        if self.lines or self.zones:
            for id_, history in tracked.histories.items():  # a path counts from its first detection
                for frame, box in history:
                    events += self._cross(frame, [id_], np.array([box]))
            events += self._cross(tracked.frame, ids, tracked.boxes) + self._occupy(tracked, self.points(tracked))
        while self._present and tracked.frame - next(iter(self._present.values())).last_frame > self._patience:
            events += self._forget()
        return events

    def finish(self) -> list[Event]:
        """Ends the video, which makes the crossings of the objects still in view final."""
        return [event for _ in range(len(self._present)) for event in self._forget()]

    def points(self, tracked: Tracked) -> np.ndarray:
        """Each object's anchor."""
        return self._get_anchors(tracked.boxes)

    def summary(self) -> dict[str, Any]:
        """The counts so far, as `counts.json` holds them."""
        lines = {
            name: {"points": line.points, **{way: dict(counts) for way, counts in self.crossings[name].items()}}
            for name, line in self.lines.items()
        }
        zones = {
            name: {
                "points": zone.points,
                "objects": dict(self._visitors[name]),
                "peak": dict(self._peak[name]),
                "mean": {kind: total / self.frames for kind, total in self._total[name].items()},
            }
            for name, zone in self.zones.items()
        }
        return {"frames": self.frames, "objects": dict(self.objects.most_common()), "lines": lines, "zones": zones}

    def _get_anchors(self, boxes: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "n 2"]:
        points = (boxes[:, :2] + boxes[:, 2:]) / 2
        if self.anchor == "bottom":
            points[:, 1] = boxes[:, 3]
        return points

    def _cross(self, frame: int, ids: list[int], boxes: Float[np.ndarray, "n 4"]) -> list[Event]:
        events: list[Event] = []
        margins = _MARGIN * (boxes[:, 2:] - boxes[:, :2]).min(axis=1)
        for id_, point, margin in zip(ids, self._get_anchors(boxes).tolist(), margins.tolist(), strict=True):
            thing = self._present[id_]
            for name, line in self.lines.items():
                along, distance = line.locate(*point)
                if name not in thing.approaches and not distance:
                    continue  # it has not yet been on either side
                was = thing.approaches.setdefault(name, _Approach(along, distance))
                if distance * was.distance < 0:
                    met = was.along + (along - was.along) * was.distance / (was.distance - distance)
                    if 0 <= met <= 1:
                        was.net, was.frame = was.net + (1 if distance > 0 else -1), frame
                if distance:
                    was.along, was.distance = along, distance
                if was.net and abs(distance) > margin:
                    events.append(self._settle(id_, thing, name))
        return events

    def _settle(self, id_: int, thing: _Object, line: str) -> Crossing:
        approach = thing.approaches[line]
        direction, approach.net = self.lines[line].directions[approach.net > 0], 0
        self.crossings[line][direction][thing.name] += 1
        return Crossing(approach.frame, line, direction, id_, thing.name)

    def _occupy(self, tracked: Tracked, points: np.ndarray) -> list[Event]:
        events: list[Event] = []
        for name, zone in self.zones.items():
            inside = [self._present[id_] for id_ in tracked.ids[zone.holds(points)].tolist()]
            for thing in inside:
                self._visitors[name][thing.name] += name not in thing.zones
                thing.zones.add(name)
            before, now = self.occupancy[name], collections.Counter(thing.name for thing in inside)
            changed = [kind for kind in sorted({*before, *now}) if before[kind] != now[kind]]
            events += [Occupancy(tracked.frame, name, kind, now[kind]) for kind in changed]
            self.occupancy[name] = now
            self._peak[name] |= now
            self._total[name].update(now)
        return events

    def _forget(self) -> list[Event]:
        id_, thing = self._present.popitem(last=False)
        crossings = [self._settle(id_, thing, line) for line, approach in thing.approaches.items() if approach.net]
        return [*crossings, Visit(id_, thing.name, thing.first_frame, thing.last_frame)]
