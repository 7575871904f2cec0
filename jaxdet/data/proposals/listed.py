"""Proposals from a file in COCO's results format: a list of `{"image_id" or "file_name", "bbox", "score"}`."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
from jaxtyping import Float

from jaxdet.data.folders import name_key
from jaxdet.data.parsing import read_json
from jaxdet.data.problems import listing, naming
from jaxdet.data.table import Table
from jaxdet.errors import UserError

_FORM = 'proposals are a JSON list of {"image_id" or "file_name", "bbox": [x, y, width, height], "score" if known}'
Key = str | tuple[str, ...]  # an id as text, because files mix 7 and "7"; or the parts of a file's name


class _Record(msgspec.Struct, gc=False):
    bbox: tuple[float, float, float, float] | None  # null lists an image that has no proposals
    image_id: int | str | None = None
    file_name: str | None = None
    score: float = 0.0


class ProposalFile:
    """Each listed image's best `count` boxes: by falling score, and otherwise in the file's order."""

    def __init__(self, path: Path, count: int) -> None:
        self._place = f"proposals in {path}"
        with naming(self._place):
            if not path.is_file():
                raise UserError('no such file; proposals.source is "selective_search" or the path of a JSON file')
            self._boxes = {key: _best(own, count) for key, own in _by_image(path).items()}
        self._by_ending = defaultdict(list)
        for key in self._boxes:
            for start in range(len(key)) if isinstance(key, tuple) else ():
                self._by_ending[key[start:]].append(key)
        self._owners: dict[Key, tuple[str, str]] = {}  # the digest and name of the image that took each entry

    def for_table(self, table: Table) -> list[Float[np.ndarray, "p 4"]]:
        """Each row's boxes. Every image must be listed."""
        paths = getattr(table.images, "paths", table.image_names)
        with naming(self._place):
            keys = [self._key(path, str(id_)) for path, id_ in zip(paths, table.image_ids, strict=True)]
            if missing := [row for row, key in enumerate(keys) if key is None]:
                names = listing(f"{table.image_names[row]} (id {table.image_ids[row]})" for row in missing)
                raise UserError(f'{table.split} images are missing: {names}; list an image with none as "bbox": null')
            found = []
            for key, name, digest, size in zip(keys, table.image_names, table.digests(), table.sizes, strict=True):
                assert key is not None
                self._claim(key, digest, f"{name} in {table.split}")
                found.append(self._inside(key, name, size))
            return found

    def for_image(self, path: str | os.PathLike[str] | None, size: Sequence[int]) -> Float[np.ndarray, "p 4"]:
        """The boxes of the image at `path`."""
        with naming(self._place):
            if path is None:
                raise UserError("images are listed by name, so pass this one as a path, or use selective search")
            # Only two kinds of id tell the file: VOC's, which is its stem, and COCO's, padded to twelve digits.
            stem = Path(path).stem
            id_ = str(int(stem)) if re.fullmatch("[0-9]{12}", stem) else None if stem.isdigit() else stem
            if (key := self._key(os.path.abspath(path), id_)) is None:
                raise UserError(f'{path} is missing; add it with a "file_name", or use selective search')
            return self._inside(key, str(path), size)

    def _key(self, path: str | os.PathLike[str], id_: str | None) -> Key | None:
        """The listed name that has the most folders in common with `path`; failing that, the id."""
        parts = _parts(os.fspath(path))
        for ending in (parts[start:] for start in range(len(parts))):
            names = [ending] if ending in self._boxes else self._by_ending.get(ending, [])
            if len(names) > 1:
                raise UserError(f"{path} could be any of {listing(map('/'.join, names))}")
            if names:
                return names[0]
        return id_ if id_ in self._boxes else None

    def _claim(self, key: Key, digest: str, name: str) -> None:
        """Many data sets number or name their images afresh in each split."""
        owner, owner_name = self._owners.setdefault(key, (digest, name))
        if owner != digest:
            entry = f"the id {key}" if isinstance(key, str) else "/".join(key)
            raise UserError(f'{entry} fits both {owner_name} and {name}; give each a "file_name" with its folder')

    def _inside(self, key: Key, name: str, size: Sequence[int]) -> Float[np.ndarray, "p 4"]:
        listed = self._boxes[key]
        boxes = np.clip(listed, 0, np.tile(size[::-1], 2)).astype(np.float32)
        if len(listed) and listed.max() <= 1 < min(size):
            raise UserError(f"the boxes of {name} look like fractions of the image; give them in pixels")
        kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        outside = (listed[:, :2] >= size[::-1]).any(axis=1)
        if outside.sum() > len(listed) / 10:
            raise UserError(
                f"{outside.sum():,} of the {len(listed):,} boxes of {name} lie outside its {size[1]}x{size[0]} pixels; "
                "they are another image's, or at another scale"
            )
        return boxes[kept]


def _parts(name: str) -> tuple[str, ...]:
    return tuple(part for part in name_key(name).replace("\\", "/").split("/") if part != ".")


def _by_image(path: Path) -> dict[Key, list[_Record]]:
    try:
        records = read_json(path, list[_Record])
    except UserError as error:
        raise UserError(f"{error}; {_FORM}") from None
    written = defaultdict(list)
    for row, record in enumerate(records):
        if record.file_name is None and record.image_id is None:
            raise UserError(f"proposal [{row}] names no image; {_FORM}")
        written[record.file_name, record.image_id].append(record)
    grouped: dict[Key, list[_Record]] = defaultdict(list)
    for (name, id_), own in written.items():
        grouped[str(id_) if name is None else _parts(name)] += own
    return grouped


def _best(records: list[_Record], count: int) -> Float[np.ndarray, "p 4"]:
    rows = np.array([(*record.bbox, record.score) for record in records if record.bbox]).reshape(-1, 5)
    faulty = ~np.isfinite(rows).all(axis=1) | (rows[:, 2:4] < 0).any(axis=1)
    if faulty.any():
        *box, score = rows[faulty][0].tolist()
        image = records[0].file_name or f"image {records[0].image_id}"
        raise UserError(f"{image} has the bbox {box} with score {score}; numbers must be finite, and sizes 0 or more")
    boxes = rows[np.argsort(-rows[:, 4], kind="stable")[:count], :4]
    boxes[:, 2:] += boxes[:, :2]
    return boxes
