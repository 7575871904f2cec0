"""The `train` section of a config: checked, with the values that follow from the batch size and the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from ml_collections import ConfigDict

from jaxdet.data.dataset import GENERATED
from jaxdet.errors import UserError
from jaxdet.metrics.coco import COCO_KEYS

METRICS = (*COCO_KEYS, "VOC_AP", "F", *(f"mask_{key}" for key in COCO_KEYS))
MAX_STEPS = 2**31 - 1  # the step counter is an int32

_Rule = tuple[Callable[[Any], bool], str]


def _one_of(*choices: str) -> _Rule:
    return (lambda value: value in choices), f"one of {', '.join(choices)}"


def _optional(rule: _Rule) -> _Rule:
    return (lambda value: value is None or rule[0](value)), f"{rule[1]}, or none"


_COUNT: _Rule = (lambda value: 1 <= value <= MAX_STEPS), f"from 1 to {MAX_STEPS}"
_POSITIVE: _Rule = (lambda value: 0 < value < math.inf), "more than 0"
_NOT_NEGATIVE: _Rule = (lambda value: 0 <= value < math.inf), "0 or more"
_DECAY: _Rule = (lambda value: 0 <= value < 1), "0 or more, and less than 1"
_RULES: dict[str, _Rule] = {
    "batch_size": _COUNT,
    "epochs": _POSITIVE,
    "steps": _optional(_COUNT),
    "min_steps": (lambda value: 0 <= value <= MAX_STEPS, f"from 0 to {MAX_STEPS}"),
    "optimizer": _one_of("sgd", "adamw"),
    "learning_rate": _POSITIVE,
    "base_batch_size": _COUNT,
    "backbone_rate": _NOT_NEGATIVE,
    "momentum": _DECAY,
    "weight_decay": _NOT_NEGATIVE,
    "schedule": _one_of("steps", "cosine"),
    "drops": (lambda shares: all(0 < share <= 1 for share in shares), "shares of the run, above 0 and at most 1"),
    "warmup_steps": _NOT_NEGATIVE,
    "unaugmented_fraction": _DECAY,
    "clip_norm": _optional(_POSITIVE),
    "average_decay": _optional(_DECAY),
    "precision": _one_of("auto", "float32", "bfloat16"),
    "accumulate": _COUNT,
    "log_every": _COUNT,
    "checkpoint_minutes": _POSITIVE,
    "checkpoint_every": _optional(_COUNT),
    "evaluations": _COUNT,
    "validate_on": _one_of("val", "test", "train"),
    "metric": _one_of(*METRICS),
    "patience": _optional(_COUNT),
}


def check_fields(config: ConfigDict) -> None:
    """Raises `UserError` for a `train` field, a seed or a generated data set that makes no sense."""
    for field, (holds, wanted) in _RULES.items():
        value = config.train[field]
        if (value is None and not wanted.endswith("none")) or not holds(value):
            raise UserError(f"train.{field} is {value!r}; it must be {wanted}")
    if config.train.accumulate > config.train.batch_size:
        raise UserError(
            f"train.accumulate is {config.train.accumulate}, but it splits each batch and train.batch_size is "
            f"{config.train.batch_size}; lower the first or raise the second"
        )
    if config.generated not in GENERATED:
        raise UserError(f"generated is {config.generated!r}; it must be one of {', '.join(GENERATED)}")
    if not 0 <= config.seed < 2**32:
        raise UserError(f"seed is {config.seed}; it must be from 0 to {2**32 - 1}")


@dataclass(frozen=True)
class Recipe:
    """How a run trains. `config/defaults.py` describes the fields."""

    steps: int
    peak_rate: float
    full_warmup: int
    evaluation_steps: frozenset[int]

    optimizer: str
    backbone_rate: float
    momentum: float
    weight_decay: float
    schedule: str
    drops: tuple[float, ...]
    clip_norm: float | None
    average_decay: float | None
    accumulate: int
    remat: bool
    log_every: int
    checkpoint_minutes: float
    checkpoint_every: int | None
    metric: str
    patience: int | None
    nesterov: bool = False
    unaugmented_fraction: float = 0.0

    @property
    def warmup_steps(self) -> int:
        """The warm-up's length, which is at most a quarter of the run."""
        return min(self.full_warmup, self.steps // 4)

    @property
    def augmented_steps(self) -> int:
        """The number of steps before the augmentation stops."""
        return self.steps - round(self.unaugmented_fraction * self.steps)

    @classmethod
    def from_config(cls, config: ConfigDict, *, steps_per_epoch: int, steps: int | None = None) -> Self:
        """Works out the run's length, rate, warm-up and evaluations.

        With k = `batch_size / base_batch_size`, the rate is `learning_rate` times k for SGD (Goyal et al., 2017) and
        times the square root of k for AdamW. The warm-up lasts `warmup_steps / k`, so that it covers the same number
        of images, and `min_steps` is divided likewise. `steps` replaces the config's length.
        """
        check_fields(config)
        train = config.train
        k = train.batch_size / train.base_batch_size
        steps = steps or train.steps or max(round(train.epochs * steps_per_epoch), round(train.min_steps / k), 1)
        if steps > MAX_STEPS:
            raise UserError(f"train.epochs is {train.epochs}, which makes more than {MAX_STEPS} steps; lower it")
        # A trial of a few steps should not spend its time on a dozen evaluations.
        evaluations = min(train.evaluations, max(steps // min(steps_per_epoch, 100), 1))
        derived = {
            "steps": steps,
            "peak_rate": train.learning_rate * (k if train.optimizer == "sgd" else math.sqrt(k)),
            "full_warmup": round(train.warmup_steps / k),
            "evaluation_steps": frozenset(steps * (i + 1) // evaluations for i in range(evaluations)),
        }
        return cls(**derived, **{field: train[field] for field in cls.__dataclass_fields__ if field not in derived})
