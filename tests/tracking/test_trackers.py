import jax
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from jaxdet.errors import UserError
from jaxdet.tracking import ByteTrack, Counter, DeepSort, IouTracker, Line, LiveTracker, Sort
from jaxdet.tracking.association import match_in_turns
from tests.tracking import reference
from tests.tracking.scenes import crowd, padded

BYTE = ByteTrack(frame_rate=10.0)
CASES = {
    "bytetrack": (BYTE, lambda scene: reference.bytetrack(scene, 10)),
    "iou": (IouTracker(), reference.iou_tracker),
    "sort": (Sort(), reference.sort),
    "deepsort": (DeepSort(gallery=5), lambda scene: reference.deepsort(scene, 5)),
}
ONE_BY_DEFAULT = [name if name == "bytetrack" else pytest.param(name, marks=pytest.mark.full) for name in CASES]


def live_run(tracker, scene, **options):
    live, columns = LiveTracker(tracker, **options), 4 if isinstance(tracker, DeepSort) else 3
    return [live.update(*frame[:columns]) for frame in scene]


def assert_same(tracked, expected):
    for ours, theirs in zip(tracked, expected, strict=True):
        assert list(zip(ours.rows, ours.ids, strict=True)) == [(row, id_) for row, (id_, _) in theirs.items()]
        np.testing.assert_allclose(ours.boxes, np.reshape([box for _, box in theirs.values()], (-1, 4)), atol=0.02)


def as_expected(tracks):
    rows = zip(np.asarray(tracks.ids), np.asarray(tracks.boxes), strict=True)
    return [{row: (ids[row], boxes[row]) for row in np.flatnonzero(ids)} for ids, boxes in rows]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_each_tracker_equals_a_plain_loop(name):
    tracker, loop = CASES[name]
    for seed in range(3):
        scene = crowd(seed)
        tracked = live_run(tracker, scene)
        assert_same(tracked, loop(scene))
        assert sum(len(frame.ids) for frame in tracked) > 50


@pytest.mark.parametrize("name", ONE_BY_DEFAULT)
@pytest.mark.slow
def test_cameras_under_vmap_and_scan_get_the_tracks_of_a_live_loop(name):
    tracker, scenes = CASES[name][0], [crowd(4), crowd(5, objects=3)]
    cameras = jax.tree.map(lambda *each: np.stack(each), *map(padded, scenes))
    tracks = jax.jit(jax.vmap(lambda seen: jax.lax.scan(tracker.step, tracker.init(24, features=8), seen)[1]))(cameras)
    assert not tracks.dropped.any()
    for camera, scene in enumerate(scenes):
        assert_same(live_run(tracker, scene), as_expected(jax.tree.map(lambda x, i=camera: np.asarray(x)[i], tracks)))


def test_many_frames_at_a_time_equal_one_at_a_time():
    scene, live = [frame[:3] for frame in crowd(6, frames=100)], LiveTracker(BYTE)
    tracked = [*live.update_all(scene[:70]), live.update(*scene[70]), *live.update_all(scene[71:])]
    assert [frame.frame for frame in tracked] == list(range(1, 101))
    assert_same(tracked, reference.bytetrack(crowd(6, frames=100), 10))


