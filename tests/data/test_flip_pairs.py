"""Classes that are mirror images of each other."""

import jax
import numpy as np
import pytest

from jaxdet.config import load_config
from jaxdet.config.flip_pairs import find_undeclared_pairs
from jaxdet.data.feed import Feed, Staged
from jaxdet.data.resize import ResizeRule
from jaxdet.errors import UserError
from tests.data.exports import noise, read

CLASS_NAMES = ["hand_L", "hand_R", "head"]


def create_feed(**augment):
    example = {"image": noise(0, (32, 32)), "boxes": [[1, 1, 5, 5], [6, 6, 9, 9], [2, 8, 4, 12]], "labels": CLASS_NAMES}
    return Feed(read([example] * 32), ResizeRule(32, 32, False), augment=augment, batch_size=32, seed=0)


@pytest.mark.parametrize(
    "names",
    [("hand_L", "hand_R"), ("LHand", "RHand"), ("lefteye", "Right eye"), ("左手", "右手"), ("cw 90", "ccw 90")],
)
def test_names_that_suggest_a_pair(names):
    assert find_undeclared_pairs(["head", *names]) == (names,)


@pytest.mark.parametrize("names", [("light", "right"), ("lock", "rock"), ("left hand", "right foot"), ("left", "Left")])
def test_names_that_suggest_no_pair(names):
    assert find_undeclared_pairs(names) == ()


@pytest.mark.parametrize("value", ["a=b", "a,b", "(('a', 'b'),)", "[['a','b']]", [("a", "b")], ("a", "b")])
def test_every_spelling_of_the_setting(value):
    assert load_config("retinanet", {"augment.flip_pairs": value}).augment.flip_pairs == (("a", "b"),)


@pytest.mark.parametrize(
    ("value", "message"),
    [("hand_L=hand", "names 'hand'"), ("hand_L=hand_R,head=hand_L", "two pairs"), ("a,b,c", "give pairs")],
)
def test_invalid_pairs_are_rejected(value, message):
    with pytest.raises(UserError, match=message):
        create_feed(flip_pairs=value)


@pytest.mark.parametrize(("flip_pairs", "expected"), [((), 0), ("hand_L=hand_L,hand_R=hand_R", 0.5)])
def test_an_undeclared_pair_disables_flips(flip_pairs, expected):
    [staged] = create_feed(flip=0.5, vertical_flip=0.5, flip_pairs=flip_pairs).batches(0, 1)
    assert (staged.augmentation.flip, staged.augmentation.vertical_flip) == (expected, expected)
    assert staged.augmentation.flipped_labels == ()


def test_labels_swap_exactly_where_the_image_is_mirrored():
    [staged] = create_feed(flip=0.5, vertical_flip=0.5, flip_pairs="hand_L=hand_R").batches(0, 1)
    objects = jax.jit(Staged.prepare)(Staged.from_dict(staged.to_dict())).objects
    flips = np.asarray(objects.boxes[:, 0, :2] > 16)
    assert len(np.unique(flips, axis=0)) == 4
    expected = np.where(flips.sum(1, keepdims=True) == 1, [1, 0, 2], [0, 1, 2])
    np.testing.assert_array_equal(objects.labels[:, :3], expected)
