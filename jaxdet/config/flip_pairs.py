"""`augment.flip_pairs`: the classes that are mirror images of each other."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from jaxdet.errors import UserError

FlipPairs = tuple[tuple[str, str], ...]

_MIRRORED_SUBSTRINGS = (("left", "right"), ("左", "右"), ("gauche", "droite"), ("links", "rechts"))
_MIRRORED_WORDS = (
    *(("l", "r"), ("lh", "rh"), ("lt", "rt"), ("cw", "ccw")),
    *(("clockwise", "counterclockwise"), ("clockwise", "anticlockwise")),
)
_WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=\d)(?=\D)|(?<=\D)(?=\d)")


def parse_flip_pairs(value: Any) -> FlipPairs:
    """Accepts pairs of class names, a single pair, or text such as `"hand_L=hand_R,foot_L=foot_R"`."""
    pairs = value
    if isinstance(value, str):
        items = [item for item in value.split(",") if item.strip()]
        pairs = [item.split("=") for item in items] if "=" in value else items
    if isinstance(pairs, list | tuple):
        if pairs and all(isinstance(item, str) for item in pairs):
            pairs = [pairs]
        if all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            return tuple((str(first).strip(), str(second).strip()) for first, second in pairs)
    raise UserError(f"augment.flip_pairs is {value!r}; give pairs of class names, such as hand_L=hand_R,foot_L=foot_R")


def get_flipped_labels(class_names: Sequence[str], flip_pairs: FlipPairs) -> tuple[int, ...]:
    """Returns each class's index after a flip, or an empty tuple if no label changes."""
    indices = {name: index for index, name in enumerate(class_names)}
    flipped: dict[int, int] = {}
    for pair in flip_pairs:
        for name, other in (pair, pair[::-1]):
            if name not in indices or other not in indices:
                missing = other if name in indices else name
                raise UserError(f"augment.flip_pairs names {missing!r}, which is not one of the dataset's classes")
            if flipped.setdefault(indices[name], indices[other]) != indices[other]:
                raise UserError(f"augment.flip_pairs has {name!r} in two pairs; a class has one mirror image")
    is_identity = all(index == other for index, other in flipped.items())
    return () if is_identity else tuple(flipped.get(index, index) for index in range(len(class_names)))


def find_undeclared_pairs(class_names: Sequence[str], flip_pairs: FlipPairs = ()) -> FlipPairs:
    """Returns the pairs that the names suggest, such as `hand_L` and `hand_R`, and that `flip_pairs` omits."""
    declared = {name for pair in flip_pairs for name in pair}
    words_by_name = {name: _split_words(name) for name in class_names}
    names_by_key = {"".join(words): name for name, words in words_by_name.items()}
    pairs = []
    for name, words in words_by_name.items():
        key = "".join(words)
        mirrored = [_swap_substrings(key, left, right) for left, right in _MIRRORED_SUBSTRINGS if left in key]
        mirrored += [
            "".join({left: right, right: left}.get(word, word) for word in words)
            for left, right in _MIRRORED_WORDS
            if left in words
        ]
        pairs += [(name, names_by_key[other]) for other in mirrored if other in names_by_key]
    return tuple(pair for pair in dict.fromkeys(pairs) if not declared.issuperset(pair) and pair[0] != pair[1])


def _split_words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD_BOUNDARY.split(unicodedata.normalize("NFKC", name)) if word]


def _swap_substrings(text: str, first: str, second: str) -> str:
    return second.join(part.replace(second, first) for part in text.split(first))
