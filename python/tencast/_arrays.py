"""Turns what users feed into NumPy arrays."""

import importlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tencast._native import Error, find_gpu_index
from tencast.errors import InvalidArgument

Array: TypeAlias = NDArray[Any]

_NOT_FEEDS = "the inputs must be a dictionary from names to arrays"


def get_dtype(name: str) -> np.dtype[Any]:
    try:
        if name not in ("bool", "object") and not hasattr(np, name):
            importlib.import_module("ml_dtypes")  # Teaches NumPy the name.
        return np.dtype(name)
    except (ImportError, TypeError):
        raise Error(f"{name} arrays need a package: pip install -U ml_dtypes") from None


def to_dict(feeds: object) -> dict[Any, Any]:
    if type(feeds) is dict:
        return feeds
    if not isinstance(feeds, Mapping):
        raise InvalidArgument(_NOT_FEEDS)
    return dict(feeds)


def to_arrays(
    feeds: object, types: Mapping[str, str], keeps_on_gpu: bool = False
) -> dict[str, Any]:
    """Python's own lists and numbers take the input's type in `types`; all else keeps its own."""
    feeds = to_dict(feeds)
    if not all(isinstance(name, str) for name in feeds):
        raise InvalidArgument(_NOT_FEEDS)
    return {
        name: value
        if keeps_on_gpu and find_gpu_index(value) is not None
        else _to_array(name, value, types.get(name))
        for name, value in feeds.items()
    }


def to_text(strings: Array) -> Array:
    """The UTF-8 of each string, along a further axis."""
    if strings.dtype.kind != "S":
        encoded = [str(string).encode(errors="surrogateescape") for string in strings.flat]
        strings = np.array(encoded, "S").reshape(strings.shape)
    return np.ascontiguousarray(strings[..., None]).view("S1")


def _to_array(name: str, value: object, expected: str | None) -> Array:
    if not hasattr(value, "__array__") and (index := find_gpu_index(value)) is not None:
        raise InvalidArgument(
            f"input '{name}' is on cuda:{index}, but the session runs on the CPU; copy it to the "
            "host, or open the session with device='cuda'"
        )
    try:
        array = np.asarray(value)
        if expected is None or type(value) not in (list, tuple, bool, int, float, complex):
            return array
        if array.dtype.kind == "c" and "complex" not in expected:
            raise ValueError("it holds complex numbers")
        if array.dtype.kind not in "biufc":
            raise ValueError("it holds something other than numbers")
        converted = np.array(value, dtype=get_dtype(expected))
        if (
            "float" not in expected
            and "complex" not in expected
            and not np.array_equal(converted, array)
        ):
            raise ValueError("its values would change")
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgument(
            f"input '{name}' cannot be made an array of {expected}: {error}"
        ) from None
    return converted
