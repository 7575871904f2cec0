import shutil
from types import SimpleNamespace

import pytest

from jaxdet.data import download_coco, downloading, open_dataset, prepare_tfds
from jaxdet.data.reading.formats.tfds import import_tfds
from jaxdet.errors import UserError
from tests.data.coco_server import serve_coco
from tests.manual.pages import shown

TRAIN_PATH = "/zips/train2017.zip"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(downloading, "_RETRY_DELAY_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve_coco() as server:
        yield server


def count_images(data, **options):
    dataset = open_dataset(data, **options)
    return len(dataset.table("train")), len(dataset.table("val"))


def test_coco_is_downloaded_once_and_its_archives_are_removed(server, tmp_path):
    for _ in range(2):
        assert count_images(download_coco(tmp_path / "coco", base_url=server.url)) == (12, 4)
    assert len(server.requests) == 3 and not list(tmp_path.rglob("*.zip"))


def test_a_new_download_to_the_same_path_reuses_the_image_checks(server, tmp_path, monkeypatch):
    count_images(download_coco(tmp_path / "coco", base_url=server.url))
    shutil.rmtree(tmp_path / "coco")
    monkeypatch.setattr("jaxdet.data.reading.scan.inspect_image", None)
    assert count_images(download_coco(tmp_path / "coco", base_url=server.url)) == (12, 4)


def test_a_dropped_connection_resumes_at_its_offset(server, tmp_path):
    server.max_response_bytes = 4000
    assert count_images(download_coco(tmp_path, base_url=server.url)) == (12, 4)
    offsets = [offset for path, offset in server.requests if path == TRAIN_PATH]
    assert offsets == list(range(0, len(server.archives[TRAIN_PATH]), 4000)) and len(offsets) > 5


def test_a_server_without_ranges_fails_after_retries_and_then_restarts_the_file(server, tmp_path):
    server.max_response_bytes, server.supports_ranges = 4000, False
    with pytest.raises(UserError, match=r"trainval2017.zip: the download failed .*closed after 4,000"):
        download_coco(tmp_path, base_url=server.url)
    server.max_response_bytes = None
    assert count_images(download_coco(tmp_path, base_url=server.url)) == (12, 4)


def test_a_damaged_or_missing_archive_is_named_and_downloaded_again(server, tmp_path):
    content = server.archives.pop(TRAIN_PATH)
    with pytest.raises(UserError, match=r"train2017.zip: .*404"):
        download_coco(tmp_path, base_url=server.url)
    server.archives[TRAIN_PATH] = content[:9000] + bytes(100) + content[9100:]
    with pytest.raises(UserError, match=r"train2017.zip: cannot be unpacked"):
        download_coco(tmp_path, base_url=server.url)
    server.archives[TRAIN_PATH] = content
    assert count_images(download_coco(tmp_path, base_url=server.url)) == (12, 4)


def test_a_disk_too_small_to_unpack_keeps_the_download(server, tmp_path, monkeypatch):
    free_bytes = iter([10**9, 0])
    with monkeypatch.context() as patch, pytest.raises(UserError, match="choose a larger disk"):
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=next(free_bytes)))
        download_coco(tmp_path, base_url=server.url)
    assert count_images(download_coco(tmp_path, base_url=server.url)) == (12, 4)
    path, offset = server.requests[1]
    assert offset == len(server.archives[path])


@pytest.mark.slow
def test_the_documented_tfds_route_runs_cocos_builder(server, tmp_path, monkeypatch):
    manager = import_tfds().download.DownloadManager

    def download_from_loopback(self, urls, download=manager.download_and_extract):
        return download(self, {key: f"{server.url}/{url.split('/', 3)[3]}" for key, url in urls.items()})

    monkeypatch.setattr(manager, "download_and_extract", download_from_loopback)
    monkeypatch.chdir(tmp_path)
    exec(shown("docs/data.md", "prepare_tfds").code, {})
    assert count_images("tfds:coco/2017", data_dir="tfds") == (12, 4)


def test_prepare_tfds_rejects_a_remote_directory(monkeypatch):
    monkeypatch.setattr("jaxdet.data.reading.formats.tfds.import_tfds", None)
    with pytest.raises(UserError, match="in a local directory"):
        prepare_tfds("coco/2017", "gs://bucket/tfds")
