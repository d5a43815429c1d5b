"""A prepared model, with the name that ONNX Runtime gives its class."""

from tencast.backend import TencastRep as OnnxRuntimeBackendRep

__all__ = ["OnnxRuntimeBackendRep"]
