"""Depthwise and grouped convolutions beside channels-last PyTorch and XLA's own, on two maps in float32.

python benchmarks/convolutions.py
"""

import sys
from contextlib import ExitStack

import numpy as np
from timing import Worker, compare, machine, peer_python, serve

# The map's side, its channels, the kernel's side, the stride and the groups.
CASES = [(160, 16, 3, 1, 16), (80, 72, 5, 2, 72), (19, 672, 5, 1, 672), (56, 128, 3, 1, 32), (38, 256, 3, 1, 4)]


def arrays(size, channels, side, stride, groups):
    shapes = (2, size, size, channels), (side, side, channels // groups, channels)
    output = (2, -(-size // stride), -(-size // stride), channels)
    return [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in (*shapes, output)]


def with_jax(layer, gradients):
    from jaxdet.heap import keep_freed_memory

    keep_freed_memory()
    import jax

    from jaxdet.nn.convolution import native
    from jaxdet.nn.grouped import convolve_groups
    from jaxdet.nn.windows import Window

    form, window = native if sys.argv[1] == "xla" else convolve_groups, Window.of(*layer[2:4])

    @jax.jit
    def run(x, kernel, dy):
        if not gradients:
            return form(x, kernel, window)
        y, pull = jax.vjp(lambda *inputs: form(*inputs, window), x, kernel)
        return y, pull(dy)

    inputs = jax.device_put(arrays(*layer))
    return lambda: jax.block_until_ready(run(*inputs))


def with_torch(layer, gradients):
    import torch

    (x, kernel, dy), (_, _, side, stride, groups) = map(torch.from_numpy, arrays(*layer)), layer
    x, dy = x.permute(0, 3, 1, 2).requires_grad_(gradients), dy.permute(0, 3, 1, 2)
    kernel = kernel.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last).requires_grad_(gradients)

    def run():
        y = torch.nn.functional.conv2d(x, kernel, None, stride, side // 2, 1, groups)
        return torch.autograd.grad(y, (x, kernel), dy) if gradients else y

    return run


def main():
    print(machine(), "\n\n| Map | Kernel | Stride | Groups | Pass | jaxdet, ms | PyTorch, ms | XLA's own, ms |")
    print("|---" * 8 + "|")
    with ExitStack() as stack:
        pythons = {"jaxdet": sys.executable, "torch": peer_python(), "xla": sys.executable}
        workers = {name: stack.enter_context(Worker(__file__, name, python=python)) for name, python in pythons.items()}
        for size, channels, side, stride, groups in CASES:
            for gradients in (False, True):
                case = {"layer": (size, channels, side, stride, groups), "gradients": gradients}
                times = [f"{row['median'] * 1e3:.2f}" for row in compare(workers, case, repeats=3).values()]
                layer = f"{size}x{size}x{channels} | {side}x{side} | {stride} | {groups}"
                print(f"| {layer} | {'With both gradients' if gradients else 'Forward'} | {' | '.join(times)} |")


if __name__ == "__main__":
    serve(with_torch if sys.argv[1] == "torch" else with_jax) if sys.argv[1:] else main()
