"""A bounded disk cache of images after rotation and downscaling, stored as raw pixels so that a read is one copy."""

import math
import os
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from jaxdet.cache import cache_folder
from jaxdet.data.stored import get_entry_path, get_size_limit, write_atomically
from jaxdet.messages import warn

_KIND = "images"
_SIZE_VARIABLE = "JAXDET_IMAGE_CACHE_GB"
_MIN_FREE_BYTES = 2 * 10**9
_RESCAN_FRACTION = 1 / 64  # of the size limit; a rescan counts the entries that other processes have written


class ImageCache:
    """Holds at most `$JAXDET_IMAGE_CACHE_GB`, and at most half of the disk space that is free without it.

    An entry is evicted, least recently used first, only if it has not been used since this object was created. Plain
    LRU would rewrite most of the cache in every epoch of a dataset that does not fit. I/O errors are cache misses.
    """

    def __init__(self) -> None:
        self._max_bytes = get_size_limit(_SIZE_VARIABLE)
        self._start_time_ns = time.time_ns()
        self._lock = threading.Lock()
        self._evictable_paths: list[Path] = []  # least recently used last
        self._total_bytes = 0
        self._bytes_since_scan = math.inf
        self._has_warned = False

    def read_into(self, output: UInt8[np.ndarray, "h w 3"], key: tuple[object, ...]) -> bool:
        """Copies the entry for `key` to `output`. Returns False if the entry is missing or truncated."""
        if not self._max_bytes:
            return False
        buffer = output if output.flags.c_contiguous else np.empty_like(output)
        try:
            path = get_entry_path(_KIND, ascii(key).encode())
            with path.open("rb") as file:
                if file.readinto(buffer.data) != buffer.nbytes:
                    return False
        except OSError:
            return False
        if buffer is not output:
            output[:] = buffer
        _mark_as_used(path)
        return True

    def write_entry(self, pixels: UInt8[np.ndarray, "h w 3"], key: tuple[object, ...]) -> None:
        """Stores `pixels` under `key` if they fit. Warns the first time that they do not."""
        if not self._max_bytes:
            return
        try:
            with self._lock:
                has_capacity = self._reserve_bytes(pixels.nbytes)
            if has_capacity:
                path = get_entry_path(_KIND, ascii(key).encode())
                write_atomically(path, np.ascontiguousarray(pixels).data)
                _mark_as_used(path)
                return
            reason = f"is full at {self._total_bytes / 1e9:.1f} GB"
        except OSError as error:
            reason = f"cannot be written ({error.strerror or error})"
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"the cache of rotated and downscaled images {reason}, so the remaining images are decoded again in "
                f"each epoch; raise {_SIZE_VARIABLE} (now {self._max_bytes / 1e9:g}), or set JAXDET_DATA_CACHE to a "
                "directory on a larger disk"
            )

    def _reserve_bytes(self, byte_count: int) -> bool:
        directory = cache_folder(_KIND)
        if self._bytes_since_scan > _RESCAN_FRACTION * self._max_bytes:
            self._scan_directory(directory)
        available_bytes = shutil.disk_usage(directory).free + self._total_bytes
        limit = min(self._max_bytes, available_bytes // 2, available_bytes - _MIN_FREE_BYTES)
        while self._total_bytes + byte_count > limit:
            if not self._evictable_paths:
                return False
            self._evict_if_unused(self._evictable_paths.pop())
        self._total_bytes += byte_count
        self._bytes_since_scan += byte_count
        return True

    def _scan_directory(self, directory: Path) -> None:
        statuses = {}
        for path in directory.iterdir():
            with suppress(FileNotFoundError):
                statuses[path] = path.stat()
        self._total_bytes, self._bytes_since_scan = sum(status.st_size for status in statuses.values()), 0
        unused_paths = (path for path, status in statuses.items() if status.st_mtime_ns < self._start_time_ns)
        self._evictable_paths = sorted(unused_paths, key=lambda path: -statuses[path].st_mtime_ns)

    def _evict_if_unused(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            status = path.stat()
            if status.st_mtime_ns < self._start_time_ns:
                path.unlink()
                self._total_bytes -= status.st_size


def _mark_as_used(path: Path) -> None:
    now = time.time_ns()  # the file system's own clock is coarser, and may lag behind `_start_time_ns`
    with suppress(OSError):
        os.utime(path, ns=(now, now))
