"""`OrtValue` and `OrtDevice`, as ONNX Runtime has them."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tencast import _native
from tencast._arrays import Array, get_dtype
from tencast._environment import OrtMemoryInfo
from tencast._native import DeviceArray, Error
from tencast._types import format_tensor_type, get_type_name, get_type_number
from tencast.errors import InvalidArgument

_NVIDIA = 0x10DE  # Its number as a PCI vendor.
_DLPACK_CPU = 1


def find_gpu(device_type: str, device_id: int | None) -> int | None:
    """The index of the GPU that ONNX Runtime's two arguments name, or None for the CPU."""
    if device_type == "cpu":
        return None
    if device_type not in ("cuda", "gpu"):
        raise InvalidArgument(f"the device {device_type!r} is not supported; use 'cpu' or 'cuda'")
    if not isinstance(device_id, int | np.integer) or not 0 <= device_id < 10_000:
        raise InvalidArgument(f"device_id must be the number of a GPU, not {device_id!r}")
    return int(device_id)


def _to_shape(shape: Sequence[int]) -> list[int]:
    try:
        extents = [operator.index(extent) for extent in shape]
        if all(0 <= extent < 2**63 for extent in extents):
            return extents
    except TypeError:
        pass
    raise InvalidArgument(f"a shape is a list of whole numbers, not {shape!r}")


@dataclass(frozen=True)
class OrtDevice:
    """The CPU, or a GPU."""

    _gpu: int | None = None

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        return OrtDevice(find_gpu(ort_device_name, device_id))

    def device_id(self) -> int:
        return self._gpu or 0

    def device_type(self) -> int:
        """0 for the CPU, and 1 for a GPU."""
        return int(self._gpu is not None)

    def device_vendor_id(self) -> int:
        return 0 if self._gpu is None else _NVIDIA

    def device_mem_type(self) -> int:
        return 0


