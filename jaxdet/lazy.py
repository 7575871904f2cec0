"""Package attributes that import their module on first use."""

import importlib
import sys
from collections.abc import Callable
from typing import Any


def lazy_names(package: str, **homes: str) -> tuple[list[str], Callable[[str], Any]]:
    """A package's `__all__` and `__getattr__`, given each name's module. A name that is its own home is a module."""

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(f"{package}.{homes[name]}")
        return module if homes[name] == name else getattr(module, name)

    names = vars(sys.modules[package])
    names["__dir__"] = lambda: [*names.keys() | homes.keys()]  # for completion, `help` and the API reference
    return list(homes), get
