"""Another name for ONNX Runtime's native module."""

from .onnxruntime_pybind11_state import *  # noqa: F403
