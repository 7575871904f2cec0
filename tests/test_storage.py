import importlib.util
import os

import pytest
from etils import epath
from etils.epath import backend, gpath

from jaxdet.data.sources import open_path
from jaxdet.storage import remove_directory


@pytest.fixture
def unset_epath_client(monkeypatch):
    """Restores epath's initial state. Any lookup of a bucket's metadata fails the test."""
    monkeypatch.setenv("EPATH_USE_TF", "")  # so that monkeypatch restores it
    monkeypatch.delenv("EPATH_USE_TF")
    monkeypatch.setattr(gpath, "_is_zonal_gcs_bucket", lambda bucket: pytest.fail("epath chose TensorFlow's client"))
    gpath._is_tf_installed.cache_clear()
    yield
    gpath._is_tf_installed.cache_clear()


@pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="there is only one client")
@pytest.mark.parametrize("local_path_first", [False, True])
def test_buckets_use_gcsfs_whatever_the_call_order(unset_epath_client, tmp_path, local_path_first):
    if local_path_first:
        epath.Path(tmp_path).exists()  # as JAX's compilation cache does
    with open_path("gs://bucket/data") as path:
        assert path._backend is backend.fsspec_backend  # selects the client without calling it


def test_remove_directory_truncates_files_but_not_the_targets_of_links(tmp_path):
    directory = tmp_path / "checkpoint"
    (directory / "state").mkdir(parents=True)
    for path in (directory / "state" / "weights", tmp_path / "hard_target", tmp_path / "soft_target"):
        path.write_bytes(bytes(1000))
    (directory / "hard").hardlink_to(tmp_path / "hard_target")
    (directory / "soft").symlink_to(tmp_path / "soft_target")
    with (directory / "state" / "weights").open("rb") as deleted_file:
        remove_directory(epath.Path(directory))
        assert os.fstat(deleted_file.fileno()).st_size == 0
    assert {path.name: path.stat().st_size for path in tmp_path.iterdir()} == {"hard_target": 1000, "soft_target": 1000}
