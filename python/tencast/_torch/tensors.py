"""Shares tensors with sessions, through DLPack."""

from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import to_dlpack

from tencast._arrays import Array, get_dtype

# NumPy's DLPack does not know these, so they cross as integers of their size.
_CARRIERS = {
    torch.bool: torch.uint8,
    torch.bfloat16: torch.int16,
    torch.float8_e4m3fn: torch.uint8,
    torch.float8_e4m3fnuz: torch.uint8,
    torch.float8_e5m2: torch.uint8,
    torch.float8_e5m2fnuz: torch.uint8,
}
TYPES = {
    *(torch.float16, torch.float32, torch.float64, torch.int8, torch.int16, torch.int32),
    *(torch.int64, torch.uint8, torch.uint16, torch.uint32, torch.uint64, *_CARRIERS),
}
_DLPACK_CPU, _DLPACK_CUDA = 1, 2


def _get_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    return get_dtype(str(dtype).removeprefix("torch."))


_DTYPES = {dtype: _get_dtype(dtype) for dtype in TYPES}


class _Lent:
    """A tensor whose stream is idle. It skips the checks and the event of PyTorch's own methods."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, **_: Any) -> Any:
        return to_dlpack(self._tensor)

    def __dlpack_device__(self) -> tuple[int, int]:
        tensor = self._tensor
        return (_DLPACK_CUDA, tensor.get_device()) if tensor.is_cuda else (_DLPACK_CPU, 0)


def to_array(tensor: torch.Tensor) -> Array:
    """Of a tensor on the CPU. `Tensor.numpy` would keep the user from ever resizing it."""
    if carrier := _CARRIERS.get(tensor.dtype):
        return np.from_dlpack(_Lent(tensor.detach().view(carrier))).view(_DTYPES[tensor.dtype])
    return np.from_dlpack(_Lent(tensor))


def to_feed(tensor: torch.Tensor) -> Any:
    """On a GPU, the caller first waits for the current stream."""
    return _Lent(tensor) if tensor.is_cuda else to_array(tensor)


def to_tensor(output: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    if not isinstance(output, np.ndarray):
        return torch.from_dlpack(output.__dlpack__())
    if carrier := _CARRIERS.get(dtype):
        tensor = torch.from_numpy(output.view(_DTYPES[carrier])).view(dtype)
    else:
        tensor = torch.from_numpy(output)
    # A session on a GPU gives its results on the host if that is where all its inputs were.
    return tensor if device.type == "cpu" else tensor.to(device)
