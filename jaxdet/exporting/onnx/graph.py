"""An ONNX graph under construction, whose shapes are known but for the batch size."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. Its lengths are numbers, or multiples of JAX's symbol for the batch size."""

    name: str
    shape: tuple[Any, ...]
    dtype: np.dtype
    constant: np.ndarray | None = field(default=None, compare=False)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def declared(self) -> onnx.ValueInfoProto:
        """As a graph's input or output."""
        lengths = [int(length) if is_fixed(length) else str(length) for length in self.shape]
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), lengths)


def is_fixed(length: Any) -> bool:
    """Whether a length does not depend on the batch size."""
    return isinstance(length, int | np.integer)


class Graph:
    """Nodes in order. A loop's body is an inner graph, which may read the values of those around it."""

    def __init__(self, batched: Value, outer: "Graph | None" = None) -> None:
        self._batched = batched  # an input, whose first axis gives the batch size
        self._nodes: list[onnx.NodeProto] = []
        self._made: dict[Any, list[str]] = {}
        self._numbers: itertools.count = itertools.count() if outer is None else outer._numbers
        self._constants: dict[Any, Value] = {} if outer is None else outer._constants

    def inner(self) -> "Graph":
        """An empty graph within this one."""
        return Graph(self._batched, self)

    def placeholder(self, shape: Sequence[Any], dtype: Any) -> Value:
        """An input for an inner graph."""
        return Value(f"input_{next(self._numbers)}", tuple(shape), np.dtype(dtype))

    def constant(self, array: Any, dtype: Any = None) -> Value:
        """An initializer. Equal ones are stored once."""
        array = np.asarray(array, dtype)
        key = array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
        if key not in self._constants:
            self._constants[key] = Value(f"constant_{next(self._numbers)}", array.shape, array.dtype, array)
        return self._constants[key]

    def node(self, operator: str, *inputs: Value | str | Sequence[int], count: int, **attributes: Any) -> list[str]:
        """The names of a node's `count` outputs. A list of numbers is an int64 constant. Repeats are left out."""
        names = [self._name(each) for each in inputs]
        key = operator, *names, repr(attributes) if "body" not in attributes else next(self._numbers)
        if key not in self._made:
            self._made[key] = outputs = [f"{operator}_{next(self._numbers)}" for _ in range(count)]
            self._nodes.append(helper.make_node(operator, names, outputs, outputs[0], **attributes))
        return self._made[key]

    def __call__(self, operator: str, *inputs: Value | str | Sequence[int], **attributes: Any) -> str:
        """A `node` with one output."""
        return self.node(operator, *inputs, count=1, **attributes)[0]

    def cast(self, x: Value | str, dtype: Any) -> str:
        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def lengths(self, shape: Sequence[Any]) -> str:
        """A shape as an int64 vector."""
        batch = self._batched.shape[0]
        factors = [0 if is_fixed(length) else length // batch for length in shape]
        fixed = [length - factor * batch for length, factor in zip(shape, factors, strict=True)]
        if not all(map(is_fixed, factors + fixed)):
            raise NotImplementedError(f"the shape {shape} is not proportional to the batch size")
        if not any(factors):
            return self._name(fixed)
        return self("Add", self("Mul", self("Shape", self._batched, end=1), factors), fixed)

    def reshape(self, x: Value, shape: Sequence[Any]) -> Value:
        if x.shape == (shape := tuple(shape)):
            return x
        if x.constant is not None:
            return self.constant(x.constant.reshape(shape))
        lengths = [length if is_fixed(length) else -1 for length in shape]
        inferred = lengths.count(-1) < 2 and 0 not in lengths
        name = self("Reshape", x, lengths) if inferred else self("Reshape", x, self.lengths(shape), allowzero=1)
        return Value(name, shape, x.dtype)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if x.constant is not None:
            return self.constant(x.constant.transpose(order))
        shape, moved = tuple(x.shape[axis] for axis in order), [axis for axis in order if x.shape[axis] != 1]
        if list(order) == sorted(order) or (moved == sorted(moved) and x.ndim != 4):  # a runtime follows maps' layouts
            return self.reshape(x, shape)
        return Value(self("Transpose", x, perm=list(map(int, order))), shape, x.dtype)

    def finished(self, name: str, inputs: Sequence[Value], outputs: Sequence[Value], names: Sequence[str] = ()) -> Any:
        """The graph. With `names` for its outputs it is the outermost, and holds the constants that any graph reads."""
        declared = []
        for number, value in enumerate(outputs):
            output = names[number] if names else f"output_{next(self._numbers)}"
            self._nodes.append(helper.make_node("Identity", [value.name], [output]))
            declared.append(Value(output, value.shape, value.dtype).declared())
        used = _read_by(self._nodes) if names else set()
        constants = [numpy_helper.from_array(x.constant, x.name) for x in self._constants.values() if x.name in used]  # type: ignore[arg-type]
        return helper.make_graph(self._nodes, name, [value.declared() for value in inputs], declared, constants)

    def _name(self, value: Value | str | Sequence[int]) -> str:
        if isinstance(value, str):
            return value
        return (value if isinstance(value, Value) else self.constant(value, np.int64)).name


def _read_by(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    bodies = (attribute.g.node for node in nodes for attribute in node.attribute if attribute.name == "body")
    return {name for node in nodes for name in node.input}.union(*map(_read_by, bodies))
