"""Darknet's `.weights` files: a short header, then float32 values with no names or shapes, layer after layer."""

import math
import struct
from collections.abc import Callable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np

from jaxdet.detectors import Detector, variable_shapes
from jaxdet.errors import UserError
from jaxdet.nn import Conv, ConvNorm
from jaxdet.nn.yolo.layers import Connected, Local
from jaxdet.nn.yolo.outputs import ConvOutput, DenseOutput

_HEADER = struct.Struct("<3i")  # the version; then the count of images seen, in 4 or 8 bytes
Take = Callable[..., np.ndarray]  # the file's next values, in the shape given


class Layer(NamedTuple):
    """A layer with weights, and their shapes by the paths within it, such as `params/conv/kernel`."""

    path: str
    module: Any
    shapes: dict[str, tuple[int, ...]]

    @property
    def values(self) -> int:
        """How many it takes from a file."""
        unstored = {"params/dense/bias"} if "params/norm/bias" in self.shapes else set()
        return sum(math.prod(shape) for path, shape in self.shapes.items() if path not in unstored)


def stored_layers(module: Detector) -> list[Layer]:
    """A detector's layers with weights, in the order that it calls them."""
    called: dict[str, nn.Module] = {}

    def note(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer, kinds = context.module, (ConvNorm, Conv, Local, Connected, ConvOutput, DenseOutput)
        if context.method_name == "__call__" and isinstance(layer, kinds) and "/".join(layer.path[:-1]) not in called:
            called["/".join(layer.path)] = layer
        return call(*args, **kwargs)

    with nn.intercept_methods(note):
        variables = variable_shapes(module)
    layers = {path: Layer(path, layer, {}) for path, layer in called.items()}
    for path, array in variables.items():
        collection, *parts = path.split("/")
        depth = next((depth for depth in range(len(parts)) if "/".join(parts[:depth]) in layers), None)
        if depth is None:
            raise UserError(f"the model's {'/'.join(parts[:-1])} is not a Darknet layer, so no .weights file fits it")
        layers["/".join(parts[:depth])].shapes["/".join([collection, *parts[depth:]])] = array.shape
    return list(layers.values())


class WeightsFile:
    """An opened file. Only its header and length are read until `variables` is called."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            start = file.read(_HEADER.size)
        if len(start) < _HEADER.size:
            raise UserError(f"{path} has only {len(start)} bytes, which is less than a Darknet header")
        major, minor, revision = _HEADER.unpack(start)
        if not all(0 <= part < 100_000 for part in (major, minor, revision)):
            raise UserError(f"{path} does not start as Darknet's .weights files do; it may be a failed download")
        self.path, self._transposed = path, max(major, minor) > 1000  # the oldest files' connected layers are
        self._offset = _HEADER.size + (8 if major * 10 + minor >= 2 and max(major, minor) < 1000 else 4)
        self.values = (path.stat().st_size - self._offset) / 4  # not whole in a damaged file

    def misfit(self, layers: list[Layer]) -> str:
        """How its length differs from what the layers need, in words; empty if it does not."""
        ends = list(accumulate(layer.values for layer in layers))
        if ends[-1] == self.values:
            return ""
        short = next((layer.path for layer, end in zip(layers, ends, strict=True) if end > self.values), None)
        lengths = f"it has {self.path.stat().st_size:,} bytes where {self._offset + 4 * ends[-1]:,} are needed"
        return f"{lengths}, and ends in {short}" if short else f"{lengths}, and goes on after the last layer"

    def variables(self, layers: list[Layer]) -> dict[str, np.ndarray]:
        """The layers' arrays by path, from the start of the file."""
        variables = {}
        with self.path.open("rb") as file:
            file.seek(self._offset)

            def take(*shape: int) -> np.ndarray:
                return np.fromfile(file, "<f4", math.prod(shape)).reshape(shape)

            for layer in layers:
                for path, array in self._arrays(layer, take):
                    if not np.isfinite(array).all() or (path.endswith("/var") and (array < 0).any()):
                        raise UserError(
                            f"{self.path}: {layer.path} has values that are not finite, or negative variances; "
                            "its training diverged, or it belongs to another definition"
                        )
                    collection, _, inner = path.partition("/")
                    variables[f"{collection}/{layer.path}/{inner}"] = np.ascontiguousarray(array)
        return variables

    def _arrays(self, layer: Layer, take: Take) -> Iterator[tuple[str, np.ndarray]]:
        def kernel(rows: int, columns: int, inputs: int, outputs: int) -> np.ndarray:
            return take(outputs, inputs, rows, columns).transpose(2, 3, 1, 0)

        def matrix(inputs: int, outputs: int) -> np.ndarray:
            return take(inputs, outputs) if self._transposed else take(outputs, inputs).T

        def norm(channels: int) -> Iterator[tuple[str, np.ndarray]]:
            names = "params/norm/scale", "batch_stats/norm/mean", "batch_stats/norm/var"
            return zip(names, take(3, channels), strict=True)

        module, shapes = layer.module, layer.shapes
        match module:
            case ConvNorm():
                yield "params/norm/bias", take(module.channels)
                yield from norm(module.channels)
                yield "params/conv/kernel", kernel(*shapes["params/conv/kernel"])
            case Conv():
                yield "params/bias", take(module.channels)
                yield "params/kernel", kernel(*shapes["params/kernel"])
            case Local():
                rows, columns, inputs, outputs = shape = shapes["params/kernel"]
                yield "params/bias", take(outputs, rows * columns).T.ravel()
                values = take(rows, columns, outputs, inputs // module.side**2, module.side**2)
                yield "params/kernel", values.transpose(0, 1, 4, 3, 2).reshape(shape)
            case Connected():
                bias = take(module.channels)
                yield "params/dense/kernel", matrix(*shapes["params/dense/kernel"])
                yield "params/dense/bias", np.zeros_like(bias) if module.norm else bias
                if module.norm:
                    yield "params/norm/bias", bias
                    yield from norm(module.channels)
            case ConvOutput() | DenseOutput():
                bias = take(shapes["params/boxes/bias"][0] + shapes["params/classes/bias"][0])
                read: Take = kernel if isinstance(module, ConvOutput) else matrix
                values = read(*shapes["params/boxes/kernel"][:-1], len(bias))
                for name, chosen in _output_columns(module, len(bias)).items():
                    yield f"params/{name}/bias", bias[chosen.ravel()]
                    yield f"params/{name}/kernel", values[..., chosen.ravel()]


def _output_columns(module: ConvOutput | DenseOutput, outputs: int) -> dict[str, np.ndarray]:
    """Which of the stored outputs are boxes with their objectness, and which are classes."""
    if isinstance(module, ConvOutput):
        by_anchor = np.arange(outputs).reshape(module.anchors, -1)
        return {"boxes": by_anchor[:, :5], "classes": by_anchor[:, 5:]}
    ends = module.side**2 * np.array([module.num_classes, module.num_classes + module.boxes])
    classes, confidences, boxes = np.split(np.arange(outputs), ends)
    return {"boxes": np.column_stack([boxes.reshape(-1, 4), confidences]), "classes": classes}
