"""Turns a module or an `ExportedProgram` into an ONNX model that holds its weights."""

import re
from collections.abc import Mapping
from typing import Any

import onnx
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from tencast._native import Error
from tencast._torch.decompositions import get_decompositions_for_export
from tencast._torch.fallback import describe
from tencast._torch.guards import UNBOUNDED, record_guards
from tencast._torch.rewrites import rewrite
from tencast._torch.support import find_mistranslation, is_assertion
from tencast._torch.translate import UntranslatableNodeError, serialize_with_weights, translate
from tencast._torch.values import SYMBOLIC, get_value


def capture(
    module: torch.nn.Module | ExportedProgram,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
) -> ExportedProgram:
    if isinstance(module, ExportedProgram):
        if args or kwargs or dynamic_shapes is not None:
            raise Error("an ExportedProgram has its inputs and their shapes already; give it alone")
        return module
    try:
        with torch.no_grad():
            return torch.export.export(
                module, args, dict(kwargs or {}), dynamic_shapes=dynamic_shapes
            )
    except Exception as error:
        raise Error(f"torch.export cannot capture the module: {error}") from error


def _name_results(program: ExportedProgram) -> list[str]:
    """As those of a JAX function: `result`, and then the path within it."""
    spec = program.call_spec.out_spec
    paths, _ = pytree.tree_flatten_with_path(spec.unflatten(range(spec.num_leaves)))
    names: list[str] = []
    for path, _ in paths:
        name = ".".join(["result", *re.findall(r"\w+", pytree.keystr(path))])
        while name in names:  # Keys may differ only in their punctuation.
            name += "_"
        names.append(name)
    return names


def _name_dimensions(program: ExportedProgram, model: onnx.ModelProto) -> None:
    """Gives each its `Dim`'s name, and records the range in which the program holds."""
    names: dict[str, str] = {}
    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    ranges = {str(size): bounds for size, bounds in program.range_constraints.items()}
    for port in model.graph.input:
        for axis, dim in enumerate(port.type.tensor_type.shape.dim):
            if not dim.dim_param:
                continue
            size = get_value(nodes[port.name]).shape[axis].node
            if dim.dim_param not in names:
                sources = size.shape_env.var_to_sources.get(size.expr, ())
                known = size.shape_env.source_name_to_debug_name
                given = (known.get(source.name, "") for source in sources)
                name = next(filter(str.isidentifier, given), f"{port.name}_{axis}")
                names[dim.dim_param] = name
                if bounds := ranges.get(dim.dim_param):
                    # PyTorch assumes 2 or more while it traces, and then takes 1 too.
                    low, high = int(max(bounds.lower, 0)), int(min(bounds.upper, UNBOUNDED))
                    text = f"{1 if low == 2 else low}..{high}"
                    model.graph.metadata_props.add(key=f"tencast.range.{name}", value=text)
            dim.dim_param = names[dim.dim_param]


def _check_is_pure(program: ExportedProgram) -> None:
    for spec in program.graph_signature.output_specs:
        if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.TOKEN):
            raise Error(
                f"the module changes '{spec.target}' in place, which a compiled model cannot. Call "
                "eval() first, or take the state as an argument and return its new value"
            )


def _prepare(module: GraphModule) -> None:
    """Also the branches and the bodies of loops."""
    for part in module.modules():
        for node in list(part.graph.nodes):
            if is_assertion(node):
                part.graph.erase_node(node)
        rewrite(part)
        part.graph.eliminate_dead_code()
        for node in part.graph.nodes:
            if reason := find_mistranslation(node):
                raise Error(f"{node.target} cannot be compiled: {reason}")


def to_onnx(program: ExportedProgram) -> bytes:
    try:
        pure = program.run_decompositions(get_decompositions_for_export())
    except Exception as error:
        raise Error(f"PyTorch cannot decompose the program: {describe(error)}") from error
    _check_is_pure(pure)
    module, weights = pure.graph_module, {}
    _prepare(module)

    stored = {**pure.state_dict, **pure.constants}
    placeholders = module.graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, pure.graph_signature.input_specs, strict=True):
        is_input = spec.kind == InputKind.USER_INPUT
        if not is_input and node.users:
            weights[node.name] = stored[spec.target].detach()
        elif not (is_input and isinstance(get_value(node), (torch.Tensor, *SYMBOLIC))):
            node.replace_all_uses_with(get_value(node))  # A number, which tracing has fixed.
            module.graph.erase_node(node)
    output = module.graph.output_node()
    named = zip(_name_results(pure), output.args[0], strict=True)
    results = {name: node for name, node in named if isinstance(node, Node)}
    output.args = (tuple(results.values()),)
    if any(weight.is_complex() for weight in weights.values()):
        raise Error("the module has complex weights, which Tencast has no type for")

    try:
        model = translate(module, list(results))
    except UntranslatableNodeError as error:
        raise Error(str(error)) from None
    _name_dimensions(program, model)
    record_guards(program, model)
    return serialize_with_weights(model, weights)
