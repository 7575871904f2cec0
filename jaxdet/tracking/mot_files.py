"""MOTChallenge's text files: a row `frame, id, left, top, width, height, score, ...` for each box."""

import configparser
import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdet.data import limits
from jaxdet.data.parsing import number, read_text
from jaxdet.data.problems import naming
from jaxdet.errors import UserError
from jaxdet.tracking.live import MAX_DETECTIONS, Seen, Tracked

MAX_FRAME = 100_000_000
FRAME, ID, SCORE, CLASS = 0, 1, 6, 7
_COLUMNS = ("frame", "id", "left", "top", "width", "height", "score", "class")
_MAX_STANDARD_COLUMNS = 10
_CHUNK, _LONGEST_LINE = 4096, 100_000
_LAYOUT = "a row is frame, id, left, top, width, height, score, with no header"


class CutOffError(UserError):
    """The file ends part way through a row."""


class SequenceInfo(NamedTuple):
    """What a sequence's `seqinfo.ini` says, if it has one."""

    frame_rate: float | None = None
    length: int = 0


class DetectionFile:
    """A checked `det.txt`. One in order of frames is streamed, and any other is sorted in memory."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self.last_frame, self._in_order = Path(path), 0, True
        self.fault: str | None = None  # a cut-off last row, which does not stop the others being tracked
        for rows in self._chunks():
            self._in_order &= bool((np.diff(rows[:, FRAME], prepend=self.last_frame) >= 0).all())
            self.last_frame = max(self.last_frame, int(rows[:, FRAME].max()))

    def frames(self) -> Iterator[Seen]:
        """The detections of frame 1, 2 and so on, and empty frames for ever after the last."""
        nothing, done = Seen(np.zeros((0, 4)), np.zeros(0)), 0
        for rows in self._whole_frames():
            boxes = np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])
            numbers, starts, counts = np.unique(rows[:, FRAME].astype(int), return_index=True, return_counts=True)
            for frame, start, count in zip(numbers.tolist(), starts.tolist(), counts.tolist(), strict=True):
                yield from itertools.repeat(nothing, frame - done - 1)
                if count > MAX_DETECTIONS:
                    raise UserError(f"{self.path}: frame {frame} has more than the limit of {MAX_DETECTIONS:,} rows")
                yield Seen(boxes[start : start + count], rows[start : start + count, SCORE])
                done = frame
        yield from itertools.repeat(nothing)

    def _whole_frames(self) -> Iterator[np.ndarray]:
        if not self._in_order:
            with naming(f"{self.path} is not in order of frames, so it is read whole"):
                limits.check_bytes(self.path, limits.MAX_JSON_BYTES)
            rows = np.concatenate(list(self._chunks()))
            yield rows[np.argsort(rows[:, FRAME], kind="stable")]
            return
        held = np.zeros((0, SCORE + 1))
        for chunk in self._chunks():
            rows = np.concatenate([held, chunk])
            last = np.searchsorted(rows[:, FRAME], rows[-1, FRAME])
            last = len(rows) if len(rows) - last > MAX_DETECTIONS else last
            yield rows[:last]
            held = rows[last:]
        yield held

    def _chunks(self) -> Iterator[np.ndarray]:
        try:
            yield from _read_chunks(self.path, SCORE + 1)
        except CutOffError as error:
            self.fault = str(error)


def read_rows(path: str | os.PathLike[str]) -> tuple[Float[np.ndarray, "n 8"], int]:
    """A whole file's first eight columns, with 1 for a missing score or class, and how many columns it has."""
    path = Path(path).expanduser()
    rows = np.concatenate([np.zeros((0, CLASS + 1)), *_read_chunks(path, CLASS + 1)])
    first = next(_lines(path), (0, ""))[1]
    return rows, len(_cells(first, _separator(first)))


def format_rows(tracked: Tracked) -> str:
    """A frame's rows of `tracks.txt`. The class is left out, because TrackEval refuses any but pedestrians."""
    rows = zip(tracked.ids.tolist(), tracked.boxes.tolist(), tracked.scores.tolist(), strict=True)
    return "".join(
        f"{tracked.frame},{id_},{x0:.2f},{y0:.2f},{x1 - x0:.2f},{y1 - y0:.2f},{score:.4f},-1,-1,-1\n"
        for id_, (x0, y0, x1, y1), score in sorted(rows)
    )


