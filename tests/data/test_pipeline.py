import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from PIL import ExifTags, Image

from jaxdet.data import create_tf_dataset, fingerprint, open_dataset
from jaxdet.data.feed import Feed, Staged, streaming
from jaxdet.data.images import ImageFiles, read_image
from jaxdet.data.memory import table_from_examples
from jaxdet.data.resize import ResizeRule, stage
from jaxdet.errors import UserError
from jaxdet.training.inputs import read_config, read_data

RULE = ResizeRule(64, 96, False)
TURNED = Image.Exif()
TURNED[ExifTags.Base.Orientation] = 6
ORDINARY = {
    "plain.jpg": ("RGB", {}),
    "sharp é.jpg": ("RGB", {"subsampling": 0}),
    "progressive.jpg": ("RGB", {"progressive": True}),
    "grey.jpg": ("L", {}),
    "plain.png": ("RGB", {}),
    "422.jpg": ("RGB", {"subsampling": 1}),
    "rgb.jpg": ("RGB", {"keep_rgb": True}),
    "gray.png": ("L", {}),
}
UNUSUAL = {
    "color_key.png": ("RGB", {"transparency": (1, 2, 3)}),
    "gray_key.png": ("L", {"transparency": 7}),
    "png.jpg": ("RGB", {"format": "PNG"}),
    "alpha.png": ("RGBA", {}),
    "palette.png": ("P", {}),
    "cmyk.jpg": ("CMYK", {}),
    "turned.jpg": ("RGB", {"exif": TURNED}),
    "alpha.webp": ("RGBA", {}),
    "plain.bmp": ("RGB", {}),
    "plain.tif": ("RGB", {}),
    "large.jpg": ("RGB", {}),
}


@pytest.fixture(autouse=True)
def tf():
    """Imports TensorFlow first, so that tf.data loads every batch, including the first two."""
    return streaming.import_pipeline().tf


@pytest.fixture
def decoded_names(monkeypatch):
    """The names of the files that Pillow decodes during the test."""
    names, decode = [], ImageFiles.__getitem__
    monkeypatch.setattr(
        ImageFiles, "__getitem__", lambda self, row: names.append(self.paths[row].name) or decode(self, row)
    )
    return names


