"""The sparse matcher, which scores images with many objects, against pycocotools."""

import numpy as np
import pytest
from pytest import approx

from jaxdet.metrics.spatial import iterate_overlap_blocks
from tests.evaluation.cases import detection, labels_file, reference, run_command, twelve


def create_dense_files(seed, object_count=150):
    """Two images of overlapping boxes on a coarse grid, so that overlaps, scores and size boundaries tie."""
    random = np.random.default_rng(seed)
    objects, results = [], []
    for image in (2, 1):
        sizes = random.choice([16, 32, 48, 96, 104], (object_count, 1)).repeat(2, axis=1)
        for box in np.hstack([8 * random.integers(0, 20, (object_count, 2)), sizes]):
            category = 1 + int(random.random() < 0.15)
            objects.append((image, category, box.tolist(), {"iscrowd": int(random.random() < 0.02)}))
            for offset in 4 * random.integers(-1, 2, (random.integers(3), 4)):
                results.append(detection(image, category, (box + offset).tolist(), int(random.integers(1, 9)) / 10))
    return labels_file(objects, images=(2, 1)), results


@pytest.fixture
def sparse(monkeypatch):
    monkeypatch.setattr("jaxdet.metrics.coco.MAX_PAIRS", -1)
    monkeypatch.setattr("jaxdet.metrics.spatial._MAX_BLOCK_PAIRS", 64)


@pytest.mark.parametrize("seed", range(2))
def test_sparse_scores_equal_pycocotools_at_its_limit(sparse, tmp_path, seed):
    labels, results = create_dense_files(seed)
    metrics = run_command(tmp_path, labels, results, "--coco_limit=100")
    assert twelve(metrics) == approx(reference(labels, results).scores, abs=1e-12)


@pytest.mark.parametrize(("flags", "limit"), [((), 10_000), (("--coco_limit=30",), 30)])
def test_sparse_scores_equal_pycocotools_at_other_limits_and_overlaps(sparse, tmp_path, flags, limit):
    labels, results = create_dense_files(2)
    metrics = run_command(tmp_path, labels, results, "--iou=0.3", *flags)
    thresholds = np.append(np.linspace(0.5, 0.95, 10), 0.3)
    limits = sorted([1, 100, limit])
    arrays = reference(labels, results, maxDets=limits, iouThrs=thresholds).eval
    precision, recall = (arrays[name][..., limits.index(limit)] for name in ("precision", "recall"))
    expected = {
        "AP": precision[:10, :, :, 0].mean(),
        "APm": precision[:10, :, :, 2].mean(),
        "AP30": precision[10, :, :, 0].mean(),
        "ARs": recall[:10, :, 1].mean(),
        "AR100": arrays["recall"][:10, :, 0, limits.index(100)].mean(),
    }
    assert {name: metrics[name] for name in expected} == approx(expected, abs=1e-12)


def test_sparse_scores_without_detections_or_objects(sparse, tmp_path):
    assert run_command(tmp_path, labels_file([(1, 1, [0, 0, 9, 9])]), [])["AP"] == 0
    assert run_command(tmp_path, labels_file([]), [detection(1, 1, [0, 0, 9, 9])])["AP"] is None


def test_image_with_20_000_objects_is_scored(tmp_path):
    boxes = [[index % 200 * 3, index // 200 * 4, 2, 3] for index in range(20_000)]
    labels = labels_file([(1, 1, box) for box in boxes], size=(400, 600))
    metrics = run_command(tmp_path, labels, [detection(1, 1, box) for box in boxes])
    assert (metrics["AP"], metrics["AR100"]) == approx((1, 100 / 20_000))


def test_report_draws_a_limited_number_of_boxes_and_counts_the_rest(tmp_path):
    run_command(tmp_path, labels_file([(1, 1, [index, 0, 1, 1]) for index in range(620)]), [])
    report = (tmp_path / "out/report.html").read_text()
    assert report.count('class="mark miss"') == 500 and "620 missed, 0 false; 120 boxes not drawn" in report


def test_too_many_overlapping_pairs_are_rejected(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("jaxdet.metrics.outcomes.MAX_IMAGE_OVERLAPS", 8)
    assert run_command(tmp_path, labels_file([(1, 1, [0, 0, 9, 9])] * 3), [detection(1, 1, [0, 0, 9, 9])] * 3) is None
    assert "3 objects and 3 detections has too many" in capsys.readouterr().err


def test_blocks_hold_each_intersecting_pair_once_and_few_others():
    random = np.random.default_rng(0)
    corners, sizes = random.uniform(0, 2000, (2, 2000, 2)), random.uniform(1, 40, (2, 2000, 2))
    first, second = np.concatenate([corners, corners + sizes], axis=-1)
    counts = np.zeros((2000, 2000), np.int8)
    for rows, columns in iterate_overlap_blocks(first, second):
        counts[np.ix_(rows, columns)] += 1
    intersects = ((first[:, None, :2] < second[:, 2:]) & (first[:, None, 2:] > second[:, :2])).all(axis=-1)
    assert (counts[intersects] == 1).all() and counts.mean() < 0.05
