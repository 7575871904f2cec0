"""YOLO at 448 px, with 24 convolutions and two fully connected layers: the paper's PASCAL VOC recipe.

    python scripts/train.py --config=configs/yolov1.py --data=VOC2007/ --data=VOC2012/ --config.train.metric=VOC_AP

The recipe is 135 epochs of 64 images (Redmon et al., "You Only Look Once", 2016), and the paper gives 63.4 mAP on
VOC 2007. It starts from ImageNet weights, which `backbone_weights` takes as a Darknet file. jaxdet has not run it.
"""

from ml_collections import ConfigDict

from jaxdet.config.yolo import on_resnet, on_shapes, yolo_config


def get_config() -> ConfigDict:
    model = {
        "family": "yolov1",
        "backbone": {"kind": "darknet", "width": 1.0, "layout": "extraction", "max_stages": 5, "norm": False},
        "head_channels": (1024, 1024, 1024, 1024),
        "head_strides": (1, 2, 1, 1),
        "head_norm": False,
        "local": 0,
        "hidden": 4096,
        "dropout": 0.5,
        "side": 7,
        "boxes": 2,
        "box_weight": 5.0,
        "no_object_weight": 0.5,
    }
    config = yolo_config(448, model)
    config.train.update(learning_rate=1e-2, epochs=135.0, drops=(75 / 135, 105 / 135), clip_norm=10.0)
    config.train.validate_on = "test"
    return config


def darknet(config: ConfigDict) -> None:
    """Darknet's later yolov1.cfg: batch norm, three boxes a cell, and a locally connected layer for the hidden one."""
    config.model.backbone.norm = True
    config.model.update(head_norm=True, local=256, hidden=0, boxes=3)
    config.train.learning_rate = 5e-3


def tiny(config: ConfigDict) -> None:
    """Darknet's yolov1-tiny.cfg: eight convolutions and one fully connected layer."""
    config.model.backbone.update(layout="reference", max_stages=7, norm=True)
    config.model.update(head_channels=(256,), head_strides=(1,), head_norm=True, hidden=0, dropout=0.0)


def small(config: ConfigDict) -> None:
    """ResNet-18 and a light head, to fine-tune on a few hundred images on a laptop."""
    on_resnet(config, epochs=40.0)
    config.image_size = 224
    config.model.update(head_channels=(64,), head_strides=(1,), head_norm=True, hidden=0, dropout=0.0)
    config.train.learning_rate = 3e-4


def shapes(config: ConfigDict) -> None:
    """A narrow, shallow model that learns the generated shapes from scratch; any run with no --data gets it."""
    on_shapes(config, 64, learning_rate=1e-3, epochs=8.0)
    config.model.backbone.update(width=0.25, max_stages=3)
    config.model.update(head_channels=(64, 64), head_strides=(2, 1), hidden=1024, side=4)


VARIANTS = {"small": small, "shapes": shapes, "darknet": darknet, "tiny": tiny}