class OrtValue:
    """A dense tensor on the CPU or on a GPU. The class methods make one.

    An output may also be a sequence, a list of dictionaries, or an optional that is empty.
    """

    __slots__ = ("__weakref__", "_content", "_gpu", "_is_writable")

    def __init__(self, content: Any, is_writable: bool = True) -> None:
        """`content` is as `run` gives it, but dense."""
        self._content = content
        self._gpu = content.__dlpack_device__()[1] if type(content) is DeviceArray else None
        self._is_writable = content.flags.writeable if type(content) is np.ndarray else is_writable

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """On the CPU it shares the array's memory, if that is C-contiguous."""
        if not isinstance(numpy_obj, np.ndarray):
            raise InvalidArgument(f"a NumPy array is expected, not {type(numpy_obj).__name__}")
        dense = np.asarray(numpy_obj, numpy_obj.dtype.newbyteorder("="), order="C")
        return cls(dense.view())._move(find_gpu(device_type, device_id))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: Array, /, onnx_element_type: int
    ) -> "OrtValue":
        """Reads the array's bits as that type, such as bfloat16 from an array of uint16."""
        dtype = get_dtype(get_type_name(onnx_element_type))
        array = cls.ortvalue_from_numpy(data)._content
        if array.itemsize != dtype.itemsize or array.dtype.hasobject or dtype.hasobject:
            raise InvalidArgument(f"an array of {array.dtype} cannot hold the bits of {dtype}")
        return cls(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> "OrtValue":
        """Uninitialised. The type is NumPy's, or a number of `onnx.TensorProto.DataType`."""
        if memory_info is not None:
            device_type, device_id = memory_info.name.lower(), memory_info.device_id
        name, gpu = get_type_name(element_type), find_gpu(device_type, device_id)
        if gpu is None:
            return cls(np.empty(_to_shape(shape), get_dtype(name)))
        return cls(_native.allocate_on_gpu(name, _to_shape(shape), gpu))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """Shares the memory of any library's contiguous array, or of a capsule."""
        capsule = data
        if hasattr(data, "__dlpack__"):
            try:
                capsule = data.__dlpack__(max_version=(1, 1))
            except TypeError:  # Its library predates DLPack's versions.
                capsule = data.__dlpack__()
        try:
            content, is_read_only = _native.take_capsule(capsule)
        except Error as error:
            raise InvalidArgument(f"DLPack cannot pass the array: {error}") from None
        if is_read_only and isinstance(content, np.ndarray):
            content.flags.writeable = False
        return cls(content, not is_read_only)

    @classmethod
    def _from_address(
        cls, gpu: int | None, element_type: Any, shape: Sequence[int], address: int
    ) -> "OrtValue":
        extents = _to_shape(shape)
        if not isinstance(address, int | np.integer) or not 0 <= address < 2**64:
            raise InvalidArgument(f"buffer_ptr must be an address, not {address!r}")
        if address == 0 and 0 not in extents:
            raise InvalidArgument(f"buffer_ptr is null, but the shape {extents} is not empty")
        return cls(_native.view_memory(get_type_name(element_type), extents, int(address), gpu))

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray | DeviceArray)

    def is_tensor_sequence(self) -> bool:
        content = self._content
        return isinstance(content, list) and not any(isinstance(item, dict) for item in content)

    def is_sparse_tensor(self) -> bool:
        return False

    def device_name(self) -> str:
        return "cpu" if self._gpu is None else "cuda"

    def shape(self) -> list[int]:
        return list(self._get_tensor().shape)

    def data_type(self) -> str:
        """As in "tensor(float)"."""
        if isinstance(self._content, list) and self._content:
            first = self._content[0]
            if not isinstance(first, dict):
                return f"seq({OrtValue(first).data_type()})"
            keys = "string" if isinstance(next(iter(first)), str) else "int64"
            return f"seq(map({keys},tensor(float)))"
        return format_tensor_type(get_type_name(self._get_tensor().dtype))

    def element_type(self) -> int:
        """A number of `onnx.TensorProto.DataType`."""
        return get_type_number(get_type_name(self._get_tensor().dtype))

    def tensor_size_in_bytes(self) -> int:
        tensor = self._get_tensor()
        return math.prod(tensor.shape) * tensor.dtype.itemsize

    def data_ptr(self) -> int:
        """From now on, calls wait for the GPU before they touch the value: others may write it."""
        if self._gpu is not None:
            _native.mark_lent(self._content)
        return _native.get_address(self._get_tensor())

    def numpy(self) -> Array:
        """A view of a value on the CPU, and a copy of one on a GPU."""
        tensor = self._get_tensor()
        return tensor.view() if isinstance(tensor, np.ndarray) else tensor.numpy()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        """Copies in as many elements of the same type, from any device. The address stays."""
        source = data if isinstance(data, OrtValue) else self.ortvalue_from_numpy(data)
        new, old = source._get_tensor(), self._get_tensor()
        size = self.tensor_size_in_bytes()
        if new.dtype != old.dtype or source.tensor_size_in_bytes() != size:
            raise InvalidArgument(f"{source._describe()} cannot replace {self._describe()}")
        if not self._is_writable:
            raise InvalidArgument("the value's memory is read-only")
        if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
            np.copyto(old, new.reshape(old.shape))
        elif None not in (self._gpu, source._gpu) and (
            self._gpu != source._gpu
            or abs(_native.get_address(old) - _native.get_address(new)) < size
        ):
            self.update_inplace(source.numpy())
        elif size > 0:
            _native.copy_bytes(new, old, size)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        tensor = self._get_tensor()
        if isinstance(tensor, DeviceArray):
            return tensor.__array__(dtype, copy)
        return np.array(tensor, dtype) if copy else np.asarray(tensor.view(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._get_tensor().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CPU, 0) if self._gpu is None else self._content.__dlpack_device__()

    def __repr__(self) -> str:
        return f"OrtValue({self._describe()} on {self.device_name()})"

    def _get_tensor(self) -> Array | DeviceArray:
        if not isinstance(self._content, np.ndarray | DeviceArray):
            raise InvalidArgument(f"the value is not a tensor, but {self._describe()}")
        return self._content

    def _describe(self) -> str:
        if self.is_tensor():
            return f"{self._content.dtype} {self.shape()}"
        return "empty" if self._content is None else "a sequence"

    def _move(self, gpu: int | None) -> "OrtValue":
        """Itself if it is there, or can only be on the CPU, and otherwise a copy."""
        if gpu == self._gpu or not self.is_tensor() or self._content.dtype.kind in "OSU":
            return self
        if gpu is None:
            return OrtValue(self.numpy())
        moved = self.ortvalue_from_shape_and_type(self.shape(), self._content.dtype, "cuda", gpu)
        moved.update_inplace(self)
        return moved


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    """Copies each value into its counterpart, and returns when that is done."""
    if len(src) != len(dst):
        raise InvalidArgument(f"{len(src)} values cannot be copied into {len(dst)}")
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
