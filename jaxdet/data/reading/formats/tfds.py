"""Prepared TFDS data sets with COCO's or VOC's features, read at random through an index in the cache."""

import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Int, UInt8
from tqdm.auto import tqdm

from jaxdet.data.images import decode, get_file_version, open_image
from jaxdet.data.problems import Problem, naming
from jaxdet.data.reading.assembly import tabulate
from jaxdet.data.reading.formats.tfds_shards import Record, encoded_image, index_shard
from jaxdet.data.reading.labels import Entry, Labels, Shape
from jaxdet.data.sources import local_copy, open_path
from jaxdet.data.table import Table
from jaxdet.errors import UserError
from jaxdet.storage import is_remote, select_bucket_client

# TFDS numbers COCO's classes 0..79. Results files need COCO's own ids, which have gaps.
_COCO_IDS = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
_VERSION = re.compile(r"\d+\.\d+\.\d+")


@dataclass(frozen=True)
class TfdsImages:
    """A table's images, inside TFDS's shards. They are used as stored, as TFDS's boxes refer to that frame."""

    places: Sequence[tuple[Path, int]]
    plain: Bool[np.ndarray, "n"]  # as in `ImageFiles`
    digests: Sequence[str]
    value_range: tuple[float, ...] = ()  # as in `read_image`

    def encoded(self, index: int) -> bytes:
        """One image's JPEG or PNG bytes."""
        with naming(self.places[index][0]):
            return encoded_image(*self.places[index])

    def get_cache_key(self, index: int) -> tuple[object, ...]:
        """Returns a value that changes whenever `self[index]` does."""
        shard, position = self.places[index]
        return get_file_version(shard), position, self.digests[index], self.value_range

    def __getitem__(self, index: int, /) -> UInt8[np.ndarray, "h w 3"]:
        encoded = self.encoded(index)
        with naming(self.places[index][0]), open_image(io.BytesIO(encoded)) as image:
            return decode(image, orientation=1, value_range=self.value_range)

    def take(self, rows: Int[np.ndarray, "k"]) -> "TfdsImages":
        """Some of the images."""
        places, digests = [self.places[row] for row in rows], [self.digests[row] for row in rows]
        return TfdsImages(places, self.plain[rows], digests, self.value_range)


class TfdsData:
    """A data set that TFDS has already prepared. Nothing is downloaded."""

    def __init__(self, name: str, data_dir: str | os.PathLike[str] | None) -> None:
        self.folder = local_copy(_prepared_folder(name, data_dir))
        self._info = import_tfds().builder_from_directory(self.folder).info
        try:
            self._info.features["image"], self._info.features["objects"]["bbox"]
            self.class_names = tuple(self._info.features["objects"]["label"].names)
        except (KeyError, TypeError, AttributeError):
            raise UserError(f"tfds:{name} needs the features image, objects/bbox and objects/label") from None
        self.splits = tuple(self._info.splits)
        is_coco = self._info.name == "coco" and len(self.class_names) == len(_COCO_IDS)
        self._ids = dict(zip(self.class_names, _COCO_IDS if is_coco else range(len(self.class_names)), strict=True))

    def load(self, split: str) -> tuple[Table, list[Problem]]:
        """One split, and its broken images."""
        labels = Labels(category_ids=dict(self._ids))
        places, infos = [], []
        shards = [Path(path) for path in self._info.splits[split].filepaths]
        for shard in tqdm(shards, desc=f"indexing {split}", unit="shard", delay=1, leave=False):
            with naming(shard):
                records = index_shard(shard)
            for record in records:
                if record.image is None:
                    labels.problems.append(Problem(f"{shard}: {record.name}", record.fault, "broken"))
                else:
                    labels.entries.append(self._entry(record, shard))
                    places.append((shard, record.position))
                    infos.append(record.image)
        labels.labelled = any(entry.shapes for entry in labels.entries)
        sizes = np.array([(info.height, info.width) for info in infos], np.int32).reshape(-1, 2)
        images = TfdsImages(places, np.array([info.plain for info in infos], bool), [info.digest for info in infos])
        return tabulate(split, labels, labels.entries, images, sizes, self.class_names)

    def _entry(self, record: Record, shard: Path) -> Entry:
        shapes = [
            Shape(self.class_names[label], (x0, y0, x1, y1), None, crowd, difficult, area)
            for label, (y0, x0, y1, x1), crowd, difficult, area in record.objects
        ]
        return Entry(record.name, shard, shapes=shapes, id=record.id, relative=True)


def import_tfds() -> Any:
    """TFDS, stopped from asking a cloud bucket for metadata and the metadata host for credentials."""
    select_bucket_client()
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True  # TFDS has no public switch, and its default differs between versions
    return tfds


def prepare_tfds(name: str, data_dir: str | os.PathLike[str] | None = None) -> Path:
    """Downloads and prepares a TFDS dataset, unless it is already prepared, and returns its directory.

    It replaces `tfds build`, which fails at import without Apache Beam and mlcroissant.

    Args:
        name: a TFDS name such as `"coco/2017"`. Train on it with `--data=tfds:coco/2017`.
        data_dir: a local directory. The default is `$TFDS_DATA_DIR` or `~/tensorflow_datasets`.
    """
    name, root = name.removeprefix("tfds:"), _get_data_dir(data_dir)
    _check_name(name)
    if is_remote(root):  # TFDS would write its shards with TensorFlow's client
        raise UserError(f"data_dir is {root}; prepare the dataset in a local directory, and copy that to the bucket")
    tfds = import_tfds()
    try:
        builder = tfds.builder(name, data_dir=os.path.expanduser(root))
    except tfds.core.DatasetNotFoundError:
        raise UserError(f"TFDS has no dataset {name}") from None
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return Path(builder.data_dir)


def _get_data_dir(data_dir: str | os.PathLike[str] | None) -> str:
    return str(data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")


def _check_name(name: str) -> None:
    if not re.fullmatch(rf"\w+(/\w[\w.-]*)?(:{_VERSION.pattern})?", name):
        raise UserError(f"tfds:{name} is not a TFDS name such as tfds:coco/2017 or tfds:voc/2007:5.0.0")
    if name in ("coco", "voc"):
        raise UserError(f"tfds:{name} has several years; write tfds:coco/2017 or tfds:voc/2007")


def _prepared_folder(name: str, data_dir: str | os.PathLike[str] | None) -> str:
    _check_name(name)
    root = _get_data_dir(data_dir)
    path, _, wanted = name.partition(":")
    with open_path(root) as top:
        folder = top / path
        versions = [own.name for own in (folder.iterdir() if folder.is_dir() else ()) if _VERSION.fullmatch(own.name)]
        versions = [own for own in versions if wanted in ("", own) and (folder / own / "dataset_info.json").exists()]
    if not versions:
        raise UserError(
            f"tfds:{name} is not prepared in {root}; pass its --data_dir, or download it with "
            f"`jaxdet.data.prepare_tfds({name!r}, {root!r})` in Python"
        )
    return str(folder / max(versions, key=lambda version: [int(part) for part in version.split(".")]))
