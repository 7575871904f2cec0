"""One training step, as one device sees it."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Bool, Float

from jaxdet.detectors import Detector, Losses
from jaxdet.platforms import is_cpu_target
from jaxdet.structures import Batch
from jaxdet.training.optimizer import Schedule, direction
from jaxdet.training.recipe import Recipe
from jaxdet.training.remat import recomputing
from jaxdet.training.state import Flat, State

Scalars = dict[str, Float[Array, ""]]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Share:
    """One device's part of the global batch."""

    examples: Any  # a `Batch`, or a pytree whose `prepare()` makes one
    real: Any  # for each example, False if it only pads the share

    def batch(self) -> Batch:
        """The examples, resized and augmented."""
        batch = self.examples if isinstance(self.examples, Batch) else self.examples.prepare()
        return replace(batch, image_valid=batch.image_valid & self.real)


def train_step(
    module: Detector, recipe: Recipe, state: State, share: Share, schedule: Schedule | None = None
) -> tuple[State, dict[str, Any]]:
    """Updates the state from the global batch, which is spread over the axis `module.axis_name`.

    If the loss, a gradient or a batch statistic is not finite, only the step count changes. Without
    `schedule`, the recipe's learning rate and length are compiled in as constants.

    Returns:
        The new state, and `finite`, `loss`, each term as `loss/NAME`, `gradient_norm` and `learning_rate`.
    """
    grads, terms, batch_stats = gradients(module, recipe, state, share)
    loss = sum(terms.values())
    rate = (schedule or Schedule.from_recipe(recipe)).compute_learning_rate(jnp.asarray(state.step))
    norm = jnp.sqrt(sum(map(_sum_squares, grads.values())))
    finite = jnp.isfinite(loss + norm + sum(values.sum() for values in batch_stats.values()))

    def update(state: State) -> State:
        scale = 1 if recipe.clip_norm is None else recipe.clip_norm / jnp.maximum(norm, recipe.clip_norm)
        clipped = {path: scale * grad for path, grad in grads.items()}
        return _updated(module, recipe, replace(state, batch_stats=batch_stats), clipped, rate)

    state = _update_if(finite, update, state)
    metrics = {"finite": finite, "loss": loss, "gradient_norm": norm, "learning_rate": rate}
    return replace(state, step=state.step + 1), metrics | {f"loss/{name}": term for name, term in terms.items()}


def gradients(module: Detector, recipe: Recipe, state: State, share: Share) -> tuple[Flat, Scalars, Flat]:
    """The gradients and the loss terms of the global batch, and the new batch statistics."""
    # XLA would copy every gradient to sum it over one device.
    spread = module.axis_name is not None and jax.lax.axis_size(module.axis_name) > 1

    def over_devices(values: Any) -> Any:
        return jax.lax.psum(values, module.axis_name) if spread else values

    def forward(params: Flat, batch_stats: Flat, batch: Batch) -> tuple[Losses, Flat]:
        variables = state.variables(params, batch_stats)
        with recomputing() if recipe.remat else nullcontext():
            losses, changed = module.apply(variables, batch, state.step, method="loss", mutable=["batch_stats"])
        return losses, flatten_dict(changed.get("batch_stats", {}), sep="/")

    def backward(batch_stats: Flat, part: Share, counts: Scalars | None = None) -> tuple[Flat, tuple[Scalars, Flat]]:
        batch = part.batch()

        def objective(params: Flat) -> tuple[Float[Array, ""], tuple[Scalars, Flat]]:
            losses, new_stats = forward(params, batch_stats, batch)
            divisors = counts or over_devices(_counts(losses))
            terms = {name: total / jnp.maximum(divisors[name], 1) for name, (total, _) in losses.items()}
            return sum(terms.values(), jnp.zeros(())), (terms, new_stats)

        return jax.grad(objective, has_aux=True)(state.params)

    if recipe.accumulate == 1:
        grads, (terms, batch_stats) = backward(state.batch_stats, share)
        return over_devices(grads), over_devices(terms), batch_stats

    # Every part takes examples at a stride, so that it holds the same ones on any number of devices.
    parts = jax.tree.map(lambda x: x.reshape(-1, recipe.accumulate, *x.shape[1:]).swapaxes(0, 1), share)
    # Where the counts depend only on the labels, the compiler drops the network from this pass.
    each = jax.lax.map(lambda part: _counts(forward(state.params, state.batch_stats, part.batch())[0]), parts)
    counts = over_devices({name: count.sum() for name, count in each.items()})

    def add_part(carry: tuple[Flat, Flat], part: Share) -> tuple[tuple[Flat, Flat], Scalars]:
        grads, (terms, batch_stats) = backward(carry[1], part, counts)
        return (jax.tree.map(jnp.add, carry[0], grads), batch_stats), terms

    (grads, batch_stats), each = jax.lax.scan(
        add_part, (jax.tree.map(jnp.zeros_like, state.params), state.batch_stats), parts
    )
    return over_devices(grads), over_devices({name: term.sum() for name, term in each.items()}), batch_stats


def _sum_squares(values: Float[Array, "..."]) -> Float[Array, ""]:
    # An accelerator fuses a reduction into its producer, and may round a dot product's float32 operands.
    return jnp.vdot(values, values) if is_cpu_target() else jnp.square(values).sum()


def _update_if(condition: Bool[Array, ""], update: Callable[[State], State], state: State) -> State:
    if is_cpu_target():  # a branch updates in place. With `where`, XLA copies the state, which doubles the time
        return jax.lax.cond(condition, update, lambda state: state, state)
    # A GPU sends the predicate of a `cond` to the host and waits. `where` fuses into the update's kernels.
    return jax.tree.map(lambda new, old: old if new is old else jnp.where(condition, new, old), update(state), state)


def _counts(losses: Losses) -> Scalars:
    return {name: jax.lax.stop_gradient(jnp.asarray(count, jnp.float32)) for name, (_, count) in losses.items()}


def _updated(module: Detector, recipe: Recipe, state: State, grads: Flat, rate: Any) -> State:
    directions, optimizer = direction(recipe).update(grads, state.optimizer, state.params)
    rates = {"backbone": rate * recipe.backbone_rate, "head": rate}
    params = {
        path: values - rates[module.parameter_group(path)] * directions[path] for path, values in state.params.items()
    }
    average = state.average
    if recipe.average_decay is not None:
        # Until it reaches `average_decay`, the average looks back over about a tenth of the steps so far.
        weight = jnp.maximum(1 - recipe.average_decay, 9 / (state.step + 9))
        latest = {"params": params, "batch_stats": state.batch_stats}
        average = jax.tree.map(lambda old, new: old + weight * (new - old), average, latest)
    return replace(state, params=params, optimizer=optimizer, average=average)
