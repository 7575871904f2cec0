"""Which file a name in the labels refers to."""

import re
import shutil
from pathlib import Path

import pytest

from jaxdet.data.reading import image_resolver
from jaxdet.data.reading.image_resolver import resolve_images
from jaxdet.data.reading.labels import Entry
from jaxdet.data.reading.lookup import Place
from jaxdet.errors import UserError
from tests.data.exports import coco_content, labelme_file, photo, read, scene_of, voc_file, voc_object, write


def resolve_names(root, names, files, label_file="labels.json", images=None):
    for file in files:
        write(root / file, b"")
    entries = [Entry(name, root / label_file) for name in names]
    paths = resolve_images(entries, Place(root, images and root / images), "all").paths
    return [path and path.relative_to(root).as_posix() for path in paths]


@pytest.mark.parametrize(
    ("names", "files", "expected"),
    [
        (["cam2/1.jpg"], ["cam1/1.jpg", "cam2/2.jpg"], [None]),
        (["cam2/1.jpg", "cam1/2.jpg"], ["cam1/1.jpg", "cam1/2.jpg"], [None, "cam1/2.jpg"]),
        (["D:\\x\\cam2\\1.jpg", "D:\\x\\cam1\\2.jpg"], ["cam1/1.jpg", "cam1/2.jpg"], [None, "cam1/2.jpg"]),
        (["2021/cam/1.jpg"], ["2020/cam/1.jpg", "2021/cam/2.jpg"], [None]),
        (["1.jpg", "2.jpg"], ["images/1.jpg", "thumbnails/2.jpg"], ["images/1.jpg", None]),
        (["1.jpg", "1.png"], ["1.png"], [None, "1.png"]),
        (["1.jpg", "2.jpg"], ["images/1.jpg", "images/more/2.jpg"], ["images/1.jpg", "images/more/2.jpg"]),
        (["1.jpg", "2.jpg"], ["day1/1.jpg", "day2/2.jpg"], ["day1/1.jpg", "day2/2.jpg"]),
        (["old/1.jpg", "old/2.jpg"], ["new/1.jpg", "new/2.jpg"], ["new/1.jpg", "new/2.jpg"]),
        (["a%20b.jpg", "c%20d.jpg"], ["a b.jpg", "c d.jpg", "c%20d.jpg"], ["a b.jpg", "c%20d.jpg"]),
        (["http://host/day%201/%E7%8C%AB.jpg"], ["day 1/猫.jpg", "day 2/猫.jpg"], ["day 1/猫.jpg"]),
    ],
)
@pytest.mark.parametrize("images", [None, "."])
def test_a_name_is_matched_across_directories_only_without_contradiction(names, files, expected, images, tmp_path):
    assert resolve_names(tmp_path, names, files, images=images) == expected


def test_a_path_that_exists_as_written_wins(tmp_path, capsys):
    files = ["set/labels/images/a.jpg", "set/images/a.jpg", "set/a.jpg"]
    assert resolve_names(tmp_path, ["../images/a.jpg"], files, "set/labels/all.json") == ["set/images/a.jpg"]
    original, _ = photo(tmp_path / "original" / "a.jpg"), photo(tmp_path / "copy" / "a.jpg")
    write(tmp_path / "copy" / "labels.json", coco_content({str(original): []}))
    assert read(tmp_path / "copy").images.paths == [original]
    assert "although the dataset has an image of that name" in capsys.readouterr().err
    assert read(tmp_path / "copy", images=tmp_path / "copy").images.paths == [tmp_path / "copy" / "a.jpg"]


def write_frame_label(path, clip):
    if path.suffix == ".xml":
        return write(path, voc_file(f"{path.stem}.jpg", voc_object("cat", (clip, 3, 20, 15))))
    shape = {"label": "cat", "points": [[clip, 3], [20, 15]], "shape_type": "rectangle"}
    return write(path, labelme_file(f"C:\\work\\{path.stem}.jpg", [shape]))


@pytest.mark.parametrize("suffix", ["xml", "json"])
@pytest.mark.parametrize(
    ("label_directory", "image_directory"),
    [
        ("Annotations/clip{}", "JPEGImages/clip{}"),
        ("gt/clip{}/rgb", "frames/clip{}/rgb"),
        ("clip{}/gt", "clip{}/frames"),
        ("clip{}", "images/clip{}"),
    ],
)
def test_mirrored_trees_pair_by_relative_path(label_directory, image_directory, suffix, tmp_path):
    for clip in (1, 2):
        for frame in (0, 1):
            write_frame_label(tmp_path / label_directory.format(clip) / f"{frame}.{suffix}", clip)
            photo(tmp_path / image_directory.format(clip) / f"{frame}.jpg")
    scene = scene_of(read(tmp_path))
    assert [(int(re.search(r"clip(\d)", name)[1]), objects[0][1][0]) for name, objects in scene.items()] == [
        *[(1, 1)] * 2,
        *[(2, 2)] * 2,
    ]
    (tmp_path / label_directory.format(1) / f"0.{suffix}").unlink()  # so that its image is free to be mismatched
    (tmp_path / image_directory.format(2) / "0.jpg").unlink()
    with pytest.raises(UserError, match=rf"clip2.*0\.{suffix}: no image"):
        read(tmp_path)
    shutil.rmtree(tmp_path / image_directory.format(2))
    assert read(tmp_path, skip_broken=True).boxes[:, 0].tolist() == [1]


def test_image_sets_name_files_in_mirrored_trees(tmp_path):
    for clip in (1, 2):
        write_frame_label(tmp_path / f"Annotations/clip{clip}/0.xml", clip)
        photo(tmp_path / f"JPEGImages/clip{clip}/0.jpg")
    write(tmp_path / "ImageSets/Main/train.txt", "clip2/0\n")
    assert read(tmp_path, "train").images.paths == [tmp_path / "JPEGImages/clip2/0.jpg"]
    (tmp_path / "Annotations/clip2/0.xml").rename(tmp_path / "Annotations/clip2/1.xml")
    with pytest.raises(UserError, match="lists clip2/0"):
        read(tmp_path, "train")


def test_each_frame_of_a_mirrored_tree_has_one_candidate(tmp_path, monkeypatch):
    clips, candidate_counts, keep_closest = range(150), [], image_resolver._keep_closest
    for clip in clips:
        write(tmp_path / f"frames/clip{clip}/0.jpg", b"")
    monkeypatch.setattr(
        image_resolver,
        "_keep_closest",
        lambda files, *rest: candidate_counts.append(len(files)) or keep_closest(files, *rest),
    )
    entries = [Entry("0.jpg", write(tmp_path / f"gt/clip{clip}/0.xml", "")) for clip in clips]
    paths = resolve_images(entries, Place(tmp_path), "all").paths
    assert paths == [Path(tmp_path, f"frames/clip{clip}/0.jpg") for clip in clips]
    assert sum(candidate_counts) == len(clips)
