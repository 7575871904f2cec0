import numpy as np
import pytest

from jaxdet.errors import UserError
from jaxdet.inference.found import Found

BOXES = np.arange(16.0).reshape(4, 4)
FOUND = Found(BOXES, np.float32([0.9, 0.8, 0.4, 0.3]), np.arange(4), list("abcd"), False, np.zeros((9, 9, 3), "u1"))


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ([False, True, True, False], [1, 2]),
        (FOUND.scores > 0.5, [0, 1]),
        (FOUND.scores > 1, []),
        ([], []),
        ([3, 0], [3, 0]),
        ((3, 0), [3, 0]),
        (range(2), [0, 1]),
    ],
)
def test_take_selects_the_same_rows_of_every_field(selection, expected):
    taken = FOUND.take(selection)
    assert taken.labels.tolist() == expected and taken.names == ["abcd"[index] for index in expected]
    np.testing.assert_array_equal(taken.boxes, BOXES[expected])


@pytest.mark.parametrize(("selection", "message"), [([True, False], "4 detections"), ([0.5], "integer indices")])
def test_take_rejects_other_selections(selection, message):
    with pytest.raises(UserError, match=message):
        FOUND.take(selection)
