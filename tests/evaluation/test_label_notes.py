import pytest
from pytest import approx

from tests.evaluation.cases import detection, labels_file, reference, run_command, twelve

BOX = [10, 10, 200, 100]


@pytest.mark.parametrize(
    ("box", "area", "is_noted"),
    [
        (BOX, 1, True),
        (BOX, 0, True),
        (BOX, -1, True),
        (BOX, 0.26, True),  # a fraction of the image
        ([10, 10, 20, 20], 76_800, True),  # the image's
        (BOX, 900, False),  # a thin mask's
        ([10, 10, 20, 20], 1, False),  # small either way
    ],
)
def test_area_is_scored_as_written_and_noted_if_it_distorts_the_sizes(tmp_path, box, area, is_noted):
    labels, results = labels_file([(1, 1, box, {"area": area})]), [detection(1, 1, box)]
    metrics = run_command(tmp_path, labels, results)
    assert twelve(metrics) == approx(reference(labels, results).scores)
    assert ["1 of 1 objects have an `area`" in note for note in metrics["notes"]] == [True] * is_noted


def test_duplicates_are_scored_as_written_and_noted(tmp_path):
    labels = labels_file([(1, 1, BOX), (2, 1, BOX), (2, 2, BOX), (2, 1, BOX)], images=(1, 2))
    results = [detection(1, 1, BOX), detection(2, 1, BOX), detection(2, 2, BOX)]
    metrics = run_command(tmp_path, labels, results)
    assert twelve(metrics) == approx(reference(labels, results).scores) and metrics["AP"] < 0.9
    (note,) = metrics["notes"]
    assert "1 of 4 objects are duplicates" in note and "2.png" in note
