"""ONNX. The traced program is rewritten into few primitives, streamlined, and then spelled as ONNX's operators."""

from jaxdet.extras import import_extra

for _needed in ("onnx", "onnxruntime"):
    import_extra(_needed, extra="onnx", purpose="exporting to ONNX")

from jaxdet.exporting.onnx.files import read, write  # noqa: E402

__all__ = ["read", "write"]
