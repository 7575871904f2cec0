"""JAX's persistent compilation cache, in a folder that is private, bounded, and for one kind of machine."""

import hashlib
import os
import platform
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxdet.cache import cache_folder
from jaxdet.errors import UserError
from jaxdet.messages import warn

MOST_BYTES = 2**31
_CPU_INFO = Path("/proc/cpuinfo")
_FAILURE = re.compile(r"Error (reading|writing) persistent compilation cache entry for '([\w.-]+)': (.*)")


def cache_compilations() -> None:
    """Keeps compiled programs on disk from now on, unless the user has already given JAX a folder for them."""
    import jax

    if jax.config.jax_compilation_cache_dir is None and (folder := usable_folder()):  # type: ignore[attr-defined]
        _drop_failed_entries(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def usable_folder() -> Path | None:
    """The folder for this user and this kind of machine; or None, with a warning."""
    try:
        home = _private_folder()
        _trim(home)
        folder = home / hashlib.sha256(f"{_processor()} {_threads()}".encode()).hexdigest()[:16]
        folder.mkdir(exist_ok=True)
    except (OSError, UserError) as error:
        warn(f"compiled programs will not be kept ({error}); set JAXDET_CACHE to a folder of your own")
        return None
    return folder


def _private_folder() -> Path:
    """Entries are machine code, so whoever can write one can run anything as this user."""
    user = os.geteuid() if os.name == "posix" else None
    folder = cache_folder("") / ("compiled" if user is None else f"compiled-{user}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if user is not None and (status.st_uid != user or status.st_mode & 0o077):
        raise UserError(f"other users can reach {folder}")
    return folder


def _processor() -> str:
    """The CPU's model and instruction sets; or, where the system does not list them, the host's name."""
    listed = _CPU_INFO.read_text() if _CPU_INFO.exists() else ""
    lines = re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", listed, re.MULTILINE)
    return "\n".join(sorted(set(lines))) or platform.node()


def _threads() -> tuple[int | str | None, ...]:
    """What decides the number of threads that XLA compiles for on a CPU. JAX leaves it out of an entry's key."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores, os.environ.get("PJRT_NPROC"), os.environ.get("NPROC")


def _trim(home: Path) -> None:
    """Removes the entries unused for longest. JAX's own limit stops all writes for good once one is cut off."""
    with suppress(FileNotFoundError):  # another process is trimming
        entries = [(entry.stat(), entry) for entry in home.glob("*/*")]
        total = 0
        for status, entry in sorted(entries, key=lambda pair: -max(pair[0].st_atime, pair[0].st_mtime)):
            total += status.st_size
            if total > MOST_BYTES:
                entry.unlink()


def _drop_failed_entries(folder: Path) -> None:
    """JAX writes entries in place and never replaces one, so one that is cut off would fail in every later run.

    It reports that only as a warning, which names the function and not the entry.
    """
    show, told = warnings.showwarning, False

    def handle(message: Any, *where: Any, **options: Any) -> None:
        nonlocal told
        failure = _FAILURE.match(str(message))
        if failure is None:
            show(message, *where, **options)
        elif failure[1] == "reading":
            for entry in folder.glob(f"{failure[2]}-*"):
                with suppress(OSError):
                    entry.unlink()
        elif not told:
            told = True
            warn(f"could not keep a compiled program in {folder} ({failure[3]}), so the next run compiles it again")

    warnings.filterwarnings("always", _FAILURE.pattern)
    warnings.showwarning = handle
