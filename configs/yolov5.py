"""YOLOv5s at 640 px, from scratch on COCO.

    python scripts/train.py --config=configs/yolov5.py --data=coco/

The recipe is 300 epochs of 64 mosaics, with a cosine schedule and a weight average. The network, assignment and box
coding follow Ultralytics' published description. The loss weights are its published gains in jaxdet's units, at a
batch of 64. jaxdet has not run the recipe in full.
"""

from collections.abc import Callable

from ml_collections import ConfigDict

from jaxdet.config.yolo import YOLOV3_ANCHORS, on_resnet, on_shapes, yolo_config

# AdamW ignores the loss's scale, but `train.clip_norm` does not.
_SHORT_RUN_WEIGHTS = {"box_weight": 4.0, "class_weight": 0.5, "object_weights": (4.0, 1.0, 0.4)}


def get_config() -> ConfigDict:
    model = {
        "family": "yolov5",
        "backbone": {"kind": "c3_darknet", "width": 0.5, "blocks": (1, 2, 3, 1)},
        "channels": 512,
        "neck_blocks": 1,
        "scales": 3,
        "anchors": YOLOV3_ANCHORS,
        "anchors_per_scale": 3,
        "cluster_anchors": True,
        "max_ratio": 4.0,
        "box_weight": 9.6,
        "class_weight": 1.2,
        "object_weights": (9.6, 2.4, 0.96),
    }
    config = yolo_config(640, model)
    config.resize.fit = "keep"  # so the longer side becomes 640
    config.augment.update(scale=(0.5, 1.5), mosaic=1.0)
    config.train.update(learning_rate=0.01, epochs=300.0, schedule="cosine", warmup_steps=5000, clip_norm=10.0)
    config.train.update(momentum=0.937, nesterov=True, average_decay=0.9999)
    return config


def _size(name: str, width: float, depth: int) -> Callable[[ConfigDict], None]:
    def variant(config: ConfigDict) -> None:
        config.model.backbone.update(width=width, blocks=(depth, 2 * depth, 3 * depth, depth))
        config.model.update(channels=round(1024 * width), neck_blocks=depth)

    variant.__doc__ = f"YOLOv5{name}: {width:g} times the width of l, and {depth}/3 of its depth."
    return variant


def small(config: ConfigDict) -> None:
    """ResNet-18 and a light neck, to fine-tune on a few hundred images on a laptop. YOLOv5s is the variant `s`."""
    on_resnet(config, epochs=16.0)
    config.model.update(**_SHORT_RUN_WEIGHTS)
    config.resize.update(max_aspect=4 / 3, max_canvases=2)
    config.model.channels = 256


def shapes(config: ConfigDict) -> None:
    """A narrow, shallow model that learns the generated shapes from scratch; any run with no --data gets it."""
    on_shapes(config, 64, epochs=1.2)
    config.model.update(**_SHORT_RUN_WEIGHTS)
    config.model.backbone.update(width=0.25, blocks=(1, 1, 1))
    config.model.channels = 128


_SIZES = {"n": (0.25, 1), "s": (0.5, 1), "m": (0.75, 2), "l": (1.0, 3), "x": (1.25, 4)}
VARIANTS = {"small": small, "shapes": shapes} | {name: _size(name, *size) for name, size in _SIZES.items()}
