"""Choosing the splits of a run, and combining several datasets."""

import numpy as np
import pytest

from jaxdet.cli import main
from jaxdet.config import config_names, load_config
from jaxdet.data import open_dataset, training_tables
from jaxdet.data.checks import read_training_tables
from jaxdet.errors import UserError
from tests.data.exports import SCENE, coco, noise, read, scene_of, voc, write, yolo

DEVKIT = {"train": "ab", "val": "cd", "trainval": "abcd", "test": "ef"}


def write_devkit(root, lists, class_name="cat"):
    voc(root, {f"{stem}.jpg": [(class_name, (4, 3, 20, 15))] for stems in lists.values() for stem in stems})
    for split, stems in lists.items():
        write(root / "ImageSets" / "Main" / f"{split}.txt", "\n".join(stems))
    return root


def read_stems(data, **settings):
    tables = training_tables(open_dataset(data), seed=0, flips=True, **settings)
    return tuple("".join(path.stem for path in table.images.paths) for table in tables)


@pytest.mark.parametrize(
    ("splits", "settings", "expected"),
    [
        ("train val trainval test", {}, ("ab", "cd")),
        ("train val trainval test", {"validate_on": "test"}, ("abcd", "ef")),
        ("train val trainval test", {"train_split": "trainval"}, ("abcd", "ef")),
        ("train val trainval test", {"val_split": "test"}, ("ab", "ef")),
        ("train val trainval test", {"validate_on": "test", "val_split": "val"}, ("ab", "cd")),
        ("train val trainval test", {"train_split": "test+train"}, ("efab", "cd")),
        ("train val trainval", {"validate_on": "test"}, ("abcd", "abcd")),
        ("train val test", {"validate_on": "test"}, ("abcd", "ef")),
        ("train val test", {"train_split": "trainval"}, ("abcd", "ef")),
        ("train val", {"validate_on": "test"}, ("ab", "cd")),
        ("train test", {"validate_on": "test"}, ("ab", "ef")),
        ("train", {"validate_on": "test"}, ("ab", "ab")),
    ],
)
def test_settings_select_the_splits(splits, settings, expected, tmp_path):
    assert read_stems(write_devkit(tmp_path, {name: DEVKIT[name] for name in splits.split()}), **settings) == expected


def test_an_unknown_split_is_rejected(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("jaxdet.cli.tune_process", lambda: None)
    data = [f"--data={write_devkit(tmp_path / year, DEVKIT)}" for year in ("VOC2007", "VOC2012")]
    assert main(["train", "--config=retinanet:shapes", *data, "--train_split=tran"]) == 1
    assert "train_split: VOC2007+VOC2012 has no split 'tran'" in capsys.readouterr().err


def test_voc_2007_and_2012_are_combined_by_split_and_class_name(tmp_path):
    first = write_devkit(tmp_path / "VOC2007", DEVKIT, "dog")
    second = write_devkit(tmp_path / "VOC2012", {"train": "a", "val": "x"})
    train, test = read_training_tables(open_dataset([first, second]), load_config("rfcn"))
    assert train.image_names == [*(f"VOC2007/{stem}.jpg" for stem in "abcd"), "VOC2012/a.jpg", "VOC2012/x.jpg"]
    assert [train.class_names[label] for label in train.labels] == ["dog"] * 4 + ["cat"] * 2
    assert (list(train.image_ids), test.image_names) == ([1, 2, 3, 4, 5, 6], ["e.jpg", "f.jpg"])
    assert test.class_names == train.class_names
    np.testing.assert_array_equal(train.images[5], read(second, "val").images[0])


def test_formats_can_be_mixed_and_an_unlabeled_split_adds_no_backgrounds(tmp_path, capsys):
    yolo(tmp_path / "one", {"z.jpg": SCENE["a.jpg"]}, ("dog", "cat"))
    coco(tmp_path / "two")
    coco(tmp_path / "three" / "train", content={"images": [{"id": 1, "file_name": "a.jpg"}], "categories": []})
    table = read([tmp_path / name for name in ("one", "two", "three")], "train")
    assert scene_of(table) == {"z.jpg": SCENE["a.jpg"], **SCENE}
    assert "left out of the combined split: three" in capsys.readouterr().err
    with pytest.raises(UserError, match="one dataset twice"):
        open_dataset([tmp_path / "one", tmp_path / "two" / ".." / "one"])


def test_concatenated_splits_keep_optional_columns():
    example = {"image": noise(0), "boxes": [[4, 3, 20, 15]], "labels": ["cat"]}
    extras = {"image": noise(1), "keypoints": [[[5, 6]]], "masks": [[[4, 3, 20, 3, 20, 15]]]}
    dataset = open_dataset({"train": [example], "val": [example | extras]})
    train, _ = training_tables(dataset, seed=0, flips=False, train_split="trainval")
    assert train.keypoints.tolist() == [[[0, 0, 0]], [[5, 6, 2]]]
    assert [mask is None for mask in train.segmentations] == [True, False]


def test_only_the_voc_and_icdar_recipes_train_on_everything():
    actual = {name for name in config_names() if load_config(name).train.validate_on == "test"}
    assert actual == {
        *("rcnn", "sppnet", "fast_rcnn", "faster_rcnn:original", "rfcn", "overfeat", "east"),
        *("yolov1", "yolov1:darknet", "yolov1:tiny", "yolo_lite"),
    }
