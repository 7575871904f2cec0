import itertools

import numpy as np
import pytest

from jaxdet.errors import UserError
from jaxdet.tracking import mot_files, score_tracks
from jaxdet.tracking.mot_files import DetectionFile

CLEAN = "1,-1,1,2,3,4,0.5,-1,-1,-1\n1,-1,5,6,7,8,0.25,-1,-1,-1\n4,-1,1.5,2,3,4,1,-1,-1,-1\n"
LINES = CLEAN.splitlines(keepends=True)
EXPECTED = [([[1, 2, 4, 6], [5, 6, 12, 14]], [0.5, 0.25]), ([], []), ([], []), ([[1.5, 2, 4.5, 6]], [1]), ([], [])]


def written(folder, text, name="det.txt"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def read(file):
    return [(seen.boxes.tolist(), seen.scores.tolist()) for seen in itertools.islice(file.frames(), 5)]


@pytest.mark.parametrize("chunk", [1, 4096])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.strip(),
        "\n# made by a detector\n" + CLEAN.replace("\n", "\n \n,,,\n"),
        *(CLEAN.replace(",", mark) for mark in (", ", " ", "\t", ";", ",\t", "   ")),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",-1,-1,-1", ""),
        CLEAN.replace("4,-1,1.5", '"4.0e0","-1.0","1.5"'),
        LINES[0] + LINES[2] + LINES[1],
    ],
)
def test_files_as_people_save_them(tmp_path, monkeypatch, text, chunk):
    monkeypatch.setattr(mot_files, "_CHUNK", chunk)
    file = DetectionFile(written(tmp_path, text))
    assert (read(file), file.last_frame, file.fault) == (EXPECTED, 4, None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("frame,id,x,y,w,h,score\n" + CLEAN, "line 1: the frame is 'frame'.*no header"),
        (CLEAN + "\n5,-1,1,,3,4,1\n", "line 5: the top is ''"),
        (CLEAN + "5,-1,1,2,3\n", "line 4: the height is missing"),
        (CLEAN.replace("1.5", "nan"), "line 3: the left is 'nan'"),
        (CLEAN.replace(",", ";").replace(".", ","), "line 1: the score is '0,5'"),
        (CLEAN.replace(",7,", ",-7,"), "line 2: the width or height is negative"),
        *((frame + CLEAN[1:], "line 1: frame .* count from 1") for frame in ("0", "1.5", "1e12")),
        (CLEAN.replace("5,6,7,8", "5,6,7,7,8"), "line 2: 11 columns, but line 1 has 10"),
        (CLEAN.replace("5,6,7,8", "5,6,8"), "line 2: 9 columns, but line 1 has 10"),
        (CLEAN.replace("1,2,3,4,0.5", "1,2,3,3,4,0.5"), "line 2: 10 columns, but line 1 has 11"),
        (LINES[0].replace(".", ","), "line 1: 11 columns; write decimals with a point"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("1," * 100_000, "line 1: over 100,000 characters"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_faults_are_named_with_their_line(tmp_path, text, words):
    with pytest.raises(UserError, match=f"det.txt.*{words}"):
        DetectionFile(written(tmp_path, text))


def test_a_cut_off_row_leaves_the_others(tmp_path):
    file = DetectionFile(written(tmp_path, CLEAN + "5,-1,1,2,3,4,0."))
    assert read(file) == EXPECTED and "line 4: the file is cut off" in file.fault


def rows(id_, x, frames, ending):
    return "".join(f"{frame},{id_},{x},0,10,10,{ending}\n" for frame in frames)


def scores(folder, truth, tracks, **options):
    return score_tracks(written(folder, tracks, "tracks.txt"), written(folder, truth, "gt.txt"), **options)


def test_scores_of_a_case_worked_on_paper(tmp_path):
    """One object for ten frames: six under one id, three under another and one missed. And one false alarm."""
    frames = [*range(1, 10), 90_000_000]
    tracks = rows(7, 0, frames[:6], 1) + rows(10**11, 0, frames[6:9], 1) + rows(8, 50, [3], 1)
    result = scores(tmp_path, rows(1, 0, frames, "1,-1,-1,-1"), tracks)
    assert [result[key] for key in ("switches", "misses", "false_positives", "benchmark")] == [1, 1, 1, "MOT15"]
    hota = np.sqrt(9 / 11 * (6 * 0.6 + 3 * 0.3) / 9)
    assert [result[key] for key in ("MOTA", "IDF1", "HOTA")] == pytest.approx([0.7, 0.6, hota])
    assert scores(tmp_path, rows(1, 0, frames, 1), "")["MOTA"] == 0


@pytest.mark.parametrize(
    ("ending", "benchmark", "false_positives", "misses_if_untracked"),
    [
        ("0,12,1", None, 0, 0),  # a reflection
        ("0,3,1", None, 2, 0),  # a car
        ("0,6,1", None, 2, 0),
        ("0,6,1", "MOT20", 0, 0),  # where such a vehicle is a distractor too
        ("0,1,1", None, 2, 0),  # an ignored pedestrian
        ("1,12,1", "MOT15", 0, 2),
    ],
)
def test_ignored_rows_and_distractors(tmp_path, ending, benchmark, false_positives, misses_if_untracked):
    truth = rows(1, 0, [1, 2], "1,1,1") + rows(2, 50, [1, 2], ending)
    one, other = rows(1, 0, [1, 2], "0.5,-1,-1,-1"), rows(2, 50, [1, 2], "0.5,-1,-1,-1")
    assert scores(tmp_path, truth, one + other, benchmark=benchmark)["false_positives"] == false_positives
    assert scores(tmp_path, truth, one, benchmark=benchmark)["misses"] == misses_if_untracked


@pytest.mark.parametrize("classes", [(1, 3, 4), (0, 1, 2), (3, 3, 3), (1, 17, 80)])
def test_ground_truth_from_outside_motchallenge_is_scored_on_every_class(tmp_path, classes):
    truth = "".join(rows(index + 1, 50 * index, [1, 2], f"1,{label},1") for index, label in enumerate(classes))
    tracks = "".join(rows(index + 1, 50 * index, [1, 2], "0.5,-1,-1,-1") for index in range(2))
    result = scores(tmp_path, truth, tracks)
    assert [result[key] for key in ("benchmark", "misses", "false_positives")] == ["MOT15", 2, 0]


def test_named_benchmark_rejects_ground_truth_without_pedestrians(tmp_path):
    with pytest.raises(UserError, match="--benchmark=MOT15"):
        scores(tmp_path, rows(1, 0, [1], "1,3,1"), "", benchmark="MOT17")


def test_mot20_is_recognized_by_its_sequence_directory(tmp_path):
    (directory := tmp_path / "MOT20-01/gt").mkdir(parents=True)
    assert scores(directory, rows(1, 0, [1], "1,1,1"), "")["benchmark"] == "MOT20"


@pytest.mark.parametrize("line_ending", ["\r\n", "\r"])
def test_sequence_info_ignores_letter_case_and_line_endings(tmp_path, line_ending):
    written(tmp_path, line_ending.join(["[SEQUENCE]", "FRAMERATE=7", "seqlength=9"]), "seqinfo.ini")
    assert mot_files.sequence_info(tmp_path / "det") == (7, 9)


@pytest.mark.parametrize(
    ("truth", "words"),
    [
        (CLEAN, "frame 1 has 2 rows with id -1"),
        ("", "no rows to score"),
        (rows(1, 0, [1], "0,-1,-1,-1"), "no rows to score"),
    ],
)
def test_ground_truth_that_cannot_be_scored(tmp_path, truth, words):
    with pytest.raises(UserError, match=words):
        scores(tmp_path, truth, "")
