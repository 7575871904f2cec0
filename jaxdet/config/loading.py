"""Config files.

A config file defines `get_config()`. It may define `VARIANTS`, which maps a name to a function that edits that
config. The variant `shapes` is the reduced recipe for runs with no data.
"""

import copy
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxdet.config.defaults import base_config
from jaxdet.config.overrides import apply_overrides, unknown_field
from jaxdet.errors import UserError

_PACKAGE = Path(__file__).parents[1]
# A wheel has the configs inside the package, and a checkout beside it.
FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def config_names() -> dict[str, str]:
    """Every built-in config and variant, with the first line of its description."""
    names = {}
    for path in sorted(FOLDER.glob("*.py")):
        file = runpy.run_path(str(path))
        names[path.stem] = file["__doc__"]
        names |= {f"{path.stem}:{variant}": edit.__doc__ for variant, edit in file["VARIANTS"].items()}
    return {name: description.splitlines()[0] for name, description in names.items()}


def load_config(
    spec: str | Path | ConfigDict,
    overrides: Mapping[str, Any] | None = None,
    *,
    shapes: bool = False,
    model: Mapping[str, Any] | None = None,
) -> ConfigDict:
    """A checked, locked config.

    Args:
        spec: a built-in config's name or a file's path, with an optional `:variant`; or a config, which is copied.
        overrides: values by dotted field, such as `{"train.epochs": 3}`. Text is read as the field's type.
        shapes: take the file's reduced recipe, if it has one, whichever variant `spec` names.
        model: settings that replace the `model` section before the overrides, to fine-tune an existing model.
    """
    config = copy.deepcopy(spec) if isinstance(spec, ConfigDict) else _from_file(str(spec), shapes)
    with config.unlocked():
        config.name = config.get("name", "custom")
        if model is not None:
            del config["model"]
            config.model = ConfigDict(dict(model))
    if "model" not in config:
        raise UserError(f"config {config.name} has no `model` section")
    _check_fields(config, ConfigDict({**base_config(), "name": "", "model": None}))
    apply_overrides(config.lock(), overrides or {})
    return config


def load_config_variants(path: Path) -> list[ConfigDict]:
    """A file's config and each of its variants, unchecked. The file runs once."""
    file = runpy.run_path(str(path))
    return [_create_variant(file, path, variant) for variant in ("", *file.get("VARIANTS", {}))]


def find_config_file(spec: str) -> tuple[Path, str]:
    """The file that a config's name or path refers to, which may not exist; and its variant, or an empty string."""
    name, _, variant = spec.rpartition(":")
    if not name or not variant.isidentifier():  # no variant, or the colon of a Windows drive
        name, variant = spec, ""
    return Path(name) if name.endswith(".py") else FOLDER / f"{name}.py", variant


def _from_file(spec: str, shapes: bool) -> ConfigDict:
    path, variant = find_config_file(spec)
    if not path.is_file():
        name = spec.removesuffix(f":{variant}")
        built_in = ", ".join(sorted(path.stem for path in FOLDER.glob("*.py")))
        raise UserError(f"no config {name}; give the path of a .py file, or one of: {built_in}")

    try:
        return _run(path, variant, shapes)
    except UserError:
        raise
    except Exception as error:  # the file is the user's code
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        raise UserError(f"{path}{f' line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}") from error


def _run(path: Path, variant: str, shapes: bool) -> ConfigDict:
    file = runpy.run_path(str(path))
    if "get_config" not in file:
        raise UserError(f"{path} does not define get_config()")
    variants = file.get("VARIANTS", {})
    if variant and variant not in variants:
        raise UserError(f"{path.name} has no variant {variant!r}; it has: {', '.join(variants) or 'none'}")
    return _create_variant(file, path, "shapes" if shapes and "shapes" in variants else variant)


def _create_variant(file: Mapping[str, Any], path: Path, variant: str) -> ConfigDict:
    config = file["get_config"]().unlock()
    if variant:
        file["VARIANTS"][variant](config)
    config.name = f"{path.stem}:{variant}" if variant else path.stem
    return config


def _check_fields(config: ConfigDict, known: ConfigDict, prefix: str = "") -> None:
    for field in config:
        if field not in known:
            raise unknown_field(prefix, field, known)
    for field, default in known.items():
        if field not in config:
            raise UserError(f"the config has no {prefix}{field}; start it from jaxdet.config.base_config()")
        if isinstance(default, ConfigDict):
            _check_fields(config[field], default, f"{prefix}{field}.")
