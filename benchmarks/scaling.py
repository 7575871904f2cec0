"""What a training step costs beyond the network, against the number of simulated devices and of processes.

    python benchmarks/scaling.py

The detector has RetinaNet R50's parameters and next to no arithmetic, so what is timed is the dispatch, the
all-reduce and the update. With one number in each array, only the dispatch and the all-reduce's latency remain.
The processes talk over loopback.
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import time

from timing import machine

LAYOUTS = [(1, 1), (1, 2), (1, 4), (2, 1), (2, 2)]  # processes, and devices in each


def measure(coordinator, processes, process_id):
    from jaxdet.heap import keep_freed_memory

    keep_freed_memory()
    import jax
    import numpy as np

    import jaxdet
    from jaxdet.detectors import Detector, variable_shapes
    from jaxdet.training import hosts
    from jaxdet.training.devices import AXIS, MappedStep
    from jaxdet.training.recipe import Recipe
    from jaxdet.training.state import State

    class Idle(Detector, kw_only=True):
        def loss(self, batch, step=0):
            total = sum(values.ravel()[0] for values in self.variables["params"].values())
            return {"idle": (total * batch.images.mean(), batch.image_valid.sum())}

    if processes > 1:
        hosts.join(coordinator, processes, process_id)
    config = jaxdet.config.load_config("retinanet")
    real, recipe = jaxdet.build(config, num_classes=80), Recipe.from_config(config, steps_per_epoch=1000)
    shapes = [
        like.shape
        for path, like in variable_shapes(real).items()
        if path.startswith("params/") and real.parameter_group(path.removeprefix("params/")) != "frozen"
    ]
    rows = 4 // processes
    batch = jaxdet.Batch(np.ones((rows, 8, 8, 3), np.float32), None, np.ones(rows, bool), np.arange(rows), None, None)
    module, found = Idle(num_classes=1, axis_name=AXIS), {}
    for name, sizes, repeats in (("small", [(1, 1)] * len(shapes), 50), ("full", shapes, 7)):
        params = {f"p{number}": np.ones(shape, np.float32) for number, shape in enumerate(sizes)}
        step = MappedStep(module, recipe)
        state, times = step.place(State.create(module, {"params": params}, recipe)), []
        for _ in range(2 + repeats):
            start = time.perf_counter()
            state, _ = jax.block_until_ready(step(state, batch))
            times.append(time.perf_counter() - start)
        found[name] = statistics.median(times[2:])
    print(json.dumps(found | {"arrays": len(shapes), "parameters": sum(values.size for values in params.values())}))


def arithmetic():
    """The operations in the published recipe's gradients for one 800x1088 image, as XLA counts them."""
    import jax
    import numpy as np

    import jaxdet
    from jaxdet.detectors import nest, variable_shapes
    from jaxdet.nn.lowering import lowered_for
    from jaxdet.training.recipe import Recipe
    from jaxdet.training.state import State
    from jaxdet.training.step import Share, gradients

    config = jaxdet.config.load_config("retinanet")
    module, recipe = jaxdet.build(config, num_classes=80), Recipe.from_config(config, steps_per_epoch=1000)
    blank = jax.tree.map(lambda like: np.empty(like.shape, like.dtype), nest(variable_shapes(module)))
    yes, images = np.ones((1, 8), bool), np.zeros((1, 800, 1088, 3), np.float32)
    objects = jaxdet.Objects(np.zeros((1, 8, 4), np.float32), np.zeros((1, 8), np.int32), yes, ~yes)
    batch = jaxdet.Batch(images, np.int32([[800, 1088]]), yes[:, 0], np.arange(1), None, objects)
    with lowered_for("portable"):
        function = jax.jit(lambda state, share: gradients(module, recipe, state, share))
        return function.lower(State.create(module, blank, recipe), Share(batch, yes[:, 0])).cost_analysis()["flops"]


def launch(processes, devices):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, __file__, coordinator, str(processes)]
    workers = [subprocess.Popen([*command, str(i)], env=environment, stdout=subprocess.PIPE) for i in range(processes)]
    outputs = [worker.communicate()[0] for worker in workers]
    return json.loads(next(line for line in outputs[0].splitlines() if line.startswith(b"{")))


def main():
    print(machine())
    print("| Processes | Devices in all | One number in each array | Full-size arrays |\n|---|---|---|---|")
    for processes, devices in LAYOUTS:
        found = launch(processes, devices)
        times = f"{found['small'] * 1e3:.1f} ms | {found['full'] * 1e3:.0f} ms"
        print(f"| {processes} | {processes * devices} | {times} |", flush=True)
    print(f"{found['arrays']} trained arrays, {found['parameters']:,} parameters")
    print(f"{arithmetic() / 1e12:.2f} TFLOP an image")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1], *map(int, sys.argv[2:]))
    else:
        main()
