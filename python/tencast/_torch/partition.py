"""Cuts a pure graph into segments for Tencast, and the nodes that PyTorch runs between them.

Each node gets a *stage*: an even one in PyTorch, an odd one in a segment. Views and simple sums of
sizes cost nothing, so they have none, and are repeated wherever they are used. Only tensors that
own their memory therefore leave a segment, and results share memory just as they do in PyTorch.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from tencast._torch.support import find_obstacle, is_assertion, is_random
from tencast._torch.values import (
    get_label,
    get_memory_order,
    get_value,
    is_scalar,
    is_size,
    list_tensors,
)

aten = torch.ops.aten

_SIZE_ARITHMETIC = {
    *(aten.sym_size.int, operator.add, operator.sub, operator.mul, operator.neg),
    *(torch.sym_max, torch.sym_min),
}
# ONNX and Python round alike only where nothing is negative.
_SIZE_DIVISIONS = {operator.floordiv, operator.mod}
# These look at memory beyond a tensor's elements, so it must lie as PyTorch lays it out.
_READERS_OF_STORAGE = {
    *(aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_scatter.default),
    *(aten.sym_stride.int, aten.sym_storage_offset.default),
}


@dataclass(frozen=True)
class Part:
    """A segment's graph, whose placeholders stand for the nodes in `sources`."""

    module: GraphModule
    sources: list[Node]
    device: torch.device


def _choose_device(graph: Graph) -> torch.device:
    """A graph that uses a GPU mostly has a few small tensors on the CPU too."""
    devices = (tensor.device for node in graph.nodes for tensor in list_tensors(node))
    return next((device for device in devices if device.type == "cuda"), torch.device("cpu"))


def _is_size_arithmetic(node: Node) -> bool:
    values = torch.fx.map_arg(node.args, get_value)
    if node.target in _SIZE_DIVISIONS:
        return all(map(is_size, values))
    return node.target in _SIZE_ARITHMETIC and isinstance(get_value(node), int | torch.SymInt)


def _is_view(node: Node) -> bool:
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


class Partition:
    def __init__(self, module: GraphModule, refusals: Mapping[str, str]) -> None:
        """`refusals` has the labels of further nodes that PyTorch must run, with the reasons."""
        self._module = module
        self._device = _choose_device(module.graph)
        self._refusals = refusals
        self._stages: dict[Node, int] = {}
        # For each node, itself if it has a stage, and otherwise those with one that it is made of.
        self._origins: dict[Node, dict[Node, None]] = {}
        self.reasons: dict[str, str] = {}  # Why PyTorch runs an operator.

        latest_effect = 0
        for node in module.graph.nodes:
            origins = dict.fromkeys(self._list_origins(node))
            stage = max((self._stages[origin] for origin in origins), default=0)
            if node.target is operator.getitem:
                is_free, is_ours = node.args[0] not in self._stages, stage % 2 == 1
            else:
                is_ours = self._is_ours(node)
                is_free = is_ours and (is_scalar(node) or _is_view(node))
            self._origins[node] = origins if is_free else {node: None}
            if is_free:
                continue
            stage += (stage + is_ours) % 2
            # Random numbers must be drawn in the program's order.
            if node.op == "call_function" and not is_ours and self._has_effect(node):
                stage = latest_effect = max(stage, latest_effect)
            self._stages[node] = stage

    def _list_origins(self, node: Node) -> Iterator[Node]:
        return (origin for operand in node.all_input_nodes for origin in self._origins[operand])

    @staticmethod
    def _has_effect(node: Node) -> bool:
        is_aten = getattr(node.target, "namespace", "") == "aten"
        return is_random(node) or not (
            is_aten or is_scalar(node) or node.target is operator.getitem
        )

    def _is_ours(self, node: Node) -> bool:
        if node.op != "call_function" or is_assertion(node):
            return False
        reason = self._refusals.get(get_label(node)) or find_obstacle(node, self._device)
        if is_scalar(node):
            return not reason and _is_size_arithmetic(node)
        has_gaps = any(get_memory_order(tensor) is None for tensor in list_tensors(node))
        is_read_raw = any(user.target in _READERS_OF_STORAGE for user in node.users)
        if has_gaps and is_read_raw and not _is_view(node):
            return False
        if reason and not self._is_bookkeeping(node):
            self.reasons.setdefault(str(node.target).removesuffix(".default"), reason)
        return not reason

    def _is_bookkeeping(self, node: Node) -> bool:
        """Work on single numbers, or on the CPU in a GPU's graph. It is worth no warning."""
        tensors = [tensor for one in (node, *node.all_input_nodes) for tensor in list_tensors(one)]
        if self._device.type == "cuda" and any(tensor.is_cpu for tensor in tensors):
            return True
        return not is_random(node) and all(tensor.dim() == 0 for tensor in tensors)

    def _copy(self, node: Node, graph: Graph, copies: dict[Node, Node]) -> Node:
        """Also copies those of its operands that are not there yet, which are the free ones."""
        if node not in copies:
            copies[node] = graph.node_copy(node, lambda one: self._copy(one, graph, copies))
        return copies[node]

    def _extract(self, nodes: list[Node], results: list[Node]) -> Part:
        graph, own = Graph(), set(nodes)
        origins = (origin for node in nodes for origin in self._list_origins(node))
        sources = list(dict.fromkeys(origin for origin in origins if origin not in own))
        copies = {source: graph.placeholder(source.name) for source in sources}
        for source, placeholder in copies.items():
            placeholder.meta["val"] = get_value(source)
        for node in nodes:
            self._copy(node, graph, copies)
        graph.output(tuple(copies[result] for result in results))
        return Part(GraphModule({}, graph), sources, self._device)

    def build(self, compile_part: Callable[[Part], Any]) -> GraphModule:
        """The same function as the graph's. `compile_part` gives an object with a method `run`."""
        by_stage = defaultdict(list)
        shared = set()
        for node, stage in self._stages.items():
            by_stage[stage].append(node)
            shared |= {one for one in self._list_origins(node) if self._stages[one] != stage}

        graph, copies, output = Graph(), dict[Node, Node](), self._module.graph.output_node()
        attributes = {
            node.target: operator.attrgetter(node.target)(self._module)
            for node in self._module.graph.find_nodes(op="get_attr")
        }
        for stage, nodes in sorted(by_stage.items()):
            if stage % 2 == 0:
                for node in nodes:
                    if node is not output:
                        self._copy(node, graph, copies)
            elif results := [node for node in nodes if node in shared]:
                part = self._extract(nodes, results)
                attributes[f"segment{stage}"] = compile_part(part)
                operands = (copies[source] for source in part.sources)
                call = graph.call_method("run", (graph.get_attr(f"segment{stage}"), *operands))
                for index, result in enumerate(results):
                    copies[result] = graph.call_function(operator.getitem, (call, index))
        self._copy(output, graph, copies)
        return GraphModule(attributes, graph)
