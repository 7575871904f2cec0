"""YOLO-LITE at 224 px, seven convolutions with no batch norm: the paper's PASCAL VOC model ("trial 3, no batch").

    python scripts/train.py --config=configs/yolo_lite.py --data=VOC2007/ --data=VOC2012/ --config.train.metric=VOC_AP

It trains from scratch by Darknet's recipe, here for 270 epochs. The paper gives 33.8 mAP on VOC (Huang, Pedoeem and
Chen, 2018; arXiv:1811.05588). jaxdet has not run it.
"""

from ml_collections import ConfigDict

from jaxdet.config.yolo import anchors, on_shapes, short_run, yolo_config


def get_config() -> ConfigDict:
    cells = anchors((1.08, 1.19), (3.42, 4.41), (6.63, 11.38), (9.42, 5.11), (16.62, 10.52))
    model = {
        "family": "yolo_lite",
        "backbone": {"kind": "darknet", "width": 1.0, "layout": "lite", "max_stages": 7, "norm": False},
        "anchors": tuple(32 * side for side in cells),  # tiny YOLOv2's for VOC, which its authors kept
        "cluster_anchors": False,
        "ignore_iou": 0.5,
        "rescore": False,
        "box_weight": 1.0,
        "object_weight": 5.0,
        "no_object_weight": 1.0,
        "class_weight": 1.0,
        "settling_steps": 200,
    }
    config = yolo_config(224, model)
    config.train.validate_on = "test"
    return config


def small(config: ConfigDict) -> None:
    """The same network from scratch, on a few hundred images on a laptop."""
    short_run(config, 224, batch_size=8, learning_rate=1e-3, epochs=50.0)


def shapes(config: ConfigDict) -> None:
    """A narrow, shallow model that learns the generated shapes from scratch; any run with no --data gets it."""
    on_shapes(config, 64, epochs=2.5)
    config.model.backbone.update(width=0.75, max_stages=5)


VARIANTS = {"small": small, "shapes": shapes}
