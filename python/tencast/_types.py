"""Element types by NumPy's names, by ONNX's names and by ONNX's numbers."""

from typing import Any

import numpy as np

from tencast.errors import InvalidArgument

# NumPy's names, in the order of `onnx.TensorProto.DataType`, which starts at 1.
_TYPES = """
    float32 uint8 int8 uint16 int16 int32 int64 object bool float16 float64 uint32 uint64 complex64
    complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4
    float4_e2m1fn float8_e8m0fnu uint2 int2 float6_e2m3fn float6_e3m2fn
""".split()  # noqa: SIM905

# The rest are NumPy's names without their underscores.
_ONNX_TYPE_NAMES = {
    "float32": "float",
    "float64": "double",
    "object": "string",
    "float8_e8m0fnu": "float8e8m0",
    "float6_e2m3fn": "float6e2m3",
    "float6_e3m2fn": "float6e3m2",
    "float4_e2m1fn": "float4e2m1",
}


def format_tensor_type(name: str) -> str:
    """ONNX's name for a tensor whose elements NumPy calls `name`."""
    return f"tensor({_ONNX_TYPE_NAMES.get(name, name.replace('_', ''))})"


_BY_TENSOR_TYPE = {format_tensor_type(name): name for name in _TYPES}


def parse_tensor_type(text: str) -> str:
    if text not in _BY_TENSOR_TYPE:
        raise InvalidArgument(f"{text!r} is not the type of a tensor")
    return _BY_TENSOR_TYPE[text]


def get_type_number(name: str) -> int:
    return _TYPES.index(name) + 1


# A dtype takes microseconds to tell its name, and a decoder binds a hundred arrays for each call.
_names_by_type: dict[Any, str] = dict(enumerate(_TYPES, 1))


def get_type_name(element_type: Any) -> str:
    """NumPy's name for one of ONNX's numbers, or for anything that `np.dtype` takes."""
    try:
        if element_type not in _names_by_type:
            dtype = np.dtype(element_type)
            name = "object" if dtype.kind in "SU" else dtype.name
            if element_type is None or name not in _TYPES or not dtype.isnative:
                raise TypeError
            _names_by_type[element_type] = name
        return _names_by_type[element_type]
    except (TypeError, ValueError):
        raise InvalidArgument(f"{element_type!r} is not the type of a tensor's elements") from None
