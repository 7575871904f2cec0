"""SPP-net with frozen VGG-16 convolutions at 688 px, on selective search: the paper's VOC recipe at one scale.

    python scripts/train.py --config=configs/sppnet.py --data=VOC2007/

The recipe is 300,000 steps of 128 regions (He et al., "Spatial Pyramid Pooling in Deep Convolutional Networks for
Visual Recognition", 2014). With VGG-16 and five scales it has 63.1 mAP on VOC 2007's test images (Table 1 of Girshick,
"Fast R-CNN", 2015). jaxdet has not run it in full.
"""

from ml_collections import ConfigDict

from jaxdet.config import base_config
from jaxdet.config.recipes import on_narrow_resnet, on_resnet18, short_run, vgg


def get_config() -> ConfigDict:
    config = base_config()
    config.image_size = 688
    config.backbone_weights = "timm/vgg16.tv_in1k"
    config.proposals.update(source="selective_search", mode="fast", count=2000)
    config.model = {
        "family": "sppnet",
        "backbone": vgg(16, frozen_stages=5),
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
        "svm_samples": 128,
        "svm_negative_iou": 0.3,
        "regression_iou": 0.6,
        "pyramid": (1, 2, 3, 6),
    }
    config.train.update(optimizer="sgd", batch_size=2, base_batch_size=2, learning_rate=1e-4, weight_decay=5e-4)
    config.train.update(epochs=120.0, drops=(5 / 6,), clip_norm=35.0)
    config.train.validate_on = "test"
    return config


def small(config: ConfigDict) -> None:
    """Frozen ResNet-18 convolutions and a light head, to train on a few hundred images on a laptop."""
    on_resnet18(config, frozen_stages=5)
    config.model.update(least_iou=0.0, head_dropout=0.0)  # with few proposals, far ones must be negatives too
    config.image_size = 384
    config.resize.max_canvases = 2
    config.model.update(head_channels=512, pyramid=(1, 2, 4))
    short_run(config, batch_size=4, learning_rate=1e-3, epochs=12.0)


def shapes(config: ConfigDict) -> None:
    """A narrow model that learns the generated shapes on random convolutions; any run with no --data gets it."""
    on_narrow_resnet(config, frozen_stages=5, frozen_norm=True)
    config.model.update(least_iou=0.0, head_dropout=0.0)
    config.image_size = 96
    config.proposals.update(mode="single", count=32)
    config.model.update(level=3, head_channels=128, pyramid=(1, 2, 4), samples=16, svm_samples=16)
    short_run(config, batch_size=8, learning_rate=3e-3, epochs=0.5, evaluations=2)


VARIANTS = {"small": small, "shapes": shapes}
