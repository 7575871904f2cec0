import csv
import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import jaxdet
from jaxdet.cli import main
from jaxdet.inference.found import Found
from jaxdet.tracking import Counter, Line, ModelTracker, Sort, open_video
from tests.tracking.scenes import pictures, timing, write_video

COUNT = 36


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    """In the current folder: a video of a square that moves right, its detections with a gap, and its ground truth."""
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "square.mp4", pictures(COUNT), options={"movflags": "faststart"})
    rows = [f"{n + 1},ID,{4 + n},4,16,16,1,-1,-1,-1\n" for n in range(COUNT)]
    (tmp_path / "det.txt").write_text("".join(rows[:10] + rows[13:]).replace("ID", "-1"))
    (tmp_path / "gt.txt").write_text("".join(rows).replace("ID", "1"))


def track(*flags):
    return main(["track", "--output=out", "--frame_rate=10", *flags])


def read(folder, name):
    text = (folder / "out" / name).read_text("utf-8-sig")
    return json.loads(text) if name.endswith("json") else list(csv.reader(text.splitlines()))


def listed(folder):
    return sorted(path.name for path in (folder / "out").glob("[!.]*"))


class SquareFinder:
    """In place of a model. It is sure of the white square only at first, and of a second class always."""

    class_names, model = ("=1+1", "wall"), SimpleNamespace(threshold=0.6, resize=SimpleNamespace(value_range=()))

    def stream(self, images, *, threshold):
        for image in images:
            x = np.flatnonzero(image[10, :, 2] > 128)[0]
            boxes, scores = np.array([[0.0, 30, 64, 48], [x, 4, x + 16, 20]]), np.array([0.95, 0.9 if x < 10 else 0.2])
            found = Found(boxes, scores, np.array([1, 0]), list(self.class_names[::-1]), False, image)
            yield found.take(np.flatnonzero(scores >= threshold))

    def __call__(self, image, *, threshold):
        return next(self.stream([image], threshold=threshold))


@pytest.mark.slow
def test_detections_to_tracks_counts_scores_and_video(tmp_path, capsys):
    regions = "--line=30,0,30,48", "--line=short=30,20,30,48", "--zone=left=0,0,20.5,48"
    assert track("--detections=det.txt", "--ground_truth=gt.txt", "--classes=tile", *regions, "square.mp4") == 0
    assert "line 1: left: none; right: tile 1." in capsys.readouterr().out
    tracks = np.array(read(tmp_path, "tracks.txt"), float)
    assert tracks[:, 0].tolist() == [*range(1, 11), *range(14, COUNT + 1)]
    np.testing.assert_allclose(tracks[:, 1:], [[1, 3 + n, 4, 16, 16, 1, -1, -1, -1] for n in tracks[:, 0]], atol=0.3)
    counts = read(tmp_path, "counts.json")
    assert (counts["frames"], counts["objects"], counts["lines"]["short"]["right"]) == (COUNT, {"tile": 1}, {})
    assert read(tmp_path, "objects.csv") == [["id", "class", "first_frame", "last_frame"], ["1", "tile", "1", "36"]]
    assert read(tmp_path, "occupancy.csv")[1:] == [["1", "left", "tile", "1"], ["10", "left", "tile", "0"]]
    assert read(tmp_path, "metrics.json")["MOTA"] == pytest.approx(33 / 36)
    assert timing(tmp_path / "out/tracks.mp4") == timing(tmp_path / "square.mp4")
    assert listed(tmp_path) == sorted(counts["files"])
    drawn = next(iter(open_video(tmp_path / "out/tracks.mp4"))).pixels
    assert np.abs(drawn - pictures(1)[0].astype(int)).mean() > 20

    # A second run leaves nothing of the first, and gets the same tracks with no video.
    assert track("--detections=det.txt") == 0
    assert listed(tmp_path) == ["counts.json", "objects.csv", "tracks.txt"]
    np.testing.assert_allclose(np.array(read(tmp_path, "tracks.txt"), float), tracks, atol=0.011)


def test_a_models_low_scores_reach_the_tracker_and_its_names_stay_text(tmp_path):
    gate = {"@gate": Line(30, 0, 30, 48)}
    results = jaxdet.track("square.mp4", model=SquareFinder(), classes=["=1+1"], lines=gate, output="out")
    assert results.counts["objects"] == {"=1+1": 1} and len(read(tmp_path, "tracks.txt")) == COUNT
    assert read(tmp_path, "crossings.csv")[1][1:] == ["'@gate", "right", "1", "'=1+1"]


