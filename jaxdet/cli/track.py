"""Track objects through a video, and count them.

It writes tracks.txt (MOTChallenge), counts.json, tables of the objects, crossings and occupancy, and tracks.mp4. If the
input is cut off or you press Ctrl-C, it keeps the results so far and exits non-zero.

examples:
  jaxdet track --model=runs/cars --classes=car,truck --line=gate=0,400,1280,400 --output=counted/ traffic.mp4
  jaxdet track --detections=det.txt --tracker=sort --ground_truth=gt.txt --output=scored/
  jaxdet track --box=310,80,390,300 --output=followed/ frames/
"""

import argparse
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from jaxdet.cli.data_flags import split_names
from jaxdet.cli.model_flags import add_model_flags, load_predictor
from jaxdet.errors import UserError
from jaxdet.messages import say

_SETTINGS = ("threshold", "min_iou", "hits", "max_missed")
_PASSED_ON = ("output", "detections", "box", "appearance", "anchor", "ground_truth", "benchmark", "frame_rate")
_MOST_CLASSES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("video", nargs="?", metavar="VIDEO", help="a video file or a folder of frames; optional with --detections")
    add_model_flags(parser, required=False)
    add("--detections", metavar="FILE", help="a MOTChallenge det.txt, to track in place of a model's")
    add("--box", type=_numbers, metavar="X0,Y0,X1,Y1", help="follow what is here in the first frame, by MOSSE")
    add("--output", metavar="DIR", required=True, help="for the tracks, counts and video")
    add("--classes", type=split_names, metavar="A,B", help="track only these; with no model, one name for all objects")
    add("--no_video", action="store_true", help="do not draw tracks.mp4")

    add = parser.add_argument_group("tracker").add_argument
    add("--tracker", choices=("bytetrack", "sort", "deepsort", "iou", "mosse"), help="default: bytetrack")
    add("--threshold", type=float, metavar="T", help="the least score that is trusted (default: the model's own)")
    add("--min_iou", type=float, metavar="IOU", help="the least overlap of a detection with a track's predicted box")
    add("--hits", type=int, metavar="N", help="the matches in a row that a new track needs to be shown")
    add("--max_missed", type=int, metavar="FRAMES", help="how long a track waits for its object to come back")
    add("--frame_rate", type=float, metavar="FPS", help="default: the video's, or that in seqinfo.ini, or 30")
    add("--appearance", metavar="WEIGHTS", help="DeepSORT's ResNet: a file, or an id to fetch (timm/resnet18.tv_in1k)")

    add = parser.add_argument_group("counts and scores").add_argument
    several: dict[str, Any] = {"action": "append", "default": []}
    add("--line", **several, metavar="[NAME=]X0,Y0,X1,Y1", help="count crossings each way; may be repeated")
    add("--zone", **several, metavar="[NAME=]X,Y,X,Y,...", help="count what is in a rectangle or polygon; repeatable")
    add("--anchor", choices=("centre", "bottom"), default="centre", help="the point of a box that is counted")
    add("--ground_truth", metavar="FILE", help="a MOTChallenge gt.txt; adds metrics.json with MOTA, IDF1 and HOTA")
    add("--benchmark", choices=("MOT15", "MOT16", "MOT17", "MOT20"), help="whose rules (default: by gt.txt's rows)")


def run(args: argparse.Namespace) -> None:
    _check(args)
    from jaxdet.tracking import Line, Zone, track

    options = {name: getattr(args, name) for name in (*_SETTINGS, *_PASSED_ON, "tracker", "classes")}
    options["lines"] = _regions("line", args.line, lambda numbers: Line(*numbers))
    options["zones"] = _regions("zone", args.zone, Zone)
    if args.model is not None:
        options["model"] = load_predictor(args)
    started = time.perf_counter()
    counts, metrics = track(args.video, draw=not args.no_video, **{k: v for k, v in options.items() if v is not None})
    speed = counts["frames"] / (time.perf_counter() - started)

    say(f"Frames: {counts['frames']:,}, at {speed:,.0f} a second. Objects: {_list(counts['objects'])}.")
    for name, line in counts["lines"].items():
        say(f"{name}: " + "; ".join(f"{way}: {_list(line[way])}" for way in line if way != "points") + ".")
    for name, zone in counts["zones"].items():
        say(f"{name}: entered by {_list(zone['objects'])}; most at once: {_list(zone['peak'])}.")
    if metrics is not None:
        scores = ", ".join(f"{name} {metrics[name]:.3f}" for name in ("MOTA", "IDF1", "HOTA"))
        say(f"{scores}, identity switches {metrics['switches']:,}, by {metrics['benchmark']}'s rules.")
    say(f"Wrote {os.path.join(args.output, 'tracks.txt')}, and the other results beside it")


def _check(args: argparse.Namespace) -> None:
    if sum(source is not None for source in (args.model, args.detections, args.box)) != 1:
        raise UserError("give one of --model, --detections and --box; see `jaxdet track --help`")
    if args.detections is None and args.video is None:
        raise UserError("name a video or a folder of frames; see `jaxdet track --help`")
    if args.video is not None and not os.path.exists(os.path.expanduser(args.video)):  # before a model is loaded
        raise UserError(f"{args.video}: no such file or folder; give a local video file or a folder of frames")
    if args.model is None and (args.config or args.overrides or args.proposals):
        raise UserError("--config and --proposals change a model, so they need --model")
    if args.benchmark and not args.ground_truth:
        raise UserError("--benchmark chooses the rules for scoring, so it needs --ground_truth")
    if args.tracker == "mosse" and args.box is None:
        raise UserError("MOSSE follows one box with no detector; give --box=X0,Y0,X1,Y1 in the first frame")
    others = [name for name in (*_SETTINGS, "appearance") if getattr(args, name) is not None]
    if args.box is not None and (others or args.tracker not in (None, "mosse")):
        raise UserError(f"--box is followed by MOSSE, so --{(others or ['tracker'])[0]} has no effect")


def _numbers(text: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not numbers with commas between them") from None


def _regions(kind: str, flags: list[str], make: Callable[[list[float]], Any]) -> dict[str, Any]:
    regions = {}
    for place, flag in enumerate(flags, 1):
        name, _, text = flag.rpartition("=")
        name = name or f"{kind} {place}"
        try:
            numbers = _numbers(text)
            if kind == "line" and len(numbers) != 4:
                raise UserError("a line is four numbers, X0,Y0,X1,Y1")
            if name in regions:
                raise UserError(f"another {kind} has that name")
            regions[name] = make(numbers)
        except (UserError, argparse.ArgumentTypeError) as error:
            raise UserError(f"--{kind}={flag}: {error}") from None
    return regions


def _list(counts: Mapping[str, int]) -> str:
    from jaxdet.data.problems import listing

    return listing((f"{name} {count:,}" for name, count in counts.items()), _MOST_CLASSES) or "none"
