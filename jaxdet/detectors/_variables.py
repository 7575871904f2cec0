"""A detector's variables as a flat mapping, with paths such as `params/neck/p3/kernel`."""

from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from jaxdet.detectors._base import Detector
from jaxdet.nn.lowering import lowered_for


def flatten(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Nested variables by path."""
    return traverse_util.flatten_dict(dict(variables), sep="/")


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`."""
    return traverse_util.unflatten_dict(dict(flat), sep="/")


def _init(module: Detector, seed: int | jax.Array) -> dict[str, jax.Array]:
    with lowered_for("portable"):  # the quickest to trace
        images, size = jnp.zeros((1, *module.example_size, 3)), jnp.array([module.example_size])
        return flatten(module.init(jax.random.key(seed), images, size))


def variable_shapes(module: Detector) -> dict[str, jax.ShapeDtypeStruct]:
    """The shape of every variable, with nothing computed."""
    return jax.eval_shape(lambda: _init(module, 0))


def random_variables(module: Detector, seed: int, paths: Collection[str]) -> dict[str, Any]:
    """Fresh values for `paths` alone, as NumPy arrays. Compiling the rest would take seconds."""

    def chosen(seed: jax.Array) -> dict[str, jax.Array]:
        return {path: value for path, value in _init(module, seed).items() if path in paths}

    # It runs once, so optimising it would take far longer than it saves.
    once = jax.jit(chosen, compiler_options={"xla_backend_optimization_level": 0})
    return jax.device_get(once(np.uint32(seed))) if paths else {}


def mismatches(wanted: Mapping[str, Any], given: Mapping[str, Any]) -> str:
    """The first few differences between two sets of arrays, in words; empty if there are none."""
    faults = [f"{path} is missing" for path in wanted if path not in given]
    faults += [f"{path} is unexpected" for path in given if path not in wanted]
    faults += [
        f"{path} has shape {list(given[path].shape)}, not {list(array.shape)}"
        for path, array in wanted.items()
        if path in given and given[path].shape != array.shape
    ]
    return "; ".join(faults[:3]) + (f"; and {len(faults) - 3} more" if len(faults) > 3 else "")
