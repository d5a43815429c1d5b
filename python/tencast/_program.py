"""A traced JAX function as a session, and how `jax.Array`s go in and out of it without a copy."""

import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src import config, core, dispatch
from jax._src.array import ArrayImpl
from jax._src.interpreters import pxla
from jaxlib._jax import batched_device_put, collect_garbage

from tencast import _native
from tencast._arrays import Array, get_dtype
from tencast._tracing import lower, pair_donations, split_constants


class Placement(NamedTuple):
    """Where a call's results are."""

    sharding: Any
    devices: list[Any]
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
        return Placement(jax.sharding.SingleDeviceSharding(device), [device], is_committed)

    def put(self, aval: Any, array: Array) -> Any:
        """JAX shares memory that is aligned to 64 bytes, unless it must pack the elements."""
        return batched_device_put(
            aval, self.sharding, [array], self.devices, self.is_committed, enable_x64=True
        )

    def reinterpret(self, aval: Any, bits: Any) -> Any:
        """Gives a result one of JAX's own types: that of a key, or of an integer's gradient."""
        if aval.dtype == jax.float0:
            return np.zeros(aval.shape, aval.dtype)
        return pxla.global_aval_to_result_handler(aval, self.sharding, self.is_committed)([bits])


def _find_donated(module: Any) -> list[int]:
    """The places of the inputs that `jax.jit` would take: those for which it has a result."""
    (main,) = (op for op in module.body if op.attributes["sym_name"].value == "main")
    marks = main.attributes.get("arg_attrs", [])
    return [
        place
        for place, mark in enumerate(marks)
        if "tf.aliasing_output" in mark or "jax.buffer_donor" in mark
    ]


def _unwrap(leaf: Any) -> Any:
    """For a result of an earlier call, the output whose memory it shows."""
    link = getattr(leaf, "_tencast_output", None)
    output = link and link()
    return leaf if output is None or leaf.is_deleted() else output


class Program:
    """A function, compiled for one signature."""

    def __init__(self, staged: Any, threads: int, cache: bool) -> None:
        lowered = lower(staged)
        results, self.tree = lowered._lowering.compile_args["global_out_avals"], lowered.out_tree
        # JAX leaves unused arguments out, and may put large constants in front of the others.
        hoisted = lowered._lowering.const_args
        kept = sorted(lowered._lowering.compile_args["kept_var_idx"])[len(hoisted) :]
        self._used = [index - len(hoisted) for index in kept]
        self.session = None
        if not results and "stablehlo.custom_call" not in lowered.as_text():  # No effects either.
            return

        module, arguments = lowered.compiler_ir("stablehlo"), jax.tree.leaves(lowered.args_info)
        sources = dict(enumerate(self._used, len(hoisted)))
        donated = {place: arguments[sources[place]] for place in _find_donated(module)}
        message = "Finished Tencast compilation of {fun_name} in {elapsed_time:.9f} sec"
        with dispatch.log_elapsed_time(message, staged.fun_name, dispatch.BACKEND_COMPILE_EVENT):
            text, constants = split_constants(module)
            aliases = pair_donations(text, donated, results)
            self.session = _native.Session(
                text,
                False,
                threads,
                {},
                {},
                {},
                constants,
                [],
                "",
                True,
                "",
                "",
                b"",
                [],
                aliases,
                "",
                b"",
                cache=cache,
            )

        inputs = [(name, get_dtype(dtype)) for name, dtype, _ in self.session.inputs()]
        self._fixed = {
            name: np.array(c, dtype) for (name, dtype), c in zip(inputs, hoisted, strict=False)
        }
        self._inputs = []
        for place, index in sources.items():
            if arguments[index].dtype == jax.float0:  # An integer's gradient holds no data.
                self._fixed[inputs[place][0]] = np.zeros(arguments[index].shape, bool)
            else:
                self._inputs.append((*inputs[place], index))
        self._donated = [sources[place] for place in donated]
        self._avals = [
            core.ShapedArray(tuple(shape), get_dtype(dtype), result.weak_type)
            for (_, dtype, shape), result in zip(self.session.outputs(), results, strict=True)
        ]
        self._own_types = [
            (index, core.ShapedArray(result.shape, result.dtype))
            for index, result in enumerate(results)
            if result.dtype != self._avals[index].dtype
        ]

    def select_used(self, leaves: list[Any]) -> list[Any]:
        return [leaves[index] for index in self._used]

    def run(self, leaves: list[Any], placement: Placement, donates: bool = True) -> list[Any]:
        """Takes and gives the leaves of pytrees, where a key that is taken is its bits.

        JAX refers to an output for as long as anything shows its memory or is still to read it.
        The session updates a donated one in place only if nothing but `feeds` refers to it.
        """
        if self.session is None:
            return []
        feeds = self._fixed.copy()
        for name, dtype, index in self._inputs:
            feeds[name] = np.asarray(_unwrap(leaves[index]), dtype)
        for index in self._donated if donates else ():
            if type(leaves[index]) is ArrayImpl:
                leaves[index].delete()
        collect_garbage()  # JAX lets go of the memory of dead arrays only when asked.
        outputs: Any = self.session.run_donating(feeds) if donates else self.session.run(feeds)

        results = []
        for aval, output in zip(self._avals, outputs, strict=True):
            result = placement.put(aval, output)
            result._tencast_output = weakref.ref(output)
            results.append(result)
        for index, aval in self._own_types:
            results[index] = placement.reinterpret(aval, results[index])
        return results
