"""Totals a compiled module's kernels, memory traffic and host round trips."""

from collections import Counter
from dataclasses import dataclass

from .control_flow import ENTRY, find_scope_number
from .hlo import parse_module

_NO_KERNEL = frozenset(
    ["after-all", "bitcast", "constant", "get-tuple-element", "opt-barrier", "parameter", "partition-id", "tuple"]
)
_SLICING = frozenset(["dynamic-slice", "gather", "slice"])  # read as many elements of operand 0 as they produce
_UPDATE_OPERAND = {"dynamic-update-slice": 1, "scatter": -1}  # these write into operand 0 in place
_EXPANDING = frozenset(["broadcast", "concatenate", "pad"])


@dataclass
class Totals:
    """For one call of the program. The values are means over batches, so they need not be integers."""

    kernel_count: float = 0
    traffic_bytes: float = 0
    round_trip_count: float = 0


def compute_totals(hlo_text, event_counts):
    """Counts each loop body and each branch as often as it runs.

    Args:
        hlo_text: the optimized HLO of a `TracedProgram`.
        event_counts: the result of that program's `count_events`.
    """
    computations, entry_name = parse_module(hlo_text)
    totals = Totals()

    def add_computation(name, call_count):
        for instruction in computations[name].instructions.values():
            if instruction.opcode == "while":
                add_loop(instruction, call_count)
            elif instruction.opcode == "conditional":
                totals.round_trip_count += call_count
                attributes = "branch_computations", "false_computation", "true_computation"
                branches = [name for attribute in attributes for name in instruction.get_computation_names(attribute)]
                for index, branch in enumerate(branches):
                    add_computation(branch, call_count * count_runs_per_entry(instruction, index))
            elif instruction.opcode == "call":
                add_computation(*instruction.get_computation_names("to_apply"), call_count)
            elif instruction.opcode not in _NO_KERNEL and not instruction.opcode.endswith("-done"):
                totals.kernel_count += call_count
                totals.traffic_bytes += call_count * compute_traffic(instruction, computations[name], computations)

    def add_loop(loop, call_count):
        trip_count = loop.known_trip_count
        if trip_count is None:
            trip_count = count_runs_per_entry(loop, 0)
            totals.round_trip_count += call_count * (trip_count + 1)
            add_computation(*loop.get_computation_names("condition"), call_count * (trip_count + 1))
        add_computation(*loop.get_computation_names("body"), call_count * trip_count)

    def count_runs_per_entry(instruction, body_index):
        number = find_scope_number(instruction.op_name)
        if number is None:
            raise ValueError(f"{instruction.name} ({instruction.op_name}) matches no loop or branch of the jaxpr")
        return event_counts[number, body_index] / (event_counts[number, ENTRY] or 1)

    add_computation(entry_name, 1)
    return totals


def compute_traffic(kernel, parent, computations):
    """The bytes that a kernel reads and writes, if it accesses each element at most once.

    A slice or a gather reads only what it selects. An in-place update reads and writes only the updated elements.
    """
    if kernel.opcode == "fusion":
        fused = computations[kernel.get_computation_names("calls")[0]]
        instructions, root, members = fused.instructions, fused.root, list(fused.instructions.values())
        inputs = [each for each in members if each.opcode == "parameter"]
    else:
        instructions, root, members = parent.instructions, kernel, [kernel]
        inputs = [instructions[name] for name in set(kernel.operands)]

    read_counts, traffic = Counter({root.name: root.element_count}), root.byte_count
    for instruction in reversed(members):
        used_count = min(read_counts[instruction.name], instruction.element_count)
        for index, operand in enumerate(instructions[name] for name in instruction.operands):
            is_elementwise = operand.element_count == instruction.element_count
            if index == 0 and instruction is root and root.opcode in _UPDATE_OPERAND:
                traffic = 2 * instructions[root.operands[_UPDATE_OPERAND[root.opcode]]].byte_count
            elif is_elementwise or instruction.opcode in _EXPANDING or (index == 0 and instruction.opcode in _SLICING):
                read_counts[operand.name] += used_count
            else:
                read_counts[operand.name] += operand.element_count
    return traffic + sum(
        each.byte_count * min(read_counts[each.name] / (each.element_count or 1), 1) for each in inputs
    )
