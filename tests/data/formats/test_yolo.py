import pytest

from jaxdet.data import open_dataset, training_tables
from jaxdet.errors import UserError
from tests.data.exports import CLASSES, SCENE, bare_yolo, darknet, photos, read, scene_of, write, yolo, yolo_labels

BOX = ("cat", (10, 7.5, 30, 22.5))


def rows(root, text, description=""):
    yolo(root, {"a.jpg": []})
    write(root / "data.yaml", (root / "data.yaml").read_text() + description)
    write(root / "train" / "labels" / "a.txt", text)
    return read(root)


def test_boxes_and_polygons_in_one_file(tmp_path):
    table = rows(tmp_path, "0\t0.5\t.5  5e-1 0.5\r\n\r\n1.0 0 0 1 0 1 1 0 1 0 0\r\n 0 0.5 0.5 0.5 0.5 0.93")
    assert scene_of(table)["a.jpg"] == [BOX, ("dog", (0, 0, 40, 30)), BOX]
    assert list(table.segmentations) == [None, [[0, 0, 40, 0, 40, 30, 0, 30, 0, 0]], None]


@pytest.mark.parametrize(
    ("keypoints", "description"),
    [("0.1 0.1 2", ""), ("0.1 0.1 2 0 0 0", ""), ("0 0 0 0 0 0", ""), ("0.1 0.1 0.9 0.9", "kpt_shape: [2, 2]")],
)
def test_keypoints_leave_the_box(keypoints, description, tmp_path):
    assert scene_of(rows(tmp_path, f"0 0.5 0.5 0.5 0.5 {keypoints}", description))["a.jpg"] == [BOX]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 20 15 20 15", "look like pixels"),
        ("2 .5 .5 .5 .5", r"class 2, but the data set names 2 classes \(0 to 1\)"),
        ("-1 .5 .5 .5 .5", "whole number"),
        ("0 0,5 .5 .5 .5", "'0,5', not a number"),
        ("0 nan .5 .5 .5", "'nan', not a number"),
        ("0 .5 .5 .5", "4 values"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(row, message, tmp_path):
    with pytest.raises(UserError, match=rf"labels/a\.txt line 3: .*{message}"):
        rows(tmp_path, f"0 .5 .5 .5 .5\n\n{row}\n")


@pytest.mark.parametrize(
    "description",
    [
        "train: train/images\nnames:\n  1: dog\n  0: cat\n",
        "path: ../datasets/pets\ntrain: [train/images]\nval:\ntest: null\nnames:\n- cat\n- 'dog'\n",
        "train: /content/drive/pets/train/images\nnames: [cat, dog]\n",
        "Train: C:\\pets\\train\\images\\\nNames: [cat, dog]\n",
        "train: train\nnames: [cat, dog]\n",
        "names: [cat, dog]\n",
    ],
)
def test_ways_of_writing_data_yaml(description, tmp_path):
    yolo(tmp_path)
    assert scene_of(read(write(tmp_path / "data.yaml", description), "train")) == SCENE


def test_a_path_that_exists_as_written_wins_and_a_local_copy_is_reported(tmp_path, capsys):
    yolo(tmp_path, original := {"z.jpg": SCENE["a.jpg"]})
    yolo(tmp_path / "new")
    for paths in (
        f"train: {tmp_path}/train/images",
        f"path: {tmp_path}\ntrain: train/images",
        "train: ../train/images",
    ):
        assert scene_of(read(write(tmp_path / "new" / "data.yaml", f"{paths}\nnames: [cat, dog]"))) == original
        assert f"and not {tmp_path}/new/train/images" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("val", "message"),
    [
        ("images/vall", "lists images/vall"),
        ("batch2/images/val", "lists batch2/images/val"),
        ("[images/val, gone]", "lists gone"),
        ("/mnt/other/images/train", "only .*images/train fits either"),
    ],
)
def test_a_missing_source_is_not_replaced_or_dropped(val, message, tmp_path):
    for split in ("train", "val"):
        photos(tmp_path / "images" / split, SCENE)
        yolo_labels(tmp_path / "labels" / split, SCENE, CLASSES)
    (tmp_path / "batch2").mkdir()
    with pytest.raises(UserError, match=message):
        data = write(tmp_path / "data.yaml", f"train: images/train\nval: {val}\nnames: [cat, dog]")
        training_tables(open_dataset(data), seed=0, flips=True)


