"""Hands a program's guards to the compiler: the conditions on sizes under which its trace holds.

With `Dim.AUTO`, `if x.shape[0] % 2 == 0` is traced for one side, and leaves only such a guard.
PyTorch keeps each as Python's text. The compiler takes an integer expression that must not be
negative, in which 'INPUT:AXIS' is an extent.
"""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce

import onnx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

# The ONNX importer's limit, which stands for none.
UNBOUNDED = 2**31 - 1
# Slices leave guards with the largest int64, to which nothing can be added.
_MAX_LITERAL = 2**62

_ARITHMETIC = {
    ast.Add: "{0} + {1}",
    ast.Sub: "{0} - {1}",
    ast.Mult: "{0}*{1}",
    ast.FloorDiv: "floordiv({0}, {1})",
    ast.Mod: "mod({0}, {1})",
}
_COMPARISONS = {
    ast.GtE: "{0} - {1}",
    ast.Gt: "{0} - {1} - 1",
    ast.LtE: "{1} - {0}",
    ast.Lt: "{1} - {0} - 1",
    ast.Eq: "min({0} - {1}, {1} - {0})",
    ast.NotEq: "max({0} - {1}, {1} - {0}) - 1",
}
# A guard may reach an argument through `*args` or `**kwargs`, where the program has a name for it.
_SPELLINGS = (r"^L\['(\w+)'\]\[(\d+)\]", r"L['\1_\2']"), (r"^L\['\w+'\](\['\w+'\])", r"L\1")
_SIZES = re.compile(r"(L\[.*?)\.size\(\)")


class _NotOfSizesError(Exception):
    """A guard is about strides, which a bundle's caller does not choose, or it takes floats."""


def _combine(function: str, operands: list[str]) -> str:
    return reduce(lambda lhs, rhs: f"{function}({lhs}, {rhs})", operands)


def _find_input(source: str, inputs: Mapping[str, str]) -> str:
    for spelling in source, *(re.sub(old, new, source) for old, new in _SPELLINGS):
        if spelling in inputs:
            return inputs[spelling]
    raise _NotOfSizesError


def _translate(node: ast.expr, inputs: Mapping[str, str]) -> str:
    def translate(*operands: ast.expr) -> list[str]:
        return [f"({_translate(operand, inputs)})" for operand in operands]

    match node:
        case ast.Constant(int(number)):
            return str(min(number, _MAX_LITERAL))
        case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(axis))):
            return f"'{_find_input(ast.unparse(tensor), inputs)}:{axis}'{{0..{UNBOUNDED}}}"
        case ast.UnaryOp(ast.USub(), operand):
            return "-{}".format(*translate(operand))
        case ast.UnaryOp(ast.Not(), operand):
            return "-1 - {}".format(*translate(operand))
        case ast.BinOp(base, ast.Pow(), ast.Constant(int(exponent))) if exponent > 0:
            return "*".join(translate(base) * exponent)
        case ast.BinOp(lhs, operator, rhs) if type(operator) in _ARITHMETIC:
            return _ARITHMETIC[type(operator)].format(*translate(lhs, rhs))
        case ast.Compare(lhs, [operator], [rhs]) if type(operator) in _COMPARISONS:
            return _COMPARISONS[type(operator)].format(*translate(lhs, rhs))
        case ast.BoolOp(operator, operands):
            return _combine("min" if isinstance(operator, ast.And) else "max", translate(*operands))
        case ast.Call(ast.Name("min" | "max" as function), operands):
            return _combine(function, translate(*operands))
    raise _NotOfSizesError


def _name_inputs(program: ExportedProgram) -> dict[str, str]:
    """The name of each input, by the expressions that stand for it in guards."""
    spec, signature = program.call_spec.in_spec, program.module_call_graph[0].signature
    args, kwargs = spec.unflatten(range(spec.num_leaves))
    specs = program.graph_signature.input_specs
    names = [one.arg.name for one in specs if one.kind == InputKind.USER_INPUT]
    parameters = dict(zip(signature.forward_arg_names or (), args, strict=False)) | kwargs
    paths = pytree.tree_leaves_with_path({"flat_args": [*range(len(names))], **parameters})
    return {f"L{pytree.keystr(path)}": names[index] for path, index in paths}


def record_guards(program: ExportedProgram, model: onnx.ModelProto) -> None:
    inputs = _name_inputs(program)
    for guard in dict.fromkeys(program._guards_code):
        tree = ast.parse(guard, mode="eval").body
        with suppress(_NotOfSizesError):
            condition = _translate(tree, inputs)
            text = _SIZES.sub(lambda m: f"{_find_input(m[1], inputs)}.shape", ast.unparse(tree))
            model.graph.metadata_props.add(key=f"tencast.guard.{text}", value=condition)
