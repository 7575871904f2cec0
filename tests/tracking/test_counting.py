import numpy as np
import pytest
from matplotlib.path import Path

from jaxdet.errors import UserError
from jaxdet.tracking import Counter, Line, Overlay, Tracked, Zone
from jaxdet.tracking.counting import Crossing, Occupancy, Visit

GATE = Line(100, 0, 100, 100)


def frame(number, places, names=None):
    """Boxes 20 wide and 40 tall, given each id's centre."""
    boxes = np.tile(np.reshape(list(places.values()), (-1, 2)), 2) + np.array([-10.0, -20, 10, 20])
    zeros = np.zeros(len(places), int)
    return Tracked(number, np.array(list(places), int), boxes, zeros + 1, zeros, names or ["cat"] * len(places), zeros)


def crossings(path, line=GATE, **options):
    counter = Counter(lines={"gate": line}, **options)
    places = [{} if place is None else {1: place if np.ndim(place) else (place, 50)} for place in path]
    events = [event for number, each in enumerate(places, 1) for event in counter.update(frame(number, each))]
    ways = [event.direction for event in events + counter.finish() if isinstance(event, Crossing)]
    assert {way: n["cat"] for way, n in counter.crossings["gate"].items()} == {
        w: ways.count(w) for w in line.directions
    }
    return ways


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ([50, 150], ["right"]),
        ([150, 100, 100, 50], ["left"]),
        ([50, 150, 50, 150], ["right", "left", "right"]),
        ([50, *[97, 104] * 30, 150], ["right"]),  # it jitters on the way
        ([50, *[97, 104] * 30], ["right"]),  # and is last seen just over
        ([50, 104, 97, 104, 50], []),  # it only touches
        ([50, 100, 50], []),
        ([100, 150], []),  # it starts on the line
        ([98, 150], ["right"]),
        ([50, None, None, 150], ["right"]),  # it is missed as it crosses
        ([(50, 101), (150, 101)], []),  # beyond the end
        ([(50, 50), (50, 150), (150, 150), (150, 50)], []),  # round the end
        ([(50, 50), (150, 50), (150, 150), (50, 150), (50, 50), (150, 50)], ["right", "right"]),  # laps
        ([(50, 150), (150, 0)], ["right"]),  # it starts beyond the end, and its path meets the line
        ([(50, 50), (150, 200)], []),
    ],
)
def test_crossings(path, expected):
    assert crossings(path) == crossings(path, Line(100, 100, 100, 0)) == expected
    upright = [place if place is None else (place[::-1] if np.ndim(place) else (50, place)) for place in path]
    expected = [{"right": "down", "left": "up"}[way] for way in expected]
    assert crossings(upright, Line(0, 100, 100, 100)) == crossings(upright, Line(100, 100, 0, 100)) == expected


def test_the_anchor_may_be_the_feet():
    path, line = [(50, 50), (50, 95)], Line(0, 100, 100, 100)
    assert (crossings(path, line), crossings(path, line, anchor="bottom")) == ([], ["down"])


def test_objects_and_occupancy_by_class():
    counter, inside, outside = Counter(zones={"bed": Zone([0, 0, 100, 100])}, patience=1), (50, 50), (150, 50)
    scene = [
        frame(1, {1: inside, 2: inside, 3: outside}, ["cat", "cat", "dog"]),
        frame(2, {3: inside, 1: outside}, ["dog", "cat"]),
        frame(3, {1: inside}),
        frame(4, {2: outside, 1: inside}),  # back after it was forgotten
    ]
    events = [counter.update(each) for each in scene]
    assert events[1] == [Occupancy(2, "bed", "cat", 0), Occupancy(2, "bed", "dog", 1)]
    assert events[2][-1] == Visit(2, "cat", 1, 1) and events[3] == [Visit(3, "dog", 1, 2)]
    summary = counter.summary()
    assert summary["objects"] == summary["zones"]["bed"]["objects"] == summary["zones"]["bed"]["peak"]
    assert summary["objects"] == {"cat": 2, "dog": 1} and summary["zones"]["bed"]["mean"] == {"cat": 1, "dog": 0.25}


def test_a_concave_zone_equals_matplotlibs():
    corners = [(0, 0), (10, 0), (10, 10), (6, 3), (3, 3), (0, 10)]
    points = np.random.default_rng(0).uniform(-2, 12, (500, 2))
    np.testing.assert_array_equal(Zone(corners).holds(points), Path(corners).contains_points(points))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Line(1, 1, 1, 1),
        lambda: Line(0, 0, np.nan, 1),
        lambda: Zone([0, 0, 5]),
        lambda: Zone([0, 0, 0, 5]),
        lambda: Zone([0, 0, 1, 1, 2, 2]),
        lambda: Zone([0, 0, 5, np.inf]),
    ],
)
def test_a_region_with_no_extent_is_refused(make):
    with pytest.raises(UserError):
        make()


def test_each_id_has_a_box_and_a_trail_in_its_own_colour():
    overlay, black = Overlay(trail=3), np.zeros((200, 200, 3), np.uint8)
    for number, x in enumerate((20, 60, 100, 140), 1):
        drawn = np.asarray(overlay.draw(black, frame(number, {1: (x, 60), 2: (x, 150)})))
    assert drawn[60, 80].any() and drawn[150, 80].any() and not drawn[60, 40].any() and not black.any()
    assert (drawn[60, 80] == drawn[70, 150]).all() and (drawn[60, 80] != drawn[150, 80]).any()