def test_a_source_without_labels_is_read_from_a_usual_directory_or_reported(tmp_path, capsys):
    yolo(tmp_path)
    photos(tmp_path / "batch2" / "images", more := {"z.jpg": SCENE["a.jpg"]})
    data = write(tmp_path / "data.yaml", "train: [train/images, batch2/images]\nnames: [cat, dog]")
    assert scene_of(read(data)) == {**SCENE, "z.jpg": []}
    assert f"all count as background: {tmp_path}/batch2/images" in capsys.readouterr().err
    yolo_labels(tmp_path / "batch2" / "boxes", more, CLASSES)
    with pytest.raises(UserError, match=r"batch2/images: .*batch2/boxes has their names"):
        read(data)
    (tmp_path / "batch2" / "boxes").rename(tmp_path / "batch2" / "label")
    assert scene_of(read(data)) == SCENE | more


@pytest.mark.parametrize("names_directory", [".", "labels", "images"])
def test_names_files_in_different_orders_join_by_name(names_directory, tmp_path):
    for directory, classes in (("train/day1", CLASSES), ("train/day2", ("emu", "dog", "cat")), ("val", CLASSES[::-1])):
        bare_yolo(tmp_path / directory, {"a.jpg": SCENE["a.jpg"]}, classes)
        (tmp_path / directory / "classes.txt").rename(tmp_path / directory / names_directory / "classes.txt")
    train, val = read(tmp_path, "train"), read(tmp_path, "val")
    assert [*scene_of(train).values(), *scene_of(val).values()] == [SCENE["a.jpg"]] * 3
    assert (val.class_names, val.category_ids[:2]) == (("cat", "dog", "emu"), (1, 0))


def test_a_names_file_that_contradicts_the_description_stops_the_run(tmp_path):
    yolo(tmp_path)
    write(tmp_path / "train" / "labels" / "classes.txt", "dog\ncat\n")
    with pytest.raises(UserError, match=r"classes\.txt numbers the classes differently from .*data\.yaml"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0 cat\n1 dog", CLASSES),
        ("1: dog\n0: cat", CLASSES),
        ('0;"cat";;\r\n1;"dog";;\r\n;;;\r\n', CLASSES),
        ("cat\t\ndog\t\n", CLASSES),
        ("1 euro\n2 euro", ("1 euro", "2 euro")),
        ("cat, big\ndog", ("cat, big", "dog")),
        (",\n#", (",", "#")),
        ("# pets\ncat\ndog", "line 1 is '# pets', and not a name"),
        ("sep=;\ncat\ndog", "line 1 is 'sep='"),
        ("cat,dog", "its only line is 'cat,dog'"),
        ("1,cat\n2,dog", "not from 0 to 1"),
        ("cat\ndog".encode("utf-16-le"), "null bytes"),
    ],
)
def test_names_files_as_people_save_them(text, expected, tmp_path):
    bare_yolo(tmp_path)
    write(tmp_path / "classes.txt", text)
    if isinstance(expected, tuple):
        assert read(tmp_path).class_names == expected
    else:
        with pytest.raises(UserError, match=expected):
            read(tmp_path)


def test_a_description_without_names_takes_them_from_a_file_or_from_nc(tmp_path):
    yolo(tmp_path)
    data = write(tmp_path / "data.yaml", "train: train/images\nnc: 3\n")
    assert read(data).class_names == ("0", "1", "2")
    write(tmp_path / "classes.txt", "cat\ndog\nemu")
    assert scene_of(read(data)) == SCENE


