"""Setting a config's fields by their dotted names."""

import ast
import difflib
import math
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxdet.config.defaults import base_config
from jaxdet.config.flip_pairs import parse_flip_pairs
from jaxdet.config.pyramids import PYRAMIDS, other_pyramid
from jaxdet.errors import UserError

_WORDS = {"true": True, "false": False, "none": None}
_NAMES = {bool: "true or false", int: "a whole number", float: "a number", tuple: "numbers, such as 0.5,2", str: "text"}


def unknown_field(prefix: str, field: str, section: ConfigDict) -> UserError:
    """The error for a field that `section` lacks."""
    close = difflib.get_close_matches(field, list(section), n=1)
    hint = f"did you mean {prefix}{close[0]}?" if close else f"the fields there are {', '.join(section)}"
    return UserError(f"the config has no field {prefix}{field}; {hint}")


def apply_overrides(config: ConfigDict, overrides: Mapping[str, Any]) -> None:
    """Sets each field, which must exist, to a value of its own type, a class or function, or a part of the model.

    Naming another kind of pyramid for the neck first gives it that kind's fields, wherever in `overrides` it stands.
    """
    kind = overrides.get("model.neck.kind")
    if isinstance(kind, str) and (config.model.get("neck") or {}).get("kind") in PYRAMIDS:
        config.model.neck = ConfigDict(other_pyramid(config.model.neck.to_dict(), kind)).lock()
    for dotted, value in overrides.items():
        *parents, field = dotted.split(".")
        section, prefix = config, ""
        for parent in parents:
            if parent not in section:
                raise unknown_field(prefix, parent, section)
            if not isinstance(section[parent], ConfigDict):
                raise UserError(f"{prefix}{parent} is {section[parent]!r} in this config, so there is no {dotted}")
            section, prefix = section[parent], f"{prefix}{parent}."
        if field not in section:
            raise unknown_field(prefix, field, section)
        is_part = prefix.startswith("model.") and isinstance(value, Mapping) and "kind" in value
        if isinstance(section[field], ConfigDict) and not is_part:
            raise UserError(f"{dotted} is a section; set one of its fields: {', '.join(section[field])}")
        with section.ignore_type():
            section[field] = ConfigDict(value).lock() if is_part else _converted(dotted, value, section.get_type(field))
    if config.image_size < 1:
        raise UserError(f"image_size is {config.image_size}; give the shorter side in pixels")


def _converted(dotted: str, given: Any, kind: type) -> Any:
    if dotted == "augment.flip_pairs":
        return parse_flip_pairs(_parsed(given) if isinstance(given, str) and given.startswith(("(", "[")) else given)
    if kind not in _NAMES or callable(given):  # a user's own class or function
        return given
    value = _parsed(given) if isinstance(given, str) and kind is not str else given
    if value is None and not dotted.startswith("model.") and base_config()[dotted] is None:
        return None
    if kind is tuple:
        items = tuple(value) if isinstance(value, list | tuple) else (value,)
        if all(map(_is_number, items)):
            return items
    elif kind in (int, float):
        if _is_number(value) and kind(value) == value:
            return kind(value)
    elif isinstance(value, kind):
        return value
    raise UserError(f"{dotted} takes {_NAMES[kind]}, not {given!r}")


def _parsed(text: str) -> Any:
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _is_number(value: Any) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, bool) and math.isfinite(value)
