"""Files of class names, and the labels that annotation tools reserve."""

import re
from collections.abc import Sequence
from pathlib import Path

from jaxdet.data.parsing import read_text
from jaxdet.data.problems import naming
from jaxdet.data.reading.labels import Labels, class_name
from jaxdet.errors import UserError

_IGNORE_LABEL = "__ignore__"
RESERVED_LABELS = frozenset((_IGNORE_LABEL, "_background_", "__background__"))
_NOT_A_NAME = re.compile(r'|""|# .*|```.*|sep=.?')  # blank, a comment, a code fence, or Excel's separator hint
_NUMBERED_LINE = re.compile(r"(\d+)(\s*[:,;=\t]\s*| +)(\S.*)")


def read_class_names(file: Path) -> list[str]:
    """Reads a file with a name on each line. It may have an index column, and a spreadsheet's quotes and padding."""
    with naming(file):
        lines = [line.strip() for line in read_text(file).splitlines()]
        lines = [line.rstrip(",;\t ") if len(line) > 1 else line for line in lines]  # "," alone may be a class
        lines = "\n".join(lines).strip().splitlines()
        for number, line in enumerate(lines, 1):
            if _NOT_A_NAME.fullmatch(line):
                content = f"{line[:40]!r}, and not a name" if line.strip('"') else "blank"
                raise UserError(f"line {number} is {content}, which leaves the classes' numbers in doubt; remove it")
        lines = _remove_indices(lines)
        if len(lines) == 1 and re.search(r"[,;\t]", lines[0]) and not re.fullmatch(r'"[^"]*"', lines[0]):
            raise UserError(f"its only line is {lines[0][:60]!r}; put each name on a line, or quote a single name")
    return [class_name(re.sub(r'^"(.*)"$', r"\1", line).replace('""', '"')) for line in lines]


def _remove_indices(lines: list[str]) -> list[str]:
    matches = [match for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
    names = {int(match[1]): match[3] for match in matches}
    if not lines or len(matches) < len(lines) or len(set(names.values())) < len(names):  # as in "1 euro", "2 euro"
        return lines
    if sorted(names) == list(range(len(lines))):
        return [names[index] for index in sorted(names)]
    if any(match[2].strip(" ") for match in matches):
        raise UserError(f"numbers its {len(lines)} classes, but not from 0 to {len(lines) - 1}; renumber them")
    return lines


def apply_reserved_labels(labels: Labels, class_names: Sequence[str]) -> None:
    """Makes each `__ignore__` shape an ignored region of every class, and removes the background shapes."""
    for entry in labels.entries:
        if reserved := [shape for shape in entry.shapes if shape.name in RESERVED_LABELS]:
            entry.shapes = [shape for shape in entry.shapes if shape.name not in RESERVED_LABELS]
            for shape in reserved:
                if shape.name == _IGNORE_LABEL:
                    entry.shapes += [shape._replace(name=name, crowd=True) for name in class_names]
                else:
                    labels.warn(entry.name, f"a shape with the reserved label {shape.name!r}, which is background")
