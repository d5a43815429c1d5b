"""Tencast compiles ONNX models and JAX functions to native code."""

from tencast import errors
from tencast._binding import IOBinding
from tencast._environment import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtExecutionProviderDevicePolicy,
    OrtMemoryInfo,
    OrtMemType,
    create_and_register_allocator,
    create_and_register_allocator_v2,
    get_build_info,
    get_ep_devices,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    print_debug_info,
    register_execution_provider_library,
    set_global_thread_pool_sizes,
    unregister_execution_provider_library,
)
from tencast._export import export
from tencast._filter_jit import filter_jit
from tencast._jit import jit
from tencast._native import DeviceArray, Error
from tencast._native import version as _version
from tencast._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from tencast._ports import ModelMetadata, NodeArg, Quantization
from tencast._providers import get_all_providers, get_available_providers, get_device
from tencast._replace import replace_onnxruntime
from tencast._session import InferenceSession
from tencast._values import OrtDevice, OrtValue, copy_tensors

__version__: str = _version

__all__ = [
    "DeviceArray",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "Quantization",
    "RunOptions",
    "SessionOptions",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "errors",
    "export",
    "filter_jit",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "jit",
    "preload_dlls",
    "print_debug_info",
    "register_execution_provider_library",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "unregister_execution_provider_library",
]

# It takes all the names above.
from tencast import capi as capi
