"""The `trackers` package's ByteTrack, or OpenCV's MOSSE. Boxes are `x0, y0, x1, y1`."""

import pickle
import sys
from pathlib import Path

import numpy as np


def bytetrack(frames):
    """For each frame's boxes and scores, the tracks' ids and boxes."""
    import supervision
    import trackers

    tracker = trackers.ByteTrackTracker()
    found = [tracker.update(supervision.Detections(boxes, confidence=scores)) for boxes, scores in frames]
    return [(each.tracker_id[each.tracker_id >= 0] + 1, each.xyxy[each.tracker_id >= 0]) for each in found]


def mosse(files, box):
    """The box in each frame after the first; the last one found, where it reports a loss."""
    import cv2

    tracker, boxes = cv2.legacy.TrackerMOSSE_create(), [box]
    tracker.init(cv2.imread(files[0]), (*box[:2], box[2] - box[0], box[3] - box[1]))
    for file in files[1:]:
        found, (x, y, width, height) = tracker.update(cv2.imread(file))
        boxes.append([x, y, x + width, y + height] if found else boxes[-1])
    return np.array(boxes[1:])


name, cases = pickle.loads(Path(sys.argv[1]).read_bytes())
Path(sys.argv[2]).write_bytes(pickle.dumps([{"bytetrack": bytetrack, "mosse": mosse}[name](*case) for case in cases]))
