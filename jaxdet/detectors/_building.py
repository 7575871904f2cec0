"""From a config's `model` section to a Flax module, and back.

The section's `family`, and each part's `kind`, is the name of a file in jaxdet or a user's own class. The other
fields are that class's.
"""

import dataclasses
import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from ml_collections import ConfigDict

from jaxdet.config import load_config
from jaxdet.config.bounds import check_setting
from jaxdet.detectors._base import Detector
from jaxdet.errors import UserError

OWN = "(own)"  # stands, in saved settings, for a class or function that only the user's config has
_PACKAGES = {"model": "jaxdet.detectors", "backbone": "jaxdet.nn.backbones", "neck": "jaxdet.nn.necks"}


def families() -> list[str]:
    """The names of the detector families."""
    return _kinds("model")


def build(
    config: ConfigDict | str, *, num_classes: int, dtype: Any = jnp.float32, axis_name: str | None = None
) -> Detector:
    """The detector of a config, such as `"retinanet:small"`, as a Flax module with no weights."""
    config = load_config(config) if isinstance(config, str) else config
    return from_settings(config.model.to_dict(), num_classes=num_classes, dtype=dtype, axis_name=axis_name)


def from_settings(settings: Mapping[str, Any], **arguments: Any) -> Detector:
    """The detector that a `model` section describes. `arguments` are `num_classes`, `dtype` and `axis_name`."""
    return _module("model", settings, arguments)


def settings_of(module: nn.Module, role: str = "model") -> dict[str, Any]:
    """Every setting of a module, defaults included, as plain data that `from_settings` reads."""
    package, _, file = type(module).__module__.rpartition(".")
    settings: dict[str, Any] = {_selector(role): file if package == _PACKAGES.get(role) else OWN}
    for name in _fields(type(module)):
        value = getattr(module, name)
        settings[name] = settings_of(value, name) if isinstance(value, nn.Module) else value if _is_data(value) else OWN
    return settings


def with_own_parts(saved: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Saved settings, with a config's `model` section filling in only the classes and functions that they leave out.

    The rest stays as saved, because training fits some of it to the data, such as anchors.
    """
    settings = {}
    for name, value in saved.items():
        if not _is_own(value):
            settings[name] = value
        elif name in given:  # otherwise it is the class's own default
            nested = isinstance(value, Mapping) and isinstance(given[name], Mapping)
            settings[name] = with_own_parts(value, given[name]) if nested else given[name]
    return settings


def _is_data(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    return value is None or isinstance(value, int | float | str)


def _is_own(value: Any) -> bool:
    return any(map(_is_own, value.values())) if isinstance(value, Mapping) else isinstance(value, str) and value == OWN


def _selector(role: str) -> str:
    return "family" if role == "model" else "kind"


def _kinds(role: str) -> list[str]:
    files = pkgutil.iter_modules(importlib.import_module(_PACKAGES[role]).__path__) if role in _PACKAGES else ()
    return [file.name for file in files if file.name[0] != "_"]


def _fields(kind: type) -> dict[str, Any]:
    """The settings' types: every field but those that Flax or the trainer fills in."""
    given = {field.name for field in dataclasses.fields(Detector)} if issubclass(kind, Detector) else {"parent", "name"}
    return {field.name: field.type for field in dataclasses.fields(kind) if field.name not in given}


def _tuples(value: Any) -> Any:
    """JSON's lists as tuples, as a module must be hashable."""
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value


def _module(path: str, settings: Mapping[str, Any], arguments: Mapping[str, Any]) -> Any:
    role, values = path.rpartition(".")[2], dict(settings)
    for name, value in values.items():
        if _is_own(value) and not isinstance(value, Mapping):
            own = path if name == _selector(role) else f"{path}.{name}"
            raise UserError(f"{own} is not part of jaxdet; pass the config that defines it (--config, or config=)")
    kind = _class_of(f"{path}.{_selector(role)}", role, values.pop(_selector(role), None))

    fields = _fields(kind)
    for name, value in values.items():
        if name not in fields:
            raise UserError(f"{path}.{name} is not a setting of {kind.__name__}, which has {', '.join(fields)}")
        if isinstance(value, Mapping) and "kind" in value:
            values[name] = _module(f"{path}.{name}", value, {})
        elif isinstance(value, list | tuple):
            values[name] = _tuples(value)
        check_setting(f"{path}.{name}", values[name], fields[name])
    try:
        return kind(**values, **arguments)
    except TypeError as error:  # a setting with no default is missing
        raise UserError(f"{path}: {error}") from error


def _class_of(field: str, role: str, kind: Any) -> type:
    if isinstance(kind, type):
        base = Detector if role == "model" else nn.Module
        if not issubclass(kind, base):
            raise UserError(f"{field} is {kind.__name__}, which must be a subclass of {base.__name__}")
        return kind
    # Only listed names are imported, as the settings may come from someone else's model folder.
    if kind not in _kinds(role):
        raise UserError(f"{field} is {kind!r}; choose from {', '.join(_kinds(role))}")
    return importlib.import_module(f"{_PACKAGES[role]}.{kind}").PART