def sequence_info(folder: Path) -> SequenceInfo:
    """The `seqinfo.ini` beside `folder`, which is a sequence's `det` or `img1`."""
    path = folder.absolute().parent / "seqinfo.ini"
    if not path.is_file():
        return SequenceInfo()
    parser = configparser.ConfigParser(interpolation=None)
    with naming(path):
        try:
            parser.read_file(read_text(path).splitlines(), path.name)
        except configparser.Error as error:
            raise UserError(f"not a valid INI file: {error.message.splitlines()[0]}") from None
        section = next((name for name in parser.sections() if name.casefold() == "sequence"), "Sequence")
        rate, length = (number(parser.get(section, key, fallback="0"), key) for key in ("frameRate", "seqLength"))
        if rate < 0 or not 0 <= length <= MAX_FRAME:
            raise UserError(f"frameRate must be positive, and seqLength at most {MAX_FRAME:,}")
    return SequenceInfo(rate or None, int(length))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The rows with their line numbers. Only a row that the file ends in has no newline."""
    if not path.is_file():
        raise UserError(f"{path}: {'not a plain file' if path.exists() else 'no such file'}")
    try:
        with path.open(encoding="utf-8-sig") as file:
            for place, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                if len(line) == _LONGEST_LINE:
                    raise UserError(f"{path} line {place}: over {_LONGEST_LINE:,} characters; {_LAYOUT}")
                if line.strip(' \t\n,;"')[:1] not in ("", "#"):
                    yield place, line
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def _separator(line: str) -> str | None:
    return next((mark for mark in ";\t," if mark in line.strip().replace(",\t", ",")), None)


def _split_line(line: str, separator: str | None) -> list[str]:
    return line.rstrip(" \t\n,;").split(separator)


def _cells(line: str, separator: str | None) -> list[str]:
    return [cell.strip(' "') for cell in _split_line(line, separator)]


def _read_chunks(path: Path, wanted: int) -> Iterator[np.ndarray]:
    lines, separator, columns = _lines(path), None, 0
    while chunk := list(itertools.islice(lines, _CHUNK)):
        if not columns:
            first_index, first = chunk[0]
            separator = _separator(first)
            columns = max(len(_cells(first, separator)), SCORE)
            if separator == "," and columns > _MAX_STANDARD_COLUMNS and "." not in first:
                raise UserError(
                    f"{path} line {first_index}: {columns} columns; write decimals with a point, not a comma"
                )
        place, last = chunk[-1]
        cut = not last.endswith("\n") and place > 1 and len(_cells(last, separator)) < columns
        if whole := chunk[: len(chunk) - cut]:
            rows = _parsed(path, whole, separator, min(columns, wanted))
            for index, line in whole:  # an extra or missing cell shifts the others into the wrong columns
                if (count := len(_split_line(line, separator))) != columns:
                    raise UserError(
                        f"{path} line {index}: {count} columns, but line {first_index} has {columns}; {_LAYOUT}"
                    )
            yield np.pad(rows, [(0, 0), (0, wanted - rows.shape[1])], constant_values=1)
        if cut:
            raise CutOffError(f"{path} line {place}: the file is cut off part way through this row")


def _parsed(path: Path, lines: list[tuple[int, str]], separator: str | None, columns: int) -> np.ndarray:
    try:
        rows = np.loadtxt([line for _, line in lines], delimiter=separator, usecols=range(columns), ndmin=2)
        frames, whole = rows[:, FRAME], rows[:, : ID + 1]
        in_range = np.isfinite(rows).all() and frames.min() >= 1 and frames.max() <= MAX_FRAME
        if in_range and (whole == whole.round()).all() and (rows[:, 4:6] >= 0).all():
            return rows
    except ValueError:
        pass
    # Row by row is slow, but it can name the fault.
    return np.array([_row(f"{path} line {place}", _cells(line, separator), columns) for place, line in lines])


def _row(place: str, cells: list[str], columns: int) -> list[float]:
    try:
        row = [number(cells[i] if i < len(cells) else None, f"the {_COLUMNS[i]}") for i in range(columns)]
    except UserError as error:
        raise UserError(f"{place}: {error}; {_LAYOUT}") from None
    if not 1 <= row[FRAME] <= MAX_FRAME or any(value != math.floor(value) for value in row[: ID + 1]):
        raise UserError(
            f"{place}: frame {row[FRAME]:.12g}, id {row[ID]:.12g}; both are whole numbers, and frames count from 1 "
            f"to at most {MAX_FRAME:,}"
        )
    if min(row[4:6]) < 0:
        raise UserError(f"{place}: the width or height is negative; {_LAYOUT}")
    return row
