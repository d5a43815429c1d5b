"""Compiles one segment of a graph, and runs it on PyTorch's tensors."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper
from torch.fx import Graph, GraphModule, Node

from tencast._keywords import get_options
from tencast._native import Error
from tencast._session import InferenceSession
from tencast._torch import fallback
from tencast._torch.partition import Part, Partition
from tencast._torch.tensors import to_feed, to_tensor
from tencast._torch.threads import get_team
from tencast._torch.translate import (
    UntranslatableNodeError,
    find_labels,
    serialize_with_weights,
    translate,
)
from tencast._torch.values import (
    add_call,
    get_example,
    get_label,
    get_memory_order,
    get_value,
    is_size,
)
from tencast._torch.weights import Weights

aten = torch.ops.aten

# These name parts of a model, and the graphs that Dynamo captures have no lasting names.
_OPTIONS_WITH_NAMES = {"dims", "constants", "outputs", "entry", "quantize", "keep_float"}
# The compiler tunes code for a first axis of 1, and for others of 128.
_MIN_LIKELY_LENGTH = 16


def check_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """A wrong option is the user's error, and no reason to fall back to PyTorch."""
    known = get_options("InferenceSession").keys() - _OPTIONS_WITH_NAMES
    if unknown := options.keys() - known:
        raise Error(f"Tencast has no option {min(unknown)!r}; it has {', '.join(sorted(known))}")
    if options:
        ports = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1])]
        model = helper.make_model(helper.make_graph([], "options", ports, ports))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The options have nothing to apply to here.
            InferenceSession(model, **options)
    return dict(options)


