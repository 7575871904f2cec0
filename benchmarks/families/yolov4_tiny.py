"""`yolov4:tiny` beside OpenCV's reading of Darknet's yolov4-tiny.cfg, which must be in ../shared/data/darknet_cfg."""

from comparison import opencv_side
from darknet_cases import DATA, random_layers, write_weights

PEER, SETTINGS, TASKS, SIZES = "OpenCV", opencv_side.SETTINGS, ("photo", "batch"), ("416x416", "480x640")
CFG = DATA / "darknet_cfg" / "yolov4-tiny.cfg"


def ours(fields, folder):
    from jaxdet.config import load_config
    from jaxdet.weights.darknet import import_darknet

    config = load_config("yolov4:tiny", fields)
    return config, import_darknet(config, folder / "random.weights")


def peer(case, setting):
    if not (weights := case.folder / "random.weights").exists():
        layers = random_layers(CFG.read_text())
        for _, options, arrays in layers:
            if options.get("filters") == "255":
                arrays[0][4::85] = -5.8  # few boxes pass the threshold, as with trained weights, but 100 do
        write_weights(weights, layers)
    return opencv_side.darknet_jobs(CFG, weights, case, setting)
