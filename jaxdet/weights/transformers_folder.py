"""A detector that transformers saved, read with neither transformers nor PyTorch.

Such a family's file here also gives `MODEL_TYPE`, and turns the two JSON files into a config's fields with `overrides`
and `resizing`.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxdet.config import load_config
from jaxdet.errors import UserError
from jaxdet.inference.model_folder import Model
from jaxdet.weights.coco_names import COCO_NAMES, COCO_SLOTS, spells_coco
from jaxdet.weights.importing import NO_CLASS, import_weights
from jaxdet.weights.torch_files import family_mappings, find_hub_weights

CONFIG = "config.json"


def read_transformers(name: str, file: Callable[[str], Path]) -> Model:
    """The model in a folder or repository. `file` gives the local path of one of its files."""
    kinds = {
        each.MODEL_TYPE: (family, each) for family, each in family_mappings().items() if hasattr(each, "MODEL_TYPE")
    }
    try:
        saved = json.loads(file(CONFIG).read_bytes())
        if saved.get("model_type") not in kinds:
            raise UserError(f"it is a {saved.get('model_type')!r} model; jaxdet reads {', '.join(kinds)}")
        (family, mapping), processor = kinds[saved["model_type"]], file("preprocessor_config.json")
        fields = mapping.overrides(saved)
        # A fine-tuned model is often saved without its processor, which then had the defaults.
        if processor.exists():
            fields |= mapping.resizing(json.loads(processor.read_bytes()))
        return import_weights(load_config(family, fields), find_hub_weights(file), class_names(saved.get("id2label")))
    except UserError as error:
        raise error if str(error).startswith(name) else UserError(f"{name}: {error}") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{name}: its JSON files are damaged ({type(error).__name__}: {error})") from error


def refuse_other(saved: Mapping[str, Any], expected: Mapping[str, Any], whose: str) -> None:
    """Raises `UserError` for a field that is set, and not to the only value that jaxdet has."""
    for field, only in expected.items():
        if saved.get(field) is not None and saved[field] != only:
            raise UserError(f"{whose} {field} is {saved[field]!r}, and jaxdet has only {only!r}")


def class_names(by_id: Mapping[str, str] | None) -> list[str] | None:
    """A name for each class output, from `id2label`."""
    names = [by_id[str(slot)] for slot in range(len(by_id))] if by_id else None
    # Published configs give names to the ids that COCO does not use, which the models never learned.
    if names and len(names) == len(COCO_SLOTS) and all(a in (None, b) for a, b in zip(COCO_SLOTS, names, strict=True)):
        return [name or NO_CLASS[0] for name in COCO_SLOTS]
    return list(COCO_NAMES) if names and spells_coco(names) else names
