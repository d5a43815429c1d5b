"""ONNX Runtime's functions and types that concern the whole process, and no one session."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass

from tencast import _native
from tencast._providers import get_available_providers
from tencast._unheeded import warn_ignored

# The release whose interface Tencast has. The folder `_stand_in` holds it too, as metadata.
ONNXRUNTIME_VERSION = "1.32.0"


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtExecutionProviderDevicePolicy(enum.IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


@dataclass(frozen=True)
class OrtMemoryInfo:
    """Names a device's memory: `name` is "Cpu" or "Cuda"."""

    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


class OrtArenaCfg:
    """A hint: a session plans its memory when it compiles."""

    def __init__(self, *settings: int | Mapping[str, int]) -> None:
        self.settings = settings


def create_and_register_allocator(memory: OrtMemoryInfo, arena: OrtArenaCfg | None, /) -> None:
    """A hint: sessions always share the memory of their outputs."""


def create_and_register_allocator_v2(
    provider: str, memory: OrtMemoryInfo, options: Mapping[str, str], arena: OrtArenaCfg | None, /
) -> None:
    """A hint, as the one above."""


def set_global_thread_pool_sizes(intra_op_num_threads: int, inter_op_num_threads: int) -> None:
    warn_ignored("set_global_thread_pool_sizes", "sessions with the same `threads` share workers")


def register_execution_provider_library(name: str, path: str, /) -> None:
    warn_ignored(f"the library {path!r}", "Tencast loads no providers")


def unregister_execution_provider_library(name: str, /) -> None:
    """None is ever registered."""


def get_ep_devices() -> list[object]:
    """Empty: `providers` chooses a session's device."""
    return []


def has_collective_ops() -> bool:
    return False


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Tencast needs only NVIDIA's driver."""


def get_version_string() -> str:
    """ONNX Runtime's version, which programs compare with. Tencast's is `tencast.__version__`."""
    return ONNXRUNTIME_VERSION


def get_build_info() -> str:
    return f"Tencast {_native.version}, with the interface of ONNX Runtime {ONNXRUNTIME_VERSION}"


def print_debug_info() -> None:
    print(get_build_info())
    print("providers:", ", ".join(get_available_providers()))
