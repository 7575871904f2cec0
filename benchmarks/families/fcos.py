"""FCOS on ResNet-50, with frozen batch norm, stem and first stage, beside torchvision's.

It keeps 100 detections from 1,000 candidates a level.
"""

from functools import partial

from comparison import cases, jaxdet_side, torch_side

PEER, SETTINGS, TASKS = "torchvision", torch_side.SETTINGS, cases.TASKS
SIZES, TRAIN_TOLERANCE = ("512x512", "288x384"), 0

ours = partial(jaxdet_side.imported, "fcos:torchvision")


def peer(case, setting):
    from torchvision.models.detection import FCOS
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
    from torchvision.ops.feature_pyramid_network import LastLevelP6P7

    levels = {"returned_layers": [2, 3, 4], "extra_blocks": LastLevelP6P7(256, 256)}
    backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None, **levels)
    model = FCOS(backbone, cases.CLASSES, min_size=case.height, max_size=case.width)
    return torch_side.torchvision_jobs(model, case, setting, randomise=randomise, dense=("backbone", "head"))


def randomise(model):
    torch_side.randomise_on_resnet(model)
    model.head.regression_head.bbox_reg.bias.fill_(3)  # so that the boxes have area, and overlap as real ones do
