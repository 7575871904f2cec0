"""The files that `track` writes."""

import csv
import json
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from etils import epath

from jaxdet.outputs import OutputTransaction
from jaxdet.outputs.recognition import read_json_object
from jaxdet.tracking.counting import Crossing, Event, Occupancy, Visit
from jaxdet.tracking.live import Tracked
from jaxdet.tracking.mot_files import format_rows

TRACKS, COUNTS, VIDEO, METRICS = "tracks.txt", "counts.json", "tracks.mp4", "metrics.json"
OBJECTS, CROSSINGS, OCCUPANCY = "objects.csv", "crossings.csv", "occupancy.csv"
_TABLES = {OBJECTS: Visit, CROSSINGS: Crossing, OCCUPANCY: Occupancy}
_ALL_NAMES = (TRACKS, COUNTS, VIDEO, METRICS, *_TABLES)
_FORMULA_MARKS = tuple("=+-@\t\r")


def is_track_output(path: epath.Path) -> bool:
    """Whether the `counts.json` beside `path` lists it."""
    names = read_json_object(path.parent / COUNTS).get("files")
    return isinstance(names, list) and path.name in names


class Outputs:
    """Streams the files `names` into a transaction, and commits them with `counts.json`."""

    def __init__(self, transaction: OutputTransaction, names: list[str]) -> None:
        self._transaction, self._names = transaction, [*names, COUNTS]
        transaction.check_replaceable(self._names)
        self._open, self._tables = ExitStack(), dict[type, Any]()

    def start(self) -> None:
        """Creates the text files."""
        get_path = self._transaction.get_staging_path
        self._tracks = self._open.enter_context(get_path(TRACKS).open("w", encoding="ascii", newline=""))
        for name, kind in _TABLES.items():
            if name in self._names:
                # The byte-order mark is what makes a spreadsheet read UTF-8.
                file = get_path(name).open("w", encoding="utf-8-sig", errors="backslashreplace", newline="")
                self._tables[kind] = csv.writer(self._open.enter_context(file))
                self._tables[kind].writerow("class" if field == "name" else field for field in kind._fields)  # type: ignore[attr-defined]

    def add(self, tracked: Tracked) -> None:
        """Writes a frame's tracks."""
        self._tracks.write(format_rows(tracked))

    def record(self, events: Iterable[Event]) -> None:
        """Writes each event to its table."""
        for event in events:
            self._tables[type(event)].writerow(map(_as_text, event))

    def close(self) -> None:
        """Finishes the text files."""
        self._open.close()

    def publish(self, counts: dict[str, Any], metrics: dict[str, Any] | None, *, complete: bool = True) -> epath.Path:
        """Commits the files, deletes the others of the run that they replace, and returns the path of the tracks.

        An incomplete result never replaces a complete one. It takes names such as `tracks.partial.txt` instead.
        """
        transaction = self._transaction
        if metrics is not None:
            transaction.write_text(METRICS, _encode_json(metrics))
        partial_names = {name: name.replace(".", ".partial.") for name in _ALL_NAMES}
        renames = partial_names if not complete and transaction.has_complete_output(TRACKS) else {}
        written = [name for name in self._names if name == COUNTS or transaction.get_staging_path(name).exists()]
        transaction.write_text(COUNTS, _encode_json(counts | {"files": [renames.get(name, name) for name in written]}))
        obsolete = [*partial_names.values(), *(() if renames else _ALL_NAMES)]
        transaction.commit(renames=renames, obsolete=obsolete, complete=complete)
        return transaction.directory / renames.get(TRACKS, TRACKS)


def _encode_json(content: dict[str, Any]) -> str:
    return json.dumps(content, indent=1, ensure_ascii=False) + "\n"


def _as_text(cell: object) -> object:
    """A leading apostrophe stops a spreadsheet running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_MARKS) else cell
