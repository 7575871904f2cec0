"""Faster R-CNN on ResNet-50 and a pyramid, with frozen batch norm, stem and first stage, beside torchvision's.

It trains on 512 of 2,000 proposals an image, and keeps 100 detections from 1,000 proposals.
"""

from functools import partial

from comparison import cases, jaxdet_side, torch_side

PEER, SETTINGS, TASKS = "torchvision", torch_side.SETTINGS, cases.TASKS
SIZES = ("512x512", "288x384")
TRAIN_TOLERANCE = 0.1  # each side draws its own samples
DENSE = ("backbone", "rpn.head", "roi_heads.box_head")

ours = partial(jaxdet_side.imported, "faster_rcnn:torchvision")


def peer(case, setting, kind="FasterRCNN", dense=DENSE, **options):
    from torchvision.models import detection

    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet50", weights=None)
    model = getattr(detection, kind)(backbone, cases.CLASSES, min_size=case.height, max_size=case.width, **options)

    def expect_regions(_, inputs):
        regions = len(inputs[0])
        assert regions == 512 * case.batch if case.train else regions % 1000 == 0, "jaxdet would have more regions"

    model.roi_heads.box_predictor.register_forward_pre_hook(expect_regions)
    return torch_side.torchvision_jobs(model, case, setting, randomise=torch_side.randomise_on_resnet, dense=dense)