def _invert(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _get_permutation(tensor: torch.Tensor) -> tuple[int, ...]:
    """What makes it contiguous. Empty if it is that already, or if nothing does."""
    order = get_memory_order(tensor) or ()
    return () if list(order) == sorted(order) else order


def _declare(graph: Graph, source: Node, fake_mode: Any) -> tuple[Node, Callable[[Any], Any]]:
    """Adds an input. Gives the node that stands for `source`, and what makes the input's feed."""
    value, port = get_value(source), graph.placeholder(source.name)
    port.meta["val"] = value
    if isinstance(value, torch.Tensor):
        if not (order := _get_permutation(value)):
            return port, to_feed
        with fake_mode:
            port.meta["val"] = value.permute(order)
        node = add_call(graph, aten.permute.default, port, _invert(order))
        return node, lambda tensor: to_feed(tensor.permute(order))
    if isinstance(value, torch.SymInt) and is_size(value):
        # As the extent of an empty tensor it is a free dimension, which the compiler reasons about.
        axis = int(get_example(value) >= _MIN_LIKELY_LENGTH)
        with fake_mode:
            port.meta["val"] = torch.empty((0, value) if axis else (value, 0), dtype=torch.uint8)
        node = add_call(graph, aten.sym_size.int, port, axis)
        return node, lambda size: np.empty((0, size) if axis else (size, 0), np.uint8)
    dtype = np.float32 if isinstance(value, float | torch.SymFloat) else None
    return port, partial(np.array, dtype=dtype)


def _is_looked_up(placeholder: Node) -> bool:
    """Packing such a table would gain nothing, and a call reads only a few of its rows."""
    return all(user.target is aten.embedding.default for user in placeholder.users)


class Segment:
    """The session's inputs and outputs have their axes in the order of PyTorch's memory."""

    def __init__(
        self,
        part: Part,
        weights: Collection[Node],
        options: Mapping[str, Any],
        refusals: Mapping[str, str],
    ) -> None:
        self._module, self._device = part.module, part.device
        self._given_options, self._refusals = options, refusals
        self._weight_nodes: set[Node] = set()
        self._replacement: Callable[..., Any] | None = None

        graph, copies = Graph(), dict[Node, Node]()
        self._feeders: list[Callable[[Any], Any]] = []
        self._orders: list[tuple[int, ...]] = []
        sizes: dict[int, int] = {}
        placeholders = part.module.graph.find_nodes(op="placeholder")
        fake_mode = torch._guards.detect_fake_mode([*map(get_value, part.module.graph.nodes)])
        for position, (node, source) in enumerate(zip(placeholders, part.sources, strict=True)):
            copies[node], feeder = _declare(graph, node, fake_mode)
            self._feeders.append(feeder)
            value = get_value(node)
            self._orders.append(_get_permutation(value) if torch.is_tensor(value) else ())
            # On a GPU, checking a weight would take as long as the product that reads it.
            if source in weights and self._is_packable(value) and not _is_looked_up(node):
                self._weight_nodes.add(node)
                sizes[position] = value.numel() * value.element_size()

        results, self._results = [], []
        for node in graph.graph_copy(part.module.graph, copies):
            order = _get_permutation(get_value(node))
            results.append(add_call(graph, aten.permute.default, node, order) if order else node)
            self._results.append((get_value(node).dtype, _invert(order)))
        graph.output(tuple(results))
        self._model = translate(
            GraphModule({}, graph), [f"result.{i}" for i in range(len(results))]
        )
        self._names = [port.name for port in self._model.graph.input]

        # Dynamo captures the graph again if the number of threads changes.
        threads = options.get("threads") or torch.get_num_threads()
        self._team = get_team(threads) if threads == torch.get_num_threads() else None
        self._options = {"device": str(self._device), **options, "threads": threads}
        self._weights = Weights(sizes, self._compile, self._team)

    def _is_packable(self, value: Any) -> bool:
        return (
            self._device.type == "cpu"
            and isinstance(value, torch.Tensor)
            and all(isinstance(size, int) for size in (*value.shape, *value.stride()))
            and get_memory_order(value) is not None
        )

    def _compile(self, arguments: Sequence[Any], packed: Collection[int]) -> InferenceSession:
        weights = {
            self._names[p]: arguments[p].permute(order) if order else arguments[p]
            for p, order in enumerate(self._orders)
            if p in packed
        }
        session = InferenceSession(serialize_with_weights(self._model, weights), **self._options)
        self._check_results(session)
        if self._team:
            self._team.serve(session._native)
        return session

    def _check_results(self, session: InferenceSession) -> None:
        """A translation that gives another type or shape than PyTorch is wrong."""
        (nodes,) = self._module.graph.output_node().args
        for node, (_, dtype, shape, _) in zip(nodes, session._native.outputs(), strict=True):
            value = get_value(node)
            expected = [value.shape[axis] for axis in _get_permutation(value) or range(value.dim())]
            fixed = [
                pair for pair in zip(shape, expected, strict=False) if {*map(type, pair)} == {int}
            ]
            if (
                f"torch.{dtype}" != str(value.dtype)
                or len(shape) != len(expected)
                or any(ours != theirs for ours, theirs in fixed)
            ):
                raise Error(f"the exporter's ONNX for '{get_label(node)}/0' gives {dtype}{shape}")

    def _run_compiled(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        code, device = self._weights.find_code(arguments), self._device
        feeds = {self._names[p]: self._feeders[p](arguments[p]) for p in code.fed}
        if device.type == "cuda":
            torch.cuda.current_stream(device).synchronize()
        # PyTorch relies on its results' strides, so no cache may grow in place and have gaps.
        outputs = code.session._run_dense(feeds, {})
        return [
            to_tensor(output, dtype, device).permute(order)
            if order
            else to_tensor(output, dtype, device)
            for output, (dtype, order) in zip(outputs, self._results, strict=True)
        ]

    def _compile_without(self, failure: Error) -> Callable[..., Any]:
        """Leaves the nodes that the error names to PyTorch, or all if it names none."""
        nodes = self._module.graph.nodes
        named = set(find_labels(failure)) & {get_label(n) for n in nodes if n.op == "call_function"}
        if not named or named & self._refusals.keys():
            fallback.warn_of_failure(failure)
            return self._module.forward  # type: ignore[no-any-return]
        refusals = {**self._refusals, **dict.fromkeys(named, fallback.describe(failure))}
        return compile_graph(self._module, self._weight_nodes, self._given_options, refusals)

    def run(self, *arguments: Any) -> Any:
        if self._replacement:
            return self._replacement(*arguments)
        try:
            return self._run_compiled(arguments)
        except Error as error:
            failure = error
        # A segment changes nothing, so it can run again. If the inputs are at fault, this raises
        # the exception that the user expects, and the next call is compiled code again.
        results = self._module.forward(*arguments)
        self._replacement = self._compile_without(failure)
        return results


def compile_graph(
    module: GraphModule,
    weights: Collection[Node],
    options: Mapping[str, Any],
    refusals: Mapping[str, str],
) -> Callable[..., Any]:
    """`module` is pure. `weights` are its nodes that are worth packing."""
    partition = Partition(module, refusals)
    try:
        root = partition.build(lambda part: Segment(part, weights, options, refusals))
    except UntranslatableNodeError as error:
        if error.node in refusals:
            raise
        return compile_graph(module, weights, options, {**refusals, error.node: error.cause})
    if partition.reasons:
        fallback.warn_of_operators(partition.reasons)
    return root.forward  # type: ignore[no-any-return]
