"""The published DETR beside transformers'. It trains with dropout and auxiliary losses.

The steps' results cannot be compared: each side draws its own dropout, and with auxiliary losses transformers feeds
each decoder layer's normalised output to the next, which the paper does not.
"""

from comparison import cases, torch_side

PEER, SETTINGS, TASKS = "transformers", torch_side.SETTINGS, cases.TASKS
SIZES, TRAIN_TOLERANCE = ("512x512", "288x384"), None
DETR = "facebook/detr-resnet-50"


def ours(fields, folder):
    from jaxdet.config import load_config
    from jaxdet.inference import load_model

    return load_config("detr", fields), load_model(DETR)


def peer(case, setting, source=DETR):
    from transformers import DetrForObjectDetection, DetrImageProcessor

    model = DetrForObjectDetection.from_pretrained(source, auxiliary_loss=case.train)
    for name, parameter in model.model.backbone.named_parameters():
        parameter.requires_grad_(any(f"layer{stage}" in name for stage in (2, 3, 4)))
    processor = DetrImageProcessor(size={"shortest_edge": case.height, "longest_edge": case.width})
    return torch_side.transformers_jobs(model, processor, case, setting, dense=["model"])
