"""`tencast.export`."""

import ctypes
import itertools
import os
import subprocess
import sys
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tencast import _native
from tencast._command import find_command
from tencast._keywords import get_options, takes_options
from tencast._native import Error
from tencast._tracing import (
    Names,
    Numbers,
    has_symbolic_shapes,
    import_jax,
    keep_all_frames,
    lower,
    make_hashable,
    pair_donations,
    print_module,
)

_COMPILE_OPTIONS = get_options("compile")
# Between the parts of one value, by the type of its option.
_SEPARATORS = {"ranges": "..", "shapes": "x"}

# `jax.export` refuses these, since it cannot promise that a later XLA will read them.
_UNSTABLE_LAPACK_TARGETS = [
    f"lapack_{routine}_ffi"
    for routine in ["sgeqp3", "dgeqp3", "cgeqp3", "zgeqp3", "sormqr", "dormqr", "cunmqr", "zunmqr"]
]


def _format_value(kind: str, value: Any) -> str:
    if kind == "constants":
        return str(value.tolist() if hasattr(value, "tolist") else value).lower()
    separator = _SEPARATORS.get(kind, ",")
    return separator.join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _format_option(keyword: str, value: Any) -> Iterator[str]:
    """A keyword that is no option's is taken for the name of a flag, which may be an option's."""
    flag = "--" + keyword.replace("_", "-")
    if option := _COMPILE_OPTIONS.get(keyword):
        flag = option.flag
        value = bool(value) != option.default if option.type == "bool" else value
    kind = next((row.type for row in _COMPILE_OPTIONS.values() if row.flag == flag), "")
    if isinstance(value, Mapping):
        yield from (f"{flag}={key}={_format_value(kind, one)}" for key, one in value.items())
    elif isinstance(value, list | tuple) and kind != "text":
        yield from (f"{flag}={one}" for one in value)
    elif value is not None and value is not False:
        yield flag if value is True else f"{flag}={_format_value(kind, value)}"


def _get_module(jax: Any, traced: Any, args: tuple[Any, ...], lowered: Any) -> str:
    if not has_symbolic_shapes(lowered):
        return print_module(lowered.compiler_ir("stablehlo"))
    # Only `jax.export` works the dimensions out from the inputs, and checks them.
    from jax.interpreters import mlir

    from tencast._lowering import BUNDLE_RULES, BUNDLE_TARGETS

    targets = [*BUNDLE_TARGETS, *_UNSTABLE_LAPACK_TARGETS]
    allowed = [jax.export.DisabledSafetyCheck.custom_call(target) for target in targets]
    exporter = jax.export.export(
        traced, platforms=["cpu"], disabled_checks=allowed, _override_lowering_rules=BUNDLE_RULES
    )
    with keep_all_frames():
        text = exporter(*args).mlir_module()
    with mlir.make_ir_context():
        return print_module(mlir.ir.Module.parse(text))


def _bound_extents(program: bytes, lowered: Any, dims: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the ranges of extents such as `2*batch`, which are dimensions of their own to us."""
    jax, inputs = import_jax(), _native.ports(program, False)[0]
    bounded = dict(dims)
    ours = {extent for _, _, shape, _ in inputs for extent in shape}
    for (_, _, shape, _), leaf in zip(inputs, jax.tree.leaves(lowered.args_info), strict=True):
        for dim, extent in zip(shape, leaf.shape, strict=False):  # A key has one more axis.
            names = extent._get_vars() if jax.export.is_symbolic_dim(extent) else set()
            if not names or dim in names or not names <= dims.keys():
                continue
            ends = (map(int, _format_value("ranges", dims[name]).split("..")) for name in names)
            corners = (dict(zip(names, end, strict=True)) for end in itertools.product(*ends))
            sizes = [max(int(extent._evaluate(corner)), 0) for corner in corners]
            bounded.setdefault(str(dim), (min(sizes), max(sizes)))
            for name in names - ours:
                bounded.pop(name, None)
    return bounded


def _create_memory_file() -> int:
    """As `os.memfd_create`, which conda's Python lacks, being built for an old glibc."""
    close_on_exec = 1
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"function", close_on_exec)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def _compile(program: bytes, flags: list[str]) -> list[Path]:
    """Runs `tencast compile`. The program holds the weights, so it stays in memory."""
    with open(_create_memory_file(), "wb") as file:
        file.write(program)
        file.flush()
        path = f"/proc/self/fd/{file.fileno()}"
        command = [os.fspath(find_command()), "compile", path, *flags]
        result = subprocess.run(command, capture_output=True, pass_fds=[file.fileno()])
    report = os.fsdecode(result.stderr).strip().replace(f"{path}: ", "")
    if result.returncode < 0:
        report = f"the compiler was ended by signal {-result.returncode}\n{report}".strip()
    if result.returncode != 0:
        raise Error(
            report.removeprefix("error: ") or f"the compiler ended with {result.returncode}"
        )
    for line in report.splitlines():
        if line.startswith("warning: "):
            warnings.warn(line.removeprefix("warning: "), stacklevel=3)
    return [Path(os.fsdecode(line)) for line in result.stdout.splitlines()]


