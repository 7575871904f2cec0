"""Parses the text of an optimized HLO module."""

import math
import re
from dataclasses import dataclass

_HEADER = re.compile(r"(?P<entry>ENTRY )?%(?P<name>[\w.\-]+) .*\{")
_DEFINITION = re.compile(r"\s+(?P<root>ROOT )?%(?P<name>[\w.\-]+) = (?P<shape>.+?) (?P<opcode>[a-z][\w\-]*)\(")
_ARRAY_SHAPE = re.compile(r"(?P<type>[a-z]\w*)\[(?P<sizes>[\d,]*)\]")
_REFERENCE = re.compile(r"%([\w.\-]+)")


@dataclass(frozen=True)
class Instruction:
    name: str
    opcode: str
    element_count: int  # summed over a tuple's arrays, like `byte_count`
    byte_count: int
    operands: tuple[str, ...]
    attributes: str

    def get_computation_names(self, attribute):
        """The computations that an attribute such as `body` or `branch_computations` refers to."""
        match = re.search(rf"\b{attribute}=(\{{.*?\}}|\S+)", self.attributes)
        return _REFERENCE.findall(match[1]) if match else []

    @property
    def op_name(self):
        """The JAX name stack that produced this instruction."""
        match = re.search(r'op_name="(.*?)"', self.attributes)
        return match[1] if match else ""

    @property
    def known_trip_count(self):
        """A loop's iteration count if the compiler knows it, or else None."""
        match = re.search(r"known_trip_count\W+n\W+(\d+)", self.attributes)
        return int(match[1]) if match else None


@dataclass
class Computation:
    instructions: dict[str, Instruction]  # operands come before their users
    root: Instruction | None = None


def parse_module(text):
    """Returns the computations by name, and the name of the entry computation."""
    computations, entry_name, current = {}, None, None
    for line in text.splitlines():
        if header := _HEADER.fullmatch(line):
            current = computations[header["name"]] = Computation({})
            entry_name = header["name"] if header["entry"] else entry_name
        elif definition := _DEFINITION.match(line):
            operand_text, _, attributes = line[definition.end() :].partition(")")
            instruction = Instruction(
                definition["name"],
                definition["opcode"],
                *measure_shape(definition["shape"]),
                tuple(_REFERENCE.findall(operand_text)),
                attributes,
            )
            current.instructions[instruction.name] = instruction
            current.root = instruction if definition["root"] else current.root
    if entry_name is None:
        raise ValueError("the HLO text has no ENTRY computation")
    return computations, entry_name


def measure_shape(shape):
    """The element count and the byte count of a shape such as `(bf16[8,4]{1,0}, pred[])`."""
    element_count = bit_count = 0
    for array in _ARRAY_SHAPE.finditer(shape):
        size, width = math.prod(map(int, re.findall(r"\d+", array["sizes"]))), re.search(r"\d+", array["type"])
        element_count += size
        bit_count += size * (int(width[0]) if width else 8)  # `pred` takes a byte
    return element_count, bit_count // 8
