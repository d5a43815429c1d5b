"""Makes the `jax.Array`s that hold a call's results."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src import compiler, config, core, xla_bridge
from jax._src.array import ArrayImpl
from jax._src.interpreters import mlir, pxla
from jax.sharding import make_single_device_sharding
from jaxlib import _jax
from jaxlib.mlir import ir

from tencast import _native
from tencast._arrays import Array

_has_xla_threads = True


def _notice_fork() -> None:
    """A child has none of its parent's threads, and XLA would wait for them for ever."""
    global _has_xla_threads
    _has_xla_threads = not xla_bridge._backends


os.register_at_fork(after_in_child=_notice_fork)


def is_packed(dtype: np.dtype[Any]) -> bool:
    """Whether XLA keeps several such elements in a byte."""
    return bool(jax.dtypes.itemsize_bits(dtype) < 8 and dtype.kind != "b")


def _print_type(aval: Any) -> str:
    return str(ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype)))


@functools.cache
def _register_target() -> str:
    """A custom call whose first result lists the addresses of the others. It writes no more."""
    name = "tencast_list_addresses"
    jax.ffi.register_ffi_target(name, _native.list_addresses, platform="cpu")
    return name


@functools.lru_cache(maxsize=1024)
def _compile_reserver(device: Any, avals: tuple[Any, ...], donated: int) -> Any:
    """An XLA program with a result for each of `avals`. Those after the first are its arguments,
    as far as it has any."""
    with mlir.make_ir_context(), ir.Location.unknown():
        types = [_print_type(aval) for aval in avals]
    donors = range(1, 1 + donated)
    arguments = ", ".join(f"%a{i}: {types[i]} {{tf.aliasing_output = {i} : i32}}" for i in donors)
    aliases = ", ".join(
        f"#stablehlo.output_operand_alias<output_tuple_indices = [{i}], "
        f"operand_index = {i - 1}, operand_tuple_indices = []>"
        for i in donors
    )
    operands, results = ", ".join(f"%a{i}" for i in donors), ", ".join(types)
    text = f"""func.func @main({arguments}) -> ({results}) {{
        %r:{len(types)} = stablehlo.custom_call @{_register_target()}({operands})
            {{api_version = 4 : i32, backend_config = {{}}, output_operand_aliases = [{aliases}]}}
            : ({", ".join(types[i] for i in donors)}) -> ({results})
        return {", ".join(f"%r#{i}" for i in range(len(types)))} : {results}
    }}"""
    options = compiler.get_compile_options(1, 1, np.array([[device.id]]), backend=device.client)
    return device.client.compile_and_load(text, _jax.DeviceList((device,)), options)


class Placement(NamedTuple):
    """Where a call's results are."""

    sharding: Any
    device: Any
    is_committed: bool

    @staticmethod
    def choose(arguments: Iterable[Any]) -> "Placement":
        """Results follow the arguments if those are committed to one device."""
        devices = {
            device
            for argument in arguments
            if isinstance(argument, jax.Array) and argument.committed
            for device in argument.devices()
        }
        if is_committed := len(devices) == 1:
            (device,) = devices
        elif config.default_device.value:
            device = pxla.get_default_device()
        else:
            device = jax.local_devices(backend="cpu")[0]
        return Placement(make_single_device_sharding(device), device, is_committed)

    def move_to(self, device: Any) -> "Placement":
        return Placement(make_single_device_sharding(device), device, self.is_committed)

    def adopt(self, aval: Any, array: Any) -> Any:
        """Gives an array that is on the device already the weak type and the place of a result."""
        return ArrayImpl(aval, self.sharding, [array], self.is_committed, _skip_checks=True)

    def put(self, aval: Any, array: Array) -> Any:
        """JAX shares memory that is aligned to 64 bytes, unless it must pack the elements."""
        return _jax.batched_device_put(
            aval, self.sharding, [array], [self.device], self.is_committed, enable_x64=True
        )

    def can_reserve(self, aval: Any) -> bool:
        """Whether XLA can make such an array, laid out as compiled code expects."""
        is_usable = _has_xla_threads and self.device.platform == "cpu"
        return is_usable and aval.size > 0 and not is_packed(aval.dtype)

    def make_reserver(self, avals: Sequence[Any], donated: int, calls: int) -> _native.Reserver:
        """It makes an array for each of `avals`, and those of several `calls` in one step.

        The first take the memory of donated arrays. Only XLA knows whether a view or a queued
        computation still needs that.
        """
        table = core.ShapedArray((len(avals) * calls,), np.dtype(np.uintp))
        program = _compile_reserver(self.device, (table, *list(avals) * calls), donated)
        handlers = [
            pxla.global_aval_to_result_handler(aval, self.sharding, self.is_committed)
            for aval in (table, *avals)
        ]
        return _native.Reserver(program.execute_sharded, handlers[0], handlers[1:])

    def make_reinterpreter(self, aval: Any) -> Callable[[list[Any]], Any]:
        """Gives a function from a list of one array, which holds the bits, to an `aval`."""
        if aval.dtype == jax.float0:
            return lambda _: np.zeros(aval.shape, aval.dtype)
        return pxla.global_aval_to_result_handler(aval, self.sharding, self.is_committed)
