"""D-FINE as transformers saves it."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxdet.errors import UserError
from jaxdet.weights import hgnetv2
from jaxdet.weights.transformers_folder import refuse_other

SOURCE, MODEL_TYPE = "transformers", "d_fine"
ON_THE_HUB = {"ustc-community/dfine-small-coco": ("dfine", 48.5)}
_RENAMED = (
    (r"\.o_proj\.", ".out_proj."),
    (r"\.mlp\.layers\.0\.", ".fc1."),
    (r"\.mlp\.layers\.1\.", ".fc2."),
    (r"encoder\.aifi\.", "encoder.encoder."),
)
_CONSTANTS = {"model.decoder.up": "model.bin_reach", "model.decoder.reg_scale": "model.bin_curvature"}
_LABELS = "model.denoising_class_embed.weight"

# Patterns for whole steps of our paths, and their names there, applied in turn.
_NAMES = {
    "": "denoising_class_embed",
    r"projection(\d)/conv": r"decoder_input_proj.\1.0",
    r"projection(\d)/norm": r"decoder_input_proj.\1.1",
    r"neck/input(\d)/conv": r"encoder_input_proj.\1.0",
    r"neck/input(\d)/norm": r"encoder_input_proj.\1.1",
    r"neck/attention(\d+)": r"encoder.encoder.0.layers.\1",
    r"neck/lateral(\d)": r"encoder.lateral_convs.\1",
    r"neck/top_down(\d)": r"encoder.fpn_blocks.\1",
    r"neck/mix(\d)": r"encoder.downsample_convs.\1.conv1",
    r"neck/halve(\d)": r"encoder.downsample_convs.\1.conv2",
    r"neck/bottom_up(\d)": r"encoder.pan_blocks.\1",
    "selection/embed": "enc_output.0",
    "selection/norm": "enc_output.1",
    "selection/classes": "enc_score_head",
    "selection/box": "enc_bbox_head",
    "decoder/position": "decoder.query_pos_head",
    "decoder/box": "decoder.pre_bbox_head",
    r"decoder/classes(\d+)": r"decoder.class_embed.\1",
    r"decoder/edges(\d+)": r"decoder.bbox_embed.\1",
    r"decoder/quality(\d+)": r"decoder.lqe_layers.\1.reg_conf",
    r"layer(\d+)": r"layers.\1",
    # Inside a transformer's layer.
    "self/query": "self_attn.q_proj",
    "self/key": "self_attn.k_proj",
    "self/value": "self_attn.v_proj",
    "self/output": "self_attn.out_proj",
    "self_norm": "self_attn_layer_norm",
    "offsets": "encoder_attn.sampling_offsets",
    "weights": "encoder_attn.attention_weights",
    "gate": "gateway.gate",
    "gate_norm": "gateway.norm",
    "expand": "fc1",
    "contract": "fc2",
    "final_norm": "final_layer_norm",
    # Inside a fusion block.
    "input_(conv|norm)": r"conv1.\1",
    r"main(\d)": r"csp_rep\1.conv1",
    r"side(\d)": r"csp_rep\1.conv2",
    r"rep(\d)_(\d+)_3": r"csp_rep\1.bottlenecks.\2.conv1",
    r"rep(\d)_(\d+)_1": r"csp_rep\1.bottlenecks.\2.conv2",
    "merge1": "conv2",
    "merge2": "conv3",
    "output": "conv4",
}
# Our settings, their fields, and what transformers assumes where its config is silent.
_SETTINGS = (
    ("backbone.frozen_norm", "freeze_backbone_batch_norms", True),
    ("neck.channels", "encoder_hidden_dim", 256),
    ("neck.layers", "encoder_layers", 1),
    ("neck.heads", "encoder_attention_heads", 8),
    ("neck.hidden", "encoder_ffn_dim", 1024),
    ("channels", "d_model", 256),
    ("heads", "decoder_attention_heads", 8),
    ("hidden", "decoder_ffn_dim", 1024),
    ("decoder_layers", "decoder_layers", 6),
    ("queries", "num_queries", 300),
    ("bins", "max_num_bins", 32),
    ("denoising", "num_denoising", 100),
)
_ONLY = {
    "activation_function": "silu",
    "encoder_activation_function": "gelu",
    "decoder_activation_function": "relu",
    "normalize_before": False,
    "learn_initial_query": False,
    "decoder_method": "default",
    "decoder_offset_scale": 0.5,
    "positional_encoding_temperature": 10_000,
    "eval_size": None,
    "eval_idx": -1,
    "layer_norm_eps": 1e-5,
    "batch_norm_eps": 1e-5,
}


def stored_settings(state: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Settings that are saved as arrays. transformers decodes boxes by these, whatever its config says."""
    return {setting: abs(state[name].item()) for name, setting in _CONSTANTS.items() if name in state}


