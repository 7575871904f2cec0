"""Random access to TFRecord and ArrayRecord shards, without TensorFlow."""

import contextlib
import io
import itertools
import math
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxdet.data import limits
from jaxdet.data.reading.scan import ImageInfo, inspect_image, stamp
from jaxdet.data.stored import recall, remember
from jaxdet.errors import UserError

# A TFRecord is its length, a checksum of that, its bytes, and a checksum of those.
_HEADER, _FOOTER_BYTES = struct.Struct("<QI"), 4


class Record(NamedTuple):
    """One example, without its pixels."""

    position: int  # a byte offset in a TFRecord file, and a number in an ArrayRecord file
    name: str
    id: int | None
    image: ImageInfo | None
    fault: str  # why `image` is None
    objects: list[tuple[int, tuple[float, float, float, float], bool, bool, float]]  # label, y-first box, flags, area


def index_shard(shard: Path) -> list[Record]:
    """Every example in a shard. Reads it once, and again only if its size or modification time changes."""
    known = recall("tfds", shard, tuple[tuple[int, int], list[Record]])
    if known is None or known[0] != stamp(shard):
        known = stamp(shard), [_record(shard, position, _features(text)) for position, text in _examples(shard)]
        remember("tfds", shard, known)
    return known[1]


def encoded_image(shard: Path, position: int) -> bytes:
    """The image of the example at a record's `position`."""
    try:
        with contextlib.closing(_examples(shard, position)) as examples:  # type: ignore[type-var]
            return _features(next(examples)[1])["image"].bytes_list.value[0]
    except (OSError, RuntimeError, StopIteration, IndexError) as error:  # ArrayRecord raises RuntimeError
        raise UserError(
            f"has no readable image at position {position} ({error!r}); prepare the dataset again"
        ) from None


def _examples(shard: Path, start: int = 0) -> Iterator[tuple[int, bytes]]:
    if ".array_record" in shard.name:
        from array_record.python.array_record_module import ArrayRecordReader

        with contextlib.closing(ArrayRecordReader(str(shard), "readahead_buffer_size:0")) as reader:
            yield from ((number, reader.read([number])[0]) for number in range(start, reader.num_records()))
    elif ".tfrecord" in shard.name:
        with shard.open("rb") as file:
            end = file.seek(0, os.SEEK_END)
            while start < end:
                file.seek(start)
                length, _ = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
                stop = start + _HEADER.size + length + _FOOTER_BYTES
                if stop > end or length > limits.MAX_IMAGE_BYTES:
                    raise UserError("is cut short or damaged; prepare the data set again")
                yield start, file.read(length)
                start = stop
    else:
        raise UserError("jaxdet reads TFDS's tfrecord and array_record formats; prepare it as one of those")


def _features(text: bytes) -> Any:
    from google.protobuf.message import DecodeError
    from tensorflow_datasets.proto import tf_example_pb2

    try:
        return tf_example_pb2.Example.FromString(text).features.feature
    except DecodeError:
        raise UserError("holds a damaged example; prepare the data set again") from None


def _record(shard: Path, position: int, features: Any) -> Record:
    def integers(key: str, otherwise: float) -> Iterator[Any]:
        return itertools.chain(features[key].int64_list.value, itertools.repeat(otherwise))

    corners = iter(features["objects/bbox"].float_list.value)
    objects = zip(
        features["objects/label"].int64_list.value,
        zip(corners, corners, corners, corners, strict=True),
        map(bool, integers("objects/is_crowd", False)),
        map(bool, integers("objects/is_difficult", False)),
        map(float, integers("objects/area", math.nan)),
        strict=False,
    )
    name = b"".join(features["image/filename"].bytes_list.value).decode(errors="replace") or f"{shard.name}@{position}"
    try:
        image, fault = inspect_image(io.BytesIO(features["image"].bytes_list.value[0])), ""
    except UserError as error:
        image, fault = None, str(error)
    return Record(position, name, next(iter(features["image/id"].int64_list.value), None), image, fault, list(objects))
