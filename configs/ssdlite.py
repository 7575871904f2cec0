"""SSDLite with MobileNetV3-Large at 320 px: torchvision's COCO recipe.

    python scripts/train.py --config=configs/ssdlite.py --data=coco/

The model is that of Howard et al., "Searching for MobileNetV3", 2019, with the last stage's channels halved. The
recipe is 660 epochs in batches of 192, from random weights. torchvision publishes 21.3 AP on COCO's validation images
for it. jaxdet has not run it in full.
"""

from ml_collections import ConfigDict

from jaxdet.config import base_config
from jaxdet.config.recipes import short_run


def get_config() -> ConfigDict:
    config = base_config()
    config.image_size = 320
    config.resize.update(fit="stretch", max_aspect=1.0)
    config.model = {
        "family": "ssdlite",
        "backbone": {
            "kind": "mobilenet_v3",
            "width": 1.0,
            "most_blocks": 4,
            "reduced_tail": True,
            "frozen_stages": 0,
            "frozen_norm": False,
            "norm_epsilon": 1e-3,
            "norm_momentum": 0.97,
        },
        "neck": {
            "kind": "ssdlite_extras",
            "channels": (512, 256, 256, 128),
            "norm_epsilon": 1e-3,
            "norm_momentum": 0.97,
        },
        "head_norm_epsilon": 1e-3,
        "head_norm_momentum": 0.97,
        "pixel_mean": (0.5, 0.5, 0.5),
        "pixel_deviation": (0.5, 0.5, 0.5),
        "scales": (0.2, 0.35, 0.5, 0.65, 0.8, 0.95, 1.0),
        "ratios": (2.0, 3.0),
        "boxes_per_cell": (6, 6, 6, 6, 6, 6),
        "strides": (),
        "cap_default_boxes": True,
        "positive_iou": 0.5,
        "distinct_matches": True,
        "negatives_per_positive": 3.0,
        "least_negatives": 3,
        "box_weight": 1.0,
        "score_threshold": 0.001,
        "candidates": 300,
        "nms_iou": 0.55,
        "max_detections": 300,
    }
    config.augment.ssd_crop = True
    config.train.update(optimizer="sgd", batch_size=192, base_batch_size=192, learning_rate=0.15, weight_decay=4e-5)
    config.train.update(epochs=660.0, schedule="cosine")
    return config


def small(config: ConfigDict) -> None:
    """The whole ImageNet backbone and smaller default boxes, to fine-tune on a few hundred images on a laptop."""
    _light(config)
    config.backbone_weights = "timm/mobilenetv3_large_100.ra_in1k"
    config.model.backbone.update(reduced_tail=False, frozen_stages=2, frozen_norm=True, norm_epsilon=1e-5)
    config.model.update(pixel_mean=(0.485, 0.456, 0.406), pixel_deviation=(0.229, 0.224, 0.225))
    config.model.scales = (0.1, 0.22, 0.4, 0.6, 0.8, 0.95, 1.0)
    config.augment.update(scale=(1.0, 1.3), colour=0.2)
    short_run(config, batch_size=8, learning_rate=2e-3, epochs=24.0, backbone_rate=0.1)


def shapes(config: ConfigDict) -> None:
    """A narrow model that learns the generated shapes from scratch; any run with no --data gets it."""
    _light(config)
    config.image_size = 96
    config.model.backbone.update(width=0.35, most_blocks=1)
    config.model.neck.channels = (64,)
    config.model.update(scales=(0.22, 0.42, 0.7, 0.9), boxes_per_cell=(4, 4, 4))
    short_run(config, batch_size=16, learning_rate=6e-3, epochs=3.0, evaluations=2)


def _light(config: ConfigDict) -> None:
    """What short runs share. Batch norm's statistics must settle within a few hundred steps."""
    config.model.backbone.norm_momentum = config.model.neck.norm_momentum = config.model.head_norm_momentum = 0.9
    config.augment.ssd_crop = False


def torchvision(config: ConfigDict) -> None:
    """The model of torchvision's ssdlite320_mobilenet_v3_large weights, which have a published COCO AP of 21.3."""
    config.model.update(distinct_matches=False)


VARIANTS = {"small": small, "shapes": shapes, "torchvision": torchvision}
