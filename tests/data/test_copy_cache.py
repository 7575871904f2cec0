"""The size limit of the caches of unpacked zips and bucket copies."""

import os
import shutil

import pytest

from jaxdet.data import copy_cache
from jaxdet.data.sources import local_copy
from tests.data.exports import write
from tests.data.test_sources import bucket  # noqa: F401


@pytest.fixture(autouse=True)
def limit_of_two_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXDET_DATA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("JAXDET_CACHE_GB", "2.5e-6")
    monkeypatch.setattr(copy_cache, "_held_locks", {})


@pytest.fixture(params=["zip", "bucket"])
def copy_dataset(request, bucket):  # noqa: F811
    def copy(name):
        directory = write(bucket / name / f"{name}.txt", bytes(1000)).parent
        is_zip = request.param == "zip"
        return local_copy(shutil.make_archive(directory, "zip", directory) if is_zip else f"gs://bucket/{name}")

    return copy


def simulate_process_exit():
    while copy_cache._held_locks:
        copy_cache._held_locks.popitem()[1].release()


def test_the_least_recently_used_copy_is_evicted(copy_dataset):
    copies = {name: copy_dataset(name) for name in "ab"}
    simulate_process_exit()
    for seconds, copy in enumerate(copies.values()):
        os.utime(copy.parent, (seconds, seconds))
    copy_dataset("a")
    simulate_process_exit()
    copies["c"] = copy_dataset("c")
    assert [name for name, copy in copies.items() if copy.exists()] == ["a", "c"]
    assert (copy_dataset("b") / "b.txt").read_bytes() == bytes(1000)


def test_a_copy_in_use_is_never_evicted(copy_dataset):
    assert all((copy / f"{name}.txt").exists() for name, copy in {name: copy_dataset(name) for name in "abcd"}.items())
