import json

import pytest

from jaxdet.cli import main
from jaxdet.data import open_dataset
from jaxdet.errors import UserError
from tests.data.exports import SCENE, coco, coco_content, photo, photos, read, scene_of, write


def scores(folder, content, results):
    flags = [f"--data={write(folder / 'truth.json', content)}", f"--detections={write(folder / 'found.json', results)}"]
    assert main(["evaluate", *flags, f"--output={folder / 'out'}"]) == 0
    return json.loads((folder / "out" / "metrics.json").read_text())


@pytest.mark.parametrize("image_ids", [["x", "y", "z"], [20180000000001, 20180000000002, 0]])
@pytest.mark.parametrize("annotation_ids", [[0, 1, 2], [5, 5, 5], None])
def test_odd_ids_score_like_clean_ones(image_ids, annotation_ids, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxdet.cli.tune_process", lambda: None)
    content = coco_content()
    for image, new in zip(content["images"], image_ids, strict=True):
        image["id"] = new
    for index, annotation in enumerate(content["annotations"]):
        annotation["image_id"] = image_ids[annotation["image_id"] - 1]
        del annotation["id"]
        annotation |= {"id": annotation_ids[index]} if annotation_ids else {}
    results = [{**annotation, "score": 0.9} for annotation in content["annotations"]]
    assert scores(tmp_path, content, results)["AP"] == pytest.approx(1)
    assert read(tmp_path / "truth.json", with_images=False).image_ids == image_ids


def test_numbers_as_strings_and_missing_fields(tmp_path):
    content = coco_content()
    content["images"][0] |= {"width": "40", "height": 30.0}
    content["annotations"][0] |= {"image_id": "1", "category_id": "1", "bbox": ["4", "3.0", "1.6e1", 12], "area": "7"}
    content["annotations"][1] |= {"iscrowd": "0", "area": None, "segmentation": [["1", "2", "3", "4", "5", "6"]]}
    content["annotations"][2] |= {"iscrowd": "1", "image_id": 2.0}
    table = read(coco(tmp_path, content=content))
    assert scene_of(table) == SCENE
    assert table.areas.tolist() == [7, 28 * 21, 300]
    assert table.crowd.tolist() == [False, False, True]
    assert list(table.segmentations) == [None, [[1, 2, 3, 4, 5, 6]], None]


def test_classes_join_by_name_and_keep_each_files_ids(tmp_path):
    coco(tmp_path / "train")
    content = coco_content()
    content["categories"] = [{"id": 90, "name": "cat"}, {"id": 0, "name": "dog"}, {"id": 3, "name": "emu"}]
    for annotation in content["annotations"]:
        annotation["category_id"] = {1: 90, 2: 0}[annotation["category_id"]]
    coco(tmp_path / "valid", content=content)
    dataset = open_dataset(tmp_path)
    train, val = dataset.table("train"), dataset.table("val")
    assert train.class_names == val.class_names == ("cat", "dog", "emu")
    assert train.labels.tolist() == val.labels.tolist() == [0, 1, 1]
    assert (train.category_ids, val.category_ids) == ((1, 2, 3), (90, 0, 3))


@pytest.mark.parametrize("parent", ["pets", "cat"])
def test_roboflows_parent_is_a_class_only_if_annotated(parent, tmp_path):
    content = coco_content()
    for category in content["categories"]:
        category["supercategory"] = parent
    content["categories"].insert(0, {"id": 0, "name": parent, "supercategory": "none"})
    table = read(coco(tmp_path, content=content))
    assert (table.class_names, table.category_ids) == (("cat", "dog"), (1, 2))
    content["annotations"][2]["category_id"] = 0
    assert scene_of(read(coco(tmp_path, content=content)))["b.jpg"][0][0] == parent


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda c: c["images"][1].update(id=1), r"a\.jpg and b\.jpg have the same id"),
        (lambda c: [a.update(iscrowd=1) for a in c["annotations"]], "every object .* crowd"),
        (lambda c: c["categories"][1].update(id=1), "two categories have the id 1"),
        (lambda c: c["categories"][1].update(name=" "), 'id 2 has an empty "name"'),
        (lambda c: c["annotations"][1].update(image_id=9), r"annotations\[1\]: image_id 9"),
        (lambda c: c["annotations"][1].update(category_id=9), r"annotations\[1\]: category_id 9"),
        (lambda c: c["annotations"][1].update(bbox=[1, 2, 3]), r"annotations\[1\].*four numbers"),
        (lambda c: c["annotations"][1].update(bbox=[1, 2, "3,5", 4]), r"annotations\[1\]\.bbox\[2\]"),
        (lambda c: c["annotations"][1].update(bbox=[1, 2, "nan", 4]), r"annotations\[1\].*four numbers"),
        (lambda c: c["annotations"][1].update(bbox=[1, 2, float("nan"), 4]), r"annotations\[1\].*four numbers"),
        (lambda c: c["images"][1].update(file_name="a.jpg"), "the same file"),
        (lambda c: c.pop("images"), "images"),
    ],
)
def test_faults_name_their_cause(edit, message, tmp_path):
    edit(content := coco_content())
    with pytest.raises(UserError, match=rf"_annotations\.coco\.json: .*{message}"):
        read(coco(tmp_path, content=content))


