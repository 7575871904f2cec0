"""Results files as people save them: the same scores, or a message that names the fault."""

import json

import pytest

from tests.evaluation.cases import HEIGHT, WIDTH, detection, labels_file, random_files, run_command, triangle

BOX = [10, 10, 50, 50]
NAN = float("nan")


def as_text(record):
    return {key: [*map(str, value)] if key == "bbox" else str(value) for key, value in record.items()}


def as_floats(record):
    return record | {key: float(record[key]) for key in ("image_id", "category_id")}


@pytest.mark.parametrize(
    "save",
    [
        lambda results: json.dumps(results, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda results: [as_text(record) for record in results],
        lambda results: [as_floats(record) for record in results],
        lambda results: [record | {"id": 0, "area": NAN, "segmentation": []} for record in results],
    ],
    ids=["byte-order mark", "numbers as text", "ids as floats", "other fields"],
)
def test_other_spellings_score_the_same(tmp_path, save):
    labels, results = random_files(0)
    assert run_command(tmp_path, labels, save(results)) == run_command(tmp_path, labels, results) is not None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bbox": [1, NAN, 2, 3]}, "detection [1], in image 1: bbox (1.0, nan, 2.0, 3.0) holds NaN"),
        ({"score": float("inf")}, "detection [1], in image 1: score inf is NaN or infinite"),
        ({"image_id": 77}, "detection [1], in image 77: image_id 77 is not in the labels"),
        ({"category_id": 0}, "category_id 0 is not in the labels, whose ids are 1, 2"),
        ({"bbox": [60, 60, -50, 5]}, "has a negative size"),
        ({"bbox": [1, 2, 3]}, "$[1].bbox"),
        ({"bbox": [1, 2, 3, None]}, "$[1].bbox[3]"),
        ({"bbox": None}, "detection [1], in image 1: bbox is missing"),
        ({"score": "high"}, "$[1].score"),
        ({"segmentation": triangle(BOX)}, "detection [0], in image 1: has no segmentation"),
    ],
)
def test_a_faulty_detection_is_named(tmp_path, capsys, change, message):
    assert (
        run_command(tmp_path, labels_file([(1, 1, BOX)]), [detection(1, 1, BOX), detection(1, 1, BOX) | change]) is None
    )
    error = capsys.readouterr().err
    assert "results.json" in error and message in error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not valid JSON"),
        (b'[{"image_id": 1, "categ', "not valid JSON"),
        (b"[" * 100_000, "results.json"),
        (b'{"annotations": []}', "results are a list of"),
        (b'[{"image": "a.jpg", "boxes": []}]', "`category_id`"),
        ("[]".encode("utf-16"), "not UTF-8"),
    ],
    ids=["empty", "truncated", "nested", "labels", "predictions", "utf-16"],
)
def test_a_file_that_is_not_results_is_refused(tmp_path, capsys, content, message):
    assert run_command(tmp_path, labels_file([(1, 1, BOX)]), content) is None
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ({"size": [WIDTH, HEIGHT], "counts": [0, HEIGHT * WIDTH]}, "the mask's size is [320, 240]"),
        ({"size": [HEIGHT, WIDTH], "counts": "not run lengths"}, "cannot be read"),
        ({"size": [HEIGHT, WIDTH], "counts": [5, 10**9]}, "cannot be read"),
        ({"size": [HEIGHT, WIDTH], "counts": [5, -5]}, "cannot be read"),
        ([[0, 0, NAN, 9, 9, 9]], "NaN"),
        ([[0, 0, 1e12, 9, 9, 9]], "1,000,000 pixels"),
    ],
)
def test_a_faulty_mask_is_named(tmp_path, capsys, mask, message):
    labels = labels_file([(1, 1, BOX, {"segmentation": triangle(BOX)})])
    assert run_command(tmp_path, labels, [detection(1, 1, BOX) | {"segmentation": mask}]) is None
    error = capsys.readouterr().err
    assert "detection [0]" in error and message in error


