"""Fast R-CNN with VGG-16 at 600 px, on selective search: the paper's VOC recipe.

    python scripts/train.py --config=configs/fast_rcnn.py --data=VOC2007/

The recipe is 40,000 steps of 2 images with 64 regions each (Girshick, "Fast R-CNN", 2015). The paper's Table 1 gives
66.9 mAP on VOC 2007's test images, with fc6 and fc7 from ImageNet too. jaxdet has not run it in full.
"""

from ml_collections import ConfigDict

from jaxdet.config import base_config
from jaxdet.config.recipes import on_narrow_resnet, on_resnet18, short_run, vgg


def get_config() -> ConfigDict:
    config = base_config()
    config.image_size = 600
    config.backbone_weights = "timm/vgg16.tv_in1k"
    config.proposals.update(source="selective_search", mode="fast", count=2000)
    config.model = {
        "family": "fast_rcnn",
        "backbone": vgg(16),
        "level": 4,
        "head_channels": 4096,
        "head_dropout": 0.5,
        "samples": 64,
        "positive_fraction": 0.25,
        "positive_iou": 0.5,
        "least_iou": 0.1,
        "score_threshold": 0.05,
        "nms_iou": 0.3,
        "max_detections": 100,
        "pool_size": 7,
    }
    config.train.update(optimizer="sgd", batch_size=2, base_batch_size=2, learning_rate=1e-3, weight_decay=5e-4)
    config.train.update(epochs=16.0, drops=(0.75,), clip_norm=35.0)
    config.train.validate_on = "test"
    return config


def small(config: ConfigDict) -> None:
    """ResNet-18 and a light head, to fine-tune on a few hundred images on a laptop."""
    on_resnet18(config)
    config.model.update(least_iou=0.0, head_dropout=0.0)  # with few proposals, far ones must be negatives too
    config.image_size = 384
    config.resize.max_canvases = 2
    config.model.update(head_channels=512, pool_size=5)
    short_run(config, batch_size=4, learning_rate=1e-3, epochs=12.0, backbone_rate=0.2)


def shapes(config: ConfigDict) -> None:
    """A narrow model that learns the generated shapes from scratch; any run with no --data gets it."""
    on_narrow_resnet(config)
    config.model.update(least_iou=0.0, head_dropout=0.0)
    config.image_size = 96
    config.proposals.update(mode="single", count=32)
    config.model.update(level=3, head_channels=128, pool_size=4, samples=16)
    short_run(config, batch_size=8, learning_rate=3e-3, epochs=0.5, evaluations=2)


VARIANTS = {"small": small, "shapes": shapes}