def adapted(state: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The learned arrays, once each, under one of the namings that transformers has had."""
    renamed: dict[str, np.ndarray] = {}
    for name, array in state.items():
        for old, new in _RENAMED:
            name = re.sub(old, new, name)
        if name.startswith(("class_embed.", "bbox_embed.")):  # other names for the decoder's, which is what runs
            renamed.setdefault(f"model.decoder.{name}", array)
        elif name not in _CONSTANTS and not name.endswith(".num_points_scale"):
            renamed[hgnetv2.timm_name(name)] = array[:, :-1] if name == _LABELS else array  # the last is for padding
    return renamed


def count_classes(state: Mapping[str, np.ndarray]) -> int:
    """The number of class outputs."""
    return len(state["model.enc_score_head.bias"])


def torch_layer(layer: str) -> str:
    """transformers' name for one of our layers."""
    if layer.startswith("backbone/"):
        return f"model.backbone.model.{hgnetv2.torch_layer(layer.removeprefix('backbone/'))}"
    for ours, theirs in _NAMES.items():
        layer = re.sub(rf"(?<![^/]){ours}(?![^/])", theirs, layer)
    return f"model.{layer.replace('/', '.')}"


def overrides(saved: Mapping[str, Any]) -> dict[str, Any]:
    """How the model of transformers' `config.json` differs from `configs/dfine.py`."""
    backbone, levels = saved.get("backbone_config") or {}, saved.get("num_feature_levels", 3)
    refuse_other(saved, _ONLY | {"encode_proj_layers": [levels - 1]}, "its")
    settings = {ours: saved.get(theirs, default) for ours, theirs, default in _SETTINGS}
    settings |= {f"backbone.{field}": value for field, value in hgnetv2.transformers_settings(backbone).items()}
    refuse_other(backbone, {"out_indices": list(range(5 - levels, 5))}, "its backbone's")
    points = saved.get("decoder_n_points", 4)
    settings |= {
        "points": (points,) * levels if isinstance(points, int) else tuple(points),
        "neck.min_level": 6 - levels,
        "neck.fusion_width": round(saved.get("hidden_expansion", 1) * settings["neck.channels"] // 2),
        "neck.fusion_depth": round(3 * saved.get("depth_mult", 1)),
    }
    return {f"model.{field}": value for field, value in settings.items()}


def resizing(processor: Mapping[str, Any]) -> dict[str, Any]:
    """The config's fields for transformers' `preprocessor_config.json`."""
    expected = {"do_resize": True, "do_rescale": True, "rescale_factor": 1 / 255, "resample": 2, "do_normalize": False}
    refuse_other(processor, expected, "its processor's")
    size = processor.get("size", {"height": 640, "width": 640})
    if not (isinstance(size, Mapping) and size.get("height") and size.get("width")):
        raise UserError(f"its processor resizes to {size}; jaxdet's D-FINE needs a height and a width to stretch to")
    if processor.get("do_pad"):
        refuse_other(processor, {"pad_size": size}, "its processor's")
    return {"image_size": size["height"], "resize.max_aspect": size["width"] / size["height"]}
