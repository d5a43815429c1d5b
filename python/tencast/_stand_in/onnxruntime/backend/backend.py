"""`tencast.backend`, with the name that ONNX Runtime gives its class."""

from tencast.backend import TencastBackend as OnnxRuntimeBackend
from tencast.backend import is_compatible, prepare, run, supports_device

__all__ = ["OnnxRuntimeBackend", "is_compatible", "prepare", "run", "supports_device"]
