"""StableHLO with the weights inside, as `jax.export` serialises it."""

from pathlib import Path

import jax

from jaxdet.exporting.serving import PLATFORMS, Runner, Served


def write(served: Served, path: Path) -> None:
    """Writes one file, whose function takes its inputs by keyword."""
    detect = jax.jit(lambda **inputs: served.detect(served.model.variables, inputs))
    exported = jax.export.export(detect, platforms=PLATFORMS)(**served.inputs(*jax.export.symbolic_shape("batch")))
    path.write_bytes(exported.serialize())


def read(path: Path) -> Runner:
    """The file's function."""
    exported = jax.export.deserialize(bytearray(path.read_bytes()))
    return lambda inputs: jax.device_get(exported.call(**inputs))
