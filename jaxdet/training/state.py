"""Everything on the devices that training changes or needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxdet.detectors import Detector
from jaxdet.errors import UserError
from jaxdet.training.optimizer import direction
from jaxdet.training.recipe import Recipe

Flat = dict[str, Any]  # arrays by path, such as `backbone/stem_conv/kernel`


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class State:
    """The same on every device, with no device axis."""

    step: Any  # how many have been taken
    params: Flat  # those that are trained
    frozen: Flat
    batch_stats: Flat
    optimizer: Any
    average: dict[str, Flat] | None  # of `params` and `batch_stats`

    @classmethod
    def create(cls, module: Detector, variables: Mapping[str, Any], recipe: Recipe) -> Self:
        """The state before the first step, as NumPy arrays. It compiles nothing."""
        params, batch_stats = (
            jax.device_get(flatten_dict(variables.get(name, {}), sep="/")) for name in ("params", "batch_stats")
        )
        frozen = {path: params.pop(path) for path in list(params) if module.parameter_group(path) == "frozen"}
        if not params:
            raise UserError("every parameter of the model is frozen, so there is nothing to train")
        moments = jax.eval_shape(direction(recipe).init, params)
        return cls(
            step=np.zeros((), np.int32),
            params=params,
            frozen=frozen,
            batch_stats=batch_stats,
            optimizer=jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), moments),
            average=None if recipe.average_decay is None else {"params": params, "batch_stats": batch_stats},
        )

    def has_untrained_frozen_layers(self) -> bool:
        """Whether the frozen biases and scales all have their constant initial values, as after `module.init`."""
        vectors = [values for values in self.frozen.values() if values.ndim == 1]
        return bool(vectors) and all(np.ptp(values) == 0 for values in vectors)

    def variables(self, params: Flat, batch_stats: Flat) -> dict[str, Any]:
        """Flax variables, from these and the frozen parameters."""
        collections = {"params": self.frozen | params, "batch_stats": batch_stats}
        return {name: unflatten_dict(flat, sep="/") for name, flat in collections.items() if flat}

    def model_variables(self) -> dict[str, Any]:
        """The variables to evaluate and save: the weight average if there is one. A copy, on the host."""
        chosen = self.average or {"params": self.params, "batch_stats": self.batch_stats}
        return jax.tree.map(np.array, self.variables(**chosen))
