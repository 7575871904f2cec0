"""Types for a module's settings that state their range, which building from a config checks."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from jaxdet.errors import UserError


class Bound(NamedTuple):
    """A condition on a number, or on each of several, and the same in words."""

    holds: Callable[[Any], bool]
    words: str


_ONE_OR_MORE = Bound(lambda value: value >= 1, "1 or more")
_POSITIVE = Bound(lambda value: value > 0, "more than 0")
_NOT_NEGATIVE = Bound(lambda value: value >= 0, "0 or more")

Count = Annotated[int, _ONE_OR_MORE]
Counts = Annotated[tuple[int, ...], _ONE_OR_MORE]
Natural = Annotated[int, _NOT_NEGATIVE]
Positive = Annotated[float, _POSITIVE]
Positives = Annotated[tuple[float, ...], _POSITIVE]
NotNegative = Annotated[float, _NOT_NEGATIVE]
Share = Annotated[float, Bound(lambda value: 0 <= value <= 1, "from 0 to 1")]


def check_setting(name: str, value: Any, annotation: Any) -> None:
    """Raises `UserError` if `value` is not one of a `Literal`'s choices, or is outside a `Bound`."""
    if get_origin(annotation) is Union and not callable(value):  # choices by name, or a user's own function
        annotation = get_args(annotation)[0]
    arguments = get_args(annotation)
    if get_origin(annotation) is Literal and value not in arguments:
        raise UserError(f"{name} is {value!r}; choose from {', '.join(map(str, arguments))}")
    items = value if isinstance(value, tuple) else (value,)
    for bound in arguments:
        if isinstance(bound, Bound) and not (items and all(map(bound.holds, items))):
            raise UserError(f"{name} is {value!r}; it must be {bound.words}")
