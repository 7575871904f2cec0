"""DETR as transformers saves it."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxdet.errors import UserError
from jaxdet.nn.features import IMAGENET_DEVIATION, IMAGENET_MEAN
from jaxdet.weights import resnet
from jaxdet.weights.transformers_folder import refuse_other

SOURCE, MODEL_TYPE = "transformers", "detr"
THRESHOLD = 0.9  # its softmax is overconfident: at 0.5, most of the extra boxes are duplicates or false
ON_THE_HUB = {"facebook/detr-resnet-50": ("detr", 42.0)}
_RENAMED = (
    (r"backbone\.(conv_encoder\.)?model\.", "backbone."),
    (r"\.o_proj\.", ".out_proj."),
    (r"\.mlp\.fc", ".fc"),
)
_INSIDE = {
    "self": "self_attn",
    "cross": "encoder_attn",
    "self_norm": "self_attn_layer_norm",
    "cross_norm": "encoder_attn_layer_norm",
    "final_norm": "final_layer_norm",
    "expand": "fc1",
    "contract": "fc2",
    "query": "q_proj",
    "key": "k_proj",
    "value": "v_proj",
    "output": "out_proj",
}
_OUTSIDE = {
    "": "model.query_position_embeddings",
    "projection": "model.input_projection",
    "decoder_norm": "model.decoder.layernorm",
    "classes": "class_labels_classifier",
    "no_object": "no_object",
    **{f"box{number}": f"bbox_predictor.layers.{number}" for number in range(3)},
}
# What transformers assumes where its config is silent.
_DEFAULTS = {"d_model": 256, "encoder_layers": 6, "decoder_layers": 6, "num_queries": 100, "dropout": 0.1}
_DEFAULTS |= {"encoder_attention_heads": 8, "decoder_attention_heads": 8, "encoder_ffn_dim": 2048}


def adapted(state: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays under one of the namings that transformers has had, with "no object" apart from the classes."""
    renamed = {}
    for name, array in state.items():
        for old, new in _RENAMED:
            name = re.sub(old, new, name)
        renamed[resnet.timm_name(name)] = array.T if "query_position_embeddings" in name else array
    for leaf in ("weight", "bias"):
        name = f"class_labels_classifier.{leaf}"
        renamed[name], renamed[f"no_object.{leaf}"] = np.split(renamed[name], [-1], axis=-1)
    return renamed


def count_classes(state: Mapping[str, np.ndarray]) -> int:
    """The number of class outputs."""
    return len(state["class_labels_classifier.bias"])


def torch_layer(layer: str) -> str:
    """transformers' name for one of our layers."""
    part, *inner = layer.split("/")
    if part == "backbone":
        return f"model.backbone.{resnet.torch_layer(*inner)}"
    return _OUTSIDE.get(part) or ".".join(["model", part[:7], "layers", part[7:], *(_INSIDE[name] for name in inner)])


def overrides(saved: Mapping[str, Any]) -> dict[str, Any]:
    """How the model of transformers' `config.json` differs from `configs/detr.py`."""
    saved = _DEFAULTS | dict(saved)
    only = {"activation_function": "relu", "position_embedding_type": "sine"}
    refuse_other(saved, only | {"decoder_attention_heads": saved["encoder_attention_heads"]}, "its")
    return {
        **{f"model.backbone.{field}": value for field, value in resnet.transformers_settings(saved).items()},
        "model.channels": saved["d_model"],
        "model.heads": saved["encoder_attention_heads"],
        "model.hidden": saved["encoder_ffn_dim"],
        "model.encoder_layers": saved["encoder_layers"],
        "model.decoder_layers": saved["decoder_layers"],
        "model.queries": saved["num_queries"],
        "model.dropout": saved["dropout"],
        "model.inner_dropout": saved.get("attention_dropout", 0.0),
    }


def resizing(processor: Mapping[str, Any]) -> dict[str, Any]:
    """The config's fields for transformers' `preprocessor_config.json`."""
    statistics = processor.get("image_mean", IMAGENET_MEAN), processor.get("image_std", IMAGENET_DEVIATION)
    if not processor.get("do_normalize", True) or not np.allclose(statistics, (IMAGENET_MEAN, IMAGENET_DEVIATION)):
        raise UserError("its processor does not normalise by ImageNet's statistics, as jaxdet does")
    size = processor.get("size", 800)
    if isinstance(size, int):
        size = {"shortest_edge": size, "longest_edge": processor.get("max_size", 1333)}
    elif size.get("max_height") and size["max_height"] == size["max_width"]:
        size = dict.fromkeys(("shortest_edge", "longest_edge"), size["max_height"])
    if not (processor.get("do_resize", True) and size.get("shortest_edge") and size.get("longest_edge")):
        raise UserError(f"its processor resizes to {size}; jaxdet needs a shortest_edge and a longest_edge")
    fields = {"image_size": size["shortest_edge"], "resize.max_aspect": size["longest_edge"] / size["shortest_edge"]}
    # In training, the processor makes the boxes relative to the padded image.
    padded = (
        processor.get("do_pad", True) and processor.get("do_convert_annotations", True) and processor.get("pad_size")
    )
    if not padded:
        return fields
    if len({padded["height"], padded["width"], size["shortest_edge"], size["longest_edge"]}) > 1:
        raise UserError(f"its processor pads to {padded}; jaxdet needs the square that the longer side is resized to")
    return fields | {"model.box_frame": "square"}