def test_a_short_polygon_keeps_its_box_and_is_counted(tmp_path, capsys):
    content = coco_content()
    triangle, mask = [4, 3, 20, 3, 20, 15], {"size": [30, 40], "counts": [0, 300, 900]}
    for annotation, outline in zip(content["annotations"], [[triangle, [1, 2]], [[1, 2, 3, 4]], mask], strict=True):
        annotation["segmentation"] = outline
    del content["annotations"][0]["bbox"]
    content["annotations"][0]["segmentation"][1] = [5, 5]
    table = read(coco(tmp_path, content=content))
    assert scene_of(table) == SCENE
    assert list(table.segmentations) == [[triangle], None, mask]
    assert "fewer than three points, or with half a point; its box is kept: a.jpg (2)" in capsys.readouterr().err


def test_cocos_own_layout(tmp_path):
    for split in ("train2017", "val2017"):
        photos(tmp_path / split, SCENE)
        write(tmp_path / "annotations" / f"instances_{split}.json", coco_content())
        write(tmp_path / "annotations" / f"captions_{split}.json", {"images": [], "annotations": []})
    photos(tmp_path / "test2017", SCENE)
    unlabelled = {key: value for key, value in coco_content().items() if key != "annotations"}
    write(tmp_path / "annotations" / "image_info_test-dev2017.json", unlabelled)
    for data in (tmp_path, tmp_path / "annotations" / "instances_val2017.json"):
        assert read(data, "val").images.paths == [tmp_path / "val2017" / name for name in SCENE]
    test = read(tmp_path, "test-dev")
    assert not test.labelled
    assert test.images.paths == [tmp_path / "test2017" / name for name in SCENE]


@pytest.mark.parametrize("written", ["C:\\Users\\Zoë\\photos\\day2\\a.jpg", "/home/x/day2/a.jpg", "..\\day2\\A.png"])
def test_another_machines_path_finds_the_one_file_that_fits(written, tmp_path):
    content = coco_content({written: []})
    wanted = photo(tmp_path / "photos" / "day2" / "a.jpg")
    photo(tmp_path / "photos" / "day1" / "a.jpg")
    assert read(write(tmp_path / "labels.json", content)).images.paths == [wanted]


def test_several_files_that_fit_are_listed(tmp_path):
    for day in ("day1", "day2"):
        photo(tmp_path / day / "a.jpg")
    with pytest.raises(UserError, match=r"could be any of .*day1/a\.jpg, .*day2/a\.jpg"):
        read(write(tmp_path / "labels.json", coco_content({"D:\\old\\a.jpg": []})))


def test_an_annotation_file_opens_without_its_images(tmp_path):
    table = read(write(tmp_path / "labels.json", coco_content()), with_images=False)
    assert scene_of(table) == SCENE
    assert table.sizes.tolist() == [[30, 40]] * 3


def test_cvats_rotation_attribute_turns_a_box_but_not_an_outline(tmp_path):
    content = coco_content()
    for annotation, angle in zip(content["annotations"], (90.0, "90", 0.0), strict=True):
        annotation |= {"attributes": {"rotation": angle}, "segmentation": []}
    content["annotations"][1]["segmentation"] = [[10, 6, 38, 6, 38, 27]]
    expected = {**SCENE, "a.jpg": [("cat", (6, 1, 18, 17)), SCENE["a.jpg"][1]]}
    assert scene_of(read(coco(tmp_path, content=content))) == expected
