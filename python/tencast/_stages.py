"""The steps from a function to its code, as in `jax.stages`: traced, lowered and compiled."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax._src import config, core
from jax._src.traceback_util import api_boundary

from tencast._dispatch import Args, Caller, Kwargs, find_program
from tencast._native import Error
from tencast._program import Program
from tencast._runner import count_bytes
from tencast._tracing import has_symbolic_shapes, lower

_MAX_LISTED_ARGUMENTS = 5


class _Stage:
    """Has the attributes of JAX's own stage."""

    def __init__(self, stage: Any, options: dict[str, Any]) -> None:
        self._stage, self._options = stage, options

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stage"), name)

    def __dir__(self) -> list[str]:
        return dir(self._stage)


class Traced(_Stage):
    """Like `jax.stages.Traced`, with `jaxpr`, `args_info` and `out_info`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._stage(*args, **kwargs)

    @api_boundary
    def lower(self, **settings: Any) -> "Lowered":
        """`settings`, such as `lowering_platforms`, change only what the result shows."""
        own = None if settings else lower(self._stage)
        return Lowered(own or self._stage.lower(**settings), self._options, self._stage, own)


class Lowered(_Stage):
    """Like `jax.stages.Lowered`, with `as_text`, `compiler_ir`, `cost_analysis` and `out_info`."""

    def __init__(self, shown: Any, options: dict[str, Any], traced: Any, own: Any) -> None:
        super().__init__(shown, options)
        self._traced, self._own = traced, own

    def cost_analysis(self) -> Any:
        """XLA cannot count what is inside Tencast's custom calls, so it gets its own lowering."""
        return (self._traced.lower() if self._own else self._stage).cost_analysis()

    @api_boundary
    def compile(self, compiler_options: Mapping[str, Any] | None = None) -> "Compiled":
        """Has Tencast compile the function. It shares the code with the function's own calls."""
        if compiler_options:
            warnings.warn("compiler_options are XLA's, and Tencast ignores them", stacklevel=3)
        if has_symbolic_shapes(self._traced):
            raise Error(
                "a compiled function has fixed shapes; for symbolic ones, use tencast.export"
            )
        lowered = self._own or lower(self._traced)
        program = find_program(self._traced, lambda: lowered, self._options)
        return Compiled(self._traced, lowered, program)


@dataclasses.dataclass(frozen=True)
class MemoryAnalysis:
    """The fields of XLA's `CompiledMemoryStats`."""

    generated_code_size_in_bytes: int  # The constants that were compiled in.
    argument_size_in_bytes: int  # Of those that the function uses.
    output_size_in_bytes: int
    alias_size_in_bytes: int  # Of the results that take a donated argument's memory.
    temp_size_in_bytes: int
    peak_memory_in_bytes: int  # All the above, with shared memory counted once.
    host_generated_code_size_in_bytes: int = 0
    host_argument_size_in_bytes: int = 0
    host_output_size_in_bytes: int = 0
    host_alias_size_in_bytes: int = 0
    host_temp_size_in_bytes: int = 0


def _describe_type(value: Any) -> str:
    return f"{value.dtype}[{','.join(map(str, value.shape))}]"


class Compiled(Caller):
    """Like `jax.stages.Compiled`. It is called without the static arguments."""

    def __init__(self, traced: Any, lowered: Any, program: Program) -> None:
        super().__init__(traced.fun_name)
        self._traced, self._program = traced, program
        self.args_info, self.out_info = lowered.args_info, lowered.out_info
        self.in_tree, self.out_tree = lowered.in_tree, lowered.out_tree
        self.in_avals, self.donate_argnums = lowered.in_avals, lowered.donate_argnums

    def _report(self) -> tuple[str, int, int]:
        session = self._program.session
        return session.report_code() if session else ("", 0, 0)

    def as_text(self) -> str:
        """The inputs, outputs, kernels and memory, as `tencast inspect` describes a bundle's."""
        return self._report()[0]

    def cost_analysis(self) -> Any:
        """XLA's count of the operations and bytes in the function as it is written."""
        return self._traced.lower().cost_analysis()

    def memory_analysis(self) -> MemoryAnalysis:
        program, (_, constants, temporary) = self._program, self._report()
        arguments = sum(map(count_bytes, program.select_used(jax.tree.leaves(self.args_info))))
        results = [count_bytes(aval) for aval in program.outputs]
        shared = sum(results[given.output] for given in program.inputs if given.output is not None)
        peak = constants + arguments + sum(results) - shared + temporary
        return MemoryAnalysis(constants, arguments, sum(results), shared, temporary, peak)

    def _call(self, args: Args, kwargs: Kwargs) -> Any:
        if not core.trace_state_clean() and any(
            isinstance(leaf, core.Tracer) for leaf in jax.tree.leaves((args, kwargs))
        ):
            raise TypeError(
                f"the compiled {self._name} was called on a Tracer, but JAX transformations "
                "cannot apply to compiled code; transform the jitted function instead"
            )
        return super()._call(args, kwargs)

    def _get_identity(self) -> tuple[Any, ...]:
        return (self,)

    def _get_program(self, args: Args, kwargs: Kwargs) -> Program:
        leaves, tree = jax.tree.flatten_with_path((args, kwargs))
        wanted: Any = jax.tree.structure(self.args_info)
        if wanted != tree:
            raise TypeError(
                f"{self._name} was compiled for the input pytree {wanted}, which does not match "
                f"{tree}; pass the arguments as they were lowered, but for the static ones"
            )
        given = ((path, jax.typeof(leaf)) for path, leaf in leaves)
        faults = [
            f"\n  {('args', 'kwargs')[path[0].idx]}{jax.tree_util.keystr(path[1:])}: "
            f"compiled with {_describe_type(info)} and called with {_describe_type(aval)}"
            for (path, aval), info in zip(given, jax.tree.leaves(self.args_info), strict=True)
            if (aval.shape, aval.dtype) != (info.shape, info.dtype)
        ]
        if faults:
            listed = "".join(faults[:_MAX_LISTED_ARGUMENTS])
            raise TypeError(
                f"Argument types differ from those of the compiled {self._name}:{listed}"
            )
        return self._program

    def _check_keys(self, run: Callable[[], list[Any]], args: Args, kwargs: Kwargs) -> list[Any]:
        return run()  # JAX checks only while it traces, too.

    def _check_results(self, results: list[Any], args: Args, kwargs: Kwargs) -> None:
        inexact = [np.asarray(x) for x in results if jax.numpy.issubdtype(x.dtype, np.inexact)]
        for switch, test in (config.debug_nans, np.isnan), (config.debug_infs, np.isinf):
            if switch.value and any(test(result).any() for result in inexact):
                kind = test.__name__.removeprefix("is")
                raise FloatingPointError(f"invalid value ({kind}) encountered in {self._name}")
