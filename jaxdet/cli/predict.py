"""Detect objects in images, and write a picture of each and predictions.json.

It finishes the other images if some cannot be read, then names those and exits with status 1.

examples:
  jaxdet predict --model=runs/cells --output=found/ slides/ extra.jpg
  jaxdet predict --model=runs/cars --tile=640 --classes=car,truck --output=found/ aerial.tif
"""

import argparse

from jaxdet.cli.data_flags import split_names
from jaxdet.cli.model_flags import add_model_flags, load_predictor
from jaxdet.errors import UserError
from jaxdet.messages import say, warn

_MOST_LISTED = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="IMAGE_OR_FOLDER", help="a folder's subfolders are searched too")
    add_model_flags(parser)
    add("--output", metavar="DIR", required=True, help="for predictions.json and the pictures")
    add("--threshold", type=float, metavar="T", help="the least score kept (default: the model's own)")
    add("--classes", type=split_names, metavar="A,B", help="keep only these classes")
    add("--tile", type=int, metavar="PIXELS", help="also search overlapping tiles of this side, for very large images")
    add("--overlap", type=float, metavar="SHARE", help="of a tile's side, with each neighbour (default: 0.2)")
    add("--batch_size", type=int, metavar="N", help="over all devices (default: 8 for each accelerator, 1 on a CPU)")
    add("--attention", action="store_true", help="draw where DETR looked for each detection")
    add("--no_pictures", action="store_true", help="write only predictions.json")


def run(args: argparse.Namespace) -> None:
    if args.overlap is not None and args.tile is None:
        raise UserError("--overlap is between tiles, so it needs --tile")
    if args.attention and (args.tile or args.no_pictures):
        raise UserError("--attention draws pictures of whole images, so it goes with neither --tile nor --no_pictures")
    from jaxdet.data.problems import listing
    from jaxdet.inference.folders import find_inputs, predict_files

    files = find_inputs(args.inputs)
    predictor = load_predictor(args)
    options = {
        name: getattr(args, name) for name in ("threshold", "classes", "tile", "overlap", "batch_size", "attention")
    }
    options = {name: value for name, value in options.items() if value is not None}
    summary = predict_files(predictor, files, args.output, pictures=not args.no_pictures, **options)

    threshold = options.get("threshold", predictor.model.threshold)
    counts = listing((f"{name} {count:,}" for name, count in summary.counts.most_common()), 10) or "none"
    say(f"Images: {summary.images:,}. Detections scoring {threshold:.3g} or more: {counts}.")
    if summary.path is not None and summary.path.name != "predictions.json":
        say(f"Wrote {summary.path}. The complete predictions.json of an earlier run is unchanged")
    elif summary.path is not None:
        say(f"Wrote {summary.path}" + ("" if args.no_pictures else ", and the pictures beside it"))
    if summary.limited:
        warn(
            f"the model's limit on detections may have left some out of {listing(summary.limited)}; "
            "raise it with --config.model.max_detections=N"
        )
    if summary.failed:
        messages = listing(summary.failed, _MOST_LISTED, "\n  ")
        raise UserError(f"left out {len(summary.failed):,} of {len(files):,} files\n  {messages}")
