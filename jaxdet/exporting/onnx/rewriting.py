"""Tracing a function again with some of its primitives replaced, and with all calls and short loops written out."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

Rules = Mapping[str, Callable[..., Any]]
"""For a primitive's name, a function of its operands and parameters. It returns `NotImplemented` to keep it.

A rule for "jit NAME" replaces the jitted function of that name, and gets its operands alone.
"""

_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}
_LONGEST_UNROLLED = 32


def rewritten(rules: Rules, program: Any, *operands: Any) -> list[Any]:
    """Evaluates a jaxpr under `rules`."""
    return evaluate(program, operands, partial(_apply, rules), lambda constant: constant)


def evaluate(program: Any, operands: Sequence[Any], apply: Callable, constant: Callable) -> list[Any]:
    """Passes each equation that a jaxpr's results need, with its operands, to `apply`; and constants to `constant`."""
    jaxpr = getattr(program, "jaxpr", program)
    given = [*map(constant, getattr(program, "consts", ())), *operands]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(variable: Any) -> Any:
        if isinstance(variable, Literal):
            return constant(np.asarray(variable.val, variable.aval.dtype))  # type: ignore[attr-defined]
        return values[variable]

    for equation in _needed(jaxpr):
        values.update(zip(equation.outvars, apply(equation, list(map(read, equation.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def rule_name(equation: Any) -> str:
    """The primitive's name, or for a jitted function "jit NAME"."""
    return f"jit {equation.params['name']}" if equation.primitive.name == "jit" else equation.primitive.name


def scan_operands(equation: Any, operands: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """A scan's constants, first state and scanned arrays."""
    # Scanned arrays have an axis more outside the body. The parameters that count them differ between JAX's versions.
    body = equation.params["jaxpr"]
    end = sum(outer.aval.ndim == inner.ndim for outer, inner in zip(equation.invars, body.in_avals, strict=True))
    carried = sum(outer.aval.ndim == inner.ndim for outer, inner in zip(equation.outvars, body.out_avals, strict=True))
    return list(operands[: end - carried]), list(operands[end - carried : end]), list(operands[end:])


def scalar(value: Any) -> Any:
    """The value as a Python number, if it is one number that is known while tracing, or else None."""
    return None if isinstance(value, jax.core.Tracer) or np.ndim(value) else np.asarray(value).item()


def _needed(jaxpr: Any) -> list[Any]:
    wanted, needed = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if not wanted.isdisjoint(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            needed.append(equation)
    return needed[::-1]


def _apply(rules: Rules, equation: Any, operands: list[Any]) -> list[Any]:
    name, parameters = equation.primitive.name, equation.params
    if name in _CONTROL:
        return _CONTROL[name](partial(rewritten, rules), operands, equation)
    if name in _CALLS:
        rule = rules.get(rule_name(equation))
        result = NotImplemented if rule is None else rule(*operands)
        return rewritten(rules, parameters[_CALLS[name]], *operands) if result is NotImplemented else [result]
    result = rules[name](*operands, **parameters) if name in rules else NotImplemented
    if result is NotImplemented:
        result = equation.primitive.bind(*operands, **parameters)
    return result if equation.primitive.multiple_results else [result]


def _cond(run: Callable, operands: Sequence[Any], equation: Any) -> list[Any]:
    (index, *rest), branches = operands, equation.params["branches"]
    if platforms := equation.params.get("branches_platforms"):  # of `lax.platform_dependent`; None marks its default
        return run(branches[platforms.index(None)], *rest)
    # As under `vmap`, every branch runs.
    return [jax.lax.select_n(index, *cases) for cases in zip(*(run(branch, *rest) for branch in branches), strict=True)]


def _while(run: Callable, operands: Sequence[Any], equation: Any) -> list[Any]:
    """Under `vmap` the condition has a value for each row. It becomes one, and rows that have ended are held."""
    parameters = equation.params
    middle, end = parameters["cond_nconsts"], parameters["cond_nconsts"] + parameters["body_nconsts"]

    def going(state: Sequence[Any]) -> Any:
        return jnp.asarray(run(parameters["cond_jaxpr"], *operands[:middle], *state)[0])

    def step(old: list[Any]) -> list[Any]:
        rows, new = going(old), run(parameters["body_jaxpr"], *operands[middle:end], *old)
        if not rows.ndim:
            return new
        return [jnp.where(jnp.expand_dims(rows, range(rows.ndim, a.ndim)), a, b) for a, b in zip(new, old, strict=True)]

    return jax.lax.while_loop(lambda state: going(state).any(), step, list(operands[end:]))


def _scan(run: Callable, operands: Sequence[Any], equation: Any) -> list[Any]:
    body, length, reverse = (equation.params[name] for name in ("jaxpr", "length", "reverse"))
    fixed, state, scanned = scan_operands(equation, operands)

    def step(state: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
        results = run(body, *fixed, *state, *rows)
        return results[: len(state)], results[len(state) :]

    if reverse or not isinstance(length, int) or not 0 < length <= _LONGEST_UNROLLED:
        state, stacked = jax.lax.scan(step, state, scanned, length=length, reverse=reverse)
        return [*state, *stacked]
    outputs = []
    for number in range(length):
        state, output = step(state, [jax.lax.index_in_dim(x, number).reshape(x.shape[1:]) for x in scanned])
        outputs.append(output)
    return [*state, *(jax.lax.concatenate([x[None] for x in rows], 0) for rows in zip(*outputs, strict=True))]


_CONTROL = {"cond": _cond, "while": _while, "scan": _scan}
