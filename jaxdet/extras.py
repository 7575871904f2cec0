"""Packages that only some features need."""

import importlib
from types import ModuleType

from jaxdet.errors import UserError


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Imports `module`, or says which of jaxdet's extras installs it. `purpose` reads as in "reading a video"."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(f'{purpose} needs {module} ({error}); run `pip install "jaxdet[{extra}]"`') from None
