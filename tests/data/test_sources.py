"""Zips, buckets, and the limits on what is read."""

import os
import shutil
import zipfile

import pytest
from etils import epath

from jaxdet.cache import cache_folder
from jaxdet.data import limits, open_dataset, read_image
from jaxdet.errors import UserError
from tests.data.exports import SCENE, coco, cvat_file, read, scene_of, voc, write, yolo


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """A local folder that stands in for `gs://bucket`."""
    local = epath.Path
    monkeypatch.setattr(epath, "Path", lambda url: local(tmp_path / url.removeprefix("gs://")))
    monkeypatch.setenv("EPATH_USE_TF", "0")
    return tmp_path / "bucket"


def test_a_bucket_is_mirrored_and_follows_changes(bucket):
    yolo(bucket / "pets")
    first = read("gs://bucket/pets/data.yaml")
    assert scene_of(first) == SCENE
    copy = first.images.paths[0]
    assert copy.is_relative_to(cache_folder("buckets"))
    copied = copy.stat().st_ino
    (bucket / "pets" / "train" / "labels" / "a.txt").unlink()
    write(bucket / "pets" / "train" / "labels" / "b.txt", "")
    write(bucket / "pets" / "train" / "labels" / "c.txt", "0 .5 .5 1 1")
    assert scene_of(read("gs://bucket/pets")) == {"a.jpg": [], "b.jpg": [], "c.jpg": [("cat", (0, 0, 40, 30))]}
    assert copy.stat().st_ino == copied


def test_single_files_in_a_bucket(bucket):
    coco(bucket / "pets")
    assert scene_of(read("gs://bucket/pets/_annotations.coco.json", images="gs://bucket/pets")) == SCENE
    shutil.make_archive(bucket / "pets", "zip", bucket / "pets")
    assert scene_of(read("gs://bucket/pets.zip")) == SCENE
    with pytest.raises(UserError, match="gs://bucket/absent: no such file"):
        read("gs://bucket/absent")


def test_a_zip_is_unpacked_inside_the_cache_and_an_edit_is_seen(tmp_path):
    for scene in (SCENE, {"a.jpg": SCENE["b.jpg"]}):
        voc(folder := tmp_path / str(len(scene)), scene)
        with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
            for file in folder.rglob("*.*"):
                archive.writestr(f"../{file.parent.name}\\{file.name}", file.read_bytes())
        table = read(tmp_path / "export.zip")
        assert scene_of(table) == scene
        assert table.images.paths[0].relative_to(cache_folder("zips")).parts[1:] == ("data", "JPEGImages", "a.jpg")


def test_the_data_cache_holds_the_unpacked_zip_and_not_the_image_checks(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXDET_DATA_CACHE", str(tmp_path / "local"))
    voc(tmp_path / "set")
    table = read(shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set"))
    assert table.images.paths[0].is_relative_to(tmp_path / "local")
    assert os.listdir(tmp_path / "local") == ["zips"]


def test_a_damaged_zip_is_named(tmp_path):
    with pytest.raises(UserError, match=r"export\.zip: cannot be unpacked"):
        open_dataset(write(tmp_path / "export.zip", b"PK\x03\x04 and no more"))


def test_a_zip_that_expands_too_far_is_refused_before_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SMALL_ZIP_BYTES", 1_000_000)
    with zipfile.ZipFile(tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros.txt", bytes(2_000_000))
    with pytest.raises(UserError, match="unpacks to 2,000,000 bytes, over the limit"):
        open_dataset(tmp_path / "export.zip")
    assert not list(cache_folder("zips").rglob("zeros.txt"))


def test_too_many_files_are_refused(tmp_path, monkeypatch):
    voc(tmp_path / "set")
    monkeypatch.setattr(limits, "MAX_FILES", 4)
    for data in (tmp_path / "set", shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set")):
        with pytest.raises(UserError, match="limit of 4"):
            open_dataset(data)


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("a.json", limits.MAX_JSON_BYTES),
        ("a.xml", limits.MAX_TEXT_BYTES),
        ("data.yaml", limits.MAX_YAML_BYTES),
        ("a.jpg", limits.MAX_IMAGE_BYTES),
    ],
)
def test_a_file_past_its_limit_is_refused_unread(name, limit, tmp_path):
    os.truncate(write(tmp_path / name, ""), limit + 1)  # sparse, so it takes no space
    with pytest.raises(UserError, match=f"{name}: .* over the limit of {limit:,}"):
        (read_image if name == "a.jpg" else open_dataset)(tmp_path / name)


def test_xml_entities_and_yaml_aliases_do_not_expand(tmp_path):
    entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(12))
    xml = f'<!DOCTYPE annotation [<!ENTITY e0 "x">{entities}]><annotation>&e12;</annotation>'
    with pytest.raises(UserError, match=r"a\.xml: declares XML entities"):
        open_dataset(write(tmp_path / "a.xml", xml))
    aliases = "".join(f"e{level + 1}: &e{level + 1} [{f'*e{level},' * 10}]\n" for level in range(12))
    with pytest.raises(UserError, match=r"data\.yaml: `names`"):
        open_dataset(write(tmp_path / "data.yaml", f"e0: &e0 x\n{aliases}names: *e12"))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("data.yaml", "names: " + "[" * 2000, "not valid YAML"),
        ("a.xml", cvat_file("", "<task><stop_frame>1e12</stop_frame></task>"), "more frames than the limit"),
    ],
    ids=["json", "yaml", "frames"],
)
def test_small_files_that_ask_for_too_much(name, text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        open_dataset(write(tmp_path / name, text))
