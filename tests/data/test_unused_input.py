"""Every label file, object and image is used or reported, and jaxdet's own outputs are neither."""

import json
import os
import re

import pytest

from jaxdet.cli import main
from jaxdet.config import load_config
from jaxdet.data import fingerprint, open_dataset
from jaxdet.data.checks import box_problems
from jaxdet.data.coco_writing import to_coco
from jaxdet.data.feed import Feed
from jaxdet.data.resize import ResizeRule
from jaxdet.data.survey import survey
from jaxdet.errors import UserError
from jaxdet.outputs import MANIFEST_NAME
from tests.data import exports
from tests.data.exports import CLASSES, SCENE, WRITERS, photo, read, scene_of, write

every_format = pytest.mark.parametrize("export", WRITERS)
BOX = (4, 3, 20, 15)


@pytest.fixture(autouse=True)
def keep_process_settings(monkeypatch):
    monkeypatch.setattr("jaxdet.cli.tune_process", lambda: None)


def list_problems(data):
    return "\n".join(map(str, survey(open_dataset(data), load_config("retinanet:small")).problems))


@every_format
def test_outputs_in_the_dataset_do_not_change_it(export, tmp_path, capsys):
    export(tmp_path)
    expected = fingerprint(read(tmp_path)), list_problems(tmp_path)
    assert main(["convert", f"--data={tmp_path}", f"--output={tmp_path}/val.json"]) == 0
    for name in ("out/a.jpg", "out/pictures/b.jpg", "a.detections.jpg", "run/pictures/a.jpg"):
        photo(tmp_path / name)
    write(tmp_path / "out/tracks.txt", "1,1,4,3,20,15,0.9,-1,-1,-1\n")
    write(tmp_path / "out" / MANIFEST_NAME, {"files": {"a.jpg": {}, "pictures/b.jpg": {}, "tracks.txt": {}}})
    write(tmp_path / "run/run.json", {})
    (tmp_path / "run/checkpoints").mkdir()
    assert (fingerprint(read(tmp_path)), list_problems(tmp_path)) == expected
    assert not capsys.readouterr().err


def test_a_converted_file_is_read_if_it_is_named_or_alone(tmp_path):
    exports.voc(tmp_path / "source")
    exports.photos(tmp_path / "target", SCENE)
    write(tmp_path / "target/README.txt", "Pets.")
    assert main(["convert", f"--data={tmp_path}/source", f"--output={tmp_path}/target/labels.json"]) == 0
    for data in ("target", "target/labels.json"):
        assert scene_of(read(tmp_path / data)) == SCENE


@every_format
@pytest.mark.parametrize("name", ["notes.json", "settings.xml", "config.yaml"])
def test_an_unrelated_file_that_does_not_parse_is_a_warning(export, name, tmp_path, capsys):
    export(tmp_path)
    write(tmp_path / name, "{")
    assert scene_of(read(tmp_path)) == SCENE
    assert name in capsys.readouterr().err


def test_a_damaged_description_is_not_replaced_by_a_guess(tmp_path):
    exports.yolo(tmp_path)
    (tmp_path / "data.yaml").rename(tmp_path / "pets.yaml").write_text("names: [cat, dog", "utf-16")
    with pytest.raises(UserError, match=r"pets\.yaml: not UTF-8"):
        read(tmp_path)


@pytest.mark.parametrize("export", [exports.coco, exports.voc, exports.darknet, exports.cvat, exports.label_studio])
def test_images_and_text_labels_that_no_split_uses_are_reported(export, tmp_path, capsys):
    export(tmp_path)
    photo(next(tmp_path.rglob("a.jpg")).with_name("unlisted.jpg"))
    photo(tmp_path / "batch2/z.jpg")
    write(tmp_path / "more_labels/y.txt", "0 .5 .5 .5 .5")
    assert scene_of(read(tmp_path)) == SCENE
    assert re.search(r"(?s)more_labels.*unlisted\.jpg", capsys.readouterr().err)
    problems = list_problems(tmp_path)
    assert all(name in problems for name in ("unlisted.jpg", "batch2: holds 1 image", "more_labels"))


def test_an_unreadable_directory_is_reported(tmp_path, monkeypatch):
    exports.voc(tmp_path)
    (tmp_path / "locked").mkdir()
    monkeypatch.setattr(os, "access", lambda path, _: not str(path).endswith("locked"))
    assert "locked: permission denied" in list_problems(tmp_path)


def test_check_counts_every_warning_that_reading_gives(tmp_path, capsys):
    exports.yolo(tmp_path)
    write(tmp_path / "data.yaml", "train: train/images\ntest: ../test/images\nnc: 2\n")
    write(tmp_path / "train/labels/b.txt", "1 .5 .5 .5 .5 .9\n1 .4 .5 .5 .5 .8\n")
    problems = list_problems(tmp_path)
    assert all(text in problems for text in ("../test/images", "called by number", "is unused (2 times)"))
    assert not capsys.readouterr().err


@every_format
def test_reserved_labels_are_not_classes(export, tmp_path, capsys):
    scene = {**SCENE, "c.jpg": [("__ignore__", BOX), ("_background_", BOX)]}
    export(tmp_path, scene, ("__ignore__", "_background_", *CLASSES))
    table = read(tmp_path)
    assert table.class_names == CLASSES
    assert scene_of(table) == {**SCENE, "c.jpg": [("cat", BOX), ("dog", BOX)]}
    assert table.crowd.tolist() == [False] * 3 + [True] * 2
    assert "'_background_'" in capsys.readouterr().err


