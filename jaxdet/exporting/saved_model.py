"""A TensorFlow SavedModel. It holds StableHLO, so it needs a runtime with XLA."""

import json
from pathlib import Path
from typing import Any

import jax

from jaxdet.data.feed.pipeline import tf  # imported there without its remarks, and kept off the accelerators
from jaxdet.exporting.serving import PLATFORMS, Arrays, Runner, Served


def write(served: Served, path: Path) -> None:
    """Writes a folder, with the signature `serving_default` and the description in `assets.extra`."""
    from jax.experimental import jax2tf  # after `tf`, which it would import noisily

    arrays, structure = jax.tree.flatten(jax.device_get(served.model.variables))
    shapes = served.inputs(1)
    converted = jax2tf.convert(
        lambda arrays, inputs: served.detect(jax.tree.unflatten(structure, arrays), inputs),
        polymorphic_shapes=[None, dict.fromkeys(shapes, "batch, ...")],
        with_gradient=False,
        native_serialization_platforms=PLATFORMS,
    )
    module = tf.Module()
    module.weights = [tf.Variable(array, trainable=False) for array in arrays]

    def detect(*inputs: Any) -> Arrays:
        return converted(list(module.weights), dict(zip(shapes, inputs, strict=True)))

    signature = [tf.TensorSpec((None, *like.shape[1:]), like.dtype, name) for name, like in shapes.items()]
    function = tf.function(detect, input_signature=signature, autograph=False)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(path), signatures=function, options=options)
    (path / "assets.extra").mkdir()
    (path / "assets.extra" / "description.json").write_text(json.dumps(served.description()))


def read(path: Path) -> Runner:
    """The folder's function."""
    loaded = tf.saved_model.load(str(path))

    def run(inputs: Arrays) -> Arrays:
        with tf.device("CPU"):
            found = loaded.signatures["serving_default"](**{name: tf.constant(x) for name, x in inputs.items()})
        return {name: values.numpy() for name, values in found.items()}

    return run
