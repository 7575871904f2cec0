"""Mask R-CNN, set up as in faster_rcnn.py. Both sides paste all 100 masks at the photo's size.

Both mask heads train only on positive regions, and random weights propose few. So both sides call a region positive at
a lower overlap than the recipe's 0.5. That gives 70 an image at 512x512, where the recipe allows 128.
"""

from comparison import jaxdet_side
from families import faster_rcnn

PEER, SETTINGS, TASKS = faster_rcnn.PEER, faster_rcnn.SETTINGS, faster_rcnn.TASKS
SIZES, TRAIN_TOLERANCE = faster_rcnn.SIZES, faster_rcnn.TRAIN_TOLERANCE
POSITIVE_IOU = 0.2


def ours(fields, folder):
    overlaps = dict.fromkeys(("model.positive_iou", "model.negative_iou"), POSITIVE_IOU)
    return jaxdet_side.imported("mask_rcnn:torchvision", fields | overlaps, folder)


def peer(case, setting):
    # In training, the number of regions that reach the mask head changes from step to step.
    dense = faster_rcnn.DENSE + (() if case.train else ("roi_heads.mask_head", "roi_heads.mask_predictor"))
    overlaps = dict.fromkeys(("box_fg_iou_thresh", "box_bg_iou_thresh"), POSITIVE_IOU)
    return faster_rcnn.peer(case, setting, "MaskRCNN", dense, **overlaps)
