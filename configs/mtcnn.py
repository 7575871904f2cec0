"""MTCNN, which finds faces of 20 px or more and their five landmarks, in photos at their own size.

    python scripts/import_weights.py --config=configs/mtcnn.py --weights=caffe_models/ --output=models/mtcnn
    python scripts/train.py --config=configs/mtcnn.py --data=widerface/

The networks, samples, task weights and mining are those of Zhang et al., "Joint Face Detection and Alignment Using
Multitask Cascaded Convolutional Networks", 2016, and the thresholds those of their demo. The paper gives no schedule,
so this one is jaxdet's own, and it has not been run in full. EResFD's authors list MTCNN at an AP of 0.851, 0.820 and
0.607 on WIDER FACE's easy, medium and hard faces.
"""

from ml_collections import ConfigDict

from jaxdet.config import base_config
from jaxdet.config.recipes import short_run


def get_config() -> ConfigDict:
    config = base_config()
    config.image_size = 4096  # only a longer photo is resized
    config.resize.update(fit="shrink", max_aspect=1.0, antialias=True)
    config.model = {
        "family": "mtcnn",
        "width": 1.0,
        "min_size": 20.0,
        "pyramid_factor": 0.709,
        "p_samples": 128,
        "r_samples": 64,
        "o_samples": 32,
        "positive_share": 0.2,
        "mined": 1024,
        "hard_share": 0.7,
        "box_weight": 0.5,
        "landmark_weight": 0.5,
        "frozen_landmarks": False,
        "p_threshold": 0.6,
        "r_threshold": 0.7,
        "score_threshold": 0.7,
        "candidates": 4096,
        "level_nms_iou": 0.5,
        "window_nms_iou": 0.7,
        "nms_iou": 0.7,
        "max_detections": 2000,
    }
    config.augment.colour = 0.2
    config.train.update(optimizer="adamw", batch_size=16, learning_rate=1e-3, epochs=60.0, clip_norm=10.0)
    return config


def small(config: ConfigDict) -> None:
    """A short run at a low learning rate, to fine-tune the authors' weights (--init) on a laptop."""
    config.resize.max_canvases = 2
    short_run(config, batch_size=4, learning_rate=1e-4, epochs=4.0, min_steps=150, evaluations=2)


def shapes(config: ConfigDict) -> None:
    """Half as wide, to learn the generated shapes from scratch; any run with no --data gets it."""
    config.image_size = 96
    config.resize.fit = "keep"
    config.model.update(width=0.5, min_size=16.0, p_samples=48, r_samples=24, o_samples=16, positive_share=0.3)
    # A short run is unsure of itself, so each network passes more.
    config.model.update(mined=128, p_threshold=0.4, r_threshold=0.3, score_threshold=0.05, max_detections=100)
    config.augment.colour = 0.0
    short_run(config, batch_size=8, learning_rate=3e-3, epochs=0.4, evaluations=2)


VARIANTS = {"small": small, "shapes": shapes}
