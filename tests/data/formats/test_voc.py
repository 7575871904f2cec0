import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as masks

from jaxdet.data import open_dataset, training_tables
from jaxdet.errors import UserError
from tests.data.exports import SCENE, photo, read, scene_of, voc, voc_file, voc_object, write


def one_file(root, body):
    photo(root / "a.jpg")
    return write(root / "a.xml", voc_file("a.jpg", body))


def test_decimals_drag_order_parts_and_difficult(tmp_path):
    part = voc_object("hand", (1, 1, 2, 2)).replace("object", "part")
    body = voc_object(" cat ", (" 20.5 ", 15, "4.25", "+3e0"), part + "<difficult>1</difficult>")
    body += voc_object("dog", (1, 1, 9, 9), "<difficult>Unspecified</difficult>").replace("object", "Object")
    table = read(one_file(tmp_path, body))
    assert scene_of(table) == {"a.jpg": [("cat", (4.25, 3, 20.5, 15)), ("dog", (1, 1, 9, 9))]}
    assert table.class_names == ("cat", "dog")
    assert table.difficult.tolist() == [True, False]


def test_every_bad_file_is_named_at_once(tmp_path):
    voc(tmp_path)
    write(tmp_path / "Annotations" / "a.xml", voc_file("a.jpg", voc_object("cat", ("4,5", 3, 20, 15))))
    write(tmp_path / "Annotations" / "b.xml", "")
    with pytest.raises(UserError, match=r"(?s)a\.xml: object 1: <xmin> is '4,5'.*b\.xml: not valid XML"):
        read(tmp_path)


def test_a_stale_filename_does_not_swap_images(tmp_path):
    voc(tmp_path)
    file = tmp_path / "Annotations" / "a.xml"
    file.write_text(file.read_text().replace("a.jpg", "b.jpg"))
    assert scene_of(read(tmp_path)) == SCENE


def test_image_sets_give_the_splits(tmp_path, capsys):
    voc(tmp_path)
    lists = {"train": "a\n", "val": "b.jpg\n\n", "trainval": "a\nb\n", "cat_train": "a 1\n", "test": "d\n"}
    for name, text in lists.items():
        write(tmp_path / "ImageSets" / "Main" / f"{name}.txt", text)
    train, val = training_tables(open_dataset(tmp_path), seed=0, flips=True)
    assert (train.image_names, val.image_names) == (["a.jpg"], ["b.jpg"])
    assert "c.xml" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"test\.txt: lists d"):
        read(tmp_path, "test")


def test_an_image_with_no_xml_is_left_out_and_named(tmp_path, capsys):
    voc(tmp_path)
    photo(tmp_path / "JPEGImages" / "d.jpg")
    assert scene_of(read(tmp_path)) == SCENE
    assert "d.jpg" in capsys.readouterr().err


def test_instance_masks_and_polygons(tmp_path):
    voc(tmp_path)
    file = tmp_path / "Annotations" / "a.xml"
    file.write_text(file.read_text().replace("<size>", "<segmented>1</segmented><size>"))
    indices = np.zeros((30, 40), np.uint8)
    indices[3:15, 4:20], indices[6:27, 10:38], indices[0] = 1, 2, 255
    (tmp_path / "SegmentationObject").mkdir()
    Image.fromarray(indices).convert("P").save(tmp_path / "SegmentationObject" / "a.png")
    outline = "<polygon><x1>0</x1><y1>0</y1><x2>10</x2><y2>0</y2><x3>5</x3><y3>30</y3></polygon>"
    write(tmp_path / "Annotations" / "b.xml", voc_file("b.jpg", voc_object("dog", (0, 0, 10, 30), outline)))
    cat, dog, triangle = read(tmp_path).segmentations
    assert (cat, dog) == tuple(
        {"size": [30, 40], "counts": masks.encode(np.asfortranarray(indices == own))["counts"].decode()}
        for own in (1, 2)
    )
    assert triangle == [[0, 0, 10, 0, 5, 30]]


def test_rotated_boxes_of_cvat_and_rolabelimg(tmp_path):
    rotation = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    body = voc_object("cat", (4, 3, 20, 15), rotation) + (
        "<object><name>dog</name><robndbox><cx>12</cx><cy>9</cy><w>16</w><h>12</h><angle>1.5707963</angle></robndbox>"
        "</object>"
    )
    assert scene_of(read(one_file(tmp_path, body))) == {"a.jpg": [("cat", (6, 1, 18, 17)), ("dog", (6, 1, 18, 17))]}


def test_an_object_is_read_at_any_depth_and_a_box_outside_one_is_an_error(tmp_path):
    cat, dog = (voc_object(*own) for own in SCENE["a.jpg"])
    assert scene_of(read(one_file(tmp_path, f"<objects><list>{cat}</list></objects>{dog}")))["a.jpg"] == SCENE["a.jpg"]
    with pytest.raises(UserError, match="1 <bndbox> outside any <object>"):
        read(one_file(tmp_path, cat + dog.replace("object", "item")))


@pytest.mark.parametrize("encoding", ["gb2312", "GBK", "Shift_JIS", "big5", "utf-16", "utf-8"])
def test_the_declared_encoding_is_used(encoding, tmp_path):
    file = one_file(tmp_path, voc_object("犬", (4, 3, 20, 15)))
    write(file, f"<?xml version='1.0' encoding='{encoding}'?>{file.read_text('utf-8')}".encode(encoding))
    assert read(tmp_path).class_names == ("犬",)
