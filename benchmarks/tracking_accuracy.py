"""Scores the trackers on MOT15 sequences, beside the `trackers` package's ByteTrack and OpenCV's MOSSE.

JAXDET_PEER_PYTHON=.venv-peers/bin/python python benchmarks/tracking_accuracy.py FOLDER_OF_SEQUENCES
"""

import itertools
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

from jaxdet import tracking
from jaxdet.ops.overlaps import Corners
from jaxdet.tracking.frames import list_frames
from jaxdet.tracking.mot_files import DetectionFile, format_rows, read_rows

SHORTEST_WALK, MOST_COVERED = 15, 0.1


def score(sequence, tracker="bytetrack", **options):
    """jaxdet's scores on a sequence's own detections."""
    with tempfile.TemporaryDirectory() as output:
        frames = sequence / "img1" if tracker == "deepsort" else None
        inputs = {"detections": sequence / "det/det.txt", "ground_truth": sequence / "gt/gt.txt"}
        return tracking.track(frames, **inputs, tracker=tracker, output=output, draw=False, **options).metrics


def constant(pixels, boxes):
    return np.ones((len(boxes), 1))


def peer_scores(sequences, peer):
    """The scores of the peer's ByteTrack, at its defaults."""
    files = [DetectionFile(sequence / "det/det.txt") for sequence in sequences]
    cases = [([seen[:2] for seen in itertools.islice(file.frames(), file.last_frame)],) for file in files]
    scores = []
    for sequence, frames in zip(sequences, peer("tracking", ("bytetrack", cases)), strict=True):
        tracked = (tracking.Tracked(i, *each, np.ones(len(each[0])), *[()] * 3) for i, each in enumerate(frames, 1))
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "tracks.txt").write_text("".join(map(format_rows, tracked)))
            scores.append(tracking.score_tracks(Path(folder, "tracks.txt"), sequence / "gt/gt.txt"))
    return scores


def walks(sequence, size):
    """Each walker's longest run of frames wholly in view and clear of those in front: its first frame and boxes."""
    rows = read_rows(sequence / "gt/gt.txt")[0]
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    frames, ids, boxes = rows[:, 0], rows[:, 1], np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])
    covered = np.asarray(jax.jit(lambda b: Corners.of(b[:, None]).share_inside(Corners.of(b)))(boxes))
    in_front = (frames[:, None] == frames) & (boxes[:, 3] > boxes[:, 3:])
    clear = ((covered * in_front).max(axis=1) <= MOST_COVERED) & (boxes >= 0).all(1) & (boxes[:, 2:] <= size).all(1)
    for walker in np.unique(ids):
        own = np.flatnonzero(clear & (ids == walker))
        run = max(np.split(own, np.flatnonzero(np.diff(frames[own]) > 1) + 1), key=len)
        if len(run) >= SHORTEST_WALK:
            yield int(frames[run[0]]) - 1, boxes[run]


def frames_followed(sequence, peer, mosse=None):
    """For each walk: its length, and the frames until jaxdet's and OpenCV's boxes first fall under IoU 0.5."""
    files, images = list_frames(sequence), [frame.pixels for frame in tracking.open_video(sequence)]
    runs, mosse = list(walks(sequence, images[0].shape[1::-1])), mosse or tracking.Mosse()
    cases = [(list(map(str, files[first : first + len(truth)])), truth[0].tolist()) for first, truth in runs]
    init, step, results = jax.jit(mosse.init), jax.jit(mosse.step), []
    for (first, truth), theirs in zip(runs, peer("tracking", ("mosse", cases)), strict=True):
        state, ours = init(images[first], truth[0]), []
        for image in images[first + 1 : first + len(truth)]:
            state, followed = step(state, image)
            ours.append(followed.box)
        results.append((len(truth), _until_lost(np.array(ours), truth[1:]), _until_lost(theirs, truth[1:])))
    return results


def _until_lost(boxes, truth):
    shared = np.maximum(np.minimum(boxes, truth)[:, 2:] - np.maximum(boxes, truth)[:, :2], 0).prod(axis=1)
    both = sum((each[:, 2:] - each[:, :2]).prod(axis=1) for each in (boxes, truth))
    return 1 + int(np.cumprod(shared / (both - shared) >= 0.5).sum())


def _peer(script, inputs):
    with tempfile.TemporaryDirectory() as folder:
        given, returned = Path(folder, "in"), Path(folder, "out")
        given.write_bytes(pickle.dumps(inputs))
        path = Path(__file__).parents[1] / "tests" / "peers" / f"{script}.py"
        subprocess.run([os.environ.get("JAXDET_PEER_PYTHON", sys.executable), path, given, returned], check=True)
        return pickle.loads(returned.read_bytes())


def _show(name, scores):
    each = " | ".join(f"{one['MOTA']:.3f} / {one['IDF1']:.3f} / {one['switches']}" for one in scores)
    means = " | ".join(f"{np.mean([one[key] for one in scores]):.3f}" for key in ("MOTA", "IDF1", "HOTA"))
    print(f"| {name} | {each} | {means} |", flush=True)


def main(folder):
    sequences = sorted(path.parents[1] for path in Path(folder).glob("*/det/det.txt"))
    print("MOTA / IDF1 / switches on", *(each.name for each in sequences), "and then mean MOTA, IDF1 and HOTA")
    for tracker in ("bytetrack", "sort", "iou"):
        _show(tracker, [score(each, tracker) for each in sequences])
    _show("bytetrack, not told the frame rate", [score(each, frame_rate=30) for each in sequences])
    _show("trackers' ByteTrack", peer_scores(sequences, _peer))
    filmed = [each for each in sequences if (each / "img1").is_dir()]
    for name, appearance in (("ResNet-18", tracking.BackboneFeatures()), ("constant", constant)):
        _show(f"deepsort, {name} features", [score(each, "deepsort", appearance=appearance) for each in filmed])
    for each in filmed:
        print(f"MOSSE on {each.name}; frames in the walk, by jaxdet, by OpenCV:", *frames_followed(each, _peer))


if __name__ == "__main__":
    main(*sys.argv[1:])
