"""A traced JAX function as a session."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src import core, dispatch

from tencast import _native
from tencast._arrays import Array, get_dtype
from tencast._callbacks import claim_callbacks, give_callbacks
from tencast._tracing import is_token, pair_donations, split_constants


class Input(NamedTuple):
    dtype: np.dtype[Any]
    leaf: int = 0
    is_donated: bool = False
    output: int | None = None  # That may be computed in its memory.
    fixed: Array | None = None  # Its value, if that is the same in every call.


def _find_donated(module: Any) -> list[int]:
    """The places of the inputs that `jax.jit` would take: those for which it has a result."""
    (main,) = (op for op in module.body if op.attributes["sym_name"].value == "main")
    tokens = sum(map(is_token, main.arguments))  # They come first, and the compiler drops them.
    marks = list(main.attributes.get("arg_attrs", []))[tokens:]
    return [
        place
        for place, mark in enumerate(marks)
        if "tf.aliasing_output" in mark or "jax.buffer_donor" in mark
    ]


class Program:
    """A function, compiled for one signature. A key goes in and comes out as its bits."""

    def __init__(self, lowered: Any, fun_name: str, options: dict[str, Any]) -> None:
        """`options` are as `_native.Session` takes them."""
        results, self.tree = lowered._lowering.compile_args["global_out_avals"], lowered.out_tree
        # JAX leaves unused arguments out.
        self._used = sorted(lowered._lowering.compile_args["kept_var_idx"])
        self.session = None
        self.inputs: list[Input] = []
        self.outputs: list[Any] = []
        if not results and "stablehlo.custom_call" not in lowered.as_text():  # No effects either.
            return

        module, arguments = lowered.compiler_ir("stablehlo"), jax.tree.leaves(lowered.args_info)
        donated = {place: arguments[self._used[place]] for place in _find_donated(module)}
        message = "Finished Tencast compilation of {fun_name} in {elapsed_time:.9f} sec"
        with dispatch.log_elapsed_time(message, fun_name, dispatch.BACKEND_COMPILE_EVENT):
            text, constants = split_constants(module)
            text = claim_callbacks(text)
            aliases = pair_donations(text, donated, results)
            self.session = _native.Session(
                text, False, {**options, "constants": ({}, constants), "alias": aliases}
            )
        give_callbacks(self.session, lowered)

        outputs = self.session.outputs()
        places = {name: place for place, (name, *_) in enumerate(outputs)}
        takers = {donor: places[taker] for taker, donor in aliases}
        for place, (name, type_name, *_) in enumerate(self.session.inputs()):
            dtype, leaf = get_dtype(type_name), self._used[place]
            if arguments[leaf].dtype == jax.float0:  # An integer's gradient holds no data.
                given = Input(dtype, fixed=np.zeros(arguments[leaf].shape, dtype))
            else:
                given = Input(dtype, leaf, place in donated, takers.get(name))
            self.inputs.append(given)
        self.outputs = [
            core.ShapedArray(tuple(shape), get_dtype(dtype), result.weak_type)
            for (_, dtype, shape, _), result in zip(outputs, results, strict=True)
        ]
        # The results that have one of JAX's own types: that of a key, or of an integer's gradient.
        self.own_types = {
            place: core.ShapedArray(result.shape, result.dtype)
            for place, result in enumerate(results)
            if result.dtype != self.outputs[place].dtype
        }

    def select_used(self, leaves: list[Any]) -> list[Any]:
        return [leaves[index] for index in self._used]
