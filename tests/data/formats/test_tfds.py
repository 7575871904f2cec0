"""Real TFDS data sets, built here with the features of COCO and VOC."""

import shutil
import sys

import numpy as np
import pytest
from PIL import Image

from jaxdet.data import open_dataset, training_tables
from jaxdet.data.feed import Feed
from jaxdet.data.feed.streaming import import_pipeline
from jaxdet.data.reading.formats.tfds import TfdsImages, import_tfds
from jaxdet.data.resize import ResizeRule
from jaxdet.errors import UserError
from jaxdet.weights.coco_names import COCO_NAMES, COCO_SLOTS
from tests.data.exports import photo, scene_of

SIZES = [(40, 30), (24, 48), (32, 32), (40, 20), (16, 16)]
LABELS = [0, 11, 79, 11, 0]


def build(data_dir, name, file_format, splits):
    tfds = import_tfds()
    features = tfds.features
    is_coco = name.startswith("coco")
    objects = {"bbox": features.BBoxFeature(), "label": features.ClassLabel(names=COCO_NAMES)}
    objects |= {"id": np.int64, "area": np.int64, "is_crowd": np.bool_} if is_coco else {"is_difficult": np.bool_}
    columns = {"image": features.Image(encoding_format="jpeg"), "image/filename": features.Text()}
    columns |= {"objects": features.Sequence(objects)} | ({"image/id": np.int64} if is_coco else {})

    def example(split, index):
        path = photo(data_dir / "photos" / f"{split}{index}.jpg", SIZES[index])
        box = {"bbox": features.BBox(ymin=0.25, xmin=0.125, ymax=0.5, xmax=0.75), "label": LABELS[index]}
        box |= {"id": index, "area": 77, "is_crowd": index == 2} if is_coco else {"is_difficult": index == 2}
        own = {"image": str(path), "image/filename": path.name, "objects": [] if split == "test" else [box]}
        return index, own | ({"image/id": 500 + index} if is_coco else {})

    tfds.dataset_builders.store_as_tfds_dataset(
        name=name.split("/")[0],
        config=name.split("/")[1],
        version="1.1.0",
        features=features.FeaturesDict(columns),
        split_datasets={split: [example(split, index) for index in range(len(SIZES))] for split in splits},
        data_dir=data_dir,
        file_format=file_format,
        download_config=tfds.download.DownloadConfig(num_shards=2, try_download_gcs=False),
    )
    return data_dir


@pytest.fixture(scope="module", params=["tfrecord", "array_record"])
def coco_dir(request, tmp_path_factory):
    return build(tmp_path_factory.mktemp("tfds"), "coco/2017", request.param, ("train", "validation", "test"))


def test_coco(coco_dir):
    dataset = open_dataset("tfds:coco/2017", data_dir=coco_dir)
    table = dataset.table("val")
    assert scene_of(table) == {
        f"validation{index}.jpg": [(COCO_NAMES[LABELS[index]], (width / 8, height / 4, width * 3 / 4, height / 2))]
        for index, (width, height) in enumerate(SIZES)
    }
    assert [COCO_SLOTS[number] for number in table.category_ids] == list(COCO_NAMES)
    assert table.areas.tolist() == [77] * 5
    for row in (3, 0, 4, 2, 1):
        name = table.image_names[row]
        assert (table.image_ids[row], table.crowd[row]) == (500 + int(name[-5]), name == "validation2.jpg")
        assert table.images.encoded(row) == (coco_dir / "photos" / name).read_bytes()
    assert not dataset.table("test").labelled


@pytest.mark.parametrize("backend", ["tf.data", "pillow"])
def test_the_feed_gets_the_same_pixels(coco_dir, monkeypatch, backend):
    train, _ = training_tables(open_dataset("tfds:coco/2017", data_dir=coco_dir), seed=0, flips=True)
    if backend == "tf.data":
        import_pipeline()
        monkeypatch.delattr(TfdsImages, "__getitem__")
    else:
        monkeypatch.setitem(sys.modules, "tensorflow", None)
    for staged in Feed(train, ResizeRule(64, 128, False), augment={}, batch_size=1, seed=0).batches(0, len(train)):
        pixels = np.asarray(Image.open(coco_dir / "photos" / train.image_names[staged.index[0]]))
        np.testing.assert_array_equal(staged.pixels[0, 0, : pixels.shape[0], : pixels.shape[1]], pixels)


def test_a_shard_that_disappears_during_a_run_is_named(coco_dir, tmp_path):
    table = open_dataset("tfds:coco/2017", data_dir=shutil.copytree(coco_dir, tmp_path / "copy")).table("train")
    batches = Feed(table, ResizeRule(64, 128, False), augment={}, batch_size=1, seed=0).batches(0, 100)
    next(batches)
    (shard := table.images.places[0][0]).unlink()
    with pytest.raises(UserError, match=shard.name):
        list(batches)


def test_a_second_run_uses_the_index(coco_dir, monkeypatch):
    first = open_dataset("tfds:coco/2017", data_dir=coco_dir).table("train")
    monkeypatch.setattr("jaxdet.data.reading.formats.tfds_shards.inspect_image", None)
    assert scene_of(open_dataset("tfds:coco/2017:1.1.0", data_dir=coco_dir).table("train")) == scene_of(first)


def test_voc_and_a_truncated_shard(tmp_path):
    build(tmp_path, "voc/2007", "tfrecord", ("train",))
    table = open_dataset("tfds:voc/2007", data_dir=tmp_path).table("train")
    assert [table.image_names[row] for row in np.flatnonzero(table.difficult)] == ["train2.jpg"]
    np.testing.assert_allclose(table.areas, table.sizes.prod(axis=1) * 5 / 32)
    train, val = training_tables(open_dataset("tfds:voc/2007", data_dir=tmp_path), seed=0, flips=True)
    assert len(train) + len(val) == 5
    np.testing.assert_array_equal(val.images[0], Image.open(tmp_path / "photos" / val.image_names[0]))
    shard = next(tmp_path.rglob("*.tfrecord-00001*"))
    shard.write_bytes(shard.read_bytes()[:-50])
    with pytest.raises(UserError, match=f"{shard.name}: is cut short"):
        open_dataset("tfds:voc/2007", data_dir=tmp_path).table("train")


@pytest.mark.parametrize(("name", "message"), [("coco", "coco/2017"), ("coco/2017", "prepare_tfds"), ("../x", "not a")])
def test_nothing_is_downloaded(name, message, tmp_path):
    with pytest.raises(UserError, match=message):
        open_dataset(f"tfds:{name}", data_dir=tmp_path)
