"""Models with random weights that find many objects, and a way to run what is exported from them."""

import importlib

import numpy as np

from jaxdet import detectors
from jaxdet.config import load_config
from jaxdet.data.proposals import SELECTIVE_SEARCH, ProposalRule
from jaxdet.data.resize import ResizeRule
from jaxdet.inference import Model, Predictor

NAMES, SLOTS = ("grün", "red"), (1, -1, 0)  # the middle output is no class, as in a head with COCO's 91


def random_variables(module):
    """Weights that keep activations near 1. Those that training starts from would give every anchor the same score."""
    random = np.random.default_rng(0)

    def drawn(path, shape):
        if path.endswith(("/scale", "/var")):
            return random.uniform(0.5, 1, shape)
        return random.normal(size=shape) * (0.1 if len(shape) < 2 else np.prod(shape[:-1]) ** -0.5)

    shapes = detectors.variable_shapes(module)
    return detectors.nest({path: drawn(path, like.shape).astype(np.float32) for path, like in shapes.items()})


def random_detector(config):
    """A detector for a config, or for a family's reduced one."""
    if isinstance(config, str):
        config = load_config(config, {"image_size": 64}, shapes=True)
    module = detectors.build(config, num_classes=len(SLOTS))
    proposals = ProposalRule(SELECTIVE_SEARCH, 48, "fast") if config.proposals.source else None
    rule = ResizeRule.from_config(config)
    return Predictor(Model(module, random_variables(module), rule, NAMES, SLOTS, proposals=proposals))


def run(path, format, **inputs):
    return importlib.import_module(f"jaxdet.exporting.{format}").read(path)(inputs)


def loops(path):
    """The number of loops in an ONNX file's outermost graph."""
    import onnx

    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    return sum(node.op_type in ("Loop", "Scan") for node in model.graph.node)
