"""Makes the `jax.Array`s that hold a call's results."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src import compiler, config, xla_bridge
from jax._src.array import ArrayImpl
from jax._src.interpreters import mlir, pxla
from jax.sharding import make_single_device_sharding
from jaxlib import _jax
from jaxlib.mlir import ir

from tencast._arrays import Array

_has_xla_threads = True


def _notice_fork() -> None:
    """A child has none of its parent's threads, and XLA would wait for them for ever."""
    global _has_xla_threads
    _has_xla_threads = not xla_bridge._backends


os.register_at_fork(after_in_child=_notice_fork)


def _print_type(aval: Any) -> str:
    return str(ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype)))


def _print_filler(aval: Any) -> str:
    """XLA copies this constant as it is. For one whose elements are all alike, it compiles code."""
    values = np.arange(aval.size).reshape(aval.shape) % 2
    return f"stablehlo.constant {mlir.ir_attribute(np.asarray(values, aval.dtype))}"


@functools.lru_cache(maxsize=1024)
def _compile_reserver(device: Any, avals: tuple[Any, ...], donated: int) -> Any:
    """An XLA program with a result for each of `avals`. The first `donated` are its arguments."""
    with mlir.make_ir_context(), ir.Location.unknown():
        types = [_print_type(aval) for aval in avals]
        body = [f"%v{i} = {_print_filler(avals[i])}" for i in range(donated, len(avals))]
    arguments = [f"%v{i}: {types[i]} {{tf.aliasing_output = {i} : i32}}" for i in range(donated)]
    values, results = ", ".join(f"%v{i}" for i in range(len(avals))), ", ".join(types)
    head = f"func.func @main({', '.join(arguments)}) -> ({results}) {{"
    text = "\n".join([head, *body, f"return {values} : {results} }}"])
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

    def get_layout(self, aval: Any) -> Any:
        return self.device.client.get_default_layout(aval.dtype, aval.shape, self.device)

    def can_reserve(self, aval: Any) -> bool:
        """Whether XLA can make such an array, laid out as compiled code expects."""
        is_packed = jax.dtypes.itemsize_bits(aval.dtype) < 8 and aval.dtype != bool
        is_usable = _has_xla_threads and self.device.platform == "cpu"
        return is_usable and aval.size > 0 and not is_packed

    def make_reserver(self, avals: Sequence[Any], donated: int) -> Callable[[list[Any]], list[Any]]:
        """Gives a function from donated arrays to new arrays that no one else has seen.

        The caller may write them, and the first hold the donated values. XLA makes them all in one
        step, and only XLA knows whether a view or a queued computation still needs a donated array.
        """
        execute = _compile_reserver(self.device, tuple(avals), donated).execute_sharded
        handlers = [
            pxla.global_aval_to_result_handler(aval, self.sharding, self.is_committed)
            for aval in avals
        ]

        def reserve(donors: list[Any]) -> list[Any]:
            arrays: list[Any] = execute(donors).consume_with_handlers(handlers)
            _jax.batched_block_until_ready(arrays)
            return arrays

        return reserve

    def make_reinterpreter(self, aval: Any) -> Callable[[list[Any]], Any]:
        """Gives a function from a list of one array, which holds the bits, to an `aval`."""
        if aval.dtype == jax.float0:
            return lambda _: np.zeros(aval.shape, aval.dtype)
        return pxla.global_aval_to_result_handler(aval, self.sharding, self.is_committed)
