from my_package.parts import OneLevel, Plain, squared_giou

from jaxdet.config import load_config


def get_config():
    changes = {
        "model.backbone": {"kind": Plain, "channels": 16},
        "model.neck": {"kind": OneLevel, "channels": 32},
        "model.box_loss": squared_giou,
        "backbone_weights": "",
        "train.backbone_rate": 1.0,
    }
    return load_config("fcos:small", changes)
