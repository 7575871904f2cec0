"""DETR as in `detr.py`, with random weights, for machines that cannot download the published ones."""

from comparison import torch_side
from families import detr

PEER, SETTINGS, TASKS, SIZES, TRAIN_TOLERANCE = detr.PEER, detr.SETTINGS, detr.TASKS, detr.SIZES, detr.TRAIN_TOLERANCE


def ours(fields, folder):
    from jaxdet.config import load_config
    from jaxdet.inference import load_model

    return load_config("detr", fields), load_model(folder)


def peer(case, setting):
    if not (case.folder / "model.safetensors").exists():
        _create_random_model().save_pretrained(case.folder)
    return detr.peer(case, setting, source=case.folder)


def _create_random_model():
    import torch
    from comparison.cases import CLASSES
    from transformers import DetrConfig, DetrForObjectDetection

    torch.manual_seed(0)
    model = DetrForObjectDetection(DetrConfig(num_labels=CLASSES))
    with torch.no_grad():
        torch_side.randomise_on_resnet(model.model.backbone)
        # With the default deviation of 0.02, all queries would predict the same box.
        model.model.query_position_embeddings.weight.normal_()
        torch_side.scatter(model.model.decoder, lambda name: 1.0)
        torch_side.scatter(model.bbox_predictor, lambda name: 1.0)
    return model
