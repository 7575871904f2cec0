import errno
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from jaxdet.data.feed.image_cache import ImageCache
from jaxdet.errors import UserError

SHAPE = (10, 10, 3)  # 300 bytes


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    """A cache with capacity for three images."""
    monkeypatch.setenv("JAXDET_CACHE", str(tmp_path))
    monkeypatch.setenv("JAXDET_IMAGE_CACHE_GB", "1e-6")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**12))
    return tmp_path / "images"


def write_images(cache, values):
    for value in values:
        cache.write_entry(np.full(SHAPE, value, np.uint8), (value,))


def read_cached_values(cache, values=range(10)):
    padded = np.zeros((12, 12, 3), np.uint8)
    return [int(padded[9, 9, 2]) for value in values if cache.read_into(padded[:10, :10], (value,))]


def test_a_dataset_that_does_not_fit_keeps_its_first_entries_and_warns_once(capsys):
    write_images(cache := ImageCache(), range(1, 7))
    assert read_cached_values(cache) == [1, 2, 3]
    assert capsys.readouterr().err.count("JAXDET_IMAGE_CACHE_GB") == 1


def test_a_later_run_evicts_the_least_recently_used_entries_that_it_has_not_read():
    write_images(first := ImageCache(), [1, 2, 3])
    read_cached_values(first, [1])
    write_images(second := ImageCache(), [4])
    assert read_cached_values(second, [1, 2]) == [1]
    write_images(second, [5, 6])
    assert read_cached_values(second) == [1, 4, 5]


def test_concurrent_runs_share_the_limit():
    caches = [ImageCache(), ImageCache()]
    for value in range(1, 7):
        write_images(caches[value % 2], [value])
    assert read_cached_values(caches[0]) == [1, 2, 3]


def test_the_cache_leaves_two_gigabytes_free(monkeypatch, cache_directory):
    def get_disk_usage(path):
        return SimpleNamespace(free=2 * 10**9 + 400 - sum(file.stat().st_size for file in cache_directory.iterdir()))

    monkeypatch.setattr(shutil, "disk_usage", get_disk_usage)
    write_images(cache := ImageCache(), [1, 2])
    assert read_cached_values(cache) == [1]


def test_a_failed_write_warns_and_leaves_no_file(monkeypatch, cache_directory, capsys):
    def fail_to_rename(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "replace", fail_to_rename)
    write_images(ImageCache(), [1])
    assert not list(cache_directory.iterdir()) and os.strerror(errno.ENOSPC) in capsys.readouterr().err


def test_a_truncated_entry_is_a_miss(cache_directory):
    write_images(cache := ImageCache(), [1])
    os.truncate(next(cache_directory.iterdir()), 299)
    assert read_cached_values(cache) == []


def test_a_limit_of_zero_disables_the_cache_and_an_invalid_limit_is_rejected(monkeypatch, cache_directory, capsys):
    monkeypatch.setenv("JAXDET_IMAGE_CACHE_GB", "0")
    write_images(ImageCache(), [1])
    assert not cache_directory.exists() and not capsys.readouterr().err
    monkeypatch.setenv("JAXDET_IMAGE_CACHE_GB", "10GB")
    with pytest.raises(UserError, match="JAXDET_IMAGE_CACHE_GB is '10GB'"):
        ImageCache()
