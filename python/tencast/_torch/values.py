"""What the fake values in a graph's nodes say about its tensors and sizes."""

from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def get_value(node: Node) -> Any:
    return node.meta.get("val")


def get_label(node: Node) -> str:
    """Its name in the graph in which it was first asked for one. Its copies have the same."""
    return str(node.meta.setdefault("tencast_label", node.name))


def is_scalar(node: Node) -> bool:
    return isinstance(get_value(node), (int, float, *SYMBOLIC))


def list_tensors(node: Node) -> list[torch.Tensor]:
    value = get_value(node)
    values = value if isinstance(value, list | tuple) else [value]
    return [one for one in values if isinstance(one, torch.Tensor)]


def get_example(size: int | torch.SymInt) -> int:
    """Its value in the call that was traced. Unlike `int`, this adds no guard."""
    return size if isinstance(size, int) else int(size.node.hint or 0)


def is_size(value: Any) -> bool:
    return isinstance(value, int | torch.SymInt) and bool(statically_known_true(value >= 0))


def get_memory_order(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """The axes from the outermost to the innermost. None if there are gaps or overlaps."""
    sizes, strides = ([*map(get_example, both)] for both in (tensor.shape, tensor.stride()))
    # An axis of one element may have any stride. It stays where it is if it can.
    for order in range(len(sizes)), sorted(range(len(sizes)), key=lambda axis: -strides[axis]):
        count = 1
        for axis in reversed(order):
            if sizes[axis] > 1 and strides[axis] != count:
                break
            count *= max(sizes[axis], 1)
        else:
            return tuple(order)
    return None


def add_call(graph: torch.fx.Graph, target: Any, *args: Any, **kwargs: Any) -> Node:
    """Adds a node, with its fake value."""
    node = graph.call_function(target, args, kwargs)
    values, named = torch.fx.map_arg((args, kwargs), get_value)
    with torch._guards.detect_fake_mode(values), torch._dispatch.python.enable_python_dispatcher():
        node.meta["val"] = target(*values, **named)
    return node


def get_argument(node: Node, name: str) -> Any:
    """Of one of ATen's operators, however it was passed. None if it has no such argument."""
    for position, argument in enumerate(node.target._schema.arguments):
        if argument.name == name:
            if position < len(node.args):
                return node.args[position]
            return node.kwargs.get(name, argument.default_value)
    return None
