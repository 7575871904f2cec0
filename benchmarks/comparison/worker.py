"""The process of one side: jaxdet, or the peer in one of its settings."""

import sys
import time

from timing import answer, seconds_each

from comparison import jaxdet_side, torch_side
from comparison.cases import JAXDET, Case, family_of

LIBRARIES = ("jax", "torch", "torchvision", "transformers", "cv2")


class Side:
    """Each method answers one kind of request."""

    def __init__(self, name):
        self.name, self.jobs, self.job = name, {}, None

    def build(self, **fields):
        case = Case(**fields)
        self.jobs = jaxdet_side.jobs(case) if self.name == JAXDET else family_of(case.family).peer(case, self.name)
        versions = [f"{name} {sys.modules[name].__version__}" for name in LIBRARIES if name in sys.modules]
        if self.name == JAXDET and case.device != "cpu":
            versions.append(sys.modules["jax"].devices()[0].device_kind)
        return {"versions": versions}

    def first(self, task):
        """Makes a task's first call. Later requests are about that task."""
        self.job, start = self.jobs[task], time.perf_counter()
        outputs = self.job.call()
        self.job.wait()
        return {"first": time.perf_counter() - start, "result": self.job.describe(outputs)}

    def time(self, calls):
        return {"seconds": seconds_each(self.job.call, calls, self.job.wait)}

    def save_profile(self, directory, calls):
        """Writes jaxdet's trace of some calls, for XProf or Perfetto."""
        import jax

        with jax.profiler.trace(directory):
            seconds_each(self.job.call, calls, self.job.wait)
        return {}

    def release_memory(self):
        """Returns PyTorch's cached device memory, for the processes that share the GPU."""
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()
        return {}

    def flops(self):
        return {"flops": self.job.flops()}

    def rate(self, device, precision):
        """FLOP/s in the quickest of some large matrix products."""
        side = 2048 if device == "cpu" else 16384
        product = (jaxdet_side if self.name == JAXDET else torch_side).product(side, device, precision)
        return {"rate": 2 * side**3 / min(seconds_each(product) for _ in range(10))}


if __name__ == "__main__":
    this = Side(sys.argv[1])
    answer(lambda do="time", **request: getattr(this, do)(**request))
