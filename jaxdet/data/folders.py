"""Listing folders, without the files that operating systems and editors leave in them."""

import os
import unicodedata
from collections.abc import Callable
from pathlib import Path

from jaxdet.data import limits
from jaxdet.errors import UserError
from jaxdet.outputs import MANIFEST_NAME, list_generated_files


def is_junk(name: str) -> bool:
    """Whether a file or folder of this name is hidden, or a by-product such as `Thumbs.db`."""
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "lost+found")


def list_files(
    folder: Path,
    *,
    on_generated: Callable[[Path], object] | None = None,
    on_unreadable: Callable[[Path], object] = lambda _: None,
) -> list[Path]:
    """Every file under `folder`, in an order that is the same on every machine. Follows links, but not in circles.

    Args:
        folder: the directory to list.
        on_generated: if given, gets each file that a command recorded as its output, which is then left out.
        on_unreadable: is called with each subdirectory that is skipped for lack of permission.
    """
    files: list[Path] = []
    generated_paths: set[Path] = set()
    pending: list[tuple[Path, tuple[str, ...]]] = [(folder, ())]
    while pending:
        current, ancestors = pending.pop()
        real = os.path.realpath(current)
        if real in ancestors:
            continue
        if ancestors and not os.access(current, os.R_OK | os.X_OK):
            on_unreadable(current)
            continue
        entries = sorted(os.scandir(current), key=lambda entry: entry.name)
        if on_generated and any(entry.name == MANIFEST_NAME for entry in entries):
            generated_paths.update(current / name for name in list_generated_files(current))
        entries = [entry for entry in entries if not is_junk(entry.name)]
        if on_generated and generated_paths:
            for path in generated_paths.intersection(current / entry.name for entry in entries):
                on_generated(path)
            entries = [entry for entry in entries if current / entry.name not in generated_paths]
        files += [current / entry.name for entry in entries if not entry.is_dir()]
        pending += [(current / entry.name, (*ancestors, real)) for entry in reversed(entries) if entry.is_dir()]
        if len(files) > limits.MAX_FILES:
            raise UserError(f"{folder} holds more than the limit of {limits.MAX_FILES:,} files")
    return files


def child(folder: Path, name: str) -> Path | None:
    """The directory called `name`, or the same in lower, upper or title case, inside `folder`."""
    spellings = dict.fromkeys((name, name.lower(), name.upper(), name.capitalize()))
    return next((folder / spelling for spelling in spellings if os.path.isdir(folder / spelling)), None)


def name_key(name: str) -> str:
    """What is left of a file name after other systems have changed its case, accents and spaces."""
    return unicodedata.normalize("NFC", name).casefold().replace(" ", "_")