def newcomers(frames, each):
    """Every three frames, `each` objects vanish and as many appear elsewhere."""
    corners = [[[100 * i, 100 * (frame // 3)] for i in range(each)] for frame in range(frames)]
    boxes = (np.tile(corners, 2) + np.array([0, 0, 50, 50])).astype("f")
    return [(some, np.ones(each), np.zeros(each, int), np.ones((each, 8))) for some in boxes]


def test_a_live_table_grows():
    scene = newcomers(9, 15) + newcomers(3, 15)
    tracked = live_run(BYTE, scene)
    assert_same(tracked, reference.bytetrack(scene, 10))
    assert tracked[8].ids.max() == 45 and tracked[-1].ids.max() == 15


@pytest.mark.full
def test_a_crowd_that_arrives_late_is_all_tracked():
    scene = newcomers(3, 2) + crowd(7, objects=120, frames=12)
    assert_same(live_run(BYTE, scene), reference.bytetrack(scene, 10))


@pytest.mark.full
def test_a_full_table_says_how_many_it_dropped():
    _, tracks = jax.jit(lambda seen: jax.lax.scan(BYTE.step, BYTE.init(4), seen))(padded(newcomers(2, 7)))
    assert tracks.dropped.tolist() == [3, 3] and tracks.valid.sum(axis=1).tolist() == [4, 4]


def test_a_step_can_be_mapped_over_devices():
    mesh, each = jax.make_mesh((1,), ("cameras",), (jax.sharding.AxisType.Auto,)), jax.P("cameras")
    step = jax.shard_map(jax.vmap(BYTE.step), mesh=mesh, in_specs=each, out_specs=each)
    tables = jax.eval_shape(jax.vmap(BYTE.init, in_axes=(), axis_size=4))
    assert jax.eval_shape(step, tables, padded(crowd(0, frames=4)))[1].ids.shape == (4, 16)


def test_low_scores_carry_a_track_on_but_start_none_and_classes_stay_apart():
    live, here, there = LiveTracker(BYTE, class_names=["cat", "dog"]), [0, 0, 10, 10], [50, 0, 60, 10]
    assert live.update([here, there], [0.9, 0.3]).ids.tolist() == [1]
    for _ in range(20):
        assert live.update([there, here], [0.3, 0.2]).rows.tolist() == [1]
    dogs = [live.update([here], [0.9], [1]) for _ in range(3)]
    assert [(each.ids.tolist(), each.names) for each in dogs] == [([], []), ([], []), ([2], ["dog"])]


def test_every_score_at_or_above_the_threshold_gets_a_track():
    live, boxes = LiveTracker(BYTE), [[50 * index, 0, 50 * index + 10, 10] for index in range(4)]
    live.update([])
    assert [live.update(boxes, [0.95, 0.68, 0.6, 0.59]) for _ in range(3)][-1].rows.tolist() == [0, 1, 2]


@pytest.mark.parametrize("tracker", [BYTE, Sort()], ids=["bytetrack", "sort"])
@pytest.mark.parametrize(
    ("centers", "expected"),
    [
        ([95, 105, 115, 125, 135, 145], [(6, "right")]),
        ([85, 95, 105, 115, 125, 135], [(7, "right")]),
        ([95, 105], []),  # never shown
        ([95, *[None] * 3, 105, 110, 115, 120, 125], []),  # the second track takes the slot of the first
    ],
)
def test_crossings_count_from_the_first_detection(tracker, centers, expected):
    frames = [([] if x is None else [[x - 30, 0, x + 30, 60]],) for x in [None] * 4 + centers]
    counter = Counter(lines={"gate": Line(100, 0, 100, 100)})
    events = [event for tracked in LiveTracker(tracker).update_all(frames) for event in counter.update(tracked)]
    crossings = [event for event in events + counter.finish() if hasattr(event, "direction")]
    assert [(crossing.frame, crossing.direction) for crossing in crossings] == expected


def test_empty_frames_and_broken_boxes_harm_no_other_track():
    live, good = LiveTracker(BYTE), [0, 0, 10, 10]
    assert live.update([]).boxes.shape == (0, 4)
    broken = [[np.nan] * 4, [0, 0, np.inf, 10], [5, 5, 5, 5], [10, 10, 0, 0], [0, 0, 1e30, 1e30]]
    tracked = [live.update([*broken, good]) for _ in range(5)][-1]
    assert (tracked.frame, tracked.ids.tolist(), tracked.rows.tolist()) == (6, [1], [5])
    np.testing.assert_allclose(tracked.boxes, [good], atol=1e-4)


def test_matching_in_turns_equals_scipy_for_each_turn():
    random, match = np.random.default_rng(0), jax.jit(match_in_turns)
    for density in np.linspace(0, 1, 60):
        gain, turn = random.random((9, 7), "f") * (random.random((9, 7)) < density), random.integers(0, 3, (9, 7))
        expected = np.full(9, -1)
        for now in range(3):
            open_ = gain * (turn == now) * (expected < 0)[:, None] * ~np.isin(range(7), expected)
            rows, columns = linear_sum_assignment(open_, maximize=True)
            expected[rows] = np.where(open_[rows, columns] > 0, columns, expected[rows])
        assert match(gain, turn).tolist() == expected.tolist()
    assert sorted(match(np.full((9, 7), 0.1, "f"), 0 * turn).tolist()) == [-1, -1, *range(7)]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Sort(min_iou=2), "min_iou is 2"),
        (lambda: ByteTrack(threshold=np.nan), "threshold is nan"),
        (lambda: ByteTrack(frame_rate=0), "frame_rate is 0"),
        (lambda: LiveTracker(BYTE).update([[0, 0, 1, 1]], [1, 1]), r"`scores` must have the shape \[1\], not \[2\]"),
        (lambda: LiveTracker(BYTE).update([0, 0, 1, 1]), "`boxes` must have the shape"),
        (lambda: LiveTracker(BYTE).update(np.zeros((5000, 4))), "over the limit of 4,096"),
        (lambda: LiveTracker(DeepSort()).update([[0, 0, 1, 1]]), "DeepSORT needs"),
        (lambda: BYTE.step(None, padded(crowd(0, frames=2))), "use jax.lax.scan"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises(UserError, match=words):
        call()
