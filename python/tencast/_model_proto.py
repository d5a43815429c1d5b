"""Serialises ONNX's `ModelProto`s of any size, without importing `onnx`.

Protobuf writes no message of over 2 GB, but the importer reads one. A message that is written in
several parts is their union, so each initializer is written as a part of its own.
"""

from collections.abc import Iterable
from typing import Any, Protocol, TypeAlias

from tencast._native import Error

Part: TypeAlias = bytes | memoryview

# The numbers of `ModelProto.graph`, `GraphProto.initializer` and `TensorProto.raw_data`.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_LENGTH_DELIMITED = 2


class ModelProto(Protocol):
    """Stands for `onnx.ModelProto` in annotations."""

    def SerializeToString(self) -> bytes: ...


def is_model_proto(value: object) -> bool:
    return getattr(getattr(value, "DESCRIPTOR", None), "full_name", None) == "onnx.ModelProto"


def _wrap(field: int, parts: list[Part]) -> list[Part]:
    header, length = [field << 3 | _LENGTH_DELIMITED], sum(map(len, parts))
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return [bytes([*header, length]), *parts]


def _serialize_without(message: Any, left_out: str) -> bytes:
    fields = (field for field in message.DESCRIPTOR.fields if field.name != left_out)
    given = {
        field.name: getattr(message, field.name)
        for field in fields
        if not field.has_presence or message.HasField(field.name)
    }
    return bytes(type(message)(**given).SerializeToString())


def add_initializers(model: bytes, initializers: Iterable[tuple[Any, Part]]) -> bytes:
    """Each is a `TensorProto`, and the bytes that stand for its `raw_data`."""
    parts: list[Part] = [model]
    for tensor, data in initializers:
        fields = [
            _serialize_without(tensor, "raw_data"),
            *(_wrap(_RAW_DATA, [data]) if data else ()),
        ]
        parts += _wrap(_GRAPH, _wrap(_INITIALIZER, fields))
    return b"".join(parts)


def serialize_model(model: Any) -> bytes:
    if not model.HasField("graph"):
        raise Error("the ModelProto has no graph")
    for tensor in model.graph.initializer:
        if tensor.data_location == tensor.EXTERNAL:
            raise Error(
                f"the external data of '{tensor.name}' is not loaded; open the model by its path, "
                "or call onnx.load_external_data_for_model first"
            )
    graph = _wrap(_GRAPH, [_serialize_without(model.graph, "initializer")])
    rest = b"".join([_serialize_without(model, "graph"), *graph])
    return add_initializers(rest, ((tensor, tensor.raw_data) for tensor in model.graph.initializer))
