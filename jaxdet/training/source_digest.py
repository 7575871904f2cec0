"""A digest of a dataset as it is stored, which stays the same when a release reads its labels differently.

Runs record the digest, so what it covers must not change.
"""

import hashlib
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxdet.data import Dataset, Table
from jaxdet.data.dataset import list_sources
from jaxdet.data.folders import is_junk, list_files
from jaxdet.data.stored import recall, remember
from jaxdet.errors import UserError
from jaxdet.training.record import SETTINGS_FILE

_IGNORED_SUFFIXES = (".md", ".py", ".pyc", ".ipynb", ".log", ".out", ".cache", ".zip", ".tar", ".gz", ".tgz", ".mp4")
# Reading every photo would take minutes, and editing a large compressed image all but always changes its size.
_COMPRESSED_SUFFIXES, _MAX_HASHED_IMAGE_BYTES = (".jpg", ".jpeg", ".png", ".webp"), 1 << 16
_LOCATION_OPTIONS = ("images", "data_dir")
_CACHE_KIND = "file_digests"

_CachedDigests = dict[bytes, tuple[tuple[int, int, int], str]]  # by path: the size, mtime and ctime; and the digest


@dataclass(frozen=True)
class SourceState:
    """A dataset's stored form, now."""

    digest: str | None  # None where the source cannot be inspected
    change_time: float | None  # the latest mtime or ctime of its files and their directories; None if it has no files


def inspect_source(data: Any, options: Mapping[str, Any], dataset: Dataset, tables: Sequence[Table]) -> SourceState:
    """Inspects what `open_dataset(data, **options)` read to give `dataset`. The location is no part of the digest."""
    if isinstance(data, Dataset):  # it does not say which options opened it
        return SourceState(None, None)
    if len(sources := list_sources(data)) > 1:
        return _inspect_members(sources, options, dataset)
    data = sources[0]
    parts: list[Any] = [{name: value for name, value in options.items() if value and name not in _LOCATION_OPTIONS}]
    change_time = None
    if data is not None and not isinstance(data, str | os.PathLike):
        splits = data if isinstance(data, Mapping) else {"": data}
        if not all(isinstance(examples, list | tuple) for examples in splits.values()):
            return SourceState(None, None)
        parts.append(
            {split: [{**example, "image": None} for example in examples] for split, examples in splits.items()}
        )
        parts.append(sorted(digest for table in tables for digest in table.digests()))
    elif dataset.folder is None and not str(data).startswith("tfds:"):
        parts.append(f"generated {dataset.name}")
        change_time = 0.0
    else:
        try:
            file_parts, change_time = _inspect_files(str(data), dataset, tables)
        except (OSError, UserError):
            return SourceState(None, None)
        parts += file_parts
    digest = hashlib.sha256()
    _update_digest(digest, parts)
    return SourceState(digest.hexdigest(), change_time)


def _inspect_members(sources: Sequence[Any], options: Mapping[str, Any], dataset: Dataset) -> SourceState:
    members = zip(sources, dataset.members, strict=True)
    digests = [inspect_source(source, options, member, member.get_loaded_tables()).digest for source, member in members]
    return SourceState(None if None in digests else hashlib.sha256(ascii(digests).encode()).hexdigest(), None)


def _inspect_files(data: str, dataset: Dataset, tables: Sequence[Table]) -> tuple[list[Any], float]:
    root = dataset.folder or Path(next(iter(dataset.origins.values())))
    annotation_file = root / os.path.basename(data)
    is_one_file = annotation_file.is_file() and not os.path.isdir(data)
    directories = {os.path.dirname(path) for table in tables for path in getattr(table.images, "paths", ())}
    directories |= {str(path if path.is_dir() else path.parent) for path in dataset.label_paths}
    parts: list[Any] = []
    if is_one_file:  # its directory may be a home directory, so subdirectories are left out
        files, directories = [], directories | {str(root)}
        parts.append(annotation_file.name)
    else:
        files = list_files(root, on_generated=lambda _: None)
        directories = {directory for directory in directories if not Path(directory).is_relative_to(root)}
    if directories:  # a reader may then have followed a list of images or of classes that lies somewhere else
        parts += [dataset.class_names, sorted(name for table in tables for name in table.image_names)]
        parts.append([len(table) for table in tables] if len(dataset.splits) > 1 else None)
        directories.add(str(root.parent / "SegmentationObject"))  # VOC's masks, beside its Annotations
    for directory in filter(os.path.isdir, directories):
        files += [Path(entry) for entry in os.scandir(directory) if entry.is_file() and not is_junk(entry.name)]

    run_directories = tuple(
        f"{file.parent}{os.sep}" for file in files if file.name == SETTINGS_FILE and file.parent != root
    )
    paths = [path for path in map(str, files) if not path.lower().endswith(_IGNORED_SUFFIXES)]
    paths = [path for path in paths if not path.startswith(run_directories)]
    statuses = [os.stat(path) for path in paths]
    prefix = f"{root}{os.sep}"
    names = [path.removeprefix(prefix) if path.startswith(prefix) else os.path.basename(path) for path in paths]
    parts.append(ascii(sorted(zip(names, _compute_file_digests(root, paths, statuses), strict=True))))
    # Removing a file changes only its directory.
    statuses += [os.stat(directory) for directory in {os.path.dirname(path) for path in paths}]
    return parts, max((max(status.st_mtime, status.st_ctime) for status in statuses), default=np.inf)


def _compute_file_digests(root: Path, paths: Sequence[str], statuses: Sequence[os.stat_result]) -> list[str]:
    cached: _CachedDigests = recall(_CACHE_KIND, root, _CachedDigests) or {}
    versions = {
        os.fsencode(path): (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        for path, status in zip(paths, statuses, strict=True)
        if not (status.st_size > _MAX_HASHED_IMAGE_BYTES and path.lower().endswith(_COMPRESSED_SUFFIXES))
    }
    if stale := [path for path, version in versions.items() if path not in cached or cached[path][0] != version]:
        with ThreadPoolExecutor(4) as executor:
            for path, digest in zip(stale, executor.map(_hash_file, stale), strict=True):
                cached[path] = versions[path], digest
        remember(_CACHE_KIND, root, {path: cached[path] for path in versions})
    return [
        cached[key][1] if (key := os.fsencode(path)) in versions else f"{status.st_size} bytes"
        for path, status in zip(paths, statuses, strict=True)
    ]


def _hash_file(path: bytes) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _update_digest(digest: Any, value: Any) -> None:
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, list | tuple):
        digest.update(f"[{len(value)}".encode())
        for item in value:
            _update_digest(digest, item)
    elif hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        array = np.asarray(value)
        digest.update(f"{array.dtype.str}{array.shape}".encode() + array.tobytes())
    else:
        digest.update(f"{value!a},".encode())
