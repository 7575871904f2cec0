"""Chooses how each convolution is computed, by platform and shape. Every form gives the same result.

cuDNN and the TPU get their native convolution. XLA's is slow on a CPU, above all its gradients, so CPUs get matrix
products.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxdet.platforms import is_cpu_target, lowered_for

__all__ = ["lowered_for"]


def stored[Arrays](values: Arrays) -> Arrays:
    """On a CPU, has `values` and their gradient computed once. XLA would fuse them into each use, however many.

    Arrays that are stored together also wait for each other. XLA starts all work as early as it can, and then holds
    the results in memory until they are needed.
    """
    return _stored(values) if is_cpu_target() else values


@jax.custom_vjp
def _stored(values: Any) -> Any:
    # XLA's CPU compiler drops `optimization_barrier` before it fuses, but it cannot fuse across a call that it keeps.
    with set_xla_metadata(inlineable="false"):
        return _identity(values)


_identity = jax.jit(lambda values: values)
_stored.defvjp(lambda values: (_stored(values), None), lambda _, gradient: (_stored(gradient),))


def recomputed[Arrays](function: Callable[..., Arrays], *arrays: Any) -> Arrays:
    """`function(*arrays)`. On a CPU its gradient runs it again, so that only `arrays` are held until then."""
    return _recomputed(function, arrays) if is_cpu_target() else function(*arrays)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _recomputed(function: Callable[..., Any], arrays: tuple[Any, ...]) -> Any:
    return function(*arrays)


def _run_again(function: Callable[..., Any], arrays: tuple[Any, ...], gradient: Any) -> tuple[Any]:
    arrays, gradient = _stored((arrays, gradient))  # `jax.checkpoint` relies on the barrier that XLA drops
    return (jax.vjp(function, *arrays)[1](gradient),)


_recomputed.defvjp(lambda function, arrays: (function(*arrays), arrays), _run_again)


def winograd_tile(positions: int, inputs: int, outputs: int) -> int | None:
    """The side of the Winograd tile for a 3x3 layer of stride 1, or None where the transforms would not pay."""
    if not is_cpu_target() or inputs < 32 or positions < (256 if inputs >= 64 else 8192):
        return None
    # Larger tiles save more arithmetic, but their transformed weights are four times the size of the kernel.
    return 4 if positions >= 2 * min(inputs, outputs) else 2
