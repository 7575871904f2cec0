"""Reads the kernels' times from a trace that `jax.profiler` wrote."""

import json
from collections import Counter


def summarize_profile(directory, call_count):
    """Returns the device's totals for one call, and writes each kernel's share to `kernels.json` in `directory`."""
    from jax.profiler import ProfileData

    nanoseconds, counts, sources = Counter(), Counter(), {}
    for plane in ProfileData.from_file(str(max(directory.rglob("*.xplane.pb")))).planes:
        streams = [line for line in plane.lines if plane.name.startswith("/device:") and line.name.startswith("Stream")]
        for event in (event for line in streams for event in line.events):
            statistics = dict(event.stats)
            key = event.name, statistics.get("hlo_op", "")
            nanoseconds[key] += event.duration_ns
            counts[key] += 1
            sources[key] = statistics.get("name", "")
    kernels = [
        {"kernel": name, "hlo_op": op, "source": sources[name, op], "ms": total / call_count / 1e6}
        | {"count": counts[name, op] / call_count}
        for (name, op), total in nanoseconds.most_common()
    ]
    (directory / "kernels.json").write_text(json.dumps(kernels, indent=1))
    computing = [kernel for kernel in kernels if not kernel["kernel"].startswith("Memcpy")]
    return {
        "kernel_ms": round(sum(kernel["ms"] for kernel in computing), 2),
        "kernel_count": round(sum(kernel["count"] for kernel in computing)),
        "device_to_host_copies": round(sum(kernel["count"] for kernel in kernels if kernel["kernel"] == "MemcpyD2H")),
    }
