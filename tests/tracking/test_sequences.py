"""The trackers on MOT15's sequences and on a real video."""

import json
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest

from benchmarks import tracking_accuracy as accuracy
from jaxdet.cli import main
from jaxdet.tracking import BackboneFeatures
from tests.tracking.scenes import timing

pytestmark = pytest.mark.real_data
ROOT = Path(__file__).parents[2]
FILMED = ("TUD-Campus", "TUD-Stadtmitte")


def test_sort_has_its_published_mota(shared_data):
    assert accuracy.score(shared_data / "mot/TUD-Campus", "sort")["MOTA"] == pytest.approx(0.627, abs=0.001)


@pytest.mark.peer
def test_the_default_beats_the_peers_bytetrack(shared_data, peer):
    sequences = [shared_data / "mot" / name for name in (*FILMED, "PETS09-S2L1")]
    theirs = accuracy.peer_scores(sequences, peer)
    for options in ({}, {"frame_rate": 30}):
        ours = [accuracy.score(sequence, **options) for sequence in sequences]
        for key in ("MOTA", "IDF1"):
            assert np.mean([each[key] for each in ours]) > np.mean([each[key] for each in theirs]) + 0.02


@pytest.mark.parametrize("name", [FILMED[0], pytest.param(FILMED[1], marks=pytest.mark.full)])
def test_appearance_saves_identity_switches(shared_data, name):
    looking, blind = (
        accuracy.score(shared_data / "mot" / name, "deepsort", appearance=features)["switches"]
        for features in (BackboneFeatures(), accuracy.constant)
    )
    assert looking < blind


@pytest.mark.peer
@pytest.mark.parametrize("name", FILMED)
def test_mosse_follows_walkers_as_long_as_opencvs(shared_data, peer, name):
    _, ours, theirs = np.transpose(accuracy.frames_followed(shared_data / "mot" / name, peer))
    assert ours.sum() > theirs.sum() and (ours < theirs).sum() <= 1


@pytest.mark.full
def test_the_notebook_counts_six_people_who_come_to_a_table_and_leave(shared_data, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    published, video = shared_data / "weights/yolo_fastest/yolo-fastest-1.1", shared_data / "video/people.mp4"
    flags = f"--config={published}.cfg", f"--weights={published}.weights", f"--output={tmp_path / 'model'}"
    assert main(["import_weights", *flags]) == 0
    notebook = nbformat.read(ROOT / "notebooks" / "track_and_count.ipynb", as_version=4)
    settings = next(cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    settings.source += f"\nVIDEO, MODEL = {str(video)!r}, 'model'"
    nbclient.execute(notebook, cwd=tmp_path, timeout=None)

    counts = json.loads((tmp_path / "counted/counts.json").read_text())
    gate, bay = counts["lines"]["gate"], counts["zones"]["bay"]
    assert counts["objects"] == gate["right"] == bay["objects"] == {"person": 6}
    assert gate["left"] == {} and bay["peak"] == {"person": 1}
    assert timing(tmp_path / "counted/tracks.mp4") == timing(video)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
