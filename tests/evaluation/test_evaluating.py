"""Evaluating a model: joining classes, sharing out images, and the files that it leaves."""

import itertools
import json
import pickle

import numpy as np
import pytest
from PIL import Image
from pytest import approx

import jaxdet
from jaxdet import UserError
from jaxdet.cli import main
from jaxdet.config import load_config
from jaxdet.data import read_image
from jaxdet.data.memory import table_from_examples
from jaxdet.evaluation import Results, detect_table, evaluate, score, threshold_in
from tests.evaluation.cases import HEIGHT, WIDTH, Replay, labels_file, reference, twelve

PIXELS = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
A, B, C = [10, 10, 60, 60], [100, 100, 150, 150], [200, 10, 250, 60]


def example(boxes, labels):
    return {"image": PIXELS, "boxes": boxes, "labels": labels}


def save(folder, labels, pictures=None):
    folder.mkdir(exist_ok=True)
    for place, image in enumerate(labels["images"]):
        Image.fromarray(pictures[place] if pictures else PIXELS).save(folder / image["file_name"])
    (folder / "labels.json").write_text(json.dumps(labels))
    return folder / "labels.json"


def test_shared_classes_are_scored_by_name_and_the_rest_listed(capsys):
    model = Replay(["zebra", "dog", "cat"], [([A, B, C], [2, 1, 0], [0.9, 0.8, 0.7])])
    metrics = evaluate(model, [example([A, B, C], ["cat", "dog", "owl"])])
    assert {name: own["AP"] for name, own in metrics["per_class"].items()} == {"cat": 1, "dog": 1, "owl": None}
    assert metrics["AP"] == metrics["best_F1"]["F1"] == 1
    warnings = capsys.readouterr().err
    assert "only the data has them: 'owl'" in warnings and "only the model has them: 'zebra'" in warnings


def test_no_shared_class_is_an_error():
    with pytest.raises(UserError, match=r"share no class name.*'Cat'.*'cat'.*--rename"):
        evaluate(Replay(["Cat"], []), [example([A], ["cat"])])


def test_a_diverged_model_is_an_error():
    with pytest.raises(UserError, match="NaN or infinity for all_0"):
        evaluate(Replay(["cat"], [([[0, 0, np.nan, 9]], [0], [0.9])]), [example([A], ["cat"])])


def test_val_is_the_split_that_training_made():
    examples = [{"image": PIXELS + shade, "boxes": [box], "labels": ["cat"]} for shade, box in enumerate([A, B, C])]
    held_out = tuple(table_from_examples(examples[1:2], split="val").digests())
    for data, split, images, expected in [
        (examples, None, 1, 1),
        (examples, "all", 3, 1 / 3),
        (examples[2:], None, 1, 0),
    ]:
        model = Replay(["cat"], [([B], [0], [0.9])] * images)
        model.model.held_out = held_out
        assert evaluate(model, data, split=split)["AR100"] == approx(expected)


def test_a_limit_that_only_cuts_surplus_detections_is_not_reported():
    model = Replay(["cat"], [([A, B, C], [0] * 3, [0.9, 0.1, 0.1])], overflow=[0])
    assert evaluate(model, [example([A], ["cat"])])["notes"] == []


def test_the_models_limit_on_detections_is_reported():
    model = Replay(["cat"], [([A], [0], [0.9])] * 2, overflow=[1])
    [note] = evaluate(model, [example([A], ["cat"]), example([A, B, C], ["cat"] * 3)])["notes"]
    assert "1 of 2 images" in note and "all_1, has 3 objects" in note and "max_detections" in note


@pytest.mark.parametrize("shares", [[[4, 2, 0], [3, 1]], [[3], [], [0, 1], [4], [2]]])
def test_scores_do_not_depend_on_how_hosts_share_the_images(shares):
    table = table_from_examples([example([A], ["cat"])] * 5, split="val")
    answers = [([box], [0], [0.5]) for box in (B, A, B, A, A)]  # tied, so that their order matters
    whole = detect_table(Replay(["cat"], answers), table)
    parts = [detect_table(Replay(["cat"], [answers[row] for row in rows]), table, rows=rows) for rows in shares]
    joined = Results.concatenate(pickle.loads(pickle.dumps(parts)))
    assert score(joined, table, metric="voc") == score(whole, table, metric="voc")
    assert score(joined, table, metric="voc")["VOC_AP"] == approx(3 / 5 * 3 / 5)


