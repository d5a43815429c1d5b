"""What a session tells of its model, its inputs and its outputs."""

from dataclasses import dataclass, field
from typing import TypeAlias

from tencast._types import format_tensor_type

# A name, NumPy's name for a type, a shape, and the scales, zero points and their axis.
Port: TypeAlias = tuple[str, str, list[int | str], tuple[list[float], list[int], int]]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str] = field(hash=False)


@dataclass(frozen=True)
class Quantization:
    """An integer `q` stands for `scale * (q - zero_point)`.

    With an `axis`, both are lists with an element for each position along it.
    """

    scale: float | list[float]
    zero_point: int | list[int]
    axis: int | None = None


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. An extent that is not fixed is a string, or None if it has no name."""

    name: str
    type: str
    shape: list[int | str | None] = field(hash=False)
    quantization: Quantization | None = field(default=None, hash=False)


def _find_unnamed(ports: list[Port]) -> list[str]:
    """The compiler calls a dimension without a name TENSOR:AXIS."""
    return [
        f"{name}:{axis}"
        for name, _, shape, _ in ports
        for axis, extent in enumerate(shape)
        if extent == f"{name}:{axis}"
    ]


def to_node_args(ports: list[Port], inputs: list[Port]) -> list[NodeArg]:
    of_inputs, args = _find_unnamed(inputs), []
    for port in ports:
        name, dtype, shape, (scales, zero_points, axis) = port
        quantization = Quantization(scales, zero_points, axis) if scales else None
        if len(scales) == 1:
            quantization = Quantization(scales[0], zero_points[0])
        marks = _find_unnamed([port]) + of_inputs
        extents = [None if isinstance(e, str) and any(m in e for m in marks) else e for e in shape]
        args.append(NodeArg(name, format_tensor_type(dtype), extents, quantization))
    return args
