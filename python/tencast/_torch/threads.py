"""PyTorch's OpenMP threads, for Tencast's kernels to run on."""

import ctypes
from functools import cache

import torch

from tencast._native import OpenMpTeam


@cache
def get_team(size: int) -> OpenMpTeam | None:
    """None if PyTorch was built without OpenMP."""
    if not torch.backends.openmp.is_available():
        return None
    library = ctypes.CDLL(torch._C.__file__)  # A lookup also searches what it depends on.
    run_region, get_thread_number = (
        ctypes.cast(function, ctypes.c_void_p).value or 0
        for function in (library.GOMP_parallel, library.omp_get_thread_num)
    )
    return OpenMpTeam(run_region, get_thread_number, size)
