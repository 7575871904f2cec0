"""R-FCN with ResNet-101 at 600 px and hard example mining: the paper's PASCAL VOC recipe.

    python scripts/train.py --config=configs/rfcn.py --data=VOC2007/ --data=VOC2012/

The recipe is 30,000 steps of 8 images from VOC 2007 and 2012 (Dai et al., "R-FCN: Object Detection via Region-based
Fully Convolutional Networks", 2016). Its authors' repository gives 79.5 mAP on VOC 2007's test images. jaxdet has not
run it in full.
"""

from ml_collections import ConfigDict

from jaxdet.config import base_config, load_config
from jaxdet.config.recipes import resnet


def get_config() -> ConfigDict:
    config = base_config()
    config.image_size, config.resize.max_aspect = 600, 1000 / 600
    config.backbone_weights = "timm/resnet101.tv_in1k"
    config.model = {
        "family": "rfcn",
        "backbone": resnet(101, dilate_last=True),
        "anchor_sizes": (128.0, 256.0, 512.0),
        "anchor_ratios": (0.5, 1.0, 2.0),
        "anchor_style": "paper",
        "rpn_channels": 512,
        "rpn_depth": 1,
        "rpn_samples": 256,
        "rpn_positive_iou": 0.7,
        "rpn_negative_iou": 0.3,
        "rpn_nms_iou": 0.7,
        "train_candidates": 6000,
        "train_proposals": 300,
        "candidates": 6000,
        "proposals": 300,
        "samples": 300,
        "positive_fraction": 1.0,  # the hard examples are chosen whatever their labels
        "hard_examples": 128,
        "positive_iou": 0.5,
        "negative_iou": 0.5,
        "channels": 1024,
        "bins": 7,
        "box_beta": 1.0,
        "score_threshold": 0.05,
        "nms_iou": 0.3,
        "max_detections": 100,
    }
    config.train.update(batch_size=8, base_batch_size=8, learning_rate=1e-3, weight_decay=5e-4)
    config.train.update(optimizer="sgd", epochs=14.5, drops=(2 / 3,))
    config.train.validate_on = "test"
    return config


def small(config: ConfigDict) -> None:
    """ResNet-18 and narrow heads, to fine-tune on a few hundred images on a laptop."""
    _train_as(config, "faster_rcnn:small")
    config.image_size = 320
    config.model.update(anchor_sizes=(24.0, 48.0, 96.0, 192.0), rpn_channels=128, channels=256)
    config.model.update(train_candidates=1000, candidates=1000)


def shapes(config: ConfigDict) -> None:
    """A narrow model that learns the generated shapes from scratch; any run with no --data gets it."""
    _train_as(config, "faster_rcnn:shapes")
    config.image_size = 128
    config.model.update(anchor_sizes=(24.0, 36.0, 54.0), rpn_channels=64, rpn_samples=64, channels=128)
    config.model.update(train_candidates=192, train_proposals=48, candidates=192, proposals=48)
    config.model.update(samples=48, hard_examples=24)


def _train_as(config: ConfigDict, name: str) -> None:
    """Takes another config's backbone, input and schedule."""
    other = load_config(name).to_dict()
    config.update({field: other[field] for field in ("backbone_weights", "resize", "augment", "train")})
    config.model.backbone.update(other["model"]["backbone"], dilate_last=True)


VARIANTS = {"small": small, "shapes": shapes}