def hide_tensorflow(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    monkeypatch.setitem(sys.modules, "jaxdet.data.feed.pipeline", None)


def assert_batches_equal(actual, expected):
    """Compares values, dtypes, shapes and the static fields."""
    jax.tree.map(lambda first, second: np.testing.assert_array_equal(first, second, strict=True), actual, expected)


def table_of(folder, files):
    rng = np.random.default_rng(0)
    for number, (name, (mode, options)) in enumerate(files.items()):
        size = (900, 1400) if name == "large.jpg" else (41 + number, 63 + number)
        image = Image.fromarray(rng.integers(0, 256, (*size, 4), np.uint8))
        (image if mode == "RGBA" else image.convert("RGB").convert(mode)).save(folder / name, **options)
    labels = {
        "images": [{"id": number, "file_name": name, "width": 0, "height": 0} for number, name in enumerate(files)],
        "annotations": [{"image_id": row, "category_id": 1, "bbox": [1, 1, 9, 9 + row]} for row in range(len(files))],
        "categories": [{"id": 1, "name": "thing"}],
    }
    (folder / "labels.json").write_text(json.dumps(labels))
    return open_dataset(folder / "labels.json").table("all")


def epoch(table, batch_size=3, **augment):
    feed = Feed(table, RULE, augment=augment, batch_size=batch_size, seed=0)
    return list(feed.batches(0, feed.steps_per_epoch))


def assert_same_pixels(batches, images):
    assert sorted(np.concatenate([staged.index[staged.image_valid] for staged in batches])) == list(range(len(images)))
    for staged in batches:
        for pixels, size, row in zip(staged.pixels[:, 0], staged.staged_size[:, 0], staged.index, strict=True):
            expected, (height, width) = stage(images[row], RULE)
            assert size.tolist() == [height, width] and pixels.sum() == expected.sum()
            np.testing.assert_array_equal(pixels[:height, :width], expected[:height, :width])


def test_training_sees_the_pixels_that_prediction_sees(tmp_path):
    table = table_of(tmp_path, ORDINARY | UNUSUAL)
    assert_same_pixels(epoch(table, mosaic=0.5), [read_image(path) for path in table.images.paths])


def test_tf_data_decodes_ordinary_files_without_pillow(tmp_path, decoded_names):
    table = table_of(tmp_path, ORDINARY)
    assert_same_pixels(epoch(table), [read_image(path) for path in table.images.paths])
    assert not decoded_names


def test_one_dataset_serves_all_epochs_of_a_short_run(tmp_path, tf, monkeypatch):
    feed = Feed(table_of(tmp_path, ORDINARY), RULE, augment={}, batch_size=4, seed=0)
    datasets, iterate = [], tf.data.Dataset.as_numpy_iterator
    monkeypatch.setattr(tf.data.Dataset, "as_numpy_iterator", lambda self: datasets.append(self) or iterate(self))
    assert len(list(feed.batches(1, 12))) == 11
    assert [dataset.cardinality() for dataset in datasets] == [11]


def test_pillow_gives_identical_batches_without_tensorflow(tmp_path, monkeypatch):
    table = table_of(tmp_path, ORDINARY | UNUSUAL)
    options = {
        "augment": {"mosaic": 0.5, "flip": 0.5, "scale": (0.5, 2.0), "sizes": (32, 64)},
        "mask_side": 4,
        "has_quads": True,
        "proposals": [np.array([[1.0, 2.0, 20.0, 30.0]])] * len(table),
        "proposal_count": 3,
        "process_index": 1,
        "process_count": 2,
    }
    feed = Feed(table, RULE.fitted_to(table.sizes, 2), batch_size=6, seed=3, **options)
    actual = list(feed.batches(2, 8))
    assert len({staged.canvas for staged in actual}) > 1
    hide_tensorflow(monkeypatch)
    assert_batches_equal(actual, list(feed.batches(0, 8))[2:])


def test_a_broken_tensorflow_installation_falls_back_to_pillow(tmp_path, monkeypatch, capsys):
    table = table_of(tmp_path, ORDINARY)
    monkeypatch.setitem(sys.modules, "jaxdet.data.feed.pipeline", None)
    assert_same_pixels(epoch(table), [read_image(path) for path in table.images.paths])
    assert "TensorFlow, which failed to import" in capsys.readouterr().err


def test_examples_that_name_files_use_tf_data_and_keep_their_fingerprint(tmp_path, decoded_names):
    paths = table_of(tmp_path, ORDINARY | {"turned.jpg": UNUSUAL["turned.jpg"]}).images.paths
    arrays = [read_image(path) for path in paths]
    from_paths, from_arrays = (
        table_from_examples([{"image": image, "boxes": [], "labels": []} for image in images], split="train")
        for images in (paths, arrays)
    )
    assert_batches_equal(epoch(from_paths), epoch(from_arrays))
    assert set(decoded_names) == {"turned.jpg"} and fingerprint(from_paths) == fingerprint(from_arrays)


DAMAGES = {
    "deleted": lambda path: path.unlink(),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:900]),
    "overwritten": lambda path: path.write_bytes(bytes(20) + path.read_bytes()[20:]),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_file_that_breaks_during_a_run_is_named(tmp_path, damage):
    table = table_of(tmp_path, ORDINARY)
    DAMAGES[damage](tmp_path / "plain.jpg")
    with pytest.raises(UserError, match=r"plain\.jpg"):
        epoch(table)


def test_a_file_that_only_pillow_decodes_does_not_stop_or_shift_the_run(tmp_path, tf, monkeypatch):
    table = table_of(tmp_path, ORDINARY)
    content = bytearray((tmp_path / "plain.png").read_bytes())
    content[-13] ^= 1  # the CRC of the pixel data, which Pillow does not check
    (tmp_path / "plain.png").write_bytes(content)
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.io.decode_png(bytes(content))
    feed = Feed(table, RULE, augment={}, batch_size=3, seed=0)
    actual = list(feed.batches(0, 20))
    hide_tensorflow(monkeypatch)
    assert_batches_equal(actual, list(feed.batches(0, 20)))


