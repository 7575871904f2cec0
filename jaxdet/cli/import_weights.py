"""Turn torchvision, transformers or effdet weights, a Darknet model or MTCNN's Caffe files into a model folder.

examples:
  jaxdet import_weights --config=retinanet:torchvision --weights=retinanet.pth --output=models/retinanet
  jaxdet import_weights --config=yolo.cfg --weights=yolo.weights --names=obj.names --output=models/yolo
  jaxdet import_weights --config=mtcnn --weights=caffe_models/ --output=models/mtcnn
"""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from jaxdet.errors import UserError

if TYPE_CHECKING:
    from etils import epath

    from jaxdet.inference.model_folder import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", required=True, help="the config that matches the weights (see `jaxdet models`), or Darknet's .cfg"
    )
    parser.add_argument(
        "--weights",
        required=True,
        type=_expand_path,
        help="a .safetensors file, a .pth, Darknet's .weights, or a folder of MTCNN's .caffemodel",
    )
    parser.add_argument(
        "--names", type=_expand_path, help="a class name on each line (default: COCO's, if the count fits)"
    )
    parser.add_argument("--output", required=True, help="the model directory to write")
    parser.set_defaults(overrides={})


def run(args: argparse.Namespace) -> None:
    from jaxdet.inference.model_folder import DESCRIPTION, WEIGHTS, publish_model
    from jaxdet.messages import say
    from jaxdet.outputs import open_output_directory

    inputs = [path for path in (args.config, args.weights, args.names) if path]
    with open_output_directory(args.output, "import_weights", is_own_output=_is_imported, inputs=inputs) as output:
        if (output.directory / "model").exists():  # a run's, which a model beside it would hide
            raise UserError(f"{output.directory} already holds a model; choose another --output, or delete it")
        output.check_replaceable([DESCRIPTION, WEIGHTS])
        model = _import_model(args)
        publish_model(model, output)
    say(f"Wrote {output.directory}, with {len(model.class_names)} class{'es' * (len(model.class_names) != 1)}.")


def _expand_path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _is_imported(path: "epath.Path") -> bool:
    """Whether `path` belongs to a model whose card says that it was imported."""
    from jaxdet.inference.card import CARD, IMPORTED, is_unedited_card

    card = path.parent / CARD
    return is_unedited_card(card) and IMPORTED.encode() in card.read_bytes()


def _import_model(args: argparse.Namespace) -> "Model":
    from jaxdet.config import load_config
    from jaxdet.weights.darknet import import_darknet
    from jaxdet.weights.importing import import_weights

    names = _read_names(args.names) if args.names else None
    if args.config.lower().endswith(".cfg"):
        if args.overrides:
            raise UserError(
                f"--config.{next(iter(args.overrides))} does not apply to a .cfg file; edit the file, or give the flag "
                "to `predict` or `evaluate`"
            )
        model = import_darknet(_expand_path(args.config), args.weights, names)
    else:
        read = import_darknet if args.weights.suffix.lower() == ".weights" else import_weights
        model = read(load_config(args.config, args.overrides), args.weights, names)
    return model


def _read_names(path: Path) -> list[str]:
    from jaxdet.data.reading.class_names import read_class_names

    return read_class_names(path)
