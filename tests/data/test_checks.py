"""In-memory examples, choosing classes, the seeded split, and the checks before training."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from jaxdet.data import fingerprint, open_dataset, training_tables
from jaxdet.data.splitting import validation_rows
from jaxdet.errors import UserError
from tests.data.exports import SCENE, coco, coco_content, noise, photo, read, scene_of

BOX = (4, 3, 20, 15)


def example(seed, labels=("cat",), **extra):
    return {"image": noise(seed), "boxes": [BOX] * len(labels), "labels": labels, **extra}


def tables(data, seed=0, flips=True, **options):
    return training_tables(open_dataset(data, **options), seed=seed, flips=flips)


def test_examples_of_every_kind(tmp_path):
    path = photo(tmp_path / "a.png")
    train = [example(0, np.array([2, 0]), ignore=[0, 1]), example(1, []) | {"image": path}]
    dataset = open_dataset({"train": train, "val": [example(2, [1.0]) | {"image": Image.fromarray(noise(2))}]})
    table = dataset.table("train")
    assert scene_of(table) == {"train_0": [("2", BOX), ("0", BOX)], "train_1": []}
    assert table.usable().tolist() == [True, False]
    np.testing.assert_array_equal(table.images[1], Image.open(path))
    np.testing.assert_array_equal(dataset.table("val").images[0], noise(2))
    assert fingerprint(read([example(0)])) == fingerprint(read([example(0)])) != fingerprint(read([example(1)]))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"boxes": [(20, 3, 4, 15)]}, "example 1: .*not x, y, width, height"),
        ({"boxes": [BOX, BOX]}, r"example 1: .*shape \[2, 4\]"),
        ({"boxes": [(0, 0, np.nan, 1)]}, "example 1: .*finite"),
        ({"labels": [0]}, "mix names and numbers"),
        ({"labels": [0.5]}, "whole numbers"),
        ({"ignore": [True, False]}, "example 1: .*one flag for each"),
        ({"image": noise(0).T}, "example 1: .*array of numbers"),
    ],
)
def test_a_wrong_example_is_named(wrong, message):
    with pytest.raises(UserError, match=message):
        read([example(0), example(1) | wrong])


def test_choosing_and_renaming_classes(tmp_path):
    content = coco_content()
    content["annotations"][2]["segmentation"] = [[0, 0, 10, 0, 10, 30]]
    coco(tmp_path, content=content)
    dogs = read(tmp_path, classes=["hound"], rename={"dog": "hound"})
    assert scene_of(dogs) == {"a.jpg": [("hound", (10, 6, 38, 27))], "b.jpg": [("hound", (0, 0, 10, 30))], "c.jpg": []}
    assert (dogs.category_ids, list(dogs.segmentations)) == ((2,), [None, [[0, 0, 10, 0, 10, 30]]])
    assert read(tmp_path, rename={"cat": "pet", "dog": "pet"}).labels.tolist() == [0, 0, 0]
    reordered = read(tmp_path, classes=["dog", "cat"])
    assert (scene_of(reordered), reordered.labels.tolist(), reordered.category_ids) == (SCENE, [1, 0, 0], (2, 1))
    with pytest.raises(UserError, match="no class 'dogs'; did you mean 'dog'"):
        read(tmp_path, classes=["dogs"])
    with pytest.raises(UserError, match="--rename: the data set has no class 'emu'"):
        read(tmp_path, rename={"emu": "bird"})


def test_the_seeded_split(capsys):
    examples = [example(seed, ["rare" if seed < 2 else "cat"] * (1 + seed % 3)) for seed in range(50)]
    train, val = tables(examples)
    assert "holding out 10 of its images, chosen by seed 0" in capsys.readouterr().out
    assert scene_of(train) | scene_of(val) == scene_of(read(examples))
    assert (len(train), set(train.labels), set(val.labels)) == (40, {0, 1}, {0, 1})
    np.testing.assert_array_equal(val.images[3], examples[val.image_ids[3]]["image"])
    assert val.image_ids == tables(examples)[1].image_ids != tables(examples, seed=1)[1].image_ids
    assert len(set(val.image_ids) - set(tables([*examples, example(50)])[1].image_ids)) <= 1


@given(st.lists(st.tuples(st.integers(0, 12), st.sampled_from("abcd")), max_size=40), st.integers(0, 99))
def test_copies_stay_together_and_every_class_is_trained(drawn, seed):
    images = [(20, "a"), (21, "a"), *((image, "abcd"[image % 4]) for image, _ in drawn)]
    held = validation_rows(read([example(image, [name]) for image, name in images]), seed)
    train, val = ({own for own, flag in zip(images, held, strict=True) if flag == side} for side in (False, True))
    assert not train & val
    for name in {name for _, name in images}:
        assert name in dict(train).values()
        assert (name in dict(val).values()) == (sum(own == name for _, own in set(images)) > 1)


def test_copies_on_disk_and_roboflows_variants_stay_together(tmp_path):
    names = [f"{image}_jpg.rf.{copy * 32}.jpg" for image in "abcde" for copy in "012"] + [f"{n}.jpg" for n in "abcde"]
    coco(tmp_path, dict.fromkeys(names, SCENE["a.jpg"]))
    for image in "abcde":
        shutil.copy(tmp_path / f"{image}_jpg.rf.{'1' * 32}.jpg", tmp_path / f"{image}.jpg")
    for seed in range(5):
        val = tables(tmp_path, seed)[1]
        assert (len(val), len({path.name[0] for path in val.images.paths})) == (4, 1)


def test_too_few_images_to_split():
    with pytest.raises(UserError, match="at least two different images"):
        tables([example(0), example(0)])
    with pytest.raises(UserError, match="no class is in enough images"):
        tables([example(0), example(1, [])])


def test_an_image_in_two_splits_is_reported(tmp_path, capsys):
    coco(tmp_path / "train")
    coco(tmp_path / "valid")
    tables(tmp_path)
    assert not capsys.readouterr().err
    shutil.copy(tmp_path / "train" / "a.jpg", tmp_path / "valid" / "b.jpg")
    tables(tmp_path)
    assert "in both train and valid, which flatters the scores: b.jpg = a.jpg" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("names", "flips", "warning"),
    [
        (["left_hand", "right_hand"], True, '--config.augment.flip_pairs="left_hand=right_hand"'),
        (["turnLeft", "turnRight"], True, "flips are off"),
        (["left_hand", "right_hand"], False, ""),
        (["traffic light", "upright"], True, ""),
        (["Dog", "dog"], True, "--rename merges them"),
    ],
)
def test_classes_that_deserve_a_warning(names, flips, warning, capsys):
    tables([example(seed, names) for seed in range(3)], flips=flips)
    printed = capsys.readouterr().err
    assert warning in printed if warning else not printed


def test_empty_and_overhanging_boxes_are_counted_and_kept(tmp_path, capsys):
    odd = [("cat", (5, 5, 5, 9)), ("cat", (50, 0, 60, 9)), ("cat", (-3, 0, 9, 9))]
    coco(tmp_path / "train", scene := {**SCENE, "c.jpg": odd})
    coco(tmp_path / "val")
    assert scene_of(tables(tmp_path)[0]) == scene
    printed = capsys.readouterr().err
    assert "left out of training: c.jpg (2)\n" in printed
    assert "clipped for training: c.jpg\n" in printed


def test_problems_in_both_splits_come_at_once_and_the_test_split_does_not_stop_training(tmp_path):
    for split in ("train", "val", "test"):
        coco(tmp_path / split)
    (tmp_path / "test" / "a.jpg").write_bytes(b"")
    assert len(tables(tmp_path)[0]) == 3
    for split in ("train", "val"):
        (tmp_path / split / "b.jpg").write_bytes(b"")
    with pytest.raises(UserError, match=r"(?s)2 problems.*train/b\.jpg.*val/b\.jpg"):
        tables(tmp_path)
