"""Each tracker as a plain loop over a list of tracks, with full Kalman matrices, SciPy's solver and float64.

Each takes frames of `(boxes, scores, labels, features)` and gives, for each frame, `{row: (id, box)}`.
"""

import itertools
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import chi2


def iou(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def corners(x, y, width, height):
    return np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])


class Kalman:
    """The textbook filter. A subclass gives `measure`, `box`, and the diagonals of P, Q and R."""

    def __init__(self, box, frame_rate):
        self.x, self.dt = np.concatenate([self.measure(box), np.zeros(self.size - 4)]), 30 / frame_rate
        self.P = np.diag(self.variances()[0])
        self.F, self.H = np.eye(self.size) + np.eye(self.size, k=4), np.eye(4, self.size)

    def predict(self):
        for size in range(2, self.size - 4):
            self.x[size + 4] *= self.x[size] + self.x[size + 4] > 0
        self.P = self.F @ self.P @ self.F.T + np.diag(self.variances()[1])
        self.x = self.F @ self.x

    def innovation(self, box):
        return self.measure(box) - self.H @ self.x, self.H @ self.P @ self.H.T + np.diag(self.variances()[2])

    def correct(self, box):
        error, spread = self.innovation(box)
        gain = self.P @ self.H.T @ np.linalg.inv(spread)
        self.x, self.P = self.x + gain @ error, (np.eye(self.size) - gain @ self.H) @ self.P


class ByArea(Kalman):
    size = 7

    def measure(self, box):
        width, height = box[2:] - box[:2]
        return np.array([*(box[:2] + box[2:]) / 2, width * height, width / height])

    def box(self):
        return corners(*self.x[:2], np.sqrt(self.x[2] * self.x[3]), np.sqrt(self.x[2] / self.x[3]))

    def variances(self):
        return [10.0] * 4 + [1e4] * 3, [1, 1, 1, 1, 0.01, 0.01, 0.0001], [1, 1, 10, 10]


class BySize(Kalman):
    size = 8

    def measure(self, box):
        return np.array([*(box[:2] + box[2:]) / 2, *(box[2:] - box[:2])])

    def box(self):
        return corners(*self.x[:4])

    def lengths(self):
        return self.x[[2, 3, 2, 3]]

    def variances(self):
        first, drift = (
            np.outer([0.1, 0.0625 * self.dt], self.lengths()),
            np.outer([0.025, 0.002 * self.dt], self.lengths()),
        )
        return first.ravel() ** 2, drift.ravel() ** 2 * self.dt, (0.05 * self.lengths()) ** 2


class ByAspect(BySize):
    def measure(self, box):
        x, y, width, height = super().measure(box)
        return np.array([x, y, width / height, height])

    def box(self):
        return corners(*self.x[:2], self.x[2] * self.x[3], self.x[3])

    def lengths(self):
        return self.x[[3, 3, 2, 3]] * [1, 1, 3, 1]


class Still:
    def __init__(self, box, frame_rate):
        self.correct(box)

    def predict(self):
        pass

    def correct(self, box):
        self.box = lambda: box


@dataclass(eq=False)
class Track:
    filter: Kalman | Still
    label: int
    id: int = 0
    streak: int = 0
    missed: int = 0
    scores: list = field(default_factory=list)
    features: list = field(default_factory=list)


@dataclass(eq=False)
class Detection:
    row: int
    box: np.ndarray
    score: float
    label: int
    feature: np.ndarray


def assign(pairs, detections, tracks, gain):
    """Adds the best matching of those that `pairs` does not hold yet."""
    detections, tracks = [d for d in detections if d not in pairs], [t for t in tracks if t not in pairs.values()]
    gains = np.array([[gain(d, t) * (d.label == t.label) for t in tracks] for d in detections])
    if gains.size:
        rows, columns = linear_sum_assignment(gains, maximize=True)
        pairs |= {detections[i]: tracks[j] for i, j in zip(rows, columns, strict=True) if gains[i, j] > 0}


def overlap(least):
    return lambda d, t: (value := iou(d.box, t.filter.box())) * (value >= least)


def run(frames, motion, match, *, start, ends, shown, frame_rate=30):
    tracks, ids = [], itertools.count(1)
    for number, (boxes, scores, labels, features) in enumerate(frames, 1):
        features = features / np.linalg.norm(features, axis=1, keepdims=True)
        detections = [
            Detection(*each) for each in zip(itertools.count(), boxes.astype(float), scores, labels, features)
        ]
        for track in tracks:
            if track.missed and motion is BySize:
                track.filter.x[6:] = 0
            track.filter.predict()
        match(pairs := {}, detections, tracks)
        for track in tracks:
            hit = track in pairs.values()
            track.streak, track.missed = (track.streak + 1, 0) if hit else (0, track.missed + 1)
        for detection, track in pairs.items():
            track.filter.correct(detection.box)
        tracks, result = [track for track in tracks if not ends(track)], {}
        for detection in detections:
            if detection not in pairs and detection.score >= start:
                pairs[detection] = Track(motion(detection.box, frame_rate), detection.label)
                tracks.append(pairs[detection])
            if track := pairs.get(detection):
                track.scores.append(detection.score)
                track.features.append(detection.feature)
                if shown(track, number):
                    track.id = track.id or next(ids)
                    result[detection.row] = track.id, track.filter.box()
        yield result


def iou_tracker(frames):
    def match(pairs, detections, tracks):
        assign(pairs, [d for d in detections if d.score >= 0.1], tracks, overlap(0.5))

    def shown(track, _):
        return len(track.scores) >= 2 and max(track.scores) >= 0.5

    return run(frames, Still, match, start=0.1, ends=lambda t: t.missed, shown=shown)


def sort(frames):
    def match(pairs, detections, tracks):
        assign(pairs, [d for d in detections if d.score >= 0.5], tracks, overlap(0.3))

    return run(
        frames, ByArea, match, start=0.5, ends=lambda t: t.missed > 1, shown=lambda t, n: t.streak >= 3 or n <= 3
    )


def bytetrack(frames, frame_rate):
    def match(pairs, detections, tracks):
        high, low = [d for d in detections if d.score >= 0.6], [d for d in detections if 0.1 <= d.score < 0.6]
        assign(pairs, high, [t for t in tracks if t.id], overlap(0.2))
        assign(pairs, low, [t for t in tracks if t.id and not t.missed], overlap(0.5))
        assign(pairs, high, [t for t in tracks if not t.id], overlap(0.2))

    rules = {
        "ends": lambda t: t.missed > frame_rate * bool(t.id),
        "shown": lambda t, n: t.id or t.streak >= 2 or n == 1,
    }
    return run(frames, BySize, match, start=0.6, frame_rate=frame_rate, **rules)


def deepsort(frames, gallery):
    gate = chi2.ppf(0.95, 4)

    def gain(detection, track):
        error, spread = track.filter.innovation(detection.box)
        motion = error @ np.linalg.solve(spread, error)
        look = min(1 - detection.feature @ feature for feature in track.features[-gallery:])
        return (0.01 * (gate - motion) + 0.99 * (0.2 - look)) * (motion < gate and look < 0.2)

    def match(pairs, detections, tracks):
        detections = [d for d in detections if d.score >= 0.5]
        for age in range(31):
            assign(pairs, detections, [t for t in tracks if t.id and t.missed == age], gain)
        assign(pairs, detections, [t for t in tracks if not t.missed], overlap(0.3))

    rules = {"ends": lambda t: t.missed > 30 * bool(t.id), "shown": lambda t, _: t.id or t.streak >= 2}
    return run(frames, ByAspect, match, start=0.5, **rules)