@pytest.mark.parametrize(("second_class", "expected"), [(1, {"person"}), (3, {"person", "wall"})])
def test_model_tracks_only_people_if_the_ground_truth_has_one_class(tmp_path, second_class, expected):
    (tmp_path / "gt.txt").write_text(f"1,1,4,4,16,16,1,1,1\n1,2,0,30,64,18,1,{second_class},1\n")
    model = SquareFinder()
    model.class_names = ("person", "wall")
    results = jaxdet.track("square.mp4", model=model, ground_truth="gt.txt", output="out", draw=False)
    assert set(results.counts["objects"]) == expected


def test_a_named_tracker_takes_the_models_threshold_and_a_made_one_keeps_its_own():
    assert ModelTracker(SquareFinder(), "sort", hits=1).tracker == Sort(threshold=0.6, hits=1)
    assert ModelTracker(SquareFinder(), Sort(threshold=0.3), hits=1).tracker == Sort(threshold=0.3, hits=1)


def test_users_threshold_starts_tracks_and_the_models_own_has_a_margin():
    assert ModelTracker(SquareFinder()).tracker.start_threshold == pytest.approx(0.7)
    following = ModelTracker(SquareFinder(), threshold=0.9, frame_rate=10)
    assert following(pictures(1)[0]).scores.tolist() == pytest.approx([0.95, 0.9])


def test_an_object_that_a_model_boxes_twice_is_one_track():
    class Doubling(SquareFinder):
        def __call__(self, image, *, threshold):
            return super().__call__(image, threshold=threshold).take(np.array([0, 0, 1, 1]))

    assert ModelTracker(Doubling(), frame_rate=10)(pictures(1)[0]).names == ["wall", "=1+1"]


def test_a_live_loop():
    following, counter = ModelTracker(SquareFinder(), frame_rate=10), Counter()
    for pixels in pictures(COUNT):
        counter.update(tracked := following(pixels))
    assert counter.objects == {"=1+1": 1, "wall": 1} and tracked.names == ["wall", "=1+1"]
    np.testing.assert_allclose(following.found.scores[tracked.rows], [0.95, 0.2])


@pytest.mark.full
def test_deepsort_takes_the_users_own_features(tmp_path):
    def colour(pixels, boxes):
        return [pixels[int(y0) : int(y1), int(x0) : int(x1)].mean(axis=(0, 1)) for x0, y0, x1, y1 in boxes]

    results = jaxdet.track("square.mp4", detections="det.txt", tracker="deepsort", appearance=colour, output="out")
    assert results.counts["objects"] == {"object": 1} and len(read(tmp_path, "tracks.txt")) == COUNT - 3 - 2


@pytest.mark.full
def test_mosse_follows_a_box(tmp_path):
    assert track("--box=4,4,20,20", "--ground_truth=gt.txt", "square.mp4") == 0
    assert read(tmp_path, "metrics.json")["MOTA"] == 1


@pytest.mark.parametrize("name", ["square.mp4", "det.txt"])
def test_a_cut_off_file_keeps_the_tracks_so_far(tmp_path, capsys, name):
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-100])
    assert track("--detections=det.txt", "--ground_truth=gt.txt", "square.mp4") == 1
    message, counts = capsys.readouterr().err, read(tmp_path, "counts.json")
    assert name in message and "cut off" in message and counts["fault"] in message
    assert 20 < int(read(tmp_path, "tracks.txt")[-1][0]) < COUNT and "metrics.json" not in listed(tmp_path)
    assert len(timing(tmp_path / "out/tracks.mp4")[0]) == counts["frames"]


def test_truncated_input_is_written_beside_a_complete_result(tmp_path, capsys):
    assert track("--detections=det.txt", "--ground_truth=gt.txt") == 0
    before = {name: read(tmp_path, name) for name in listed(tmp_path)}
    (tmp_path / "cut.txt").write_bytes((tmp_path / "det.txt").read_bytes()[:-100])
    assert track("--detections=cut.txt", "--ground_truth=gt.txt") == 1
    assert "tracks.partial.txt" in capsys.readouterr().err
    assert {name: read(tmp_path, name) for name in before} == before
    assert 20 < len(read(tmp_path, "tracks.partial.txt")) < len(before["tracks.txt"])
    assert set(listed(tmp_path)) == {*before, *read(tmp_path, "counts.partial.json")["files"]}
    assert track("--detections=det.txt", "--ground_truth=gt.txt") == 0
    assert listed(tmp_path) == sorted(before)


