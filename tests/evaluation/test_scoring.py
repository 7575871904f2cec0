"""`evaluate --detections` against pycocotools, published scores and cases worked out on paper."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from pytest import approx

from jaxdet.evaluation import evaluate_detections
from tests.evaluation.cases import KEYS, detection, labels_file, random_files, reference, run_command, triangle, twelve

BOX, ELSEWHERE = [10, 10, 50, 50], [150, 150, 50, 50]


@pytest.mark.parametrize("seed", range(4))
def test_box_scores_equal_pycocotools_overall_and_by_class(tmp_path, monkeypatch, seed):
    if seed % 2:
        monkeypatch.setattr("jaxdet.metrics.coco.MAX_PAIRS", 50)  # so that the sparse matcher runs
    labels, results = random_files(seed)
    metrics = run_command(tmp_path, labels, results)
    assert all(0 < value < 1 for value in twelve(metrics).values())
    assert twelve(metrics) == approx(reference(labels, results).scores, abs=1e-12)
    for category in labels["categories"]:
        expected = reference(labels, results, catIds=[category["id"]]).scores
        assert metrics["per_class"][category["name"]] == approx(expected, abs=1e-12)


@pytest.mark.parametrize("max_pairs", [0, 10**6], ids=["sparse", "hotcoco"])
@pytest.mark.parametrize("with_boxes", [True, False])
def test_mask_scores_equal_pycocotools(tmp_path, monkeypatch, with_boxes, max_pairs):
    monkeypatch.setattr("jaxdet.metrics.coco.MAX_PAIRS", max_pairs)
    labels, results = random_files(5, masks=True)
    results = [{key: value for key, value in record.items() if with_boxes or key != "bbox"} for record in results]
    metrics = run_command(tmp_path, labels, results)
    assert twelve(metrics, "mask_") == approx(reference(labels, results, "segm").scores, abs=1e-12)
    assert twelve(metrics) == approx(reference(labels, results).scores, abs=1e-12)
    assert twelve(metrics["per_class"]["owl"], "mask_") == approx(reference(labels, results, "segm", catIds=[7]).scores)
    assert 0 < metrics["mask_AP"] < metrics["AP"]


def test_objects_without_masks_are_left_out_of_the_mask_scores(tmp_path):
    results = [detection(1, 1, box) | {"segmentation": triangle(box)} for box in (ELSEWHERE, BOX)]
    some = run_command(
        tmp_path, labels_file([(1, 1, BOX, {"segmentation": triangle(BOX)}), (1, 1, ELSEWHERE)]), results
    )
    assert some["mask_AP"] == 1 and "1 object(s) have no mask" in some["notes"][0]
    none = run_command(tmp_path, labels_file([(1, 1, BOX)]), results)
    assert "mask_AP" not in none and "only the boxes" in none["notes"][0]


def test_iou_adds_the_ap_at_that_overlap(tmp_path):
    labels, results = random_files(0)
    metrics = run_command(tmp_path, labels, results, "--iou=0.3")
    assert metrics["AP30"] == approx(reference(labels, results, iouThrs=np.array([0.3])).scores["AP"])
    assert twelve(metrics) == approx(reference(labels, results).scores)


@pytest.mark.parametrize("seed", range(3))
def test_best_f1_is_the_best_of_pycocotools_matches_at_every_threshold(tmp_path, seed):
    labels, results = random_files(seed)
    objects = sum(not record["iscrowd"] for record in labels["annotations"])

    def counts(threshold):
        images = reference(labels, [record for record in results if record["score"] >= threshold]).evalImgs
        images = [image for image in images if image and image["aRng"] == [0, 1e10]]
        found = [match > 0 for image in images for match in image["dtMatches"][0][~image["dtIgnore"][0]]]
        hits = sum(found)
        return {"F1": 2 * hits / (len(found) + objects), "misses": objects - hits, "false_alarms": len(found) - hits}

    best = run_command(tmp_path, labels, results)["best_F1"]
    assert best["F1"] == approx(max(counts(tenths / 10)["F1"] for tenths in range(1, 10)))
    assert counts(best["threshold"]) == approx({key: best[key] for key in ("F1", "misses", "false_alarms")})


@pytest.mark.parametrize("spell", [str, "img{}".format, lambda id_: id_ + 20_250_101_000_000])
def test_the_spelling_of_ids_does_not_change_the_scores(tmp_path, spell):
    labels, results = random_files(1)
    clean = reference(labels, results).scores
    for image in labels["images"]:
        image["id"] = spell(image["id"])
    for record in labels["annotations"] + results:
        record.update(image_id=spell(record["image_id"]), id=0)
    assert twelve(run_command(tmp_path, labels, results)) == approx(clean)


def test_no_detections_score_zero(tmp_path):
    metrics = run_command(tmp_path, labels_file([(1, 1, BOX)]), [], "--metric=voc")
    assert (metrics["AP"], metrics["VOC_AP"], metrics["APs"], metrics["best_F1"]["misses"]) == (0, 0, None, 1)


def test_no_objects_score_null_and_count_the_false_alarms(tmp_path, capsys):
    results = [detection(1, 1, BOX, 0.9), detection(1, 2, BOX, 0.1)]
    metrics = run_command(tmp_path, labels_file([]), results, "--metric=voc")
    assert {metrics[key] for key in [*KEYS, "VOC_AP"]} == {None}
    assert metrics["best_F1"]["false_alarms"] == 2 and "false alarms 2" in capsys.readouterr().out


@pytest.mark.parametrize("metric", ["coco", "voc", "voc07"])
@pytest.mark.parametrize("flag", ["iscrowd", "difficult"])
@pytest.mark.parametrize("times_found", [0, 2])
def test_crowds_and_difficult_objects_are_neither_hits_nor_misses(tmp_path, metric, flag, times_found):
    labels = labels_file([(1, 1, BOX), (1, 1, ELSEWHERE, {flag: 1})])
    results = [detection(1, 1, ELSEWHERE, 0.9)] * times_found + [detection(1, 1, BOX, 0.5)]
    metrics = run_command(tmp_path, labels, results, f"--metric={metric}")
    assert metrics["AP"] == metrics.get("VOC_AP", 1) == metrics["best_F1"]["F1"] == metrics["best_F1"]["hits"] == 1


def test_boxes_past_the_edge_and_empty_boxes_are_scored_as_written(tmp_path):
    labels = labels_file([(1, 1, [280, 200, 200, 200]), (1, 1, [5, 5, 0, 0])])
    results = [detection(1, 1, [280, 200, 40, 40], 0.9), detection(1, 1, [280, 200, 200, 200], 0.5)]
    assert twelve(run_command(tmp_path, labels, results)) == approx(reference(labels, results).scores)


def test_1500_objects_in_one_image_are_all_scored_and_a_limit_is_reported(tmp_path, capsys):
    boxes = [[6 * (place % 50), 6 * (place // 50), 5, 5] for place in range(1500)]
    labels, results = labels_file([(1, 1, box) for box in boxes]), [detection(1, 1, box) for box in boxes]
    metrics = run_command(tmp_path, labels, results, "--metric=voc")
    assert (metrics["AP"], metrics["VOC_AP"], metrics["best_F1"]["hits"]) == (1, 1, 1500)
    assert metrics["AR100"] == approx(100 / 1500) and "1,500 objects of one class" in capsys.readouterr().err

    limited = run_command(tmp_path, labels, results, "--coco_limit=100")
    assert limited["AP"] == approx(7 / 101)  # recall reaches 0.067, so 7 of the 101 points have precision 1
    assert "left out 1,400 detections in 1 image" in capsys.readouterr().err


def test_cocos_limit_holds_on_ordinary_images_and_says_what_it_left_out(tmp_path):
    labels, results = labels_file([(1, 1, BOX)]), [detection(1, 1, ELSEWHERE)] * 100 + [detection(1, 1, BOX, 0.1)]
    metrics = run_command(tmp_path, labels, results)
    assert metrics["AP"] == reference(labels, results).scores["AP"] == 0
    assert "left out 1 detections" in metrics["notes"][0]
    assert run_command(tmp_path, labels, results, "--coco_limit=200")["AP"] == approx(1 / 101)


def test_classes_can_be_chosen_and_merged(tmp_path):
    labels, results = random_files(2)
    chosen = run_command(tmp_path, labels, results, "--classes=owl,cat")
    assert twelve(chosen) == approx(reference(labels, results, catIds=[7, 90]).scores)
    merged = run_command(tmp_path, labels, results, "--rename=cat=pet,dog=pet")
    for record in labels["annotations"] + results:
        record["category_id"] %= 90
    assert twelve(merged) == approx(reference(labels, results).scores)
    assert set(merged["per_class"]) == {"pet", "owl", "unused"}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--iou=50", "iou is 50"),
        ("--iou=nan", "iou is nan"),
        ("--coco_limit=0", "coco_limit is 0"),
        ("--model=run", "either --model or --detections"),
        ("--config.image_size=64", "no effect with --detections"),
        ("--detections=absent.json", "absent.json"),
    ],
)
def test_wrong_flags_are_named(tmp_path, capsys, flag, message):
    assert run_command(tmp_path, labels_file([(1, 1, BOX)]), [], flag) is None
    assert message in capsys.readouterr().err


def test_scoring_a_file_loads_no_framework_and_leaves_only_scores_and_a_report(tmp_path):
    run_command(tmp_path, *random_files(0))
    code = (
        "import sys; from jaxdet.cli import main\n"
        "assert not main(['evaluate', '--detections=results.json', '--data=labels.json', '--output=.'])\n"
        "assert not {'tensorflow', 'flax', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    files = {path.name for path in tmp_path.glob("[!.]*")}
    assert files == {"labels.json", "results.json", "out", "metrics.json", "report.html"}


@pytest.mark.real_data
@pytest.mark.parametrize(("kind", "prefix"), [("bbox", ""), ("segm", "mask_")])
def test_the_published_cocoapi_scores(shared_data, kind, prefix):
    folder = shared_data / "scoring" / "cocoapi"
    section = (folder / "val2014_fake_eval_res.txt").read_text().split(f"type={kind}")[1]
    published = [float(number) for number in re.findall(r"\] = (\S+)", section)[:12]]
    metrics = evaluate_detections(
        folder / f"instances_val2014_fake{kind}100_results.json", folder / "instances_val2014_100.json"
    )
    assert [round(metrics[prefix + key], 3) for key in KEYS] == published


@pytest.mark.real_data
@pytest.mark.parametrize(("metric", "published"), [("voc", 0.2457), ("voc07", 0.2684)])
def test_the_published_voc_toy_scores(shared_data, tmp_path, metric, published):
    def rows(kind):
        for file in sorted((shared_data / "scoring" / "voc_toy" / kind).glob("*.txt")):
            for line in filter(str.strip, file.read_text().splitlines()):
                yield file.stem, [float(number) for number in line.split()[1:]]

    objects = [(image, 1, box) for image, box in rows("groundtruths")]
    results = [detection(image, 1, box, score) for image, (score, *box) in rows("detections")]
    labels = labels_file(objects, images=sorted({image for image, *_ in objects}), categories={1: "person"})
    assert round(run_command(tmp_path, labels, results, f"--metric={metric}", "--iou=0.3")["VOC_AP"], 4) == published


@pytest.mark.real_data
def test_a_real_detectors_scores_equal_pycocotools(shared_data):
    files = shared_data / "reference/detr_r50_coco_val.json", shared_data / "coco/annotations/instances_val2017.json"
    results, labels = (json.loads(file.read_text()) for file in files)
    assert twelve(evaluate_detections(*files)) == approx(reference(labels, results).scores, abs=1e-12)
