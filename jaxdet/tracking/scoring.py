"""MOTA, IDF1 and HOTA, computed by TrackEval."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from jaxdet.errors import UserError
from jaxdet.extras import import_extra
from jaxdet.ops.arguments import check_choice
from jaxdet.tracking.mot_files import CLASS, FRAME, ID, SCORE, read_rows

BENCHMARKS = ("MOT15", "MOT16", "MOT17", "MOT20")
_PEDESTRIAN, _LAST_CLASS = 1, 13
_SHARES = ("HOTA", "DetA", "AssA", "MOTP", "IDP", "IDR")
_COUNTS = {"switches": "IDSW", "false_positives": "CLR_FP", "misses": "CLR_FN", "fragments": "Frag"}


class GroundTruth:
    """A checked `gt.txt`. Rows whose seventh column is 0 are left out of the score.

    `benchmark` chooses MOTChallenge's rules. From MOT16 on, the eighth column is a class: only pedestrians count, and a
    track on a distractor, such as a reflection, is neither right nor wrong. MOT15 scores every class. It is the default
    unless the file is recognizably from one of the later benchmarks.
    """

    def __init__(self, path: str | os.PathLike[str], benchmark: str | None = None) -> None:
        self._trackeval = import_extra("trackeval", extra="video", purpose="scoring tracks")
        self._rows, columns = _read(path)
        classes = self._rows[:, CLASS]
        self.benchmark = benchmark or _recognize_benchmark(path, self._rows, columns)
        check_choice("benchmark", self.benchmark, BENCHMARKS)
        counted = self._rows[:, SCORE] != 0
        self._rows[:, SCORE] = counted  # TrackEval would round a flag such as 0.9 down to 0
        if self.benchmark != "MOT15":
            counted &= classes == _PEDESTRIAN
            if len(classes) and not (counted.any() and np.isin(classes, range(1, _LAST_CLASS + 1)).all()):
                raise UserError(
                    f"{path}: under {self.benchmark}'s rules the eighth column is a class from 1 to {_LAST_CLASS}, and "
                    f"class {_PEDESTRIAN} is scored; to score every row, pass --benchmark=MOT15"
                )
        if not counted.any():
            raise UserError(f"{path}: no rows to score against; those with 0 in the seventh column are ignored")
        # The number of scored classes. In MOT15's own files, the eighth column may be a world coordinate.
        self.class_count = len(np.unique(classes[counted])) if (classes == classes.round()).all() else 1
        if self.benchmark == "MOT15":
            self._rows[:, CLASS] = _PEDESTRIAN

    def score(self, tracks: str | os.PathLike[str]) -> dict[str, Any]:
        """The scores of a MOTChallenge results file, as shares of 1, and the counts of errors."""
        truth, found = self._rows.copy(), _read(tracks)[0]
        found[:, CLASS] = _PEDESTRIAN
        # TrackEval's time and memory follow the largest frame number and id, and no score depends on either.
        frames = np.union1d(truth[:, FRAME], found[:, FRAME])
        with tempfile.TemporaryDirectory() as folder:
            for rows, name in ((truth, "truth/sequence/gt/gt.txt"), (found, "found/tracker/data/sequence.txt")):
                rows[:, FRAME] = np.searchsorted(frames, rows[:, FRAME]) + 1
                rows[:, ID] = np.unique(rows[:, ID], return_inverse=True)[1] + 1
                Path(folder, name).parent.mkdir(parents=True)
                np.savetxt(Path(folder, name), rows, "%.12g", ",")
            settings = {"BENCHMARK": self.benchmark, "SEQ_INFO": {"sequence": len(frames)}, "SKIP_SPLIT_FOL": True}
            settings |= {"GT_FOLDER": f"{folder}/truth", "TRACKERS_FOLDER": f"{folder}/found", "PRINT_CONFIG": False}
            reader = self._trackeval.datasets.MotChallenge2DBox(settings)
            data = reader.get_preprocessed_seq_data(reader.get_raw_seq_data("tracker", "sequence"), "pedestrian")
        metrics, results = self._trackeval.metrics, dict[str, Any]()
        for metric in (metrics.CLEAR, metrics.Identity, metrics.HOTA):
            results |= metric({"PRINT_CONFIG": False}).eval_sequence(data)
        return {
            **{name: float(np.mean(results[name])) for name in ("MOTA", "IDF1", *_SHARES)},
            **{ours: int(results[theirs]) for ours, theirs in _COUNTS.items()},
            "benchmark": self.benchmark,
        }


def score_tracks(
    tracks: str | os.PathLike[str], ground_truth: str | os.PathLike[str], *, benchmark: str | None = None
) -> dict[str, Any]:
    """`MOTA`, `IDF1`, `HOTA` and their parts, for two MOTChallenge files. See `GroundTruth` for the rules."""
    return GroundTruth(ground_truth, benchmark).score(tracks)


def _recognize_benchmark(path: str | os.PathLike[str], rows: np.ndarray, column_count: int) -> str:
    """MOT16, MOT17 or MOT20 for a file that follows their conventions, and otherwise MOT15.

    Those have classes from 1 to 13, and flag only pedestrians to be scored. MOT16 has MOT17's rules, and MOT20 is
    recognized by its sequence's directory, such as `MOT20-01/gt/gt.txt`.
    """
    classes, scored_classes = rows[:, CLASS], rows[rows[:, SCORE] != 0, CLASS]
    has_known_classes = column_count in (8, 9) and np.isin(classes, range(1, _LAST_CLASS + 1)).all()
    if not (has_known_classes and set(scored_classes.tolist()) == {_PEDESTRIAN}):
        return "MOT15"
    match = re.match(r"MOT(16|20)-\d", Path(os.path.abspath(path)).parent.parent.name, re.IGNORECASE)
    return f"MOT{match[1]}" if match else "MOT17"


def _read(path: str | os.PathLike[str]) -> tuple[np.ndarray, int]:
    rows, columns = read_rows(path)
    pairs, counts = np.unique(rows[:, : ID + 1], axis=0, return_counts=True)
    if (counts > 1).any():
        frame, id_ = pairs[counts.argmax()]
        raise UserError(f"{path}: frame {frame:.0f} has {counts.max()} rows with id {id_:.0f}; ids must differ")
    return rows, columns