def test_stems_that_differ_only_in_spelling_keep_their_own_labels(tmp_path):
    bare_yolo(tmp_path, scene := {"a b.jpg": SCENE["a.jpg"], "a_b.jpg": SCENE["b.jpg"]})
    assert scene_of(read(tmp_path)) == scene
    (tmp_path / "labels" / "a b.txt").unlink()
    assert scene_of(read(tmp_path)) == {**scene, "a b.jpg": []}


def test_a_pose_row_must_fit_kpt_shape(tmp_path):
    with pytest.raises(UserError, match=r"line 1: 9 values, but `kpt_shape` is \[3, 2\]"):
        rows(tmp_path, "0 .5 .5 .5 .5 .1 .1 .9 .9", "kpt_shape: [3, 2]")


def test_a_missing_label_file_is_background_and_does_not_borrow_from_another_split(tmp_path):
    for split in ("train", "val"):
        photos(tmp_path / "images" / split, SCENE)
        yolo_labels(tmp_path / "labels" / split, SCENE, CLASSES)
    (tmp_path / "labels" / "val" / "a.txt").unlink()
    write(tmp_path / "classes.txt", "cat\ndog")
    assert scene_of(read(tmp_path, "val")) == {**SCENE, "a.jpg": []}
    write(tmp_path / "pets.yaml", "train: images/train\nval: images/val\nnames: [cat, dog]")
    assert scene_of(read(tmp_path, "val")) == {**SCENE, "a.jpg": []}


def test_a_split_with_no_labels_stops_training_and_says_where_it_looked(tmp_path):
    yolo(tmp_path)
    photos(tmp_path / "valid" / "images", SCENE)
    write(tmp_path / "data.yaml", "train: train/images\nval: valid/images\nnames: [cat, dog]")
    with pytest.raises(UserError, match=f"found no labels for its 3 images; looked in {tmp_path}/valid/labels"):
        training_tables(open_dataset(tmp_path), seed=0, flips=True)
    assert not read(tmp_path, "val").labelled


def test_lists_share_a_folder_and_may_leave_images_out(tmp_path):
    darknet(tmp_path)
    write(tmp_path / "train.txt", "data/obj_train_data/a.jpg\n")
    write(tmp_path / "valid.txt", "D:\\darknet\\data\\obj_train_data\\b.jpg\n")
    write(tmp_path / "obj.data", "classes=2\ntrain=data/train.txt\nvalid=data/valid.txt\nnames=data/obj.names")
    assert scene_of(read(tmp_path, "val")) == {"b.jpg": SCENE["b.jpg"]}
    write(tmp_path / "obj_train_data" / "lost.txt", "0 .5 .5 .5 .5")
    with pytest.raises(UserError, match=r"lost\.txt: pairs with no image"):
        read(tmp_path, "train")


def test_doubtful_class_names_are_refused(tmp_path):
    darknet(tmp_path)
    for text, message in (("cat\n\ndog\n", "line 2 is blank"), ("\ncat\ndog\nemu", "2 classes, but 3 are named")):
        write(tmp_path / "obj.names", text)
        with pytest.raises(UserError, match=message):
            read(tmp_path)


def test_with_no_names_classes_are_numbers(tmp_path, capsys):
    bare_yolo(tmp_path)
    (tmp_path / "classes.txt").unlink()
    assert read(tmp_path).class_names == ("0", "1")
    assert "classes.txt" in capsys.readouterr().err


def test_images_of_one_name_in_two_folders_stay_apart(tmp_path):
    for day, scene in (("day1", {"a.jpg": SCENE["a.jpg"]}), ("day2", {"a.jpg": SCENE["b.jpg"]})):
        bare_yolo(tmp_path / day, scene)
    assert scene_of(read(tmp_path)) == {"day1/images/a.jpg": SCENE["a.jpg"], "day2/images/a.jpg": SCENE["b.jpg"]}
