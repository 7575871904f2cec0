"""Counts how often a program's data-dependent loops and branches run, by running it on the default backend.

Each `while` and `cond` of the jaxpr gets a numbered name scope, which survives in the metadata of the compiled HLO. So
counts that were taken on a CPU apply to the same program compiled for a GPU.
"""

import itertools
import re
from collections import Counter

import jax
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

ENTRY = "entry"  # the event of reaching a loop or a branch. The other events are the indices of its bodies
_SCOPE_PREFIX = "control_flow_"


def find_scope_number(op_name):
    """The number of the innermost `while` or `cond` in an HLO instruction's `op_name`, or None."""
    numbers = re.findall(rf"{_SCOPE_PREFIX}(\d+)", op_name)
    return int(numbers[-1]) if numbers else None


class TracedProgram:
    """`function`, traced once under the current lowering target. Its methods take arguments of the traced shapes."""

    def __init__(self, function, *arguments):
        traced = jax.make_jaxpr(function)(*arguments)
        self._jaxpr, _ = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals), instantiate=True)
        self._constants = traced.consts
        self.loop_numbers, self.branch_numbers = set(), set()
        self._named_jaxpr = self._instrument(self._jaxpr, itertools.count(), record_event=None)

    def __call__(self, *arguments):
        """The flattened results, computed under the numbered name scopes."""
        return jax.core.eval_jaxpr(self._named_jaxpr, self._constants, *jax.tree.leaves(arguments))

    @property
    def has_control_flow(self):
        """Whether there is any data-dependent loop or branch."""
        return bool(self.loop_numbers or self.branch_numbers)

    def count_events(self, argument_lists):
        """The mean count of each `(scope number, event)` over calls with each of `argument_lists`."""
        if not self.has_control_flow:
            return Counter()
        events = []
        jaxpr = self._instrument(self._jaxpr, itertools.count(), events.append)

        @jax.jit
        def run_control_flow(*arguments):  # it has no results, so XLA removes all that no predicate depends on
            jax.core.eval_jaxpr(jaxpr, self._constants, *jax.tree.leaves(arguments))

        for arguments in argument_lists:
            run_control_flow(*arguments)
            jax.effects_barrier()
        return Counter({key: count / len(argument_lists) for key, count in Counter(events).items()})

    def count_round_trips(self, event_counts):
        """Host round trips before XLA's optimizations: one for each `cond`, and for each test of a `while`."""
        return sum(
            count for (number, event), count in event_counts.items() if event == ENTRY or number in self.loop_numbers
        )

    def _instrument(self, jaxpr, numbers, record_event):
        """Adds the name scopes and, with `record_event`, a callback for each event."""

        def instrument_parameter(value):
            if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
                return _map_open_jaxpr(lambda inner: self._instrument(inner, numbers, record_event), value)
            return tuple(map(instrument_parameter, value)) if type(value) is tuple else value

        def trace_callback(*event):
            return jax.make_jaxpr(lambda: jax.debug.callback(lambda: record_event(event)))().eqns

        def prepend_callback(body, *event):
            return _map_open_jaxpr(lambda inner: _with_equations(inner, trace_callback(*event) + inner.eqns), body)

        equations = []
        for equation in jaxpr.eqns:
            params = {name: instrument_parameter(value) for name, value in equation.params.items()}
            source_info, is_loop = equation.source_info, equation.primitive.name == "while"
            # `lax.platform_dependent` is a `cond` that is resolved at lowering.
            if is_loop or (equation.primitive.name == "cond" and not params.get("branches_platforms")):
                number = next(numbers)
                (self.loop_numbers if is_loop else self.branch_numbers).add(number)
                source_info = source_info.replace(name_stack=source_info.name_stack.extend(f"{_SCOPE_PREFIX}{number}"))
                if record_event:
                    equations += trace_callback(number, ENTRY)
                    if is_loop:
                        params["body_jaxpr"] = prepend_callback(params["body_jaxpr"], number, 0)
                    else:
                        branches = enumerate(params["branches"])
                        params["branches"] = tuple(prepend_callback(body, number, index) for index, body in branches)
            effects = set(equation.effects).union(*(inner.effects for inner in core.jaxprs_in_params(params)))
            equations.append(equation.replace(params=params, source_info=source_info, effects=effects))
        return _with_equations(jaxpr, equations)


def _map_open_jaxpr(function, jaxpr):
    """Recent JAX versions have one class for open and closed jaxprs."""
    return function(jaxpr) if isinstance(jaxpr, core.Jaxpr) else jaxpr.map_jaxpr(function)


def _with_equations(jaxpr, equations):
    return jaxpr.replace(eqns=equations, effects=set(jaxpr.effects).union(*(each.effects for each in equations)))
