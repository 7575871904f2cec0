"""Tests of a file's content, by which a command recognizes its own output where there is no manifest."""

import json
import re
from typing import Any

from etils import epath

_MAX_JSON_BYTES = 2**26
_HEADER_BYTES = 4096


def read_json_object(path: epath.Path) -> dict[str, Any]:
    """Returns the JSON object in a file, or an empty one if the file is missing or holds anything else."""
    try:
        content = json.loads(path.read_bytes()) if path.is_file() and path.stat().length <= _MAX_JSON_BYTES else None
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def matches_header(path: epath.Path, pattern: bytes) -> bool:
    """Whether `path` is a file whose first bytes match the regular expression `pattern`."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return re.match(pattern, file.read(_HEADER_BYTES)) is not None
