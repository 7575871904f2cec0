"""Times ByteTrack beside the `trackers` package's, on generated crowds of 10 and of 200.

JAXDET_PEER_PYTHON=.venv-peers/bin/python python benchmarks/tracking.py

Both sides start from NumPy arrays and end with them, and each run starts with a new tracker.
"""

import sys

import numpy as np
from timing import Worker, compare, machine, peer_python, serve

SCREEN = np.array([1920, 1080])


def crowd(objects, frames):
    """Each frame's boxes and scores. Walkers turn at the edges; 5% of them are missed and 15% score low."""
    random = np.random.default_rng(0)
    size = random.uniform(30, 60, (objects, 1)) * [1, 2.4]
    room = SCREEN - size
    start, speed = random.uniform(0, room), random.normal(0, 2, (objects, 2))
    for frame in range(frames):
        corner = room - np.abs((start + frame * speed) % (2 * room) - room)
        boxes = np.hstack([corner, corner + size]) + random.normal(0, 1.5, (objects, 4))
        low = random.random(objects) < 0.15
        scores = np.where(low, random.uniform(0.15, 0.6, objects), random.uniform(0.7, 1, objects))
        seen = random.permutation(np.flatnonzero(random.random(objects) > 0.05))
        yield boxes[seen].astype(np.float32), scores[seen].astype(np.float32)


def make(side, objects, frames):
    inputs = list(crowd(objects, frames))
    if side == "trackers":
        import supervision
        import trackers

        inputs = [supervision.Detections(boxes, confidence=scores) for boxes, scores in inputs]
        return lambda: list(map(trackers.ByteTrackTracker().update, inputs))
    from jaxdet.tracking import LiveTracker

    if side == "whole sequence":
        return lambda: list(LiveTracker().update_all(inputs))
    return lambda: list(map(LiveTracker().update, *zip(*inputs, strict=True)))


def main():
    print(machine())
    with (
        Worker(__file__, "trackers", python=peer_python()) as peer,
        Worker(__file__, "frame by frame") as live,
        Worker(__file__, "whole sequence") as whole,
    ):
        for objects, frames in ((10, 1000), (200, 300)):
            workers = {"trackers": peer, "frame by frame": live, "whole sequence": whole}
            times = compare(workers, {"objects": objects, "frames": frames})
            for name, time in times.items():
                print(
                    f"{objects} objects, {name}: {frames / time['median']:,.0f} frames a second "
                    f"({frames / time['max']:,.0f} to {frames / time['min']:,.0f}), "
                    f"{times['trackers']['median'] / time['median']:.1f}x; "
                    f"the first run took {time['first'] - time['median']:.1f} s more",
                    flush=True,
                )


if __name__ == "__main__":
    serve(lambda **case: make(sys.argv[1], **case)) if sys.argv[1:] else main()
