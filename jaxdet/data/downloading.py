"""Downloads COCO 2017, when the user asks for it."""

import http.client
import os
import shutil
import time
import urllib.error
import urllib.request
from http import HTTPStatus
from pathlib import Path

import filelock
from tqdm.auto import tqdm

from jaxdet.data.problems import naming
from jaxdet.data.sources import DamagedZipError, extract_zip, open_zip
from jaxdet.errors import UserError

COCO_URL = "http://images.cocodataset.org"
_ARCHIVES = {  # by the directory that each contains
    "annotations": "annotations/annotations_trainval2017.zip",
    "val2017": "zips/val2017.zip",
    "train2017": "zips/train2017.zip",
}
_TIMEOUT_SECONDS, _RETRY_DELAY_SECONDS, _MAX_FAILURES = 60, 5, 5
_CHUNK_BYTES = 2**20


def download_coco(directory: str | os.PathLike[str], *, base_url: str = COCO_URL) -> Path:
    """Downloads and unpacks COCO 2017's train and val splits, and returns the directory to pass as `data`.

    The dataset takes about 21 GB, and 40 GB while it is unpacked. A second call resumes an interrupted download, and
    makes no request once the dataset is complete.

    Args:
        directory: a local directory, which is created.
        base_url: COCO's server, or a mirror with the same paths.
    """
    root = Path(directory).expanduser().absolute()
    for name, url_path in _ARCHIVES.items():
        if (root / name).exists():
            continue
        url, archive_path = f"{base_url.rstrip('/')}/{url_path}", root / f".{name}.zip"
        root.mkdir(parents=True, exist_ok=True)
        with naming(url), filelock.FileLock(root / ".download.lock"):
            if not (root / name).exists():  # another process may have held the lock
                _download_with_retries(url, archive_path)
                _extract_and_remove(archive_path, root / name)
    return root


def _extract_and_remove(archive_path: Path, directory: Path) -> None:
    try:
        with open_zip(archive_path) as archive:
            extract_zip(archive, directory, subdirectory=directory.name, advice="choose a larger disk")
    except DamagedZipError as error:
        archive_path.unlink()
        raise UserError(f"{error}; call download_coco again to repeat the download") from None
    archive_path.unlink()


def _download_with_retries(url: str, path: Path) -> None:
    """Gives up after `_MAX_FAILURES` attempts that add no bytes to `path`."""
    path.touch()
    failure_count = max_size = 0
    while True:
        try:
            return _download_remainder(url, path)
        except (OSError, http.client.HTTPException) as error:
            failure_count += path.stat().st_size <= max_size
            max_size = max(max_size, path.stat().st_size)
            is_permanent = isinstance(error, urllib.error.HTTPError) and error.code < HTTPStatus.INTERNAL_SERVER_ERROR
            if is_permanent or failure_count == _MAX_FAILURES:
                raise UserError(f"the download failed ({error}); call download_coco again to resume it") from None
        time.sleep(_RETRY_DELAY_SECONDS)


def _download_remainder(url: str, path: Path) -> None:
    offset = path.stat().st_size
    request = urllib.request.Request(url, headers={"Range": f"bytes={offset}-"} if offset else {})
    try:
        response = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        error.close()
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # the file is complete
            return
        raise
    if response.status != HTTPStatus.PARTIAL_CONTENT:  # the server sends the whole file
        offset = 0
    with response, path.open("ab" if offset else "wb") as file:
        remaining_bytes = int(response.headers.get("Content-Length", 0))
        if remaining_bytes > shutil.disk_usage(path.parent).free:
            raise UserError(f"needs {remaining_bytes:,} bytes in {path.parent}; free some, or choose a larger disk")
        total = offset + remaining_bytes
        with tqdm(desc=url.rpartition("/")[2], initial=offset, total=total, unit="B", unit_scale=True, delay=1) as bar:
            while chunk := response.read(_CHUNK_BYTES):
                bar.update(file.write(chunk))
        if file.tell() < total:
            raise ConnectionError(f"the connection closed after {file.tell():,} of {total:,} bytes")
