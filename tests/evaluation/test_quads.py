"""ICDAR's scores through `evaluate`, for a model and for a file, and through training."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import jaxdet
from jaxdet.cli import main
from jaxdet.evaluation import evaluate, evaluate_detections
from jaxdet.inference import Predictor
from tests.data.exports import write
from tests.evaluation.test_report import parse
from tests.exporting import cells
from tests.training import tiny


def diamond(column):
    return (cells.CELL * (cells.DIAMOND + np.array([column, 1]))).ravel().tolist()


@pytest.fixture
def data(tmp_path):
    """Words in cells 0 and 2, and an ignored one in 4. The model scores cells 0, 4, 2 and 6 as 1, 0.9, 0.7 and 0.6."""
    pixels = np.zeros((32, 64, 3), np.uint8)
    for column, level in ((0, 255), (4, 230), (2, 179), (6, 153)):
        pixels[8:16, 8 * column : 8 * column + 8, 0] = level
    rows = [",".join(map(str, [*diamond(column), word])) for column, word in ((0, "a"), (2, "b"), (4, "###"))]
    write(tmp_path / "data" / "gt_img_7.txt", "\n".join(rows))
    Image.fromarray(pixels).save(tmp_path / "data" / "img_7.png")
    return tmp_path / "data"


def three(metrics):
    return [metrics[key] for key in ("precision", "recall", "F")]


@pytest.mark.slow
def test_a_model_counts_from_its_own_threshold_and_a_file_counts_whole(data, tmp_path, capsys):
    model = cells.detector(cells.Outlined(num_classes=3)).model
    detector = Predictor(replace(model, class_names=("other", "text"), threshold=0.8))
    metrics = evaluate(detector, data, output=tmp_path / "out")
    assert three(metrics) == [1, 0.5, 2 / 3] and metrics["best_F1"]["F1"] == 1
    assert metrics["protocol"] == {"metric": "icdar", "iou": 0.5, "threshold": 0.8}
    assert "precision 1.000  recall 0.500  F 0.667  (at threshold 0.800)" in capsys.readouterr().out
    assert three(evaluate(detector, data, threshold=0.65)) == [1, 1, 1]

    page = parse((tmp_path / "out" / "report.html").read_text())
    marks = {mark.get("class"): mark.get("points") for mark in page.iterfind(".//polygon[title]")}
    assert marks.keys() == {"mark hit", "mark miss", "mark ignored"}
    assert marks["mark miss"] == "200,80 240,120 200,160 160,120"
    assert "F is best at 0.651" in "".join(page.itertext())

    file = tmp_path / "out" / "detections.json"
    first = json.loads(file.read_text())[0]
    assert (first["image_id"], first["quad"], first["keypoints"]) == (7, diamond(0), [4, 12, 1, 8, 16, 1])
    assert three(evaluate_detections(file, data)) == [2 / 3, 1, 0.8]
    assert three(evaluate_detections(file, data, threshold=0.8)) == three(metrics)


def run(data, records, *flags):
    write(data.parent / "found.json", json.dumps([{"image_id": 7, "category_id": 1, "score": 1} | r for r in records]))
    paths = f"--detections={data.parent}/found.json", f"--data={data}", f"--output={data.parent}/out"
    return None if main(["evaluate", *paths, *flags]) else json.loads((data.parent / "out/metrics.json").read_text())


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([{"quad": diamond(0)}], [1, 0.5, 2 / 3]),
        ([{"segmentation": [diamond(0)]}], [1, 0.5, 2 / 3]),
        ([{"bbox": [0, 8, 8, 8]}, {"bbox": [17, 9, 6, 6]}], [0.5, 0.5, 0.5]),  # a diamond is just half of its box
        ([], [None, 0, 0]),
    ],
)
def test_a_file_gives_quadrilaterals_polygons_or_boxes(data, records, expected):
    assert three(run(data, records)) == expected


@pytest.mark.parametrize(
    ("other", "message"), [({"quad": [1, 2]}, "not eight numbers"), ({}, "not eight"), ({"quad": [np.nan] * 8}, "NaN")]
)
def test_a_bad_quadrilateral_is_named(data, other, message, capsys):
    assert run(data, [{"quad": diamond(0)}, other]) is None
    assert "detection [1], in image 7: quad" in (error := capsys.readouterr().err) and message in error


def test_a_threshold_with_no_use_is_reported(data, capsys):
    assert "F" not in run(data, [{"quad": diamond(0)}], "--metric=coco", "--threshold=0.5")
    assert "--threshold has no effect" in capsys.readouterr().err


@pytest.mark.full
def test_one_folder_is_fitted_and_scored_by_f(tmp_path):
    overrides = {"train.metric": "F", "train.validate_on": "train"}
    run = jaxdet.train(tiny.get_config(), data=tiny.DATA["train"], workdir=tmp_path, overrides=overrides)
    assert run.metrics["counts"]["images"] == 24 and not (tmp_path / "split.json").exists()
    assert run.metrics["F"] == run.metrics["best_F1"]["F1"] > 0.5
    assert three(evaluate(run.detector, tiny.DATA["train"], metric="icdar")) == three(run.metrics)
    assert "the scores are on the training images" in (tmp_path / "model" / "README.md").read_text()
