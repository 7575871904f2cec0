"""What a command asks for, and which of the differences from an earlier command are the user's own edits.

A setting can differ between two starts of a run because the user edited it, or because a release changed its default.
To tell which, a `Request` holds the defaults that were in force beside the settings.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from jaxdet import detectors
from jaxdet.config import base_config, load_config
from jaxdet.config.loading import FOLDER, find_config_file, load_config_variants
from jaxdet.data.proposals import SELECTIVE_SEARCH, ProposalRule
from jaxdet.inference import Model
from jaxdet.training.checkpoints import checksum, named_arrays

Description = dict[str, Any]  # JSON values by dotted name

_BUILT_IN = "built-in "
# Version 0.1.0 recorded no defaults, so this file lists them: `base`, and each config's differences from it.
_FIRST_RELEASE_DEFAULTS = Path(__file__).with_name("first_release_defaults.json")


@dataclass(frozen=True)
class Request:
    """One start of a run. It is plain data, as JSON holds it."""

    settings: Description  # the config after overrides; `init` is a checksum of the initial weights
    overridden: list[str]  # the settings and sections that flags or `overrides` gave
    config_source: str | None  # a built-in config's name, or a digest of the user's file; None if unknown
    base_defaults: Description  # `base_config()`
    recipe_name: str  # the built-in config that was asked for, or else the one nearest to `settings`
    recipe_defaults: Description

    @classmethod
    def from_command(
        cls, spec: Any, overrides: Iterable[str], config: ConfigDict, init: Model | None, *, has_init_argument: bool
    ) -> Self:
        """The request of a call to `train`, given the `config` and `init` model that its arguments resolved to."""
        overridden = {*overrides, *(["init"] if has_init_argument else [])}
        if "train.epochs" in overridden:  # which resets this one
            overridden.add("train.min_steps")
        settings = describe_config(config)
        settings["init"] = init and f"weights with checksum {checksum(named_arrays(init.variables)):08x}"
        source = _identify_config_source(spec, config.name)
        if source == _BUILT_IN + config.name:
            recipes = {config.name: describe_config(load_config(config.name))}
        else:
            paths = list_built_in_files()
            paths = [path for path in paths if path.stem == settings.get("model.family")] or paths
            recipes = {each.name: describe_config(each) for path in paths for each in load_config_variants(path)}
        name = _find_nearest_recipe(settings, recipes)
        return cls(settings, sorted(overridden), source, describe_config(base_config()), name, recipes[name])

    @classmethod
    def from_first_release(cls, settings: Description, config_name: str) -> Self:
        """The request behind a run of version 0.1.0, which recorded only `settings`."""
        stored = json.loads(_FIRST_RELEASE_DEFAULTS.read_bytes())
        recipes = {name: stored["base"] | differences for name, differences in stored["configs"].items()}
        name = config_name if config_name in recipes else _find_nearest_recipe(settings, recipes)
        return cls(settings, [], None, stored["base"], name, recipes[name])

    def is_overridden(self, name: str) -> bool:
        """Whether a flag gave the setting `name`, or a section that contains it."""
        return any(f"{name}.".startswith(f"{given}.") for given in self.overridden)

    def find_edits(self, previous: "Request", names: Iterable[str]) -> list[str]:
        """Those of `names` that the user has set or changed since `previous`, and that no new default explains."""
        new_recipe = self.recipe_defaults
        if previous.recipe_name != self.recipe_name:
            is_available = _is_built_in(find_config_file(previous.recipe_name)[0])
            new_recipe = (
                describe_config(load_config(previous.recipe_name)) if is_available else previous.recipe_defaults
            )
        defaults = (previous.base_defaults, self.base_defaults), (previous.recipe_defaults, new_recipe)
        is_same_source = self.config_source is not None and self.config_source == previous.config_source
        is_same_built_in = is_same_source and str(self.config_source).startswith(_BUILT_IN)

        def is_edit(name: str) -> bool:
            if self.is_overridden(name) or previous.is_overridden(name):
                return True
            change = _get_change(name, previous.settings, self.settings)
            if change is None or is_same_built_in:
                return False
            default_changes = [each for old, new in defaults if (each := _get_change(name, old, new))]
            # An unchanged file may compute its value from the default, and `init` is a name only in the defaults.
            return not default_changes if is_same_source or name == "init" else change not in default_changes

        return list(filter(is_edit, names))


def describe(fields: Mapping[str, Any]) -> Description:
    """Nested settings as JSON values by dotted name. A class or function is known by its name."""
    return json.loads(json.dumps(flatten_dict(dict(fields), sep="."), default=_to_json_value))


def describe_config(config: ConfigDict) -> Description:
    """The settings that decide a run's result. A proposals file is known by its hash, and not by its path."""
    fields = config.to_dict()
    fields.pop("name", None)
    del fields["generated"]  # the data has its own hash
    if (rule := ProposalRule.from_config(config)) and rule.source != SELECTIVE_SEARCH:
        if not os.path.isfile(rule.source):
            rule.check()
        with open(rule.source, "rb") as file:
            fields["proposals"]["source"] = f"a file with hash {hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"
    return describe(fields)


def list_built_in_files() -> list[Path]:
    """The config files that jaxdet ships. A user of a checkout may keep others beside them."""
    return [path for family in detectors.families() if (path := FOLDER / f"{family}.py").is_file()]


def _is_built_in(path: Path) -> bool:
    return path.resolve() in map(Path.resolve, list_built_in_files())


def _identify_config_source(spec: Any, config_name: str) -> str | None:
    if isinstance(spec, ConfigDict):
        return None
    path = find_config_file(config_name if spec is None else str(spec))[0]
    if _is_built_in(path):
        return _BUILT_IN + config_name
    return hashlib.sha256(config_name.encode() + path.read_bytes()).hexdigest()


def _find_nearest_recipe(settings: Description, recipes: Mapping[str, Description]) -> str:
    def count_differences(recipe_name: str) -> int:
        recipe = recipes[recipe_name]
        return sum(_get_change(name, recipe, settings) is not None for name in recipe | settings)

    return min(recipes, key=count_differences)


def _get_change(name: str, old: Description, new: Description) -> tuple[Any, Any] | None:
    """The old and the new value, with `...` for one that is absent; or None if they are equal."""
    values = old.get(name, ...), new.get(name, ...)
    return None if values[0] == values[1] else values


def _to_json_value(value: Any) -> Any:
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    return getattr(value, "__qualname__", type(value).__qualname__)
