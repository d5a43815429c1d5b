"""Which of ONNX Runtime's packages Tencast stands in for."""

from tencast._environment import ONNXRUNTIME_VERSION

package_name = "onnxruntime"
__version__ = ONNXRUNTIME_VERSION
