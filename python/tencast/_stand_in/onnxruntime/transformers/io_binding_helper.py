"""The one helper among ONNX Runtime's tools that optimum needs to run a model.

This folder has no `__init__.py`, so the tools of an installed ONNX Runtime take its place.
"""

import importlib
from typing import Any

from tencast._arrays import get_dtype
from tencast._types import parse_tensor_type


class TypeHelper:
    """Each function takes a type such as "tensor(float)"."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return get_dtype(parse_tensor_type(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(importlib.import_module("torch"), parse_tensor_type(ort_type))
