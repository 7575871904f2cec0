"""The manual's blocks of code, with the marks that CONTRIBUTING.md describes."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [path.relative_to(ROOT).as_posix() for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])]
CODE = ("sh", "python", "pycon")
DATA = ("text", "json", "yaml", "toml", "{eval-rst}")


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    code: str
    mark: str  # the comment on the line above, if any

    def commands(self):
        """A shell block's lines, with continuations joined."""
        lines = map(str.strip, self.code.replace("\\\n", " ").splitlines())
        return [line for line in lines if line and not line.startswith("#")]


def blocks_of(page):
    """All of a page's blocks that are not plain data."""
    text = (ROOT / page).read_text("utf-8")
    above = ["", *text.splitlines()]
    blocks = []
    for token in MarkdownIt().parse(text):
        if token.type in ("fence", "code_block") and token.info not in DATA:
            mark = re.fullmatch(r"\s*<!-- (.*) -->", above[token.map[0]])
            blocks.append(Block(f"{page}:{token.map[0] + 1}", token.info, token.content, mark[1] if mark else ""))
    return blocks


def shown(page, text):
    """The one block of a page that holds `text`."""
    (block,) = (block for block in blocks_of(page) if text in block.code)
    return block


def jaxdet_arguments(command):
    """The arguments of the `jaxdet` call in a command line, or None."""
    words = shlex.split(command, comments=True)
    if remote := [word for word in words if word.startswith("--command=")]:
        return jaxdet_arguments(remote[0].removeprefix("--command="))
    return words[words.index("jaxdet") + 1 :] if "jaxdet" in words else None