def _lower_function(
    fn: Any, example_args: tuple[Any, ...], roles: dict[str, Any], options: dict[str, Any]
) -> tuple[bytes, list[str]]:
    """The StableHLO, and the flags for its state. It completes the `dims` of `options`."""
    jax = import_jax()
    from tencast._checks import check_errors, holds_error

    own = getattr(fn, "_jit_info", None)
    for pair in ("static_argnums", "static_argnames"), ("donate_argnums", "donate_argnames"):
        if own and all(roles[role] is None for role in pair):
            roles |= {role: getattr(own, role) for role in pair}
    fn = make_hashable(fn)
    traced = jax.jit(fn, keep_unused=True, **roles)
    if holds_error(traced.eval_shape(*example_args)):
        traced = jax.jit(check_errors(fn), keep_unused=True, **roles)
    lowered = lower(traced.trace(*example_args), for_bundle=True)
    program = _get_module(jax, traced, example_args, lowered).encode()
    if isinstance(options.get("dims"), Mapping):
        options["dims"] = _bound_extents(program, lowered, options["dims"])
    donated = {i: leaf for i, leaf in enumerate(jax.tree.leaves(lowered.args_info)) if leaf.donated}
    aliases = pair_donations(program, donated, jax.tree.leaves(lowered.out_info))
    return program, [f"--alias={output}={input}" for output, input in aliases]


def _is_from_pytorch(fn: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(fn, (torch.nn.Module, torch.export.ExportedProgram))


@takes_options("compile", takes_others=True)
def export(
    fn: Any,
    /,
    *example_args: Any,
    name: str | None = None,
    output_dir: str | os.PathLike[str] = ".",
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    donate_argnums: Numbers = None,
    donate_argnames: Names = None,
    **options: Any,
) -> list[Path]:
    """Compiles a JAX function or a PyTorch module into a bundle, and returns its files' paths.

    Args:
        fn: a JAX function, a `torch.nn.Module` or a `torch.export.ExportedProgram`. A function's
            donated arguments become state. If it is jitted, its own static and donated arguments
            are the default.
        example_args: arrays, or for JAX `jax.ShapeDtypeStruct`s, whose extents may be symbolic.
        name: of the bundle; by default, that of the function or of the module's class.
        output_dir: the folder, which is made if need be.
        example_kwargs, dynamic_shapes: for a module, as `torch.export.export` takes them.
        options: those below, and any other flag of `tencast compile` by its name, as in
            `embed_weights=True` or `emit=["llvm", "asm"]`.
    """
    roles = {
        "static_argnums": static_argnums,
        "static_argnames": static_argnames,
        "donate_argnums": donate_argnums,
        "donate_argnames": donate_argnames,
    }
    aliases: list[str] = []
    if _is_from_pytorch(fn):
        if given := [role for role, value in roles.items() if value is not None]:
            raise Error(f"{given[0]} is for JAX functions; a module's state takes alias={{...}}")
        from tencast._torch.exporting import capture, to_onnx

        program = to_onnx(capture(fn, example_args, example_kwargs, dynamic_shapes))
        name = name or type(fn).__name__.replace("ExportedProgram", "model")
    elif example_kwargs is not None or dynamic_shapes is not None:
        raise Error("example_kwargs and dynamic_shapes are for PyTorch's modules")
    else:
        program, aliases = _lower_function(fn, example_args, roles, options)
        from tencast._checks import find_original

        name = name or getattr(find_original(fn), "__name__", "function").strip("<>")
    flags = [flag for option in options.items() for flag in _format_option(*option)]
    return _compile(program, [*flags, *aliases, f"--name={name}", "-o", os.fspath(output_dir)])
