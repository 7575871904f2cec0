import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from jaxdet.cli import main
from jaxdet.data import open_dataset, training_tables
from tests.data.exports import SCENE, WRITERS, coco, read, scene_of, voc, voc_file, voc_object, write, yolo


def convert(data, output, *flags):
    assert main(["convert", f"--data={data}", f"--output={output}", *flags]) == 0
    return COCO(output)


def boxes_of(converted):
    """Image name, class name and x, y, width, height of every object, sorted."""
    return sorted(
        (converted.imgs[own["image_id"]]["file_name"], converted.cats[own["category_id"]]["name"], own["bbox"])
        for own in converted.anns.values()
    )


@pytest.mark.parametrize("export", WRITERS)
def test_convert(export, tmp_path):
    export(tmp_path / "set")
    converted = convert(tmp_path / "set", tmp_path / "new" / "out.json")
    expected = [("a.jpg", "cat", [4, 3, 16, 12]), ("a.jpg", "dog", [10, 6, 28, 21]), ("b.jpg", "dog", [0, 0, 10, 30])]
    assert boxes_of(converted) == expected
    assert scene_of(read(tmp_path / "new" / "out.json", images=tmp_path / "set")) == SCENE


def test_convert_writes_what_training_sees(tmp_path):
    voc(tmp_path / "set", {"a.jpg": []})
    body = voc_object("cat", (-5, 0, 9, 99)) + voc_object("cat", (3, 3, 3, 9)) + voc_object("emu", (1, 1, 2, 2))
    body += voc_object("dog", (1, 1, 5, 5), "<difficult>1</difficult>")
    write(tmp_path / "set" / "Annotations" / "a.xml", voc_file("a.jpg", body))
    converted = convert(tmp_path / "set", tmp_path / "out.json", '--rename="cat=big, cat"', '--classes="big, cat",dog')
    assert boxes_of(converted) == [("a.jpg", "big, cat", [0, 0, 9, 30]), ("a.jpg", "dog", [1, 1, 4, 4])]
    assert [own["iscrowd"] for own in converted.anns.values()] == [0, 1]
    again = read(tmp_path / "out.json", with_images=False)
    assert (again.difficult.tolist(), again.crowd.any()) == ([False, True], False)


def test_convert_gives_trainings_seeded_split(tmp_path):
    voc(tmp_path / "set", {f"{index}.jpg": SCENE["a.jpg"] for index in range(10)})
    for table in training_tables(open_dataset(tmp_path / "set"), seed=3, flips=False):
        converted = convert(tmp_path / "set", tmp_path / "out.json", f"--split={table.split}", "--seed=3")
        assert [image["file_name"] for image in converted.imgs.values()] == table.image_names


def test_convert_does_not_replace_the_labels(tmp_path, capsys):
    before = (file := coco(tmp_path)).read_bytes()
    assert main(["convert", f"--data={tmp_path}", f"--output={file}", "--classes=cat"]) == 1
    assert "would replace" in capsys.readouterr().err
    assert file.read_bytes() == before


def test_check_lists_every_problem_and_still_draws_samples(tmp_path, capsys):
    yolo(tmp_path / "set", {f"{index}.jpg": SCENE["a.jpg"] for index in range(6)})
    labels, images, out = tmp_path / "set" / "train" / "labels", tmp_path / "set" / "train" / "images", tmp_path / "out"
    flags = ["check", f"--data={tmp_path / 'set'}", f"--output={out}", "--config.image_size=64"]
    write(labels / "0.txt", "7 .5 .5 .5 .5")
    write(labels / "1.txt", "0 .9 .5 .5 .5")
    write(labels / "lost.txt", "0 .5 .5 .5 .5")
    write(images / "2.jpg", "")
    assert main(flags) == 1
    assert "errors: 3; warnings: 1" in capsys.readouterr().err
    lines = (out / "problems.txt").read_text().splitlines()
    starts = [f"error: {images}/2.jpg", f"error: {labels}/0.txt line 1", f"error: {labels}/lost.txt", "warning: 1.jpg"]
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=True)] == starts
    counts = json.loads((out / "counts.json").read_text())["train"]
    assert (counts["images"], counts["classes"]) == (5, {"cat": 4, "dog": 3})
    assert np.asarray(Image.open(out / "samples.jpg")).std() > 20
    write(labels / "0.txt", "")
    assert main([*flags, "--skip_broken"]) == 0


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("export", "tolerance"),
    [("coco_format_v1", 0), ("coco_format_v2", 0), ("cvat_format", 0), ("yolo_format", 1e-3), ("labelme_format", 0)],
)
def test_every_voc100_export_gives_the_same_boxes(export, tolerance, shared_data, tmp_path):
    expected = boxes_of(convert(shared_data / "voc100" / "pascalvoc_format", tmp_path / "voc.json"))
    assert len(expected) == 273
    converted = convert(shared_data / "voc100" / export, tmp_path / "other.json")
    names = {image["file_name"] for image in converted.imgs.values()}
    assert len(names) == (10 if export == "labelme_format" else 100)
    expected = [own for own in expected if own[0] in names]
    found = sorted(boxes_of(converted), key=lambda own: (*own[:2], np.round(own[2]).tolist()))
    assert [own[:2] for own in found] == [own[:2] for own in expected]
    np.testing.assert_allclose([own[2] for own in found], [own[2] for own in expected], atol=tolerance, rtol=0)


@pytest.mark.real_data
def test_real_data_sets_have_their_published_counts(shared_data):
    for name, split, images, objects in [
        ("coco", "val", 206, 1786),
        ("coco", "train", 64, 589),
        ("bccd", "train", 205, 2805),
        ("bccd", "val", 87, 1138),
        ("cones_cubes", "val", 30, 72),
        ("cones_cubes", "test", 10, 21),
    ]:
        table = read(shared_data / name, split)
        assert (len(table), len(table.boxes)) == (images, objects)
    assert read(shared_data / "voc100" / "pascalvoc_format").difficult.sum() == 38
    table, truth = (
        read(shared_data / "coco", "val"),
        COCO(shared_data / "coco" / "annotations" / "instances_val2017.json"),
    )
    assert list(table.segmentations) == [own["segmentation"] for i in table.image_ids for own in truth.imgToAnns[i]]


def test_check_rejects_a_setting_that_train_would(tmp_path, capsys):
    assert main(["check", f"--data={coco(tmp_path)}", f"--output={tmp_path}/out", "--config.seed=-1"]) == 1
    assert "seed is -1" in capsys.readouterr().err
