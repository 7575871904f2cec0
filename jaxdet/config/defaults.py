"""The fields that every config has, with their defaults."""

from ml_collections import ConfigDict, config_dict


def base_config() -> ConfigDict:
    """A config for a recipe to fill in. The recipe adds `model`: its family and that family's settings."""
    return ConfigDict(
        {
            "seed": 0,
            "image_size": 800,  # the shorter side, in pixels
            "backbone_weights": "",  # a Hugging Face id or a safetensors file; empty starts from random weights
            "init": "",  # a model to fine-tune when --init names none; it replaces `backbone_weights`
            "generated": "shapes",  # what a run with no data trains on; or "text"
            "resize": {
                # "keep" the aspect ratio; or keep it and only ever "shrink"; or "stretch" to `image_size` rows and
                # `max_aspect` times the columns
                "fit": "keep",
                "max_aspect": 1333 / 800,  # the longer side is at most this times `image_size`
                "antialias": False,
                "whole_levels": False,  # round the resized pixels to whole grey levels, as Pillow does
                "rounding": "torchvision",  # of the resized sides; or "detr"
                # The values of a 16-bit or float image that become black and white, such as (0, 4095); empty takes
                # them from each image
                "value_range": (),
                "max_canvases": 4,  # training compiles once for each
            },
            "augment": {
                "flip": 0.5,  # chance of mirroring left to right
                "vertical_flip": 0.0,
                "flip_pairs": (),  # pairs of class names that a flip swaps, such as (("hand_L", "hand_R"),)
                "scale": (1.0, 1.0),  # range of the zoom; what no longer fits is cropped at random
                "crop": 1.0,  # least share of each side that a random crop keeps
                "resize_crops": False,  # enlarge a crop, with its aspect ratio, to fit the image's size before it
                "colour": 0.0,  # strength of the jitter in brightness, contrast, saturation and hue
                "mosaic": 0.0,  # chance of tiling four images
                "ssd_crop": False,  # the SSD paper's zoom-out and patch sampling, before the resize
                "square": 0,  # train on random squares of the image, resized to this side; 0 trains on all of it
                "anchor_sampling": 0.0,  # chance that a square instead brings one object to a random anchor's size
                "windows": 0.0,  # chance that a square is instead cut at the image's usual scale
                "sizes": (),  # multi-scale training: image sizes, of which one is drawn every ten steps
            },
            "proposals": {
                "source": "",  # for detectors that need them: "selective_search", or a file's path
                "count": 2000,  # the most for one image
                "mode": "fast",  # of selective search; or "single" or "quality"
            },
            "train": {
                "batch_size": 16,  # over all devices and hosts
                "epochs": 12.0,
                "steps": config_dict.placeholder(int),  # overrides the epochs
                "min_steps": 0,  # at `base_batch_size`; a small data set gets more epochs, unless they are overridden
                "optimizer": "sgd",  # or "adamw"
                "learning_rate": 0.01,  # at `base_batch_size`
                "base_batch_size": 16,
                "backbone_rate": 1.0,  # the backbone's share of the learning rate
                "momentum": 0.9,  # for AdamW, the first beta
                "nesterov": False,  # Nesterov momentum, for SGD
                "weight_decay": 1e-4,  # of kernels, not of biases or normalisation scales
                "schedule": "steps",  # or "cosine"
                "drops": (2 / 3, 8 / 9),  # where "steps" divides the rate by ten, as shares of the run
                "warmup_steps": 500,  # at `base_batch_size`
                "unaugmented_fraction": 0.0,  # the last part of the run, in which flips are the only augmentation
                "clip_norm": config_dict.placeholder(float),
                "average_decay": config_dict.placeholder(float),  # of the weight average that is evaluated and saved
                "precision": "auto",  # bfloat16 on accelerators and float32 on CPUs; or either by name
                "accumulate": 1,  # parts that each batch is split into, to save memory
                "remat": False,  # recompute activations in the backward pass, to save memory
                "log_every": 20,  # steps
                "checkpoint_minutes": 10.0,  # between checkpoints; each evaluation also has one
                "checkpoint_every": config_dict.placeholder(int),  # steps; overrides the minutes
                "evaluations": 12,  # spread evenly over the run
                "train_split": "",  # a split's name, or several joined by "+"; empty follows `validate_on`
                "val_split": "",  # a split's name; empty follows `validate_on`
                # "val"; or "test": train on train and val together, score the test split, and keep the last weights;
                # or "train": hold nothing out, and score the images that are trained on
                "validate_on": "val",
                "metric": "AP",  # picks the best checkpoint
                "patience": config_dict.placeholder(int),  # stop after this many evaluations with no gain
            },
        }
    )
