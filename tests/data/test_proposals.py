"""Selective search, its cache, and files of proposals."""

import dataclasses
import json
import os
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ExifTags, Image

from jaxdet import ops
from jaxdet.config import base_config
from jaxdet.data import open_dataset
from jaxdet.data.memory import table_from_examples
from jaxdet.data.proposals import ProposalRule, cached
from jaxdet.data.shapes import shapes_table
from jaxdet.errors import UserError

SINGLE = ProposalRule(mode="single")


@pytest.fixture
def searches(monkeypatch, tmp_path):
    """An empty cache, and the list of the image shapes that were searched to fill it."""
    pytest.importorskip("cv2")
    monkeypatch.setenv("JAXDET_CACHE", str(tmp_path / "cache"))
    calls, search = [], cached.selective_search
    monkeypatch.setattr(cached, "selective_search", lambda *given: calls.append(given[0].shape) or search(*given))
    return calls


def photo(index):
    """Too large to be left until it is first needed."""
    return np.concatenate([shapes_table("val").images[index], shapes_table("val").images[index + 1][:, :32]], axis=1)


def table_of(images, split="train"):
    return table_from_examples([{"image": image, "boxes": [], "labels": []} for image in images], split=split)


def test_search_finds_opencvs_boxes_in_one_order():
    cv2 = pytest.importorskip("cv2")
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(cv2.cvtColor(photo(0), cv2.COLOR_RGB2BGR))
    search.switchToSelectiveSearchFast()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(ProposalRule().for_image, [photo(0)] * 2)
    assert sorted(map(tuple, first.tolist())) == sorted((x, y, x + w, y + h) for x, y, w, h in search.process())
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(ProposalRule(count=7).for_image(photo(0)), first[:7])


def test_a_large_photo_is_searched_shrunk_and_answered_in_its_own_pixels():
    pytest.importorskip("cv2")
    pixels = np.zeros((600, 4000, 3), np.uint8)
    pixels[160:480, 2400:3200] = (250, 40, 40)
    boxes = SINGLE.for_image(pixels)
    assert boxes.dtype == np.float32 and boxes.max(axis=0)[2:].tolist() == [4000, 600]
    assert ops.box_iou(np.array([[2400.0, 160, 3200, 480]]), boxes).max() > 0.85


@pytest.mark.parametrize("size", [(1, 1), (1, 8000), (8000, 40)])
def test_search_takes_any_size(size):
    pytest.importorskip("cv2")
    assert SINGLE.for_image(np.zeros((*size, 3), np.uint8)).tolist() == [[0, 0, size[1], size[0]]]


def test_each_content_is_searched_once_for_each_mode(searches):
    found = list(SINGLE.for_table(table_of([photo(0), photo(2)])))
    again = list(dataclasses.replace(SINGLE, count=3).for_table(table_of([photo(2), photo(4), photo(0)], "val")))
    assert len(searches) == 3
    np.testing.assert_array_equal(found[0], SINGLE.for_image(photo(0)))
    np.testing.assert_array_equal(again[0], found[1][:3])
    ProposalRule().for_table(table_of([photo(0)]))
    assert len(searches) == 4


def test_small_images_wait_until_they_are_needed(searches):
    table = shapes_table("val")
    found = SINGLE.for_table(table)
    assert len(found) == len(table) and not searches
    for _ in range(2):
        assert ops.box_iou(table.boxes[table.rows(5)], found[5]).max(axis=1).min() > 0.5
    assert len(searches) == 1


def test_an_interrupted_search_keeps_what_it_found(searches, monkeypatch):
    table, search = table_of([photo(0), photo(2)[:, :150]]), cached.selective_search

    def interrupted(pixels, mode):
        if pixels.shape[1] == 150:
            raise KeyboardInterrupt
        return search(pixels, mode)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cached, "selective_search", interrupted)
        SINGLE.for_table(table)
    SINGLE.for_table(table)
    assert searches == [(128, 160, 3), (128, 150, 3)]


def test_a_damaged_or_unwritable_cache_changes_no_result(searches, monkeypatch, tmp_path):
    table = table_of([photo(0)])
    expected = SINGLE.for_table(table)[0]
    (file,) = (tmp_path / "cache" / "proposals").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    np.testing.assert_array_equal(SINGLE.for_table(table)[0], expected)
    monkeypatch.setenv("JAXDET_CACHE", str(file))
    np.testing.assert_array_equal(SINGLE.for_table(table)[0], expected)
    assert len(searches) == 3


def test_the_same_pixels_under_another_exif_turn_are_another_image(searches, tmp_path):
    folder = tmp_path / "data"
    folder.mkdir()
    for turn in (1, 3):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = turn
        Image.fromarray(photo(0)).save(folder / f"{turn}.png", exif=exif)
    labels = {
        "images": [{"id": turn, "file_name": f"{turn}.png", "width": 160, "height": 128} for turn in (1, 3)],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9]}],
        "categories": [{"id": 1, "name": "a"}],
    }
    (folder / "labels.json").write_text(json.dumps(labels))
    found = SINGLE.for_table(open_dataset(folder).table("all"))
    np.testing.assert_array_equal(found[0], SINGLE.for_image(photo(0)))
    np.testing.assert_array_equal(found[1], SINGLE.for_image(photo(0)[::-1, ::-1]))
    assert len(list(folder.iterdir())) == 3


