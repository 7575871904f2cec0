"""Writing a model as a file that runs without jaxdet."""

from jaxdet.lazy import lazy_names

FORMATS = ("stablehlo", "saved_model", "onnx")
"""Each is a module here, with `write(served, path)` and `read(path)`."""

__all__, __getattr__ = lazy_names(__name__, export="exporter")
