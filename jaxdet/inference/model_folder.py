"""A trained model, and its folder: `model.json`, `weights.safetensors` and a card. Loading one runs no code from it."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath
from ml_collections import ConfigDict

from jaxdet import detectors
from jaxdet.data.proposals import ProposalRule
from jaxdet.data.resize import ResizeRule
from jaxdet.detectors import flatten, mismatches, nest, variable_shapes
from jaxdet.errors import UserError
from jaxdet.inference.card import CARD, IMPORTED, Training, is_unedited_card, write_card
from jaxdet.inference.model_schema import check_description, check_finite
from jaxdet.inference.proposals import as_saved, check_taken, from_saved
from jaxdet.outputs import OutputTransaction, open_output_directory
from jaxdet.outputs.recognition import read_json_object

FORMAT_VERSION = 1
DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"


@dataclass(frozen=True, eq=False)
class Model:
    """Everything that prediction needs."""

    module: detectors.Detector = field(repr=False)
    variables: Mapping[str, Any] = field(repr=False)
    resize: ResizeRule
    class_names: tuple[str, ...]
    slots: tuple[int, ...] | None = None  # each output's class, or -1 for none; None where they are the same
    threshold: float = 0.5  # the default least score
    metric: str = "AP"
    config_name: str = ""
    held_out: tuple[str, ...] = field(default=(), repr=False)  # digests of the scored images, unless they were `val`
    proposals: ProposalRule | None = None  # for a detector that does not make its own

    @property
    def slot_classes(self) -> tuple[int, ...]:
        """For each of the module's class outputs, its index in `class_names`, or -1."""
        return tuple(range(len(self.class_names))) if self.slots is None else self.slots


def save_model(model: Model, folder: str | os.PathLike[str], origin: Training | str = IMPORTED) -> None:
    """Writes a model folder. It replaces only another jaxdet model, which a failure leaves intact.

    `origin` goes on the card: a paragraph of Markdown on the weights' data and scores.
    """
    is_run = isinstance(origin, Training)  # a run holds the lock on its directory, and replaces a corrupt model too
    # No manifest: the directory is made to be published, and `model.json` identifies it.
    with open_output_directory(
        folder,
        "save_model",
        is_own_output=lambda path: is_run or _is_model_file(path),
        has_manifest=False,
        is_locked=is_run,
    ) as output:
        publish_model(model, output, origin)


def _is_model_file(path: epath.Path) -> bool:
    if path.name == CARD:
        return is_unedited_card(path)
    return "format_version" in read_json_object(path.parent / DESCRIPTION)


def publish_model(model: Model, output: OutputTransaction, origin: Training | str = IMPORTED) -> None:
    """Stages a model's files in `output`, and commits them."""
    description = {
        "format_version": FORMAT_VERSION,
        "model": detectors.settings_of(model.module),
        "resize": asdict(model.resize),
        "class_names": model.class_names,
        "slots": model.slot_classes,
        "threshold": float(model.threshold),
        "metric": model.metric,
        "config_name": model.config_name,
        "held_out": model.held_out,
        "proposals": as_saved(model.proposals),
    }
    arrays = {path: np.asarray(array, order="C") for path, array in flatten(model.variables).items()}
    text = json.dumps(description, indent=1, ensure_ascii=False) + "\n"
    output.write_bytes(WEIGHTS, safetensors.numpy.save(arrays))
    output.write_text(DESCRIPTION, text)
    write_card(model, output, origin)
    output.commit()


def read_model(name: str, file: Callable[[str], Any], config: ConfigDict | None = None) -> Model:
    """The model in a folder or repository. `file` gives the path of one of its files, and `config` a user's parts."""
    try:
        saved = json.loads(file(DESCRIPTION).read_bytes())
        if saved["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"it has format version {saved['format_version']}, and this jaxdet reads up to {FORMAT_VERSION}; "
                "upgrade jaxdet"
            )
        check_description(saved)
        settings = saved["model"]
        if config is not None:
            settings = detectors.with_own_parts(settings, config.model.to_dict())
        module = detectors.from_settings(settings, num_classes=len(saved["slots"]))
        if not (weights := file(WEIGHTS)).exists():
            raise UserError(f"it has no {WEIGHTS}")
        arrays = safetensors.numpy.load(weights.read_bytes())
        if faults := mismatches(variable_shapes(module), arrays):
            raise UserError(f"its weights do not fit {'its settings' if config is None else config.name}: {faults}")
        check_finite(arrays, WEIGHTS)
        proposals = from_saved(saved.get("proposals"))
        check_taken(proposals, module)
        return Model(
            module,
            nest(arrays),
            ResizeRule(**saved["resize"]),
            tuple(saved["class_names"]),
            tuple(saved["slots"]),
            saved["threshold"],
            saved["metric"],
            saved["config_name"],
            tuple(saved["held_out"]),
            proposals,
        )
    except UserError as error:
        raise UserError(f"{name}: {error}") from error
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise UserError(f"{name}: the model folder is damaged ({type(error).__name__}: {error})") from error