def score_named_detections(tmp_path, image_names, records):
    """Scores one detection for each record. Image `i` has the id `i + 1`, and an object at `x = 20 * i`."""
    ids = range(1, len(image_names) + 1)
    labels = labels_file([(id_, 1, [20 * (id_ - 1), 0, 10, 10]) for id_ in ids], images=ids)
    for image, name in zip(labels["images"], image_names, strict=True):
        image["file_name"] = name
    results = [
        {"category_id": 1, "score": 0.9, "bbox": [20 * index, 0, 10, 10]} | record
        for index, record in enumerate(records)
    ]
    return run_command(tmp_path, labels, results)


@pytest.mark.parametrize(
    ("image_names", "result_names"),
    [
        (["a.jpg", "b.jpg"], ["a.jpg", "b.jpg"]),
        (["a.jpg", "b.jpg"], ["/data/val/a.jpg", "C:\\val\\B.JPG"]),
        (["val/a.jpg", "val/b.jpg"], ["a.jpg", "./b.jpg"]),
        (["a.jpg", "cam/a.jpg"], ["/data/a.jpg", "/data/cam/a.jpg"]),
        (["cam1/1.jpg", "cam2/1.jpg"], ["x/cam1/1.jpg", "x/cam2/1.jpg"]),
        (["a.jpg", "A.jpg"], ["a.jpg", "A.jpg"]),
        (["a.jpg", "a.png"], ["x/a.jpg", "x/a.png"]),
        (["a.1.jpg", "a.2.jpg"], ["a.1", "a.2.png"]),
    ],
)
@pytest.mark.parametrize("ids", [(2, 1), (None, None), (70, "b")])
def test_file_names_decide_the_image_whatever_the_ids(tmp_path, image_names, result_names, ids):
    records = [{"file_name": name, "image_id": id_} for name, id_ in zip(result_names, ids, strict=True)]
    assert score_named_detections(tmp_path, image_names, records)["AP"] == 1


@pytest.mark.parametrize("image_names", [["here/a.jpg", "here/b.jpg"], ["", ""]], ids=["other directory", "no names"])
def test_ids_decide_where_file_names_cannot(tmp_path, image_names):
    records = [{"file_name": "there/a.jpg", "image_id": 1}, {"file_name": "there/b.jpg", "image_id": 2}]
    assert score_named_detections(tmp_path, image_names, records)["AP"] == 1


@pytest.mark.parametrize(
    ("image_names", "records", "message"),
    [
        (["a.jpg"], [{"file_name": "b.jpg", "image_id": 1}], "file_name 'b.jpg' is not in the labels"),
        (["cam1/1.jpg"], [{"file_name": "cam2/1.jpg"}], "file_name 'cam2/1.jpg' is not in the labels"),
        (["x/a.jpg", "y/a.jpg"], [{"file_name": "a.jpg"}], "fits several images, x/a.jpg, y/a.jpg"),
        (["a.jpg"], [{"file_name": "x/a.jpg"}, {"file_name": "y/a.jpg"}], "both fit the image a.jpg"),
        (["a.jpg", "b.jpg"], [{"file_name": "a.jpg", "image_id": 2}, {"image_id": 1}], "file_name is missing"),
        (["a.jpg"], [{}], "image_id is missing"),
        (["2.jpg", "003.jpg", "1.jpg"], [{"image_id": id_} for id_ in (2, 3, 1)], "stem of the file name"),
    ],
)
def test_detection_without_one_certain_image_is_rejected(tmp_path, capsys, image_names, records, message):
    assert score_named_detections(tmp_path, image_names, records) is None
    assert message in capsys.readouterr().err


def test_ids_that_are_also_stems_of_other_images_are_scored_as_ids(tmp_path):
    records = [{"image_id": id_} for id_ in (1, 2, 3)]
    assert score_named_detections(tmp_path, ["2.jpg", "3.jpg", "1.jpg"], records)["AP"] == 1
