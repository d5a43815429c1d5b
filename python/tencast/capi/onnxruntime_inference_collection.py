"""The classes that ONNX Runtime defines in Python."""

from tencast._binding import IOBinding
from tencast._session import InferenceSession
from tencast._values import OrtDevice, OrtValue, copy_tensors

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session", "copy_tensors"]
