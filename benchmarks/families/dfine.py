"""D-FINE-S with random weights beside transformers'. It trains with denoising queries.

The backbone's batch norm is frozen, as in the published checkpoints. transformers' loss leaves out some heads' terms,
so it does a little less work, and its value is another.
"""

from comparison import cases, torch_side

PEER, SETTINGS, TASKS = "transformers", torch_side.SETTINGS, cases.TASKS
SIZES, TRAIN_TOLERANCE = ("640x640", "384x512"), None


def ours(fields, folder):
    from jaxdet.config import load_config
    from jaxdet.inference import load_model

    return load_config("dfine:small", fields), load_model(folder)


def peer(case, setting):
    from transformers import DFineForObjectDetection, RTDetrImageProcessor

    if not (case.folder / "model.safetensors").exists():
        _random_model().save_pretrained(case.folder)
    model = DFineForObjectDetection.from_pretrained(case.folder)
    processor = RTDetrImageProcessor(size={"height": case.height, "width": case.width})
    # In training, the denoising queries are drawn between the encoder and the decoder.
    dense = [f"model.{part}" for part in ("backbone", "encoder", "decoder")] if case.train else ["model"]
    return torch_side.transformers_jobs(model, processor, case, setting, dense=dense)


def _random_model():
    import torch
    from transformers import DFineConfig, DFineForObjectDetection, HGNetV2Config

    backbone = HGNetV2Config(
        stem_channels=[3, 16, 16],
        stage_in_channels=[16, 64, 256, 512],
        stage_mid_channels=[16, 32, 64, 128],
        stage_out_channels=[64, 256, 512, 1024],
        hidden_sizes=[64, 256, 512, 1024],
        stage_num_blocks=[1, 1, 2, 1],
        stage_numb_of_layers=[3] * 4,
        use_learnable_affine_block=True,
        out_indices=[2, 3, 4],
    )
    torch.manual_seed(0)
    small = {"decoder_layers": 3, "decoder_n_points": [3, 6, 3], "hidden_expansion": 0.5, "depth_mult": 0.34}
    model = DFineForObjectDetection(DFineConfig(backbone_config=backbone, num_labels=cases.CLASSES, **small))
    for tensor in model.state_dict().values():
        if tensor.ndim == 4:  # keeps activations near 1; tiny ones would slow a CPU
            tensor.normal_(0, 1.4 * tensor[0].numel() ** -0.5)
    return model
