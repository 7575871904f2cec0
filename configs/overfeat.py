"""OverFeat with VGG-16: a 240 px window, slid over six scales of the image.

    python scripts/train.py --config=configs/overfeat.py --data=VOC2007/

The scales, the pooling and the heads are those of Sermanet et al., "OverFeat: Integrated Recognition, Localization and
Detection using Convolutional Networks", 2014. It has 24.3 mAP on ILSVRC 2013's detection test with the authors' own
network. The paper gives no schedule for detection, so this one is jaxdet's, which has not run it in full. The window
suits objects over a third of the image's shorter side; for smaller ones, add scales above 1.
"""

from ml_collections import ConfigDict

from jaxdet.config import base_config
from jaxdet.config.recipes import on_narrow_resnet, on_resnet18, short_run, vgg


def get_config() -> ConfigDict:
    config = base_config()
    config.image_size = 461
    config.backbone_weights = "timm/vgg16.tv_in1k"
    config.model = {
        "family": "overfeat",
        "backbone": vgg(16),
        "level": 4,
        "scales": (1.0, 0.92, 0.84, 0.69, 0.61, 0.53),
        "pool": 3,
        "window": 5,
        "classifier_widths": (4096, 4096),
        "regressor_widths": (4096, 1024),
        "positive_iou": 0.5,
        "negative_iou": 0.4,
        "negative_ratio": 3.0,
        "score_threshold": 0.05,
        "candidates": 1000,
        "merge_distance": 0.8,
        "max_detections": 100,
    }
    config.train.update(optimizer="sgd", batch_size=16, learning_rate=2e-3, weight_decay=5e-4, clip_norm=35.0)
    config.train.validate_on = "test"
    return config


def small(config: ConfigDict) -> None:
    """ResNet-18 and a 64 px window at four scales, to fine-tune on a few hundred images on a laptop."""
    on_resnet18(config)
    config.model.update(pool=2, window=2)
    config.image_size = 384
    config.resize.max_canvases = 2
    config.model.update(scales=(1.0, 0.6, 0.36, 0.22), classifier_widths=(256, 256), regressor_widths=(256, 128))
    short_run(config, batch_size=4, learning_rate=1e-3, epochs=12.0, backbone_rate=0.2)


def shapes(config: ConfigDict) -> None:
    """A narrow model that learns the generated shapes from scratch; any run with no --data gets it."""
    on_narrow_resnet(config)
    config.model.update(pool=2, window=2)
    config.image_size = 128
    config.model.update(
        level=3, scales=(1.0, 0.625), classifier_widths=(64, 64), regressor_widths=(64, 32), candidates=200
    )
    short_run(config, batch_size=8, learning_rate=3e-3, epochs=0.4, evaluations=2)


VARIANTS = {"small": small, "shapes": shapes}
