"""YOLO-Fastest 1.1, which is mostly depthwise layers, beside OpenCV. It must be in ../shared/data/weights."""

from functools import partial

from comparison import opencv_side
from darknet_cases import DATA

PEER, SETTINGS, TASKS, SIZES = "OpenCV", opencv_side.SETTINGS, ("photo", "batch"), ("320x320", "480x640")
CFG, WEIGHTS = (DATA / "weights" / "yolo_fastest" / f"yolo-fastest-1.1.{suffix}" for suffix in ("cfg", "weights"))

peer = partial(opencv_side.darknet_jobs, CFG, WEIGHTS)


def ours(fields, folder):
    from jaxdet.config import load_config
    from jaxdet.weights.darknet import import_darknet

    return load_config("darknet", fields), import_darknet(CFG, WEIGHTS)
