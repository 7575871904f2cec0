"""A rewritten program, equation by equation, as an ONNX graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdet.exporting.onnx.graph import Graph, Value
from jaxdet.exporting.onnx.operators import OPERATORS
from jaxdet.exporting.onnx.rewriting import evaluate, rule_name, scan_operands


def spell(graph: Graph, program: Any, *operands: Value) -> list[Value]:
    """Adds a jaxpr's nodes to `graph`, and gives its results."""

    def apply(equation: Any, operands: list[Value]) -> list[Value]:
        name = rule_name(equation)
        if name in OPERATORS:
            results = OPERATORS[name](graph, *operands, **({} if name.startswith("jit ") else equation.params))
        elif name.startswith("jit "):
            results = spell(graph, equation.params["jaxpr"], *operands)
        elif name in _LOOPS:
            results = _LOOPS[name](graph, equation, operands)
        else:
            raise NotImplementedError(f"jaxdet has no ONNX form for JAX's `{name}`")
        return [
            result if isinstance(result, Value) else Value(result, variable.aval.shape, variable.aval.dtype)
            for result, variable in zip(
                results if isinstance(results, list) else [results], equation.outvars, strict=True
            )
        ]

    return evaluate(program, operands, apply, graph.constant)


def _while(graph: Graph, equation: Any, operands: Sequence[Value]) -> list[str]:
    parameters, body = equation.params, graph.inner()
    middle, end = parameters["cond_nconsts"], parameters["cond_nconsts"] + parameters["body_nconsts"]
    start = operands[end:]
    old = [body.placeholder(value.shape, value.dtype) for value in start]
    new = spell(body, parameters["body_jaxpr"], *operands[middle:end], *old)
    again = spell(body, parameters["cond_jaxpr"], *operands[:middle], *new)
    finished = body.finished("while", [body.placeholder((), np.int64), body.placeholder((), bool), *old], again + new)
    first = spell(graph, parameters["cond_jaxpr"], *operands[:middle], *start)
    return graph.node("Loop", "", *first, *start, count=len(start), body=finished)


def _scan(graph: Graph, equation: Any, operands: Sequence[Value]) -> list[str]:
    (fixed, start, scanned), body = scan_operands(equation, operands), graph.inner()
    if not scanned or equation.params["reverse"]:
        raise NotImplementedError("jaxdet has no ONNX form for a long `scan` in reverse or over no array")
    inputs = [body.placeholder(x.shape, x.dtype) for x in start] + [
        body.placeholder(x.shape[1:], x.dtype) for x in scanned
    ]
    finished = body.finished("scan", inputs, spell(body, equation.params["jaxpr"], *fixed, *inputs))
    return graph.node(
        "Scan", *start, *scanned, count=len(equation.outvars), body=finished, num_scan_inputs=len(scanned)
    )


_LOOPS = {"while": _while, "scan": _scan}
