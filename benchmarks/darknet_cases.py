"""Random weights for a Darknet definition, and OpenCV's reading of both. Nothing here uses jaxdet."""

import re
import struct
from pathlib import Path

import numpy as np

DATA = Path(__file__).parents[2] / "shared" / "data"


def random_layers(text, seed=0):
    """Each layer's kind, options and arrays in the file's order. The values keep activations near 1."""
    rng, text = np.random.default_rng(seed), re.sub(r"#.*| ", "", text)
    (_, net), *sections = [
        (kind, dict(re.findall(r"(\w+)=(\S+)", body))) for kind, body in re.findall(r"\[(\w+)\]([^[]*)", text)
    ]
    shape, shapes, layers = [int(net[name]) for name in ("channels", "height", "width")], [], []
    for (kind, options), (following, _) in zip(sections, [*sections[1:], ("", {})], strict=True):
        size, stride, groups = (int(options.get(name, 1)) for name in ("size", "stride", "groups"))
        count, (channels, *sides) = int(options.get("filters", options.get("output", 0))), shape
        smaller, kernel, biases = [-(-side // stride) for side in sides], None, (count,)
        if kind == "convolutional":
            kernel, shape = (count, channels // groups, size, size), [count, *smaller]
        elif kind == "local":
            kernel, shape, biases = (*smaller, count, channels, size, size), [count, *smaller], (count, *smaller)
        elif kind == "connected":
            kernel, shape = (count, channels, *sides), [count, 1, 1]
        elif kind == "route":
            sources = [shapes[int(source)] for source in options["layers"].split(",")]
            shape = [sum(source[0] for source in sources) // groups, *sources[0][1:]]
        elif kind in ("sam", "scale_channels"):
            shape = shapes[int(options["from"])]
        else:
            changed = {
                "maxpool": [channels, *smaller],
                "reorg": [channels * stride**2, *smaller],
                "upsample": [channels, *(side * stride for side in sides)],
                "avgpool": [channels, 1, 1],
            }
            shape = changed.get(kind, shape)
        shapes.append(shape)

        arrays = []
        if kernel:
            gain = {"shortcut": 0.3, "yolo": 0.5, "region": 0.5, "detection": 0.2}.get(following, 1.35)
            weights = rng.standard_normal(kernel, np.float32) * np.float32(gain * np.prod(kernel[-3:]) ** -0.5)
            norm = [rng.uniform(0.7, 1.3, count), rng.normal(0, 0.1, count), rng.uniform(0.7, 1.3, count)]
            norm = norm if options.get("batch_normalize") == "1" else []
            arrays = [rng.normal(0, 0.1, biases), *([weights, *norm] if kind == "connected" else [*norm, weights])]
        layers.append((kind, options, arrays))
    return layers


def write_weights(path, layers, version=(0, 2, 5)):
    """Versions before 0.2 count the images seen in four bytes, and later ones in eight."""
    with Path(path).open("wb") as file:
        file.write(struct.pack("<3iq" if version[:2] >= (0, 2) else "<3ii", *version, 64_000))
        for _, _, arrays in layers:
            for array in arrays:
                array.astype("<f4").tofile(file)


def read_in_opencv(text, weights, least_score=0):
    """By default OpenCV zeroes a [yolo] layer's scores under 0.2."""
    import cv2

    text = text.replace("[yolo]", f"[yolo]\nthresh={least_score}\nnms_threshold=0")
    return cv2.dnn.readNetFromDarknet(np.frombuffer(text.encode(), np.uint8), np.fromfile(weights, np.uint8))
