"""Finds the run that a command continues, or the directory in which it starts a new one."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from jaxdet import detectors
from jaxdet.data import Dataset
from jaxdet.data.checks import get_split_settings, read_training_tables
from jaxdet.errors import UserError
from jaxdet.messages import warn
from jaxdet.training import hosts
from jaxdet.training.inputs import open_data
from jaxdet.training.record import DATA_KEYS, Record, get_start_time, read_record
from jaxdet.training.recorded_data import Tables, describe_tables, is_source_unchanged, restore_tables
from jaxdet.training.recorded_settings import FREE_SETTINGS, LENGTH_SETTINGS, compare_settings, restore_config
from jaxdet.training.request import Description, Request, describe_config
from jaxdet.training.source_digest import SourceState, inspect_source
from jaxdet.training.workdir import check_hosts_agree, default_folder, describe_differences, list_default_directories


@dataclass(frozen=True)
class ResolvedRun:
    """A run that is about to start or to continue."""

    directory: epath.Path
    config: ConfigDict  # with any recorded settings restored
    tables: Tables
    settings: Description  # for `run.json`
    data: Description  # the tables as they were read, before any recorded classes and split were restored
    previous: Record | None = None
    steps: int | None = None  # the recorded length, unless the user has changed it
    restored_names: tuple[str, ...] = ()  # the settings whose defaults have changed


class RunFinder:
    """Compares one command with recorded runs. Every host calls every method; the lead reads the records."""

    def __init__(self, request: Request, config: ConfigDict, data: Any, data_options: Mapping[str, Any]) -> None:
        check_hosts_agree(request.settings)
        self._request, self._config, self._data, self._data_options = request, config, data, data_options
        self.dataset: Dataset = hosts.together(lambda: open_data(data, config, data_options))
        self._tables: dict[tuple[Any, ...], tuple[Tables, Description]] = {}

    @cached_property
    def source(self) -> SourceState:
        """The dataset's stored form on the lead host. A run must have been resolved or compared."""
        tables = next(iter(self._tables.values()))[0]
        return hosts.on_lead(lambda: inspect_source(self._data, self._data_options, self.dataset, tables))

    def resolve_run(self, workdir: epath.Path | None) -> ResolvedRun:
        """The run in `workdir`, or with None under `runs/`. Raises `UserError` if `workdir` holds a different run."""
        run = self._resolve_default() if workdir is None else self._resolve_in(workdir)
        if run.previous is not None and hosts.is_lead():
            if run.restored_names:
                names = run.restored_names
                warn(
                    f"the defaults have changed since the run in {run.directory} began, and it keeps its own settings: "
                    f"{describe_differences(run.previous.settings, self._request.settings, names)}. "
                    "To train with the new defaults, choose another --workdir"
                )
            if run.data != run.previous.data:
                warn(
                    "this version of jaxdet reads the run's files differently, and the run continues with the labels "
                    f"as they are now read: {describe_differences(run.previous.data, run.data, DATA_KEYS)}"
                )
        return run

    def _resolve_in(self, directory: epath.Path) -> ResolvedRun:
        record = hosts.on_lead(lambda: read_record(directory, self._config.name))
        if record is None:
            tables, data = self._read_tables(self._config)
            return ResolvedRun(directory, self._config, tables, self._request.settings | data, data)
        run = self._compare_with(directory, record, editable=LENGTH_SETTINGS + FREE_SETTINGS)
        if isinstance(run, str):
            raise UserError(
                f"{directory} holds a different run: {run}. Choose another --workdir, "
                f"with --init={directory} to start from that run's weights"
            )
        return run

    def _resolve_default(self) -> ResolvedRun:
        """Compares records, because the hash in a directory's name changes with the defaults and the readers."""
        records = hosts.on_lead(self._read_default_records)
        outcomes = [self._compare_with(directory, record, editable=FREE_SETTINGS) for directory, record in records]
        if runs := [outcome for outcome in outcomes if isinstance(outcome, ResolvedRun)]:
            return min(runs, key=self._rank_run)
        description = self._request.settings | self._read_tables(self._config)[1]
        hashed = {name: value for name, value in description.items() if name not in FREE_SETTINGS}
        run = self._resolve_in(default_folder(self._config.name, self.dataset.name, hashed))
        if records and run.previous is None:
            hosts.tell(f"Starting a new run, as {records[0][0]} holds a different one: {outcomes[0]}")
        return run

    def _read_default_records(self) -> list[tuple[epath.Path, Record]]:
        """The runs of this config and dataset name under `runs/`, the most recently started first."""
        records = []
        for directory in list_default_directories(self._config.name, self.dataset.name):
            with suppress(UserError, PermissionError):  # an unreadable record must not block other runs
                if record := read_record(directory, self._config.name):
                    records.append((directory, record))
        return sorted(records, key=lambda item: -get_start_time(item[0]))

    def _rank_run(self, run: ResolvedRun) -> tuple[bool, bool]:
        """Of several matching runs, prefers one with the same labels, and then one started with the same flags."""
        assert run.previous is not None
        other_flags = {*run.previous.request.overridden} ^ {*self._request.overridden}
        return run.data != run.previous.data, not other_flags.issubset(FREE_SETTINGS)

    def _compare_with(self, directory: epath.Path, record: Record, *, editable: tuple[str, ...]) -> ResolvedRun | str:
        """The continuation of a recorded run, or a description of the user's edits that rule it out."""
        edited, restored_names = compare_settings(record, self._request, self._config)
        if rejected := [name for name in edited if name not in editable]:
            return describe_differences(record.settings, self._request.settings, rejected)
        config = restore_config(self._config, record.settings, restored_names)
        tables, data = self._read_tables(config)
        steps = record.steps
        if data != record.data:
            module = detectors.build(config, num_classes=1)
            if not is_source_unchanged(record, self.source, self.dataset.name, tables, module):
                return describe_differences(record.data, data, DATA_KEYS)
            steps = record.first_release.steps if record.first_release else steps
        restored = restore_tables(record, self.dataset, config, tables)
        is_as_read = all(table is original for table, original in zip(restored, tables, strict=True))
        settings = describe_config(config) | {"init": record.settings["init"]}
        settings |= data if is_as_read else describe_tables(restored)
        steps = steps if set(edited).isdisjoint(LENGTH_SETTINGS) else None
        return ResolvedRun(directory, config, restored, settings, data, record, steps, tuple(restored_names))

    def _read_tables(self, config: ConfigDict) -> tuple[Tables, Description]:
        key = config.seed, *get_split_settings(config).values()
        if key not in self._tables:
            tables = hosts.together(lambda: read_training_tables(self.dataset, config))
            self._tables[key] = tables, describe_tables(tables)
        return self._tables[key]
