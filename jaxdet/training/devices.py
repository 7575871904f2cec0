"""Maps the step over devices. No other file of the trainer knows how that is done."""

import itertools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from jaxdet.detectors import Detector
from jaxdet.heap import settled
from jaxdet.messages import say, warn
from jaxdet.platforms import is_accelerator_target
from jaxdet.training.optimizer import Schedule
from jaxdet.training.recipe import Recipe
from jaxdet.training.state import State
from jaxdet.training.step import Share, train_step

AXIS = "devices"
_GPU_FILES = ("/dev/nvidia0", "/proc/driver/nvidia/gpus")


def activation_dtype(precision: str) -> Any:
    """The type that `train.precision` means here."""
    if precision == "auto":
        return jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16
    return getattr(jnp, precision)


def describe_devices() -> None:
    """Prints the devices, and warns of a GPU that JAX is not using."""
    hosts = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    say(f"Devices: {jax.device_count()} x {jax.devices()[0].device_kind}{hosts}")
    if jax.default_backend() == "cpu" and any(Path(file).exists() for file in _GPU_FILES):
        warn(
            "this machine has an NVIDIA GPU, but JAX is using the CPU; "
            'run `pip install "jax[cuda13]"`, and check JAX_PLATFORMS and CUDA_VISIBLE_DEVICES'
        )


class StepMetrics(NamedTuple):
    """A step's metrics on the devices, which may still be computing them."""

    scalars: dict[str, Shaped[Array, ""]]
    packed: Float[Array, "metrics"]  # the same values, in the order of the sorted names

    def fetch_values(self) -> dict[str, float]:
        """Waits for the step, and copies all the metrics to the host in one transfer."""
        return dict(zip(sorted(self.scalars), np.asarray(self.packed).tolist(), strict=True))


class MappedStep:
    """The training step, mapped by `jax.pmap` over this host's devices and those of the other hosts.

    Args:
        module: a detector built with `axis_name=AXIS`.
        recipe: how to train it.
        devices: some of the devices, in a run on one host. All of them by default.
    """

    def __init__(self, module: Detector, recipe: Recipe, devices: Sequence[Any] | None = None) -> None:
        if module.axis_name != AXIS:
            raise ValueError(f"build the detector with axis_name={AXIS!r}")

        def step(
            share: Share, requests: Int[Array, "2"], state: State, schedule: Schedule
        ) -> tuple[State, StepMetrics]:
            state, metrics = train_step(module, recipe, state, share, schedule)
            image_count = jnp.sum(share.examples.image_valid & share.real)
            stop, checkpoint, image_count = jax.lax.psum(jnp.append(requests, image_count), AXIS)
            metrics |= {"stop": stop > 0, "checkpoint": checkpoint > 0, "image_count": image_count}
            return state, StepMetrics(metrics, jnp.array([metrics[name] for name in sorted(metrics)], jnp.float32))

        self._mapped: Callable[..., Any] = jax.pmap(
            step, AXIS, in_axes=(0, 0, None, None), out_axes=None, devices=devices, donate_argnums=2
        )
        mesh = jax.sharding.Mesh(np.array(devices or jax.local_devices()), AXIS)
        self._replicated, self._sharded = jax.NamedSharding(mesh, jax.P()), jax.NamedSharding(mesh, jax.P(AXIS))
        self._device_count, self._parts = mesh.size, recipe.accumulate
        # These stay on the devices, so that a step's only host-to-device transfer is its batch.
        self._schedule = jax.device_put(Schedule.from_recipe(recipe), self._replicated)
        self._requests = {
            flags: jax.device_put(np.full((mesh.size, 2), flags, np.int32), self._sharded)
            for flags in itertools.product((False, True), repeat=2)
        }

    def place(self, state: State) -> State:
        """Copies a state from the host to every device."""
        if state.step == 0 and state.has_untrained_frozen_layers():
            warn(
                f"{len(state.frozen)} arrays are frozen at their random initial values. Take the variables from "
                "jaxdet.init_variables, or set model.backbone.frozen_stages=0 and frozen_norm=false"
            )
        # On a CPU the device could share the host's arrays, which the step would then overwrite.
        # Copying one array at a time keeps a third copy of the state out of memory.
        return jax.tree.map(lambda host: jax.block_until_ready(jax.device_put(np.array(host), self._replicated)), state)

    def __call__(self, state: State, examples: Any, *, stop: bool = False) -> tuple[State, dict[str, Any]]:
        """Takes a step, and uses up `state`.

        Args:
            state: from `place`, or from the last step.
            examples: this host's part of the batch, of any length: a `Batch`, or what `Feed` yields.
            stop: whether this host wants to stop. The metric `stop` says whether any does, so that all stop together.
        """
        state, metrics = self.dispatch_step(state, self.transfer_batch(examples), stop=stop)
        return state, metrics.scalars

    def transfer_batch(self, examples: Any) -> Share:
        """Splits this host's examples over its devices, and starts copying them there."""
        return jax.device_put(split(examples, self._device_count, self._parts), self._sharded)

    def prefetch_batches(self, batches: Iterator[Any]) -> Generator[tuple[Any, Share]]:
        """Yields each batch with the result of `transfer_batch`. For an accelerator, a thread stays one batch ahead.

        Asynchronous dispatch is not enough: on a GPU, the call of a step that has a data-dependent loop blocks until
        that loop has run.
        """
        transferred = ((examples, self.transfer_batch(examples)) for examples in batches)
        if not is_accelerator_target():
            yield from transferred
            return
        with ThreadPoolExecutor(1, "jaxdet-transfer") as executor:
            pending = executor.submit(next, transferred, None)
            while (batch := pending.result()) is not None:
                pending = executor.submit(next, transferred, None)
                yield batch

    def dispatch_step(
        self, state: State, share: Share, *, stop: bool = False, checkpoint: bool = False
    ) -> tuple[State, StepMetrics]:
        """Starts a step on a transferred batch, and donates `state`.

        The metrics `stop` and `checkpoint` are true on every host if any host passed that argument as true.
        """
        state, metrics = self._mapped(settled(share), self._requests[stop, checkpoint], state, self._schedule)
        metrics.packed.copy_to_host_async()
        return state, metrics


def split(examples: Any, devices: int, parts: int = 1) -> Share:
    """Gives examples a leading device axis, padded so that each device's share divides into `parts`."""
    count = len(examples.index)
    rows = np.arange(math.ceil(count / (devices * parts)) * devices * parts).reshape(devices, -1)

    def spread(values: Any) -> Any:
        return values.reshape(*rows.shape, *values.shape[1:]) if rows.size == count else values[rows % count]

    return Share(jax.tree.map(spread, examples), rows < count)
