"""torchvision's RetinaNet or FCOS with random weights: its state dict, outputs, losses, gradients and detections."""

import pickle
import sys
from pathlib import Path

import torch
from PIL import Image
from torchvision.models import detection
from torchvision.models._meta import _COCO_CATEGORIES
from torchvision.models.detection._utils import overwrite_eps
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops.feature_pyramid_network import LastLevelP6P7
from torchvision.transforms.functional import to_tensor


def build(variant):
    if variant == "torchvision_v2":
        return detection.retinanet_resnet50_fpn_v2(weights=None, weights_backbone=None)
    # What torchvision builds for its trained weights: frozen batch norm, for RetinaNet with no epsilon.
    extra = LastLevelP6P7(256, 256)
    backbone = resnet_fpn_backbone(
        backbone_name="resnet50", weights=None, returned_layers=[2, 3, 4], extra_blocks=extra
    )
    if variant == "fcos":
        return detection.FCOS(backbone, 91)
    model = detection.RetinaNet(backbone, 91)
    overwrite_eps(model, 0.0)
    return model


@torch.no_grad()
def randomise(model):
    """Keeps activations near 1 and spreads the scores, so that every array matters to the result."""
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 4:
            tensor.normal_(0, (0.2 if "bbox_reg" in name else 1.2) * tensor[0].numel() ** -0.5)
        elif name.endswith(("weight", "running_var")):
            tensor.uniform_(0.6, 1.4).mul_(0.4 if "bn3.weight" in name else 1)
        elif tensor.is_floating_point():
            tensor.normal_(-5 if "cls_logits" in name else 0, 0.1)
    if isinstance(model, detection.FCOS):  # boxes with area, though a few edges stay under the ReLU's zero
        model.head.regression_head.bbox_reg.weight.mul_(8)
        model.head.regression_head.bbox_reg.bias.add_(2.5)
        unused = [slot for slot, name in enumerate(_COCO_CATEGORIES) if name in ("N/A", "__background__")]
        model.head.classification_head.cls_logits.bias[unused] -= 3  # or they take most of the 100 places


def main(variant, weights, images, boxes, labels, photos, sides, dtype):
    torch.manual_seed(0)
    model = build(variant)
    randomise(model)
    torch.save(model.state_dict(), weights)
    result = {"parameters": sum(p.numel() for p in model.parameters()), "categories": _COCO_CATEGORIES}
    if variant == "fcos":
        result["url"] = detection.FCOS_ResNet50_FPN_Weights.COCO_V1.url

    model.transform.min_size, model.transform.max_size = sides[:1], sides[1]
    with torch.no_grad():
        found = [model.eval()([to_tensor(Image.open(photo).convert("RGB"))])[0] for photo in photos]
    result["detections"] = [{name: value.numpy() for name, value in each.items()} for each in found]

    model.to(getattr(torch, dtype))
    model.transform.resize = lambda image, target: (image, target)
    targets = [
        {"boxes": torch.tensor(b.astype(dtype)), "labels": torch.tensor(c)} for b, c in zip(boxes, labels, strict=True)
    ]
    model.head.register_forward_hook(lambda _, __, out: result.update({k: v.detach().numpy() for k, v in out.items()}))
    losses = model.train()([torch.tensor(image.astype(dtype)).permute(2, 0, 1) / 255 for image in images], targets)
    sum(losses.values()).backward()
    result["losses"] = {name: loss.item() for name, loss in losses.items()}
    result["gradients"] = {name: p.grad.numpy() for name, p in model.named_parameters() if p.grad is not None}
    return result


Path(sys.argv[2]).write_bytes(pickle.dumps(main(**pickle.loads(Path(sys.argv[1]).read_bytes()))))
