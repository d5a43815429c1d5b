"""`tencast.jit`."""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, overload

from tencast._keywords import check_keywords, takes_options, to_native
from tencast._native import Error
from tencast._tracing import Function, Names, Numbers, import_jax

if TYPE_CHECKING:
    from tencast._jitted import Jitted


def _name_device(device: Any, backend: str | None) -> Any:
    """`jax.jit` takes one of JAX's devices, or the name of its platform."""
    if backend is not None and device is not None:
        raise Error("give either a device or a backend")
    platform = backend or getattr(device, "platform", None)
    if platform in ("gpu", "cuda"):
        return "cuda" if backend else f"cuda:{device.local_hardware_id}"
    return platform or device


@overload
def jit(
    fun: Function,
    /,
    *,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    donate_argnums: Numbers = None,
    donate_argnames: Names = None,
    threads: int = 0,
    cache: bool = False,
    flush_denormals: bool = True,
    **options: Any,
) -> "Jitted": ...


@overload
def jit(
    *,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    donate_argnums: Numbers = None,
    donate_argnames: Names = None,
    threads: int = 0,
    cache: bool = False,
    flush_denormals: bool = True,
    **options: Any,
) -> Callable[[Function], "Jitted"]: ...


@takes_options("jit")
def jit(
    fun: Function | None = None,
    /,
    *,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    donate_argnums: Numbers = None,
    donate_argnames: Names = None,
    keep_unused: bool = False,
    inline: Any = False,
    in_shardings: None = None,
    out_shardings: None = None,
    backend: str | None = None,
    compiler_options: Mapping[str, Any] | None = None,
    threads: int = 0,
    cache: bool = False,
    flush_denormals: bool = True,
    **options: Any,
) -> Function:
    """Like `jax.jit`, but Tencast compiles the function and runs it.

    Args:
        threads: how many a call uses; 0 is every CPU.
        cache: whether to keep the code, and all that the function closes over, in the disk cache.
        flush_denormals: whether a call on the CPU treats denormals as zero, as XLA does.
    """
    check_keywords("jit", jit, options)
    if not isinstance(threads, int) or threads < 0:
        raise Error(f"the number of threads is {threads!r}; give 1 or more, or 0 for all")
    switches = {"cache": cache, "flush_denormals": flush_denormals}
    for keyword, value in switches.items():
        if not isinstance(value, bool):
            raise Error(f"{keyword} is {value!r}; give True or False")
    if in_shardings is not None or out_shardings is not None:
        raise Error("a function runs on one device; leave out in_shardings and out_shardings")
    if compiler_options:
        warnings.warn("compiler_options are XLA's, and Tencast ignores them", stacklevel=2)
    device = _name_device(options.get("device"), backend)
    native = to_native({**options, **switches, "device": device, "threads": threads})
    import_jax()
    from tencast._jitted import Jitted

    given = {
        "static_argnums": static_argnums,
        "static_argnames": static_argnames,
        "donate_argnums": donate_argnums,
        "donate_argnames": donate_argnames,
        "keep_unused": keep_unused,
        "inline": inline,
    }
    roles = {k: tuple(v) if isinstance(v, Iterator) else v for k, v in given.items()}
    wrap = functools.partial(Jitted, roles=roles, options=native)
    return wrap if fun is None else wrap(fun)
