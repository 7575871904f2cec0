import json

import numpy as np
import pytest

from jaxdet.cli import main
from jaxdet.data import open_dataset, training_tables
from jaxdet.data.quads import quads_of
from jaxdet.errors import UserError
from tests.data.exports import photo, read, write

QUAD = [[2, 8], [30, 2], [32, 12], [4, 18]]
ROW = "2,8,30,2,32,12,4,18"
OFFICIAL = {
    "ch4_training_localization_transcription_gt": "ch4_training_images",
    "Challenge4_Test_Task1_GT": "ch4_test_images",
}


def icdar(root, *texts, labels="gt", images="images"):
    for number, text in enumerate(texts, 1):
        write(root / labels / f"gt_img_{number}.txt", text.encode())
        photo(root / images / f"img_{number}.jpg")
    return root


@pytest.mark.parametrize(
    ("text", "ignored"),
    [
        (f"{ROW},Exit\n", False),
        (f"\ufeff{ROW},###\r\n\r\n", True),
        (f"{ROW},$1,299,00", False),
        (f"{ROW},,", False),
        (f"{ROW},#1", False),
        (f"{ROW},出口\u2028\x85", False),
        (f"{ROW},Latin,###", True),
        (f'{ROW},"###",,\r,,,,,,,,,,\r', True),
        (ROW, False),
        ("2.0, 8, 4, 18, 32, 12, 30, 2, ###", True),  # anticlockwise
        ("2,8,30,2,4,18,32,12,row by row", False),
    ],
)
def test_rows_as_they_are_saved(text, ignored, tmp_path):
    table = read(icdar(tmp_path, text))
    assert table.quads.tolist() == [QUAD] and table.boxes.tolist() == [[2, 2, 32, 18]]
    assert table.difficult.tolist() == [ignored] and table.class_names == ("text",)


def test_empty_files_are_backgrounds_and_ids_are_the_images_numbers(tmp_path):
    write(tmp_path / "gt" / "README.txt", "Words.")
    table = read(icdar(tmp_path, "", "\ufeff", *[f"{ROW},a"] * 9))
    assert np.diff(table.starts).tolist() == [0, 0] + [1] * 9
    assert table.image_ids == list(range(1, 12)) and table.image_names[9] == "img_10.jpg"


@pytest.mark.parametrize("name", ["shop.txt", "shop.jpg.txt", "GT_shop.TXT"])
def test_other_names_for_the_label_file(name, tmp_path):
    write(tmp_path / name, f"{ROW},a")
    photo(tmp_path / "shop.jpg")
    assert read(tmp_path).quads.tolist() == [QUAD]


def test_the_official_folders_each_keep_their_own_images(tmp_path):
    for labels, images in OFFICIAL.items():
        icdar(tmp_path, *[f"{ROW},a"] * 3, labels=labels, images=images)
    dataset = open_dataset(tmp_path)
    for split, folder in zip(("train", "test"), OFFICIAL.values(), strict=True):
        assert [path.parent.name for path in dataset.table(split).images.paths] == [folder] * 3
    assert list(map(len, training_tables(dataset, seed=0, flips=False))) == [2, 1]
    with pytest.raises(UserError, match=r"img_1\.jpg"):
        open_dataset(tmp_path, images=tmp_path / "ch4_test_images").table("train")
    (tmp_path / "ch4_training_images" / "img_2.jpg").unlink()
    with pytest.raises(UserError, match=r"(?s)img_2\.jpg.*--skip_broken"):
        open_dataset(tmp_path).table("train")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2 8 30 2 32 12 4 18 a", r"1 value\(s\); a row is x1,y1"),
        ("2,8,15,5,30,2,32,12,18,15,4,18,a", "12 numbers, as in a polygon"),
        ("2,8,30,2,32,12,4,Exit", "a coordinate is 'Exit'"),
        ("2,8,30,2,32,12,4,nan,a", "a coordinate is 'nan'"),
    ],
)
def test_a_bad_row_is_named(row, message, tmp_path):
    with pytest.raises(UserError, match=rf"gt_img_1\.txt line 2: {message}"):
        read(icdar(tmp_path, f"{ROW},a\n{row}"))


def test_convert_keeps_the_quadrilaterals_and_what_is_ignored(tmp_path):
    icdar(tmp_path / "data", f"{ROW},a\n{ROW},###")
    assert not main(["convert", f"--data={tmp_path}/data", f"--output={tmp_path}/all.json"])
    assert [own["iscrowd"] for own in json.loads((tmp_path / "all.json").read_text())["annotations"]] == [0, 1]
    table = read(tmp_path / "all.json", images=tmp_path / "data")
    assert quads_of(table).tolist() == [QUAD] * 2 and table.difficult.tolist() == [False, True]


@pytest.mark.real_data
def test_the_real_files(shared_data):
    table = read(shared_data / "icdar2015")
    texts = [file.read_text("utf-8-sig") for file in (shared_data / "icdar2015" / "gt").iterdir()]
    assert len(table) == 80 and len(table.quads) == sum(len(text.strip().splitlines()) for text in texts)
    assert table.difficult.sum() == sum(text.count(",###") for text in texts)