def test_best_threshold_lies_between_the_last_hit_worth_keeping_and_the_next_detection():
    table = table_from_examples([example([A, B], ["cat"] * 2)], split="val")
    results = detect_table(Replay(["cat"], [([A, C, B, C], [0] * 4, [0.9, 0.7, 0.4, 0.2])]), table)
    assert threshold_in(score(results, table)["best_F1"]) == approx(0.3)
    assert threshold_in(score(detect_table(Replay(["cat"], [([C], [0], [0.9])]), table), table)["best_F1"]) == 0.5


def test_detections_carry_the_files_own_ids(tmp_path):
    ids = ["front", 20_250_101_000_000]
    labels = labels_file([(ids[0], 0, [10, 10, 50, 50])], images=ids, categories={40: "cat", 0: "dog"})
    model = Replay(["cat", "dog"], [([A], [1], [0.5]), ([B], [0], [0.25])])
    evaluate(model, save(tmp_path / "data", labels), output=tmp_path / "out")
    assert json.loads((tmp_path / "out" / "detections.json").read_text()) == [
        {"image_id": ids[0], "category_id": 0, "bbox": [10, 10, 50, 50], "score": 0.5},
        {"image_id": ids[1], "category_id": 40, "bbox": [100, 100, 50, 50], "score": 0.25},
    ]


def test_a_split_with_no_labels_gets_the_detections_alone(tmp_path):
    labels = labels_file([])
    del labels["annotations"]
    model, data = Replay(["cat"], [([A], [0], [0.5])]), save(tmp_path / "data", labels)
    assert evaluate(model, data, output=tmp_path / "out") == {}
    assert [path.name for path in (tmp_path / "out").glob("[!.]*")] == ["detections.json"]
    with pytest.raises(UserError, match="no labels to score"):
        evaluate(model, data)


def check_command_against_pycocotools(folder, config, pictures):
    from jaxdet.data.resize import ResizeRule
    from jaxdet.inference import Model, Predictor, save_model
    from jaxdet.weights.initial import initial_variables

    module, names = jaxdet.build(config, num_classes=2), ("cat", "dog")
    model = Model(module, initial_variables(module, config, class_names=names), ResizeRule.from_config(config), names)
    save_model(model, folder / "model")

    # Random weights find nothing real, so the labels are some of the model's own boxes, moved a little.
    random, ids = np.random.default_rng(0), range(1, len(pictures) + 1)
    objects = [
        (image, int(label) + 1, [x0 + random.uniform(0, 0.2) * (x1 - x0), y0, x1 - x0, y1 - y0])
        for image, found in zip(ids, Predictor(model)(pictures, threshold=0), strict=True)
        for (x0, y0, x1, y1), label in zip(found.boxes[::2].tolist(), found.labels[::2], strict=True)
    ]
    labels = labels_file(objects, images=ids, size=pictures[0].shape)
    data, out = save(folder / "data", labels, pictures), folder / "out"

    assert main(["evaluate", f"--model={folder}/model", f"--data={data}", f"--output={out}"]) == 0
    metrics, results = (json.loads((out / name).read_text()) for name in ("metrics.json", "detections.json"))
    assert [record["image_id"] for record in results] == np.repeat(ids, module.max_detections).tolist()
    assert 0.05 < metrics["AP"] < 0.9 and f"{len(ids)} of {len(ids)} images" in metrics["notes"][0]
    assert twelve(metrics) == approx(reference(labels, results).scores, abs=1e-12)
    assert len(list((out / "pictures").glob("*.jpg"))) == len(ids) and (out / "report.html").exists()


@pytest.mark.slow
def test_the_command_scores_a_saved_model_as_pycocotools_scores_its_detections(tmp_path):
    small = {"image_size": 64, "model.score_threshold": 0.0, "model.max_detections": 20, "model.head_depth": 1}
    pictures = list(np.random.default_rng(0).integers(256, size=(5, 96, 96, 3), dtype=np.uint8))
    check_command_against_pycocotools(tmp_path, load_config("retinanet", small, shapes=True), pictures)


@pytest.mark.full
def test_the_same_holds_for_the_full_recipe_on_photos(tmp_path, shared_data):
    photos = map(read_image, sorted((shared_data / "coco" / "val2017").glob("*.jpg")))
    pictures = list(itertools.islice((photo for photo in photos if photo.shape == (480, 640, 3)), 3))
    config = load_config("retinanet", {"backbone_weights": "", "model.score_threshold": 0.0})
    check_command_against_pycocotools(tmp_path, config, pictures)