def test_rotated_and_downscaled_images_are_decoded_once_until_they_are_edited(tmp_path, decoded_names):
    table = table_of(tmp_path, ORDINARY | UNUSUAL)
    files_before, expected = sorted(tmp_path.rglob("*")), epoch(table)
    assert {"turned.jpg", "large.jpg"} <= set(decoded_names)
    decoded_names.clear()
    assert_batches_equal(epoch(table), expected)
    assert not {"turned.jpg", "large.jpg"} & set(decoded_names) and sorted(tmp_path.rglob("*")) == files_before

    status = (tmp_path / "large.jpg").stat()
    Image.new("RGB", (1400, 900), "red").save(tmp_path / "large.jpg")
    os.truncate(tmp_path / "large.jpg", status.st_size)  # the edit preserves both the size and the mtime
    os.utime(tmp_path / "large.jpg", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_same_pixels(epoch(table), [read_image(path) for path in table.images.paths])


def test_create_tf_dataset_gives_the_trainers_batches(tmp_path, tf):
    table_of(tmp_path, ORDINARY)
    overrides = {"train.batch_size": 3, "seed": 5}
    dataset = create_tf_dataset("retinanet:small", data=tmp_path, overrides=overrides, start_step=2)
    assert isinstance(dataset, tf.data.Dataset)
    assert dataset.element_spec["pixels"] == tf.TensorSpec([3, 1, None, None, 3], tf.uint8)
    config, _ = read_config("retinanet:small", overrides, None, shapes=False)
    expected = list(read_data(tmp_path, config, {}).feed.batches(2, 9))
    for _ in range(2):
        assert_batches_equal([Staged.from_dict(element) for element in dataset.take(7).as_numpy_iterator()], expected)


def test_create_tf_dataset_gives_one_epoch_of_another_split_without_augmentation():
    dataset = create_tf_dataset("retinanet", split="val")
    batches = [Staged.from_dict(element) for element in dataset.as_numpy_iterator()]
    assert sorted(np.concatenate([staged.index[staged.image_valid] for staged in batches])) == list(range(200))
    assert batches[0].augmentation.flip == 0 and batches[0].pixels.any()


@pytest.mark.parametrize("damage", ["deleted", "truncated"])
def test_create_tf_dataset_names_a_broken_file(tmp_path, tf, damage):
    table_of(tmp_path, ORDINARY)
    dataset = create_tf_dataset("retinanet:small", data=tmp_path, split="all")
    DAMAGES[damage](tmp_path / "plain.jpg")
    with pytest.raises(tf.errors.OpError, match=r"plain\.jpg"):
        list(dataset)


@pytest.mark.parametrize(
    ("options", "message"), [({"start_step": -1}, "start_step is -1"), ({"epochs": 0}, "epochs is 0")]
)
def test_create_tf_dataset_rejects_invalid_ranges(options, message):
    with pytest.raises(UserError, match=message):
        create_tf_dataset("retinanet", **options)


@pytest.mark.slow
def test_tensorflow_is_imported_during_compilation_and_the_process_exits_mid_run(tmp_path):
    table_of(tmp_path, ORDINARY | UNUSUAL)
    script = """
import sys, threading
import jax
from jaxdet.data import create_tf_dataset, feed, open_dataset, resize
table = open_dataset(sys.argv[1]).table("all")
batches = feed.Feed(table, resize.ResizeRule(64, 96, False), augment={}, batch_size=8, seed=0).batches(0, 10**6)
lowered = jax.jit(feed.Staged.prepare).lower(next(batches))
next(batches)
assert "tensorflow" not in sys.modules
lowered.compile()
[thread.join() for thread in threading.enumerate() if thread.name == "import-tensorflow"]
assert "jaxdet.data.feed.pipeline" in sys.modules
next(batches)

iterator = iter(create_tf_dataset("retinanet:small", data=sys.argv[1], split="all", epochs=10**6).prefetch(10**4))
next(iterator)
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, timeout=600)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.real_data
def test_coco_photos_decode_as_in_prediction(shared_data):
    table = open_dataset(shared_data / "coco").table("train")
    assert table.images.plain.mean() > 0.9
    assert_same_pixels(epoch(table, 8), [read_image(path) for path in table.images.paths])
