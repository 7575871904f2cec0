"""Files from huggingface.co, through its own client and cache."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from jaxdet.errors import UserError

_LONGEST_WAIT = 24 * 3600  # seconds; the client overflows on a timeout of weeks, which users set to mean none


def is_hub_name(name: str) -> bool:
    """Whether a name has the form `owner/model`, and is not a mistyped path under a local folder."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII)) and not Path(name).parent.exists()


def hub_file(name: str, *files: str) -> Path:
    """The local copy of the first of `files` that a repository has. The network is used only if the cache has none."""
    for find_file in (_cached, _fetched):
        for file in files:
            if isinstance(path := find_file(name, file), Path):
                return path
    raise UserError(f"{name} is not a local path, and huggingface.co has no {' or '.join(files)} under that name")


def hub_repository(name: str, markers: Sequence[str]) -> tuple[str, Callable[[str], Path]]:
    """The first of `markers` that a repository holds, and a function that gives the local copy of any of its files.

    All come from one commit: the newest, or the cached one if the hub cannot be reached. A file that the repository
    lacks gives a path that does not exist, as it would in a folder.
    """
    # With no connection, asking for a file that is not cached means half a minute of retries.
    in_order = sorted(markers, key=lambda marker: not isinstance(_cached(name, marker), Path))
    for marker in in_order:
        if found := _fetched(name, marker):
            break
    else:
        raise UserError(
            f"{name} is not a local path, and huggingface.co has no model under that name (none of "
            f"{', '.join(markers)}); check the name"
        )
    snapshot = found.parents[marker.count("/")]  # the cache names this folder after the commit

    def local_copy(file: str) -> Path:
        if _cached(name, file, snapshot.name) is None:
            _fetched(name, file, snapshot.name)
        return snapshot / file

    return marker, local_copy


def _cached(name: str, file: str, commit: str | None = None) -> object:
    """A path; None if the cache knows nothing of the file; or the client's mark for one that does not exist."""
    from huggingface_hub import try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, file, revision=commit)
    except ValueError as error:
        raise UserError(f"{name} is not a local path, nor a valid Hugging Face id") from error
    return Path(cached) if isinstance(cached, str) else cached


def _fetched(name: str, file: str, commit: str | None = None) -> Path | None:
    from huggingface_hub import constants, errors, hf_hub_download

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    try:
        return Path(hf_hub_download(name, file, revision=commit))
    except errors.RepositoryNotFoundError as error:
        raise UserError(
            f"{name} is not a local path, nor a repository on huggingface.co that you may read; check the name, and "
            "for a private or gated one run `hf auth login`"
        ) from error
    except Exception as error:  # the hub's errors, and its HTTP client's
        # The client wraps a mirror's plain 404 as it does a lost connection.
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if response is not None and response.status_code == 404:
            return None
        raise UserError(
            f"{name} is not a local path, and its {file} could not be fetched from huggingface.co "
            f"({type(error).__name__}); check the name and the connection"
        ) from error
