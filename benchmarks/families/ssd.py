"""SSD300 on VGG-16, with its first stage frozen, beside torchvision's.

It keeps 200 detections from 400 candidates a class.
"""

from comparison import cases, jaxdet_side, torch_side

PEER, SETTINGS, TASKS = "torchvision", torch_side.SETTINGS, cases.TASKS
# Most of torchvision's poolings round odd sizes down, where the authors' and jaxdet's round up. These sizes avoid that.
SIZES, TRAIN_TOLERANCE = ("300x300", "384x512"), 0


def ours(fields, folder):
    strides = {"model.strides": (8, 16, 32, 64, 100, 300)}  # which torchvision keeps at any size
    return jaxdet_side.imported("ssd:torchvision", fields | strides, folder)


def peer(case, setting, name="ssd300_vgg16", frozen=4):
    from torchvision.models import get_model

    model = get_model(name, weights=None, weights_backbone=None)
    model.transform.fixed_size = (case.width, case.height)
    model.backbone.features[:frozen].requires_grad_(False)
    return torch_side.torchvision_jobs(model, case, setting, randomise=_randomise, dense=("backbone", "head"))


def _randomise(model):
    import torch

    torch_side.scatter(model, lambda name: 0.3 if "regression" in name else 1.4)
    next(model.backbone.features.parameters()).mul_(4 * model.transform.image_std[0])  # activations near 1
    # As in a trained model, the background wins, and a few scores in a hundred pass the threshold.
    pixels = torch.tensor(cases.example(0, 320, 320)[0]).permute(2, 0, 1) / 255
    features = model.eval().backbone(model.transform.normalize(pixels)[None]).values()
    for head, x in zip(model.head.classification_head.module_list, features, strict=True):
        last = list(head.modules())[-1]
        last.weight *= 1.5 / head(x).std()
        last.bias[:: cases.CLASSES] = 3.5 - torch.tensor(model.score_thresh).log()
