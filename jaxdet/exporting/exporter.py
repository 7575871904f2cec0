"""A whole export: write the file aside, run it, compare it with the model, and only then put it in place."""

import errno
import importlib
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
from flax.errors import ScopeParamShapeError

from jaxdet.errors import UserError
from jaxdet.exporting import FORMATS
from jaxdet.exporting.checking import difference, model_outputs, sample_batch
from jaxdet.exporting.destination import description_path, open_export, publish_export, resolve_export_path
from jaxdet.exporting.serving import Arrays, Served
from jaxdet.inference.loading import load_model
from jaxdet.inference.predictor import Predictor
from jaxdet.messages import say

PathLike = str | os.PathLike[str]


def export(
    model: Predictor | PathLike,
    output: PathLike,
    *,
    format: str,
    image_size: int | tuple[int, int] | None = None,
    raw: bool = False,
    sample: Any = None,
) -> dict[str, Any]:
    """Writes a file that runs without jaxdet, and returns its description, which also goes to `OUTPUT.json`.

    Nothing is written unless the file, run on a sample, agrees with the model.

    Args:
        model: a detector, or what `jaxdet.load` takes. It is exported in float32.
        output: the file, or for a SavedModel the folder.
        format: "stablehlo", "saved_model" or "onnx".
        image_size: replaces the config's. A pair, rows and columns, is the canvas that every image is fitted to.
        raw: leaves NMS out, and gives the best candidates for it.
        sample: an image to compare on, in place of a generated one.
    """
    path = prepare(output, format)
    loaded = model.model if isinstance(model, Predictor) else load_model(model)
    served = Served.of(replace(loaded, module=loaded.module.clone(dtype=jax.numpy.float32)), image_size, raw)
    inputs = sample_batch(served, sample)
    # An accelerator's default precision would hide real differences behind its own.
    with open_export(path) as transaction, jax.default_device(jax.local_devices(backend="cpu")[0]):
        wanted = _wanted(served, inputs)
        _write_checked(served, format, transaction.get_staging_path(path.name), inputs, wanted)
        if not (count := wanted["valid"].sum()):  # a broken file would find nothing too
            eager, wanted = _without_threshold(served, inputs)
            with tempfile.TemporaryDirectory(dir=transaction.get_staging_path(path.name).parent) as directory:
                _write_checked(eager, format, Path(directory, "model"), inputs, wanted)
        description = served.description() | {"format": format}
        publish_export(transaction, path.name, description)

    rows, columns = served.canvas
    say(f"Wrote {output} and {description_path(path).name}: {served.family}, on a canvas of {rows}x{columns}.")
    how = "" if count else ", exported again with no score threshold because none passed it"
    say(f"It agrees with the model on {wanted['valid'].sum():,} detections in a sample{how}.")
    return description


def prepare(output: PathLike, format: str) -> Path:
    """Refuses an unknown format, a missing extra or a taken output, none of which need wait for a model to load."""
    if format not in FORMATS:
        raise UserError(f"the format is {format!r}; choose from {', '.join(FORMATS)}")
    path = resolve_export_path(output, is_directory=format == "saved_model")
    with open_export(path):
        pass
    _module(format)
    return path


def _module(format: str) -> Any:
    return importlib.import_module(f"jaxdet.exporting.{format}")


def _wanted(served: Served, inputs: Arrays) -> Arrays:
    try:
        return model_outputs(served, inputs)
    except ScopeParamShapeError:
        raise UserError(f"{served.family}'s weights fit one image size only; export it at its own") from None


def _without_threshold(served: Served, inputs: Arrays) -> tuple[Served, Arrays]:
    """The same model with no `score_threshold`, and what it finds."""
    if hasattr(module := served.model.module, "score_threshold"):
        eager = replace(served, model=replace(served.model, module=module.clone(score_threshold=0.0)))
        if (wanted := _wanted(eager, inputs))["valid"].any():
            return eager, wanted
    raise UserError(
        f"{served.family} finds nothing in the sample, so an export cannot be checked against it; "
        "pass an image in which it finds something as --sample"
    )


def _write_checked(served: Served, format: str, path: Path, inputs: Arrays, wanted: Arrays) -> None:
    refusal = f"{served.family} cannot be exported as {format}, so nothing was written"
    try:
        _module(format).write(served, path)
        found = _module(format).read(path)(inputs)
    except (UserError, OSError, MemoryError):
        raise
    except Exception as error:  # each converter and runtime has its own kinds
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # TensorFlow keeps only the text of an OSError
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code)) from error
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"{refusal}: {type(error).__name__}: {reason:.400}; try another format") from error
    if fault := difference(found, wanted):
        raise UserError(f"{refusal}: the file does not agree with the model ({fault}); try another format")
