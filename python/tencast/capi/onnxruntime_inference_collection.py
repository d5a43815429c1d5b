"""The classes that ONNX Runtime defines in Python."""

from tencast._binding import IOBinding
from tencast._session import InferenceSession

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "Session"]
