"""The learning rate's schedule, and the optimizer."""

from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import ArrayLike, Float, Int

from jaxdet.training.recipe import Recipe


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Schedule:
    """A linear warm-up, times a cosine or a staircase over the whole run.

    It is a pytree and an argument of the compiled step, so runs that differ only in its values share one executable.
    """

    peak_rate: "Float[np.ndarray, '']"
    total_steps: "Int[np.ndarray, '']"
    warmup_steps: "Int[np.ndarray, '']"
    drop_steps: "Int[np.ndarray, 'drops']"  # the staircase divides the learning rate by ten at each
    is_cosine: bool = field(metadata={"static": True})

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> Self:
        """The recipe's schedule, as NumPy arrays."""
        return cls(
            peak_rate=np.array(recipe.peak_rate, np.float32),
            total_steps=np.array(recipe.steps, np.int32),
            warmup_steps=np.array(recipe.warmup_steps, np.int32),
            drop_steps=np.array([max(round(fraction * recipe.steps), 1) for fraction in recipe.drops], np.int32),
            is_cosine=recipe.schedule == "cosine",
        )

    def compute_learning_rate(self, step: Int[ArrayLike, "*batch"]) -> Float[ArrayLike, "*batch"]:
        """The learning rate after `step` steps. A `step` on the host is computed by NumPy, which compiles nothing."""
        xp: Any = jnp if isinstance(step, jax.Array) else np
        if self.is_cosine:
            decay = 0.5 * (1 + xp.cos(np.pi * xp.minimum(step / self.total_steps, 1)))
        else:
            decay = xp.where(xp.expand_dims(step, -1) >= self.drop_steps, 0.1, 1.0).prod(-1)
        return self.peak_rate * decay * xp.minimum((step + 1) / (self.warmup_steps + 1), 1)


def direction(recipe: Recipe) -> optax.GradientTransformation:
    """Turns gradients into what the rate multiplies. Biases and normalisation scales get no weight decay.

    The rate is left out so that it follows the run's step count, which also advances when a step is skipped.
    """
    decay = optax.add_decayed_weights(recipe.weight_decay, mask=_kernels)
    if recipe.optimizer == "adamw":
        return optax.chain(optax.scale_by_adam(b1=recipe.momentum), decay)
    return optax.chain(decay, optax.trace(recipe.momentum, recipe.nesterov))


def _kernels(params: Any) -> Any:
    return jax.tree.map(lambda values: values.ndim > 1, params)
