"""The shapes of CVAT, Label Studio and labelme, against cases worked out on paper."""

import base64
import io

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as masks

from jaxdet.data import open_dataset
from jaxdet.errors import UserError
from tests.data.exports import cvat_file, cvat_image, labelme_file, percent, photo, read, scene_of, task, write

MASK = np.zeros((30, 40), np.uint8, order="F")
MASK[5:8, 10:14] = MASK[8, 12] = 1
MASK_RLE = {"size": [30, 40], "counts": masks.encode(MASK)["counts"].decode()}
# MASK, as label-studio-converter's mask2rle encodes it.
BRUSH = [0, 0, 18, 192, 57, 27, 255, 3, 71, 0, 191, 255, 163, 192, 47, 255, 232, 240, 11, 255, 250, 92, 2, 63, 254, 27]
BRUSH += [22, 0]


def table_of(root, name, content):
    photo(root / "a.jpg")
    return read(write(root / name, content))


def test_cvat_shapes(tmp_path, capsys):
    body = """
    <box label="a" xtl="10" ytl="10" xbr="30" ybr="20" rotation="90"/>
    <box label="a" xtl="15" ytl="10" xbr="25" ybr="20" rotation="45"><attribute name="difficult">true</attribute></box>
    <ellipse label="a" cx="20" cy="15" rx="8" ry="3" rotation="90"/>
    <polygon label="a" points="1,1;5,1;5,4" group_id="1"/><polygon label="a" points="7,7;9,7;9,8" group_id="1"/>
    <mask label="a" rle="0, 12, 2, 1, 1" left="10" top="5" width="4" height="4"/>
    <polyline label="a" points="1,1;5,5"/><tag label="day"/>"""
    table = table_of(tmp_path, "annotations.xml", cvat_file(cvat_image("a.jpg", body)))
    reach = 50**0.5
    diamond = [20 - reach, 15 - reach, 20 + reach, 15 + reach]
    expected = [[15, 5, 25, 25], diamond, [17, 7, 23, 23], [1, 1, 9, 8], [10, 5, 14, 9]]
    np.testing.assert_allclose(table.boxes, expected)
    assert table.difficult.tolist() == [False, True, False, False, False]
    assert list(table.segmentations[3:]) == [[[1, 1, 5, 1, 5, 4], [7, 7, 9, 7, 9, 8]], MASK_RLE]
    assert "'polyline'" in capsys.readouterr().err


def test_cvat_video(tmp_path):
    box = '<box frame="{}" outside="{}" xtl="1" ytl="2" xbr="{}" ybr="9"/>'
    track = f'<track id="0" label="car">{box.format(2, 0, 5)}{box.format(4, 0, 6)}{box.format(6, 1, 7)}</track>'
    meta = "<task><start_frame>0</start_frame><stop_frame>6</stop_frame><frame_filter>step=2</frame_filter></task>"
    for frame in (0, 2, 4, 6):
        photo(tmp_path / "images" / f"frame_{frame:06d}.PNG")
    scene = scene_of(read(write(tmp_path / "annotations.xml", cvat_file(track, meta))))
    assert list(scene.values()) == [[], [("car", (1, 2, 5, 9))], [("car", (1, 2, 6, 9))], []]
    assert list(scene)[1] == "frame_000002.PNG"


def test_cvat_subsets_are_splits(tmp_path):
    paths = [photo(tmp_path / "images" / subset / "a.jpg") for subset in ("Train", "Validation")]
    images = "".join(cvat_image("a.jpg", "", f'subset="{path.parent.name}"') for path in paths)
    dataset = open_dataset(write(tmp_path / "annotations.xml", cvat_file(images)))
    assert [dataset.table(split).images.paths[0] for split in ("train", "val")] == paths


def test_label_studio_shapes(tmp_path):
    values = [
        {**percent("a", (20, 6, 30, 12)), "rotation": 90},  # turns about its top left corner
        {"x": 50, "y": 50, "radiusX": 10, "radiusY": 10, "ellipselabels": ["a"]},
        {"points": [[0, 0], [50, 0], [50, 50]], "polygonlabels": ["a"]},
        {"format": "rle", "rle": BRUSH, "brushlabels": ["a"]},
        {"choices": ["sunny"]},
    ]
    table = table_of(tmp_path, "export.json", [task("a.jpg", values)])
    np.testing.assert_allclose(table.boxes, [[14, 6, 20, 16], [16, 12, 24, 18], [0, 0, 20, 15], [10, 5, 14, 9]])
    assert list(table.segmentations[2:]) == [[[0, 0, 20, 0, 20, 15]], MASK_RLE]


