"""How ONNX Runtime names the types of strings, dictionaries, sequences and optionals."""

import dataclasses
from typing import Any, NamedTuple

from tencast._ports import NodeArg


class Form(NamedTuple):
    """A port as the model declares it. Its first tensor has the same name."""

    name: str
    kind: str
    is_optional: bool
    holds_strings: bool
    has_string_keys: bool
    keys_name: str

    @property
    def is_plain(self) -> bool:
        return self.kind == "tensor" and not self.is_optional and not self.holds_strings

    def describe(self, tensor: NodeArg) -> NodeArg:
        text = "tensor(string)" if self.holds_strings else tensor.type
        if self.kind in ("map", "maps"):
            text = f"map({'string' if self.has_string_keys else 'int64'},{text})"
        if self.kind in ("sequence", "maps"):
            text = f"seq({text})"
        return dataclasses.replace(
            tensor,
            type=f"optional({text})" if self.is_optional else text,
            shape=tensor.shape if self.kind == "tensor" else [],
        )


def read_forms(edge: Any) -> tuple[list[Form], list[Form]]:
    """Of the inputs that are not plain, and of all outputs. With no `edge`, there are none."""
    inputs, outputs = ([], []) if edge is None else edge.describe()
    return [Form(*fields) for fields in inputs], [Form(*fields) for fields in outputs]


def describe_inputs(tensors: list[NodeArg], forms: list[Form]) -> list[NodeArg]:
    by_name = {form.name: form for form in forms}
    parts = {form.keys_name for form in forms if form.kind == "map"}
    return [
        by_name[tensor.name].describe(tensor) if tensor.name in by_name else tensor
        for tensor in tensors
        if tensor.name not in parts
    ]


def describe_outputs(tensors: list[NodeArg], forms: list[Form]) -> list[NodeArg]:
    by_name = {tensor.name: tensor for tensor in tensors}
    return [form.describe(by_name[form.name]) for form in forms] or tensors
