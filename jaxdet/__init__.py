"""Object detection for JAX.

Names load on first use, so that `import jaxdet.ops` brings in nothing but JAX.
"""

from jaxdet.lazy import lazy_names

__version__ = "0.1.0"

__all__, __getattr__ = lazy_names(
    __name__,
    build="detectors",
    evaluate="evaluation",
    evaluation="evaluation",
    inference="inference",
    export="exporting",
    init_variables="weights.initial",
    load="inference",
    track="tracking",
    tracking="tracking",
    train="training",
    tune_process="cli.process",
    Batch="structures",
    Detections="structures",
    Objects="structures",
    Proposals="structures",
    UserError="errors",
    **{package: package for package in ("config", "data", "detectors", "losses", "matching", "metrics", "nn", "ops")},
)
