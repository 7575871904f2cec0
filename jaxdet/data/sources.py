"""Zips and buckets, copied into the cache so that the readers see only local folders."""

import calendar
import hashlib
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from jaxdet.data import limits
from jaxdet.data.copy_cache import acquire_entry, evict_entries
from jaxdet.data.folders import is_junk, list_files
from jaxdet.data.problems import naming
from jaxdet.errors import UserError
from jaxdet.messages import say
from jaxdet.storage import create_path

_UTF8_FLAG = 0x800


class DamagedZipError(UserError):
    """A zip is corrupt, encrypted, or compressed by an unsupported method."""


def local_copy(source: str | os.PathLike[str]) -> Path:
    """The absolute local path of a file or folder; for a zip, of its unpacked content."""
    text = str(source)
    path = _mirror(text) if text.startswith("gs://") else Path(os.path.abspath(os.path.expanduser(text)))
    if not text or not path.exists():
        raise UserError(f"{text}: no such file or folder")
    if path.is_file() and path.suffix.lower() == ".zip":
        with naming(text):
            return _unpack(path)
    return path


def _key(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _unpack(path: Path) -> Path:
    with open_zip(path) as archive:
        # Keyed by content, so that an edited export is seen and a moved one is not unpacked again.
        key = _key([(member.filename, member.file_size, member.CRC) for member in archive.infolist()])
        unpacked_bytes = sum(member.file_size for member in archive.infolist())
        directory = acquire_entry("zips", key, expected_bytes=unpacked_bytes) / "data"
        if not directory.exists():
            extract_zip(archive, directory, advice="set JAXDET_DATA_CACHE to a larger disk")
    return directory


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Opens a zip. Damage that shows here or in the block raises `DamagedZipError`."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError) as error:
        raise DamagedZipError(f"cannot be unpacked: {error}") from None


def extract_zip(archive: zipfile.ZipFile, directory: Path, *, advice: str, subdirectory: str = "") -> None:
    """Creates `directory` atomically, from the archive's `subdirectory`. `advice` ends the error for a full disk."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    _check_expansion(archive.infolist(), os.path.getsize(str(archive.filename)), directory.parent, advice)
    with tempfile.TemporaryDirectory(dir=directory.parent, prefix=".") as scratch:
        _extract(archive, Path(scratch, "data"))
        try:
            os.rename(Path(scratch, "data", subdirectory), directory)
        except OSError:
            if not directory.exists():  # otherwise another process was quicker
                raise


def _check_expansion(members: list[zipfile.ZipInfo], packed: int, folder: Path, advice: str) -> None:
    """The declared sizes can be relied on, because `zipfile` reads no further than them."""
    unpacked = sum(member.file_size for member in members)
    if len(members) > limits.MAX_FILES:
        raise UserError(f"holds {len(members):,} files, over the limit of {limits.MAX_FILES:,}")
    allowed = min(limits.MAX_ZIP_BYTES, max(limits.SMALL_ZIP_BYTES, limits.MAX_ZIP_RATIO * packed))
    if unpacked > allowed:
        raise UserError(
            f"unpacks to {unpacked:,} bytes, over the limit of {allowed:,} for its size; unpack it yourself"
        )
    if unpacked > shutil.disk_usage(folder).free:
        raise UserError(f"needs {unpacked:,} bytes in {folder}; free some, or {advice}")


def _extract(archive: zipfile.ZipFile, folder: Path) -> None:
    folder.mkdir(parents=True)
    for member in tqdm(archive.infolist(), desc="unpacking", unit="file", delay=1, leave=False):
        name = member.filename
        if not member.flag_bits & _UTF8_FLAG:
            # macOS and Info-ZIP write UTF-8 without saying so, and `zipfile` then assumes code page 437.
            name = name.encode("cp437", "replace").decode("utf-8", "replace") if member.create_system == 3 else name
        member.filename = name.replace("\\", "/")
        path = archive.extract(member, folder)  # drops ".." and leading slashes, and makes no links
        # The archive's own timestamps keep the cached image checks valid on another machine.
        with suppress(ValueError):  # an invalid date
            os.utime(path, (calendar.timegm(member.date_time),) * 2)


@contextmanager
def open_path(text: str) -> Iterator[Any]:
    """A local or `gs://` path. A failure to reach the bucket inside the block becomes a `UserError`."""
    if not text.startswith("gs://"):
        yield Path(text).expanduser()
        return
    try:
        yield create_path(text)
    except UserError:
        raise
    except ImportError:
        raise UserError(f"{text}: reading a bucket needs gcsfs; run `pip install gcsfs`") from None
    except Exception as error:  # the storage client's own errors have no common base
        raise UserError(f"{text}: cannot be read: {error}") from error


def _mirror(url: str) -> Path:
    with open_path(url) as remote:
        if not remote.exists():
            raise UserError(f"{url}: no such file or folder")
        # A YOLO description is only a list of the folders beside it.
        top = remote.parent if remote.suffix.lower() in (".yaml", ".yml", ".data") else remote
        local = acquire_entry("buckets", _key(str(top))) / top.name
        say(f"Keeping a copy of {top} in {local}")
        wanted = dict(_walk(top, local)) if top.is_dir() else {local: top}
        with ThreadPoolExecutor(32) as pool:
            copies = pool.map(_refresh, wanted.values(), wanted)
            list(tqdm(copies, total=len(wanted), desc="copying", unit="file", delay=1, leave=False))
    for stale in set(list_files(local.parent)) - set(wanted):
        stale.unlink(missing_ok=True)
    evict_entries("buckets")
    return local if top == remote else local / remote.name


def _walk(remote: Any, local: Path) -> Iterator[tuple[Path, Any]]:
    for item in remote.iterdir():
        if item.name and not is_junk(item.name) and item != remote:
            yield from _walk(item, local / item.name) if item.is_dir() else [(local / item.name, item)]


def _refresh(remote: Any, local: Path) -> None:
    status = remote.stat()
    if local.is_file() and (local.stat().st_size, int(local.stat().st_mtime)) == (status.length, int(status.mtime)):
        return
    local.parent.mkdir(parents=True, exist_ok=True)
    with remote.open("rb") as source, tempfile.NamedTemporaryFile(dir=local.parent, prefix=".", delete=False) as copy:
        shutil.copyfileobj(source, copy)
    os.utime(copy.name, (status.mtime, status.mtime))
    os.replace(copy.name, local)