@pytest.mark.parametrize(
    "address",
    ["/data/upload/1/0f3a9c1e-my_cat.jpg", "/data/local-files/?d=pets%2Fmy%20cat.jpg", "s3://b/my cat.jpg?v=2"],
)
def test_label_studio_addresses(address, tmp_path):
    path = photo(tmp_path / "images" / "my cat.jpg")
    content = [{**task("", []), "data": {"note": "hello", "img": address}}]
    assert read(write(tmp_path / "export.json", content)).images.paths == [path]


def test_label_studio_tasks_that_are_not_plain(tmp_path, capsys):
    twice = task("a.jpg", [percent("first", (0, 0, 4, 3))])
    box = percent("", (0, 0, 20, 15)) | {"rectanglelabels": []}
    split_up = [{"id": "r", "value": box}, {"id": "r", "value": {**box, "labels": ["second"]}}]
    twice["annotations"] += [{"result": split_up}, {"result": [], "was_cancelled": True}]
    table = table_of(tmp_path, "export.json", [twice, {**task("b.jpg", []), "annotations": []}])
    assert scene_of(table) == {"a.jpg": [("second", (0, 0, 20, 15))]}
    warnings = capsys.readouterr().err
    assert "more than once" in warnings
    assert "b.jpg" in warnings
    with pytest.raises(UserError, match="JSON-MIN"):
        table_of(tmp_path, "export.json", [{"image": "a.jpg", "annotation_id": 1, "label": []}])


def test_labelme_shapes(tmp_path, capsys):
    Image.fromarray(MASK[5:9, 10:14] * 255).save(patch := io.BytesIO(), "PNG")
    shapes = [
        {"shape_type": "circle", "points": [[20, 15], [23, 19]]},
        {"shape_type": "rectangle", "points": [[9, 8], [1, 2]]},
        {"points": [[1, 1], [5, 1], [5, 4]], "group_id": 0},
        {"shape_type": "polygon", "points": [[7, 7], [9, 7], [9, 8]], "group_id": 0},
        {"shape_type": "mask", "points": [[10, 5], [13, 8]], "mask": base64.b64encode(patch.getvalue()).decode()},
        {"shape_type": "polygon", "points": [[1, 2], [3, 4]]},
        {"shape_type": "point", "points": [[1, 2]]},
    ]
    table = table_of(tmp_path, "a.json", labelme_file("..\\old\\a.jpg", [{"label": "a", **own} for own in shapes]))
    assert table.boxes.tolist() == [[15, 10, 25, 20], [1, 2, 9, 8], [1, 1, 9, 8], [10, 5, 14, 9], [1, 2, 3, 4]]
    assert list(table.segmentations[3:]) == [MASK_RLE, None]
    warnings = capsys.readouterr().err
    assert "'point'" in warnings
    assert "fewer than three points" in warnings


def test_labelme_falls_back_on_its_embedded_image(tmp_path):
    image = photo(tmp_path / "elsewhere" / "a.png")
    content = labelme_file("a.png", [], imageData=base64.b64encode(image.read_bytes()).decode())
    table = read(write(tmp_path / "labels" / "a.json", content))
    assert table.image_names == ["a.png"]
    np.testing.assert_array_equal(table.images[0], Image.open(image))


def test_cvat_labels_that_cannot_have_a_box_are_not_classes_and_attributes_have_any_case(tmp_path):
    labels = {"cat": "<type>any</type>", "night": "<type>tag</type>", "nose": "<parent>face</parent>"}
    meta = "".join(f"<label><name>{name}</name>{rest}</label>" for name, rest in labels.items())
    box = '<Box Label="cat" XTL="4" ytl="3" xbr="20" ybr="15" Rotation="90"/>'
    content = cvat_file(cvat_image("a.jpg", box), f"<job><labels>{meta}</labels></job>")
    table = table_of(tmp_path, "annotations.xml", content)
    assert (table.class_names, scene_of(table)) == (("cat",), {"a.jpg": [("cat", (6, 1, 18, 17))]})


def test_label_studio_completions_unknown_regions_and_tasks_with_two_images(tmp_path, capsys):
    content = task("a.jpg", [{"choices": ["big"]}, percent("cat", (4, 3, 20, 15)), {"imageDataURL": "data:"}])
    content["completions"] = content.pop("annotations")
    content["data"] = {"depth": "b.png", "rgb": "a.jpg"}
    results = content["completions"][0]["result"]
    for result, region in zip(results, "rrs", strict=True):
        result |= {"id": region, "to_name": "rgb"}
    assert scene_of(table_of(tmp_path, "export.json", [content])) == {"a.jpg": [("cat", (4, 3, 20, 15))]}
    assert "encloses no object" in capsys.readouterr().err
    results[2]["to_name"] = "depth"
    with pytest.raises(UserError, match=r"several images \(depth, rgb\)"):
        table_of(tmp_path, "export.json", [content])