@pytest.mark.parametrize("export", [exports.coco, exports.voc, exports.cvat, exports.labelme, exports.bare_yolo])
def test_normalized_coordinates_stop_the_run(export, tmp_path):
    export(tmp_path, {**SCENE, "b.jpg": [("dog", (0.1, 0.2, 0.5, 0.9))]})
    with pytest.raises(UserError, match=r"the boxes of b\.jpg .* normalized"):
        read(tmp_path)


def test_fractions_in_place_of_percent_or_in_examples_stop_the_run(tmp_path):
    exports.label_studio(tmp_path, {"a.jpg": [("cat", (0.04, 0.03, 0.2, 0.15))]})
    with pytest.raises(UserError, match="Label Studio's are percent"):
        read(tmp_path)
    with pytest.raises(UserError, match="normalized"):
        read([{"image": exports.noise(0), "boxes": [[0.1, 0.2, 0.5, 0.9]], "labels": ["cat"]}])


@pytest.mark.parametrize(("far_corner", "is_error"), [((38, 28), True), ((48, 28), False)])
def test_corners_in_a_coco_bbox_stop_training(far_corner, is_error, tmp_path):
    content = exports.coco_content({"a.jpg": [("cat", BOX)] * 6})
    for index, annotation in enumerate(content["annotations"]):
        annotation["bbox"] = [10 + index, 10, *far_corner]
    problems = box_problems(read(write(tmp_path / "labels.json", content), with_images=False))
    assert any("[x0, y0, x1, y1]" in problem.text and problem.severity == "error" for problem in problems) == is_error


@pytest.mark.parametrize(
    ("export", "name", "old", "new", "message"),
    [
        (exports.coco, "_annotations.coco.json", '"annotations": [', '"annotations": [], "annotations": [', "repeats"),
        (exports.coco, "_annotations.coco.json", '"bbox"', '"bbox": [1, 1, 9, 9], "bbox"', "repeats the key 'bbox'"),
        (exports.coco, "_annotations.coco.json", '"annotations"', '"Annotations"', 'spells "annotations"'),
        (exports.coco, "_annotations.coco.json", '"bbox"', '"isCrowd": 1, "bbox"', 'spells "iscrowd"'),
        (exports.labelme, "a.json", '"label"', '"label": "emu", "label"', "repeats the key 'label'"),
        (exports.label_studio, "project-3.json", '"x"', '"x": 1, "x"', "repeats the key 'x'"),
        (exports.voc, "Annotations/a.xml", "<ymin>", "<xmin>1</xmin><ymin>", "repeats the key '<xmin>'"),
        (exports.voc, "Annotations/a.xml", "</object>\n<object>", "", "repeats the key '<name>'"),
        (exports.yolo, "data.yaml", "nc:", "train: other\nnc:", "repeats the key 'train'"),
        (exports.yolo, "data.yaml", "nc:", "Train: other\nnc:", "repeats the key 'train'"),
        (exports.yolo, "data.yaml", "[cat, dog]", "{0: cat, 1: emu, 1: dog}", "repeats the key '1'"),
        (exports.yolo, "data.yaml", "[cat, dog]", "{0: cat, 1: emu, 1.0: dog}", "`names`"),
        (exports.darknet, "obj.data", "names =", "train = x.txt\nnames =", "repeats the key 'train'"),
    ],
)
def test_repeated_and_miscased_keys_stop_the_run(export, name, old, new, message, tmp_path):
    export(tmp_path)
    write(tmp_path / name, (tmp_path / name).read_text().replace(old, new, 1))
    with pytest.raises(UserError, match=f"{re.escape(name)}: .*{message}"):
        read(tmp_path)


def test_nan_is_accepted_where_it_is_unused_and_strings_stay_as_written(tmp_path):
    content = exports.coco_content(scene := {"a.jpg": [('a " NaN', BOX)]}, ('a " NaN',))
    content["annotations"][0] |= {"depth": [float("-inf")], "area": float("nan"), "iscrowd": float("nan")}
    table = read(exports.coco(tmp_path, scene, content=json.dumps(content)))
    assert (scene_of(table), table.areas.tolist(), table.crowd.tolist()) == (scene, [192], [False])
    exports.labelme(tmp_path / "other", {"a.jpg": [("cat", (4, 3, float("nan"), 15))]})
    with pytest.raises(UserError, match=r"a\.json: .*NaN"):
        read(tmp_path / "other")


@every_format
def test_repeated_rows_are_merged_for_training_and_kept_for_scoring(export, tmp_path):
    scene = {"a.jpg": [("cat", BOX), ("dog", BOX), ("cat", BOX)], "b.jpg": [("cat", BOX)]}
    export(tmp_path, scene)
    table = read(tmp_path)
    assert scene_of(table) == scene
    assert [(problem.file, "duplicate" in problem.text) for problem in box_problems(table)] == [("a.jpg", True)]
    [staged] = Feed(table, ResizeRule(32, 64, False), augment={}, batch_size=2, seed=0).batches(0, 1)
    assert staged.objects.valid.sum() == len(to_coco(table)["annotations"]) == 3


def test_objects_with_one_box_and_different_outlines_are_not_repeats(tmp_path):
    content = exports.coco_content(scene := {"a.jpg": [("cat", BOX)] * 2})
    for annotation, corner in zip(content["annotations"], ([20, 3], [4, 15]), strict=True):
        annotation["segmentation"] = [[4, 3, *corner, 20, 15]]
    assert not read(exports.coco(tmp_path, scene, content=content)).find_repeats().any()
