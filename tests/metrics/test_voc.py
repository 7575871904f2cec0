from fractions import Fraction

import numpy as np
import pytest

from jaxdet.metrics import Predictions, Truth, spatial, voc_scores


def overlap(a, b):
    def area(x0, y0, x1, y1):
        return max(0, x1 - x0 + 1) * max(0, y1 - y0 + 1)

    shared = area(*np.maximum(a, b)[:2], *np.minimum(a, b)[2:])
    return shared / (area(*a) + area(*b) - shared)


def plain_loop(predictions, truth, label, iou):
    """The challenge's procedure, one detection at a time: the all-point and the 11-point AP."""
    taken, verdicts = set(), []
    for row in sorted(np.flatnonzero(predictions.labels == label), key=lambda row: -predictions.scores[row]):
        candidates = np.flatnonzero((truth.labels == label) & (truth.images == predictions.images[row]))
        overlaps = {other: overlap(predictions.boxes[row], truth.boxes[other]) for other in candidates}
        best = max(overlaps, key=overlaps.get, default=None)
        if best is None or overlaps[best] < iou:
            verdicts.append(False)
        elif not truth.difficult[best]:
            verdicts.append(best not in taken)
            taken.add(best)
    objects = int(((truth.labels == label) & ~truth.difficult).sum())
    curve = [(Fraction(int(hits), objects), hits / rank) for rank, hits in enumerate(np.cumsum(verdicts), 1)]

    def mean_precision(recalls):
        return np.mean([max((p for recall, p in curve if recall >= level), default=0) for level in recalls])

    return [
        mean_precision([Fraction(hits, objects) for hits in range(1, objects + 1)]),
        mean_precision([Fraction(tenths, 10) for tenths in range(11)]),
    ]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("iou", [0.3, 0.5])
def test_equals_a_plain_loop_on_crowded_boxes_with_tied_scores(seed, iou, monkeypatch):
    monkeypatch.setattr(spatial, "_MAX_BLOCK_PAIRS", 100)  # so that images are worked through in pieces
    random = np.random.default_rng(seed)

    def rows(count):
        corners = random.integers(0, 10, (count, 2))
        boxes = np.c_[corners, corners + random.integers(5, 12, (count, 2))].astype(float)
        return {"images": random.integers(4, size=count), "labels": random.integers(2, size=count), "boxes": boxes}

    truth = Truth(**rows(40), crowd=np.zeros(40, bool), difficult=random.random(40) < 0.2)
    predictions = Predictions(**rows(90), scores=random.integers(10, size=90) / 10)
    expected = np.array([plain_loop(predictions, truth, label, iou) for label in range(2)])
    for eleven_point, by_class in zip((False, True), expected.T, strict=True):
        scores = voc_scores(predictions, truth, ["a", "b", "absent"], iou=iou, eleven_point=eleven_point)
        assert [own["VOC_AP"] for own in scores["per_class"].values()] == pytest.approx([*by_class, None])
        assert 0 < scores["VOC_AP"] == pytest.approx(by_class.mean())
