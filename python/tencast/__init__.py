"""Tencast compiles ONNX models and JAX functions to native code."""

from tencast._export import export
from tencast._jit import jit
from tencast._native import DeviceArray, Error
from tencast._native import version as _version
from tencast._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from tencast._providers import get_available_providers, get_device
from tencast._session import (
    InferenceSession,
    ModelMetadata,
    NodeArg,
    Quantization,
)

__version__: str = _version

__all__ = [
    "DeviceArray",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "Quantization",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "export",
    "get_available_providers",
    "get_device",
    "jit",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
