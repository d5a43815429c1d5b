"""ONNX Runtime's providers, as a choice of device."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from tencast import _native
from tencast._native import Error
from tencast._unheeded import check_spelling, warn_ignored

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]] | None
Requests: TypeAlias = dict[str, Mapping[str, Any]]  # The options of each, the preferred first.

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"

_OTHER_PROVIDERS = """
    ACL ArmNN Azure CANN CoreML Dml Dnnl Js MIGraphX Nnapi NvTensorRTRTX OpenVINO QNN Rknpu
    ROCM SNPE Tensorrt Tvm VitisAI VSINPU WebGpu WebNN Xnnpack
"""

# The other options of the two providers are hints.
_UNHEEDED_OPTIONS = {
    "user_compute_stream": "a call takes the stream of each array through DLPack",
    "gpu_mem_limit": "a session takes the memory that its plan needs",
    "gpu_external_alloc": "a session allocates from the driver",
}


def get_available_providers() -> list[str]:
    """This starts NVIDIA's driver, if there is one."""
    return [CPU_PROVIDER] if _native.find_device_fault("cuda") else [CUDA_PROVIDER, CPU_PROVIDER]


def get_all_providers() -> list[str]:
    """Those that Tencast has on some machine."""
    return [CUDA_PROVIDER, CPU_PROVIDER]


def get_device() -> str:
    return "GPU" if CUDA_PROVIDER in get_available_providers() else "CPU"


def read_requests(providers: Providers, options: ProviderOptions) -> Requests:
    if isinstance(providers, str):  # ONNX Runtime complains, but runs the model.
        providers = [providers] if providers else []
    if not isinstance(providers, Sequence | None):
        raise Error(f"providers must be a list, as in [{CPU_PROVIDER!r}], not {providers!r}")
    if options and len(options) != len(providers or ()):
        raise Error("provider_options must have one dictionary for each of the providers")
    others = (f"{name}ExecutionProvider" for name in _OTHER_PROVIDERS.split())
    known = [CPU_PROVIDER, CUDA_PROVIDER, *others]
    requests: Requests = {}
    for place, given in enumerate(providers or ()):
        name, *own = given if isinstance(given, tuple) and given else (given,)
        check_spelling("provider", name, known)
        parts = [part for part in (*own, options[place] if options else None) if part]
        if name == CUDA_PROVIDER and not all(isinstance(part, Mapping) for part in parts):
            raise Error(f"the options of {name} must be a dictionary")
        chosen = parts if name == CUDA_PROVIDER else []
        requests.setdefault(str(name), {key: part[key] for part in chosen for key in part})
    return requests


def _find_preferred(requests: Requests) -> str | None:
    """The device of the first provider that Tencast has."""
    name = next((name for name in requests if name in (CPU_PROVIDER, CUDA_PROVIDER)), None)
    if name != CUDA_PROVIDER:
        return name and "cpu"
    index = requests[name].get("device_id")
    if index is not None and not re.fullmatch("[0-9]{1,4}", str(index)):
        raise Error(f"device_id must be the number of a GPU, not {index!r}")
    return "cuda" if index is None else f"cuda:{int(index)}"


def choose_device(
    requests: Requests, device: str | None, find_compiled: Callable[[], str]
) -> tuple[str | None, str]:
    """The device to open a session on, and why the preferred provider is not used, if it is not.

    `find_compiled` gives the device of a bundle, and nothing for a model.
    """
    preferred = _find_preferred(requests)
    if device is not None:
        return preferred if device == "cuda" and preferred not in (None, "cpu") else device, ""
    if preferred in (None, "cpu"):
        return None, ""
    if compiled := find_compiled():
        return (None, "the bundle is for the CPU") if compiled == "cpu" else (preferred, "")
    if fault := _native.find_device_fault(str(preferred)):
        return None, f"the model runs on the CPU, since {fault}"
    return preferred, ""


def is_served(requests: Requests, gpu: int | None) -> bool:
    """Whether a session on this GPU, or on the CPU, runs where the requests prefer."""
    served = ["cpu"] if gpu is None else ["cuda", f"cuda:{gpu}"]
    return _find_preferred(requests) in (None, *served)


def warn_of_requests(requests: Requests, gpu: int | None, reason: str = "") -> None:
    """Gives one warning for all that a session on this GPU, or on the CPU, does not heed."""
    ignored = [name for name in requests if name not in (CPU_PROVIDER, CUDA_PROVIDER)]
    if not is_served(requests, gpu):
        ignored.append(CPU_PROVIDER if _find_preferred(requests) == "cpu" else CUDA_PROVIDER)
    if ignored:
        runs = f"the session runs on {'the CPU' if gpu is None else f'cuda:{gpu}'}"
        warn_ignored(f"the request for {', '.join(ignored)}", reason or runs)
    if gpu is not None:
        for key, value in requests.get(CUDA_PROVIDER, {}).items():
            if key in _UNHEEDED_OPTIONS and str(value) not in ("", "0"):
                warn_ignored(f"the option {key!r}", _UNHEEDED_OPTIONS[key])
