"""Masks from the labels to a batch."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO

from jaxdet.cli import main
from jaxdet.data import fingerprint
from jaxdet.data.feed import Feed
from jaxdet.data.mask_crops import MaskCrops, mask_problems
from jaxdet.data.memory import table_from_examples
from jaxdet.data.resize import ResizeRule
from jaxdet.data.run_lengths import coverage, encode_patch
from jaxdet.data.shapes import shapes_table
from jaxdet.errors import UserError
from tests.data import exports
from tests.data.exports import HEIGHT, WIDTH, photo, read, write
from tests.training import picker

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # pycocotools'

# An L, which every flip and turn changes.
BOX, CORNERS = (8, 6, 24, 22), [(8, 6), (12, 6), (12, 14), (24, 14), (24, 22), (8, 22)]
FLAT = np.ravel(CORNERS).tolist()
MASK = np.zeros((HEIGHT, WIDTH), bool)
MASK[6:22, 8:12] = MASK[14:22, 8:24] = True
SCENE = {"a.jpg": [("cat", BOX)]}


def packed(mask):
    return {"size": list(mask.shape), "counts": coco_masks.encode(np.asfortranarray(mask))["counts"].decode()}


def runs(flat):
    return np.diff(np.flatnonzero(np.diff(flat, prepend=False)), prepend=0, append=flat.size).tolist()


@pytest.mark.parametrize("seed", range(20))
def test_patches_encode_as_pycocotools_does_and_cells_average_their_pixels(seed):
    rng = np.random.default_rng(seed)
    (x0, x1), (y0, y1) = np.sort(rng.choice([0, 0, 3, 40, 90, 90], (2, 2)))
    mask = np.zeros((90, 90), bool)
    mask[y0:y1, x0:x1] = rng.random((y1 - y0, x1 - x0)) < rng.choice([0.01, 0.5, 0.999])
    assert encode_patch(mask[y0:y1, x0:x1], (x0, y0), mask.shape) == packed(mask)
    # In quarters of a pixel, a grid of 3 by 5 cells that need not line up with the pixels.
    (left, top), (across, down) = rng.integers(0, 100, 2), rng.integers(1, 52, 2)
    quarters = mask.repeat(4, 0).repeat(4, 1)[top : top + 3 * down, left : left + 5 * across]
    found = coverage(packed(mask), np.array([left, top, left + 5 * across, top + 3 * down]) / 4, (3, 5))
    np.testing.assert_allclose(found, quarters.reshape(3, down, 5, across).mean((1, 3)), atol=1e-9)


def coco(segmentation):
    def export(root):
        content = exports.coco_content(SCENE)
        content["annotations"][0]["segmentation"] = segmentation
        exports.coco(root, SCENE, content=content)

    return export


def turned_coco(root):
    coco([FLAT])(root)
    photo(root / "a.jpg", (HEIGHT, WIDTH), orientation=6)


def yolo(root):
    exports.yolo(root, SCENE)
    write(root / "train/labels/a.txt", f"0 {' '.join(map(str, np.ravel(np.divide(CORNERS, (WIDTH, HEIGHT)))))}")


def turned_yolo(root):
    yolo(root)
    photo(root / "train/images/a.jpg", (HEIGHT, WIDTH), orientation=8)


def labelme(root):
    photo(root / "a.jpg")
    write(root / "a.json", exports.labelme_file("a.jpg", [{"label": "cat", "points": CORNERS}]))


def cvat(shape):
    def export(root):
        photo(root / "a.jpg")
        write(root / "annotations.xml", exports.cvat_file(exports.cvat_image("a.jpg", shape)))

    return export


def label_studio(root):
    photo(root / "a.jpg")
    points = (100 * np.divide(CORNERS, (WIDTH, HEIGHT))).tolist()
    write(root / "project.json", [exports.task("a.jpg", [{"points": points, "polygonlabels": ["cat"]}])])


def voc(root, mode="P"):
    photo(root / "JPEGImages/a.jpg")
    write(
        root / "Annotations/a.xml",
        exports.voc_file("a.jpg", "<segmented>1</segmented>" + exports.voc_object("cat", BOX)),
    )
    image = Image.fromarray(MASK.astype(np.uint8))
    image.putpalette([0, 0, 0, 128, 0, 0])
    (root / "SegmentationObject").mkdir()
    image.convert(mode).save(root / "SegmentationObject/a.png")


CVAT_RUNS = ", ".join(map(str, runs(MASK[6:22, 8:24].ravel())))
EXPORTS = {
    "coco polygon": coco([FLAT]),
    "coco compressed": coco(packed(MASK)),
    "coco runs": coco({"size": [HEIGHT, WIDTH], "counts": runs(MASK.T.ravel())}),
    "coco with exif": turned_coco,
    "yolo": yolo,
    "yolo with exif": turned_yolo,
    "labelme": labelme,
    "cvat polygon": cvat(f'<polygon label="cat" points="{";".join(f"{x},{y}" for x, y in CORNERS)}"/>'),
    "cvat mask": cvat(f'<mask label="cat" left="8" top="6" width="16" height="16" rle="{CVAT_RUNS}"/>'),
    "label studio": label_studio,
    "voc": voc,
    "voc without its palette": lambda root: voc(root, "RGB"),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_every_layout_gives_the_same_mask_and_converts_with_it(name, tmp_path):
    EXPORTS[name](tmp_path / "set")
    table = read(tmp_path / "set")
    assert not mask_problems(table)
    np.testing.assert_array_equal(MaskCrops(table, 16)[np.array(0)], 255 * MASK[6:22, 8:24])
    assert main(["convert", f"--data={tmp_path}/set", f"--output={tmp_path}/out.json"]) == 0
    again = read(tmp_path / "out.json", with_images=False)
    np.testing.assert_array_equal(MaskCrops(again, 16)[np.array(0)], 255 * MASK[6:22, 8:24])


def test_an_edited_instance_image_changes_the_fingerprint_and_moving_it_does_not(tmp_path):
    voc(tmp_path / "set")
    before = fingerprint(read(tmp_path / "set"))
    assert fingerprint(read((tmp_path / "set").rename(tmp_path / "moved"))) == before
    Image.fromarray(MASK[::-1].astype(np.uint8)).save(tmp_path / "moved/SegmentationObject/a.png")
    assert fingerprint(read(tmp_path / "moved")) != before


def in_memory(masks, count=1):
    example = {"image": exports.noise(0), "boxes": [BOX] * count, "labels": list(range(count)), "masks": masks}
    return table_from_examples([example], split="train")


def test_masks_in_memory_in_any_form_and_a_bare_box_among_them():
    forms = [
        MASK,
        MASK * np.uint8(255),
        Image.fromarray(MASK),
        [FLAT],
        FLAT,
        coco_masks.encode(np.asfortranarray(MASK)),
    ]
    table = in_memory([*forms, None], 7)
    [staged] = Feed(table, ResizeRule(30, 40, False), augment={}, batch_size=1, seed=0, mask_side=16).batches(0, 1)
    assert staged.objects.has_mask[0, 0].tolist() == [True] * 6 + [False] * 2
    assert (staged.objects.masks[0, 0, :6] == 255 * MASK[6:22, 8:24]).all()
    assert [problem.severity for problem in mask_problems(table)] == ["warning"]
    assert fingerprint(in_memory(MASK[None])) != fingerprint(in_memory(MASK[None, ::-1]))


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ([], "for each of the 1 labels"),
        (MASK, "for each of the 1 labels"),
        ([MASK.T], r"height and width, \[30, 40\].*got \(40, 30\)"),
        ([CORNERS], "a list of polygons"),
        ([{"counts": "1"}], "RLE with"),
        ([packed(MASK.T)], "the mask's size is"),
        ([[[0, 0, 5, np.nan, 5, 5]]], "NaN"),
    ],
)
def test_a_bad_mask_in_memory_is_named(masks, message):
    with pytest.raises(UserError, match=f"train example 0: .*{message}"):
        in_memory(masks)


@pytest.mark.parametrize("mask", [packed(MASK.T), {"size": [HEIGHT, WIDTH], "counts": [5, 9999]}, [[1e9, *FLAT[1:]]]])
def test_a_bad_mask_stops_only_a_detector_of_masks(mask, tmp_path):
    coco(mask)(tmp_path)
    [problem] = mask_problems(read(tmp_path))
    assert (problem.file, problem.severity) == ("a.jpg", "error")


@pytest.mark.slow
def test_check_draws_masks_and_asks_for_them_if_the_detector_does(tmp_path):
    picker.write_data(tmp_path / "set")
    flags = ["check", f"--data={tmp_path}/set", f"--output={tmp_path}/out", f"--config={picker.__file__}"]

    def share_of_white():
        cell = np.asarray(Image.open(tmp_path / "out/samples.jpg"))[:280, :380]
        return (cell.min(-1) > 220).mean()

    assert main(flags) == 0
    tinted, content = share_of_white(), json.loads((tmp_path / "set/train.json").read_text())
    content["annotations"] = [own | {"segmentation": None} for own in content["annotations"]]
    write(tmp_path / "set/train.json", content)
    assert main(flags) == 1 and "only boxes" in (tmp_path / "out/problems.txt").read_text()
    assert tinted < 0.005 and share_of_white() > 0.03


def test_a_shapes_mask_is_the_pixels_of_its_colour():
    table, hidden = shapes_table("val"), 0
    for row in range(40):
        pixels, masks = table.images[row].astype(int), coco_masks.decode(list(table.segmentations[table.rows(row)]))
        assert masks.sum(-1).max() == 1
        for mask, box in zip(masks.transpose(2, 0, 1) > 0, table.boxes[table.rows(row)].astype(int), strict=True):
            alike = (abs(pixels - np.median(pixels[mask], 0)) < 16).all(-1)
            inside = np.s_[box[1] : box[3], box[0] : box[2]]
            assert alike[mask].all() and mask[inside].sum() == mask.sum() > 0.95 * alike[inside].sum()
            hidden += not (mask[inside].any(0).all() and mask[inside].any(1).all())
    assert hidden


@pytest.mark.real_data
def test_cocos_masks_are_cropped_as_pycocotools_decodes_them(shared_data):
    file = shared_data / "coco/annotations/instances_val2017.json"
    table, labels = read(file, "val", with_images=False), COCO(file)
    assert not mask_problems(table)
    objects = [own for image in table.image_ids for own in labels.imgToAnns[image]]
    rows = np.flatnonzero(table.usable())[::5]
    for crop, row in zip(MaskCrops(table, 4)[rows], rows, strict=True):
        x0, y0, x1, y1 = table.clipped_boxes()[row]
        mask = labels.annToMask(objects[row])
        down, across = (
            np.diff(np.clip(np.linspace(*ends, 5)[:, None] - np.arange(side), 0, 1), axis=0)
            for ends, side in zip([(y0, y1), (x0, x1)], mask.shape, strict=True)
        )
        np.testing.assert_allclose(crop, 255 * 16 * down @ mask @ across.T / ((x1 - x0) * (y1 - y0)), atol=0.51)
