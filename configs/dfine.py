"""D-FINE-S with HGNetV2-B0 at 640x640: the authors' COCO recipe.

    python scripts/train.py --config=configs/dfine.py --data=coco/

The recipe is 132 epochs of 32 images a step, the last 12 with flips as the only augmentation (Peng et al., "D-FINE:
Redefine Regression Task in DETRs as Fine-grained Distribution Refinement", 2024). Its authors publish 48.5 AP on COCO
val2017 (their repository's model zoo, as for the variants). jaxdet has not run it in full.
"""

from ml_collections import ConfigDict

from jaxdet.config import base_config


def get_config() -> ConfigDict:
    config = base_config()
    config.image_size = 640
    config.backbone_weights = "timm/hgnetv2_b0.ssld_stage1_in22k_in1k"
    config.resize.update(fit="stretch", max_aspect=1.0, antialias=True, whole_levels=True)
    config.model = {
        "family": "dfine",
        "backbone": {
            "kind": "hgnetv2",
            "stem": (16, 16),
            "widths": (16, 32, 64, 128),
            "channels": (64, 256, 512, 1024),
            "blocks": (1, 1, 2, 1),
            "layers": (3, 3, 3, 3),
            "affine": True,
            "frozen_stages": 0,
            "frozen_norm": False,
        },
        "neck": {
            "kind": "hybrid",
            "channels": 256,
            "min_level": 3,
            "layers": 1,
            "heads": 8,
            "hidden": 1024,
            "fusion_width": 64,
            "fusion_depth": 1,
        },
        "channels": 256,
        "heads": 8,
        "hidden": 1024,
        "decoder_layers": 3,
        "queries": 300,
        "points": (3, 6, 3),
        "bins": 32,
        "bin_reach": 0.5,
        "bin_curvature": 4.0,
        "denoising": 100,
        "label_noise": 0.25,
        "box_noise": 1.0,
        "l1_weight": 5.0,
        "giou_weight": 2.0,
        "fgl_weight": 0.15,
        "ddf_weight": 1.5,
    }
    config.augment.update(ssd_crop=True, colour=0.3, sizes=_list_sizes(8))
    config.train.update(optimizer="adamw", learning_rate=2e-4, backbone_rate=0.5, weight_decay=1e-4, clip_norm=0.1)
    config.train.update(batch_size=32, base_batch_size=32, drops=(), average_decay=0.9999, evaluations=60)
    config.train.update(epochs=132.0, unaugmented_fraction=12 / 132)
    return config


def _list_sizes(base_count: int) -> tuple[int, ...]:
    """Four other sizes, and 640 px `base_count` times, so that it is drawn about as often as by the authors."""
    return (480, 544, *(640,) * base_count, 736, 800)


def n(config: ConfigDict) -> None:
    """D-FINE-N: half as wide, on two levels, with a published COCO AP of 42.8."""
    config.model.neck.update(channels=128, min_level=4, hidden=512, fusion_width=21, fusion_depth=2)
    config.model.update(channels=128, hidden=512, points=(6, 6))
    config.augment.sizes = ()
    config.train.update(batch_size=128, base_batch_size=128, learning_rate=8e-4)
    config.train.update(epochs=160.0, unaugmented_fraction=12 / 160)


def s(config: ConfigDict) -> None:
    """D-FINE-S, which is the config with no variant."""


def m(config: ConfigDict) -> None:
    """D-FINE-M, on HGNetV2-B2, with a published COCO AP of 52.3."""
    config.backbone_weights = "timm/hgnetv2_b2.ssld_stage1_in22k_in1k"
    config.model.backbone.update(stem=(24, 32), widths=(32, 64, 128, 256), channels=(96, 384, 768, 1536))
    config.model.backbone.update(blocks=(1, 1, 3, 1), layers=(4, 4, 4, 4))
    config.model.neck.update(fusion_width=128, fusion_depth=2)
    config.model.decoder_layers = 4
    config.augment.sizes = _list_sizes(2)
    config.train.backbone_rate = 0.1


def large(config: ConfigDict) -> None:
    """D-FINE-L, on HGNetV2-B4, with a published COCO AP of 54.0."""
    config.backbone_weights = "timm/hgnetv2_b4.ssld_stage1_in22k_in1k"
    config.model.backbone.update(stem=(32, 48), widths=(48, 96, 192, 384), channels=(128, 512, 1024, 2048))
    config.model.backbone.update(blocks=(1, 1, 3, 1), layers=(6, 6, 6, 6))
    config.model.backbone.update(affine=False, frozen_stages=1, frozen_norm=True)
    config.model.neck.update(fusion_width=128, fusion_depth=3)
    config.model.decoder_layers = 6
    config.augment.sizes = _list_sizes(2)
    config.train.update(learning_rate=2.5e-4, backbone_rate=0.05, weight_decay=1.25e-4)
    config.train.update(epochs=80.0, unaugmented_fraction=8 / 80)


def x(config: ConfigDict) -> None:
    """D-FINE-X, on HGNetV2-B5, with a published COCO AP of 55.8."""
    large(config)
    config.backbone_weights = "timm/hgnetv2_b5.ssld_stage1_in22k_in1k"
    config.model.backbone.update(stem=(32, 64), widths=(64, 128, 256, 512), blocks=(1, 2, 5, 2))
    config.model.neck.update(channels=384, hidden=2048, fusion_width=192)
    config.model.bin_curvature = 8.0
    config.augment.sizes = _list_sizes(1)
    config.train.backbone_rate = 0.01


def small(config: ConfigDict) -> None:
    """Fine-tunes the published D-FINE-S on a few hundred images."""
    _short(config)
    config.init = "ustc-community/dfine-small-coco"
    config.model.backbone.frozen_norm = True
    config.augment.update(scale=(0.8, 1.25), colour=0.2)
    config.train.update(batch_size=4, base_batch_size=4, learning_rate=1.5e-4, backbone_rate=0.1, epochs=20.0)
    config.train.update(warmup_steps=50, evaluations=5)


def shapes(config: ConfigDict) -> None:
    """A narrow model that learns the generated shapes from scratch; any run with no --data gets it."""
    _short(config)
    config.image_size = 96
    config.backbone_weights = ""
    config.model.backbone.update(stem=(8, 16), widths=(16, 24, 24, 24), channels=(32, 64, 64, 64))
    config.model.backbone.update(blocks=(1, 1, 1, 1), layers=(1, 2, 1, 1))
    config.model.neck.update(channels=32, heads=2, hidden=64, fusion_width=16, fusion_depth=0)
    config.model.update(channels=32, heads=2, hidden=96, decoder_layers=2, queries=16, denoising=8)
    config.augment.colour = 0.0
    config.train.update(batch_size=16, base_batch_size=16, learning_rate=3e-3, backbone_rate=1.0, epochs=2.0)
    config.train.update(warmup_steps=50, evaluations=2)


def _short(config: ConfigDict) -> None:
    """What short runs share."""
    config.augment.update(ssd_crop=False, sizes=())
    config.train.update(schedule="cosine", average_decay=0.98, checkpoint_minutes=2.0)
    config.train.update(weight_decay=1.25e-4, unaugmented_fraction=0.0)


VARIANTS = {"n": n, "s": s, "m": m, "l": large, "x": x, "small": small, "shapes": shapes}