@pytest.mark.parametrize("cv2", [None, types.ModuleType("cv2")], ids=["none", "without contrib"])
def test_missing_opencv_gives_the_line_that_installs_it(cv2, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", cv2)
    with pytest.raises(UserError, match=r'pip install "jaxdet\[proposals\]"'):
        SINGLE.for_table(shapes_table("val"))


def test_rule_from_a_config(monkeypatch, tmp_path):
    config = base_config()
    assert ProposalRule.from_config(config) is None
    monkeypatch.chdir(tmp_path)
    config.proposals.source = "boxes.json"
    assert ProposalRule.from_config(config) == ProposalRule(str(tmp_path / "boxes.json"))
    for bad, words in (({"mode": "slow"}, "single, fast, quality"), ({"count": 0}, "1 or more")):
        with pytest.raises(UserError, match=words):
            ProposalRule(**bad)


@pytest.fixture
def listed(tmp_path):
    def rule(records, count=2000, encoding="utf-8"):
        (tmp_path / "boxes.json").write_text(json.dumps(records, ensure_ascii=False), encoding)
        return ProposalRule(str(tmp_path / "boxes.json"), count)

    return rule


def test_a_file_gives_the_best_boxes_clipped(listed):
    records = [
        {"image_id": 0, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.1},
        {"image_id": "0", "bbox": ["150", 100, 50, 50], "score": 0.9},
        {"image_id": 0, "bbox": [5, 5, 5, 5], "score": 0.5},
        {"file_name": "C:\\photos\\TRAIN_1", "bbox": [9, 9, 2, 2]},
        {"file_name": "C:\\photos\\TRAIN_1", "bbox": [4, 4, 0, 2]},
        {"image_id": 2, "bbox": None},
        {"image_id": 77, "bbox": [1, 1, 1, 1]},
    ]
    found = listed(records, 2, "utf-8-sig").for_table(table_of([photo(0), photo(2), photo(4)]))
    assert [boxes.tolist() for boxes in found] == [[[150, 100, 160, 128], [5, 5, 10, 10]], [[9, 9, 11, 11]], []]
    assert {(boxes.dtype, boxes.shape[1]) for boxes in found} == {(np.dtype("float32"), 4)}


def test_a_file_finds_a_photo_by_its_path(listed):
    names = [{"file_name": "a/é.jpg"}, {"file_name": "b/é.jpg"}, {"image_id": 139}, {"image_id": "2007_000027"}]
    rule = listed([name | {"bbox": [place, 0, 5, 5]} for place, name in enumerate(names)])
    for place, path in enumerate(["x/a/e\u0301.JPG", "b/é.jpg", "000000000139.jpg", "2007_000027.jpg"]):
        assert rule.for_image(photo(0), path)[0, 0] == place
    for path, words in (("139.jpg", "139.jpg is missing"), ("c/é.jpg", "any of a/é.jpg, b/é.jpg"), (None, "as a path")):
        with pytest.raises(UserError, match=words):
            rule.for_image(photo(0), path)


def test_an_id_that_two_splits_use_is_refused(listed):
    rule = listed([{"image_id": 0, "bbox": [1, 2, 3, 4]}])
    rule.for_table(table_of([photo(0)]))
    with pytest.raises(UserError, match="id 0 fits both train_0 in train and val_0 in val"):
        rule.for_table(table_of([photo(2)], "val"))


@pytest.mark.parametrize(
    ("records", "words"),
    [
        ([{"image_id": 5, "bbox": [1, 2, 3, 4]}], r"train images are missing: train_0 \(id 0\)"),
        ([{"bbox": [1, 2, 3, 4]}], r"proposal \[0\] names no image"),
        ([{"image_id": 0, "box": [1, 2, 3, 4]}], "missing required field `bbox`"),
        ([{"image_id": 0, "bbox": [1, 2, -3, 4]}], "sizes 0 or more"),
        ([{"image_id": 0, "bbox": [1, 2, 3, 4], "score": "nan"}], "must be finite"),
        ([{"image_id": 0, "bbox": [0.1, 0.2, 0.3, 0.4]}], "look like fractions"),
        ([{"image_id": 0, "bbox": [500, 2, 3, 4]}], "outside its 160x128 pixels"),
        ({"boxes": []}, "proposals are a JSON list"),
    ],
)
def test_a_faulty_file_is_named_with_its_fault(listed, records, words):
    with pytest.raises(UserError, match=rf"boxes\.json: .*{words}"):
        listed(records).for_table(table_of([photo(0)]))


def test_a_misspelt_source_is_explained():
    with pytest.raises(UserError, match=r'no such file; proposals\.source is "selective_search"'):
        ProposalRule("selective-search").check()


def test_a_full_cache_forgets_its_oldest_searches(searches, monkeypatch, tmp_path):
    SINGLE.for_table(table_of([photo(0)]))
    (first,) = (tmp_path / "cache" / "proposals").iterdir()
    SINGLE.for_table(table_of([photo(2)]))
    (second,) = set(first.parent.iterdir()) - {first}
    total_bytes = first.stat().st_size + second.stat().st_size
    monkeypatch.setenv("JAXDET_CACHE_GB", str((total_bytes + 0.5) / 1e9))
    second.unlink()
    SINGLE.for_table(table_of([photo(2)]))
    assert first.exists() and second.exists()

    os.utime(first, (0, 0))
    monkeypatch.setenv("JAXDET_CACHE_GB", str((total_bytes - 1) / 1e9))
    second.unlink()
    SINGLE.for_table(table_of([photo(2)]))
    assert not first.exists() and second.exists()
