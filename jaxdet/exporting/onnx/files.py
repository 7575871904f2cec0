"""Writing and reading an ONNX file."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import jax
import onnx
import onnxruntime

from jaxdet import __version__
from jaxdet.exporting.onnx.graph import Graph, Value
from jaxdet.exporting.onnx.rewriting import rewritten
from jaxdet.exporting.onnx.spelling import spell
from jaxdet.exporting.onnx.streamlining import Streamliner
from jaxdet.exporting.onnx.substitutes import SUBSTITUTES
from jaxdet.exporting.serving import Arrays, Runner, Served

OPSET = 18


def convert(function: Callable[[Arrays], Arrays], inputs: Mapping[str, jax.ShapeDtypeStruct]) -> onnx.ModelProto:
    """A function of named arrays as a model. The first axis of each input is one symbol, the batch size."""
    inputs = dict(sorted(inputs.items()))  # the order in which JAX flattens them
    program, outputs = jax.make_jaxpr(function, return_shape=True)(inputs)
    for rules in (SUBSTITUTES, Streamliner().rules):
        program = jax.make_jaxpr(partial(rewritten, rules, program))(*inputs.values())
    values = [Value(name, like.shape, like.dtype) for name, like in inputs.items()]
    graph = Graph(values[0])
    finished = graph.finished("detect", values, spell(graph, program, *values), sorted(outputs))
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    return onnx.helper.make_model_gen_version(
        finished, opset_imports=opsets, producer_name="jaxdet", producer_version=__version__
    )


def write(served: Served, path: Path) -> None:
    """Writes one file, with the description in its metadata under `jaxdet`."""
    model = convert(partial(served.detect, served.model.variables), served.inputs(*jax.export.symbolic_shape("batch")))
    model.metadata_props.add(key="jaxdet", value=json.dumps(served.description()))
    path.write_bytes(model.SerializeToString())


def read(path: Path) -> Runner:
    """The file's function, in ONNX Runtime."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))
