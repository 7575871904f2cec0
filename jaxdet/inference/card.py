"""A model folder's `README.md`, which the Hugging Face Hub shows as the model's card.

A card is made to be published, so it is given no paths, and no names of images.
"""

import contextlib
import getpass
import hashlib
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml
from etils import epath

from jaxdet import __version__, detectors
from jaxdet.data.table import Table
from jaxdet.messages import warn
from jaxdet.outputs import OutputTransaction

if TYPE_CHECKING:
    from jaxdet.inference.model_folder import Model

CARD = "README.md"
IMPORTED = "These weights were imported, or trained outside `jaxdet train`, so their data and scores are not on record."
# All but letters, digits and the few marks that start no markup or link in a table's cell.
_MARKUP = re.compile(r"[^\w ,'()/+=%-]|(?<![^\W_])_|_(?![^\W_])")
_DATA_NAME = re.compile(r'dataset: \{type: custom, name: (".*"), split: ')


@dataclass(frozen=True)
class Training:
    """What a run's card says of it."""

    data_name: str
    train: Table
    val: Table
    scores: Mapping[str, float | None]
    per_class: Mapping[str, Mapping[str, float | None]]


def write_card(model: "Model", output: OutputTransaction, origin: Training | str) -> None:
    """Stages the card, unless the directory has a README that is not exactly as jaxdet left it.

    `origin` is the run that trained the model, or a paragraph of Markdown on where its weights came from.
    """
    path = output.directory / CARD
    if path.exists() and not is_unedited_card(path):
        warn(f"{path} was written or edited by hand, so it is kept, and may not describe the new weights")
        return
    output.write_bytes(CARD, _sealed(_card(model, origin).encode()))


def is_unedited_card(path: epath.Path) -> bool:
    """Whether `path` is a card exactly as jaxdet wrote it."""
    return path.is_file() and _is_sealed(path.read_bytes())


def read_data_name(directory: epath.Path) -> str | None:
    """The name of the training dataset on a model's card, if it has a card that names one."""
    path = directory / CARD
    match = _DATA_NAME.search(path.read_bytes().decode(errors="replace")) if path.is_file() else None
    with contextlib.suppress(yaml.YAMLError):  # the card may have been edited
        if match and (name := yaml.safe_load(match[1])) != "custom":
            return name
    return None


def _sealed(body: bytes) -> bytes:
    digest = hashlib.sha256(body).hexdigest()[:16]
    return body + f"<!-- jaxdet wrote this card, and leaves it alone once it is edited. {digest} -->\n".encode()


def _is_sealed(content: bytes) -> bool:
    return content == _sealed(b"".join(content.splitlines(keepends=True)[:-1]))


def _card(model: "Model", origin: Training | str) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters.update(text=_markdown_text, quoted=_yaml_text)
    family = detectors.settings_of(model.module)["family"]
    family = family if family in detectors.families() else "custom"
    config = _impersonal(model.config_name) or family
    fields: dict[str, Any] = {"run": None, "origin": origin, "title": config}
    if isinstance(origin, Training):
        data = _impersonal(origin.data_name)
        fields |= {"run": origin, "data": data, "title": f"{config} on {data}" if data else config}
        fields["objects"] = [_objects_by_class(table) for table in (origin.train, origin.val)]
    return environment.get_template("card.jinja").render(model=model, family=family, version=__version__, **fields)


def _objects_by_class(table: Table) -> list[int]:
    return np.bincount(table.labels[table.usable()], minlength=len(table.class_names)).tolist()


def _impersonal(name: str) -> str:
    """A name that came from a file or folder, or nothing if it holds a path or the user's name."""
    private = {"/", "\\", os.path.basename(os.path.expanduser("~"))}
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        private.add(getpass.getuser())
    return "" if any(part and part.casefold() in name.casefold() for part in private) else name


def _markdown_text(text: str) -> str:
    # Renderers disagree on backslashes in tables, and all read character references as text.
    return _MARKUP.sub(lambda mark: mark[0] if mark[0] > "~" and mark[0].isprintable() else f"&#{ord(mark[0])};", text)


def _yaml_text(text: str) -> str:
    # Always quoted: PyYAML would leave `1e3` bare, which the Hub's newer YAML reads as a number.
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).rstrip("\n")
