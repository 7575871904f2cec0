"""Keypoints and quadrilaterals in the formats that are mainly for boxes."""

import numpy as np
import pytest

from jaxdet.data.coco_writing import to_coco
from jaxdet.data.quads import quads_of
from jaxdet.errors import UserError
from tests.data.exports import coco, coco_content, cvat_file, cvat_image, labelme_file, photo, read, write
from tests.data.formats.test_yolo import rows

DIAMOND = [[20, 0], [40, 15], [20, 30], [0, 15]]
SCENE = {"a.jpg": [("cat", (0, 0, 40, 30))] * 3}


def coco_with(root, *fields):
    content = coco_content(SCENE)
    for annotation, own in zip(content["annotations"], fields, strict=False):
        annotation |= own
    coco(root, SCENE, content=content)
    return read(root)


def test_coco_keypoints_are_read_and_written(tmp_path):
    table = coco_with(tmp_path, {"keypoints": [5, 6.5, 2, 7, 8, 1, 9, 9, 0]}, {"keypoints": []})
    assert table.keypoints.tolist() == [[[5, 6.5, 2], [7, 8, 1], [0, 0, 0]], *[[[0, 0, 0]] * 3] * 2]
    first, second = to_coco(table)["annotations"]
    assert (first["keypoints"], first["num_keypoints"]) == ([5, 6.5, 2, 7, 8, 1, 0, 0, 0], 2)
    assert second["num_keypoints"] == 0


@pytest.mark.parametrize("keypoints", [[1, 2], "none", [[1, 2, 2]]])
def test_unreadable_keypoints_leave_the_box(keypoints, tmp_path, capsys):
    table = coco_with(tmp_path, {"keypoints": keypoints})
    assert table.keypoints is None and len(table.boxes) == 3
    assert "not triples of x, y and visibility" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("values", "description"),
    [("0.1 0.2 2 0.3 0.3 0", ""), ("0.1 0.2 2 0 0 0", "kpt_shape: [2, 3]"), ("0.1 0.2 0 0", "kpt_shape: [2, 2]")],
)
def test_yolo_pose_rows(values, description, tmp_path):
    table = rows(tmp_path, f"0 0.5 0.5 0.5 0.5 {values}\n0 0.5 0.5 0.5 0.5", description)
    np.testing.assert_allclose(table.keypoints, [[[4, 6, 2], [0, 0, 0]], np.zeros((2, 3))])


def test_a_keypoint_has_two_values_or_three(tmp_path):
    with pytest.raises(UserError, match=r"`kpt_shape` is \[3, 17\]"):
        rows(tmp_path, "", "kpt_shape: [3, 17]")


def test_a_polygon_of_four_points_is_the_quadrilateral_and_any_other_gives_the_box(tmp_path):
    flat = np.ravel(DIAMOND).tolist()
    table = coco_with(tmp_path / "coco", *({"segmentation": [own]} for own in (flat, flat + flat[:2], flat[:6])))
    assert quads_of(table).tolist() == [DIAMOND, DIAMOND, [[0, 0], [40, 0], [40, 30], [0, 30]]]
    assert quads_of(rows(tmp_path / "yolo", "0 0.5 0 0 0.5 0.5 1 1 0.5")).tolist() == [DIAMOND]


def test_turned_rectangles_stay_turned(tmp_path):
    box = '<box label="cat" xtl="10" ytl="10" xbr="30" ybr="20" rotation="90"/>'
    write(tmp_path / "cvat" / "annotations.xml", cvat_file(cvat_image("a.jpg", box)))
    shape = {"label": "cat", "shape_type": "oriented_rectangle", "points": DIAMOND}
    write(tmp_path / "labelme" / "a.json", labelme_file("a.jpg", [shape]))
    for name, expected in (("cvat", [[25, 5], [25, 25], [15, 25], [15, 5]]), ("labelme", DIAMOND)):
        photo(tmp_path / name / "a.jpg")
        np.testing.assert_allclose(quads_of(read(tmp_path / name)), [expected])