def test_ctrl_c_keeps_the_tracks_so_far(tmp_path, monkeypatch, capsys):
    update = Counter.update

    def interrupted(counter, tracked):
        if tracked.frame == 8:
            raise KeyboardInterrupt
        return update(counter, tracked)

    monkeypatch.setattr(Counter, "update", interrupted)
    assert track("--detections=det.txt", "square.mp4") == 130
    assert "interrupted" in capsys.readouterr().err and read(tmp_path, "counts.json")["fault"] == "interrupted"
    assert len(read(tmp_path, "tracks.txt")) >= len(timing(tmp_path / "out/tracks.mp4")[0]) == 7


def test_inputs_and_others_files_are_never_replaced(tmp_path, capsys):
    assert track("--detections=det.txt", "square.mp4") == 0
    (tmp_path / "out/metrics.json").write_text("a training run's")
    before = {name: (tmp_path / "out" / name).read_bytes() for name in listed(tmp_path)}
    assert track("--detections=out/tracks.txt") == track("--detections=det.txt", "out/tracks.mp4") == 1
    assert capsys.readouterr().err.count("is an input") == 2
    assert track("--detections=det.txt", "--ground_truth=gt.txt") == 1
    assert "metrics.json is not from an earlier `track`" in capsys.readouterr().err
    assert before == {name: (tmp_path / "out" / name).read_bytes() for name in listed(tmp_path)}


def test_no_detections_is_no_fault(tmp_path, capsys):
    (tmp_path / "det.txt").write_text("")
    assert track("--detections=det.txt", "--ground_truth=gt.txt", "--line=1,1,9,9", "--zone=1,1,9,9", "square.mp4") == 0
    assert "nothing was tracked" in capsys.readouterr().err
    assert read(tmp_path, "tracks.txt") == [] and read(tmp_path, "metrics.json")["misses"] == COUNT
    assert len(timing(tmp_path / "out/tracks.mp4")[0]) == COUNT


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("square.mp4", "give one of --model, --detections and --box"),
        ("--model=some/where", "name a video"),
        ("--model=some/where gone.mp4", "gone.mp4: no such file"),
        ("--detections=gone.txt", "gone.txt: no such file"),
        ("--detections=det.txt --tracker=deepsort", "give the video"),
        ("--detections=det.txt --tracker=mosse", "give --box"),
        ("--detections=det.txt --appearance=a/b", "only DeepSORT"),
        ("--detections=det.txt --classes=a,b", "takes one name"),
        ("--detections=det.txt --line=1,2,3", "four numbers"),
        ("--detections=det.txt --zone=a=1,2,x,4", "not numbers"),
        ("--detections=det.txt --line=a=1,2,3,4 --line=a=4,3,2,1", "another line"),
        ("--detections=det.txt --hits=-1", "hits is -1"),
        ("--detections=det.txt --line=0.5,0,0.5,1 square.mp4", "line 1 is not in the 64x48 frame"),
        ("--box=100,0,120,20 square.mp4", "in the 64x48 frame"),
        ("--box=0,0,20,20 --hits=1 square.mp4", "--hits has no effect"),
    ],
)
def test_mistakes_are_named_and_write_nothing(tmp_path, capsys, flags, words):
    assert track(*flags.split()) == 1
    assert words in capsys.readouterr().err and not list(tmp_path.glob("out/*"))


WATCHED = """
import os, sys
from jaxdet.cli import main
from jaxdet.tracking.counting import Counter

def watched(counter, tracked, update=Counter.update):
    if tracked.frame % 10_000 == 0:
        print(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 10**6, file=sys.stderr)
    return update(counter, tracked)

Counter.update = watched
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.full
def test_memory_is_flat_over_100_000_frames(tmp_path):
    """Five objects are in view, and each is replaced after 40 frames. Every frame is decoded, drawn and encoded."""
    write_video(tmp_path / "long.avi", list(pictures(40)) * 2500, codec="mpeg4")
    rows = (f"{n + 1},-1,{4 + n % 40},{9 * row},16,8,1\n" for n in range(100_000) for row in range(5))
    (tmp_path / "det.txt").write_text("".join(rows))
    flags = "--detections=det.txt", "--line=30,0,30,48", "--zone=0,0,30,48", "--output=out", "long.avi"
    run = subprocess.run([sys.executable, "-c", WATCHED, "track", *flags], check=True, capture_output=True, text=True)
    megabytes = [int(line) for line in run.stderr.splitlines() if line.isdigit()]
    print("MB at every 10,000th frame:", megabytes)
    assert read(tmp_path, "counts.json")["lines"]["line 1"]["right"] == {"object": 12_500}
    assert len(megabytes) == 10 and megabytes[-1] - megabytes[0] < 15
