"""Gives a resumed run the settings that it recorded, whatever the defaults have become."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from jaxdet import detectors
from jaxdet.config import base_config
from jaxdet.training.record import DATA_KEYS, Record
from jaxdet.training.request import Description, Request, describe

# What the user may change in a run: its length, with --workdir; and the settings that the directory's hash leaves out.
LENGTH_SETTINGS = ("train.steps", "train.epochs", "train.min_steps")
_CHECKPOINT_SETTINGS = ("train.checkpoint_every", "train.checkpoint_minutes")
FREE_SETTINGS = (
    *_CHECKPOINT_SETTINGS,
    *("train.accumulate", "train.remat", "train.log_every", "train.evaluations", "train.patience"),
)


def compare_settings(record: Record, request: Request, config: ConfigDict) -> tuple[list[str], list[str]]:
    """The settings in which `request`, which resolved to `config`, differs from a run.

    A setting that is newer than the run counts as having its default in `base_config()` or in its class, so such a
    default must preserve the behavior from before the setting existed.

    Returns:
        Those that the user edited, and those that keep their recorded values because only a default changed.
    """
    new_settings = request.base_defaults | _describe_class_defaults(detectors.build(config, num_classes=1))
    recorded = new_settings | record.settings
    requested = new_settings | request.settings
    names = [name for name in record.settings | request.settings if name not in DATA_KEYS]
    differing = [name for name in names if recorded.get(name, ...) != requested.get(name, ...)]
    edited = request.find_edits(record.request, differing)
    follows_request = {*edited, *_CHECKPOINT_SETTINGS}  # how often a run saves is no part of its result
    if not follows_request.isdisjoint(LENGTH_SETTINGS):
        follows_request.update(LENGTH_SETTINGS)
    return edited, [name for name in differing if name not in follows_request]


def restore_config(config: ConfigDict, recorded: Description, names: Iterable[str]) -> ConfigDict:
    """A copy of `config` in which the settings `names` are as `recorded`."""
    defaults, values = (flatten_dict(each.to_dict(), sep=".") for each in (base_config(), config))
    for name in names:
        if name.startswith("model.") or (name in defaults and name != "init"):  # `init` is recorded as a checksum
            values[name] = _to_tuples(recorded.get(name, defaults.get(name)))
    values = {name: value for name, value in values.items() if name in recorded or not name.startswith("model.")}
    return ConfigDict(unflatten_dict(values, sep=".")).lock()


def restore_detector(module: detectors.Detector, recorded: Mapping[str, Any], config: ConfigDict) -> detectors.Detector:
    """`module` with `recorded` settings, which include those that the config omits and those fitted to the data."""

    def merge_settings(current: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: merge_settings(value, saved[name])
            if isinstance(value, Mapping) and isinstance(saved.get(name), Mapping)
            else saved.get(name, value)
            for name, value in current.items()
        }

    settings = merge_settings(detectors.settings_of(module), recorded)
    settings = detectors.with_own_parts(settings, config.model.to_dict())
    return detectors.from_settings(settings, num_classes=module.num_classes)


def _describe_class_defaults(module: Any, prefix: str = "model") -> Description:
    defaults: Description = {}
    for field in dataclasses.fields(module):
        if field.name != "parent" and dataclasses.is_dataclass(part := getattr(module, field.name)):
            defaults |= _describe_class_defaults(part, f"{prefix}.{field.name}")
        elif field.default is not dataclasses.MISSING:
            defaults |= describe({f"{prefix}.{field.name}": field.default})
    return defaults


def _to_tuples(value: Any) -> Any:
    return tuple(map(_to_tuples, value)) if isinstance(value, list) else value
