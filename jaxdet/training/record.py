"""The files that identify a run: `run.json` has its settings, and `request.json` what they were derived from."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from etils import epath

from jaxdet.config.flip_pairs import find_undeclared_pairs
from jaxdet.errors import UserError
from jaxdet.inference.card import read_data_name
from jaxdet.inference.model_folder import DESCRIPTION
from jaxdet.storage import is_remote, write_whole
from jaxdet.training.checkpoints import Checkpoints
from jaxdet.training.files import writing
from jaxdet.training.request import Description, Request

SETTINGS_FILE = "run.json"
REQUEST_FILE = "request.json"
SPLIT_FILE = "split.json"
DATA_KEYS = ("classes", "training data", "validation data")
FORMAT = 1


@dataclass(frozen=True)
class FirstReleaseEvidence:
    """What a run of version 0.1.0 offers in place of a digest of the dataset's files."""

    verified_time: float  # when the run last found its labels as it had recorded them, in seconds since the epoch
    data_name: str | None  # from the model card, once there is one
    steps: int | None  # the length in the newest checkpoint


@dataclass(frozen=True)
class Record:
    """A run, as of its latest start."""

    settings: Description  # as run, with `DATA_KEYS`
    request: Request
    data: Description  # `DATA_KEYS`, as the readers then gave them
    source_digest: str | None  # of the dataset's files, whichever way they are read
    model: dict[str, Any] | None  # every setting of the detector, after it was fitted to the data
    steps: int | None
    split: dict[str, Any] | None  # the seed and each side's image names, if the run held out its validation images
    first_release: FirstReleaseEvidence | None = None


def write_record(directory: epath.Path, record: Record) -> None:
    """Replaces a run's record."""
    fields = asdict(record)
    del fields["first_release"]
    files = {SETTINGS_FILE: fields.pop("settings"), SPLIT_FILE: fields.pop("split")}
    with writing(directory):
        for name, content in (files | {REQUEST_FILE: {"format": FORMAT, **fields}}).items():
            if content is not None:
                write_whole(directory / name, json.dumps(content, indent=1).encode())


def read_record(directory: epath.Path, config_name: str) -> Record | None:
    """The record of the run in `directory`, or None if there is no run that has saved weights.

    `config_name` is the config that is being asked for, because version 0.1.0 did not record the name.
    """
    settings = _read_json(directory / SETTINGS_FILE)
    # A run that failed before it saved any weights, as for lack of memory, has nothing to lose.
    if settings is None or not (Checkpoints(directory / "checkpoints").steps() or (directory / "model").exists()):
        return None
    split, fields = _read_json(directory / SPLIT_FILE), _read_json(directory / REQUEST_FILE)
    try:
        if fields is None:
            return _add_flip_pairs(_create_first_release_record(directory, settings, split, config_name))
        if (version := fields.pop("format")) > FORMAT:
            raise UserError(
                f"{directory} has run format {version}, and this jaxdet reads up to {FORMAT}; upgrade jaxdet"
            )
        return _add_flip_pairs(Record(settings, Request(**fields.pop("request")), split=split, **fields))
    except (KeyError, TypeError):
        raise _create_damage_error(directory / (SETTINGS_FILE if fields is None else REQUEST_FILE)) from None


def get_start_time(directory: epath.Path) -> float:
    """When the run was last started, or copied, in seconds since the epoch."""
    path = directory / SETTINGS_FILE
    return path.stat().mtime if is_remote(path) else os.stat(path).st_mtime  # epath drops the fraction


def _add_flip_pairs(record: Record) -> Record:
    """A run from before `augment.flip_pairs` flipped every class and kept its label, as pairing it with itself does."""
    names = dict.fromkeys(name for pair in find_undeclared_pairs(record.settings["classes"]) for name in pair)
    if not names or "augment.flip_pairs" in record.settings:
        return record
    return replace(record, settings=record.settings | {"augment.flip_pairs": [[name, name] for name in names]})


def _create_first_release_record(
    directory: epath.Path, settings: Description, split: dict[str, Any] | None, config_name: str
) -> Record:
    config_settings = {name: value for name, value in settings.items() if name not in DATA_KEYS}
    request = Request.from_first_release(config_settings, config_name)
    model = None
    with suppress(UserError):  # the next evaluation replaces a damaged model directory
        model = (_read_json(directory / "model" / DESCRIPTION) or {}).get("model")
    progress = Checkpoints(directory / "checkpoints").read_newest_progress()
    last_row_times = [row["time"] for row in progress.rows[-1:]] if progress else []  # a copy cannot change these
    evidence = FirstReleaseEvidence(
        verified_time=min([get_start_time(directory), *last_row_times]),
        data_name=read_data_name(directory / "model"),
        steps=progress.steps if progress else None,
    )
    return Record(settings, request, {key: settings[key] for key in DATA_KEYS}, None, model, None, split, evidence)


def _read_json(path: epath.Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    with suppress(ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    raise _create_damage_error(path)


def _create_damage_error(path: epath.Path) -> UserError:
    return UserError(f"{path} is damaged or not jaxdet's; choose another --workdir")
