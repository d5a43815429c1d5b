"""Has PyTorch's exporter translate a graph of ATen's operators to ONNX.

`torch.onnx.export` would trace the graph twice more, and optimise the result, which takes several
times as long as all the rest. So this calls the exporter's last two steps itself.
"""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnx_ir
import torch
from torch.export.graph_signature import (
    ExportGraphSignature,
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.fx import GraphModule
from torch.onnx._internal.exporter import _core, _errors, _fx_passes, _registration
from torch.utils._pytree import tree_leaves

from tencast._model_proto import add_initializers
from tencast._torch.fallback import describe
from tencast._torch.rewrites import refuse_negative_indices
from tencast._torch.tensors import to_array
from tencast._torch.values import get_label, list_tensors

# The first with Attention.
_OPSET = 23


class UntranslatableNodeError(Exception):
    def __init__(self, node: str, cause: str) -> None:
        super().__init__(f"PyTorch cannot export '{node}' to ONNX: {cause}")
        self.node, self.cause = node, cause


@contextmanager
def _silence(module: str) -> Iterator[None]:
    logger = logging.getLogger(module)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


@cache
def get_registry() -> Any:
    """The exporter's translations."""
    # It logs each of torchvision's operators if that is not installed.
    with _silence(_registration.__name__):
        return _registration.ONNXRegistry.from_torchlib(_OPSET)


class _Program:
    """What the exporter reads of an `ExportedProgram`, for a graph whose weights are inputs."""

    def __init__(self, module: GraphModule) -> None:
        inputs = module.graph.find_nodes(op="placeholder")
        (results,) = module.graph.output_node().args
        self.graph_module = module
        self.graph_signature = ExportGraphSignature(
            [InputSpec(InputKind.USER_INPUT, TensorArgument(node.name), None) for node in inputs],
            [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(n.name), None) for n in results],
        )
        self.range_constraints: dict[Any, Any] = {}
        self.constants: dict[str, Any] = {}
        self.named_parameters = self.named_buffers = tuple


def _restore_numbers(graph: onnx_ir.Graph) -> None:
    """The exporter makes a float32 of a Python float, and then casts that to float64."""
    for step in list(graph.all_nodes()):
        if step.op_type not in ("Cast", "CastLike") or not (node := step.meta.get("node")):
            continue
        rounded = onnx_ir.convenience.get_const_tensor(step.inputs[0])
        if rounded is None or rounded.dtype != onnx_ir.DataType.FLOAT or rounded.shape.rank():
            continue
        if torch.float64 not in (tensor.dtype for tensor in list_tensors(node)):
            continue
        numbers = {x for x in tree_leaves((node.args, node.kwargs)) if isinstance(x, float)}
        with np.errstate(over="ignore"):
            exact = [number for number in numbers if np.float32(number) == rounded.numpy()]
        if len(exact) == 1:
            value = onnx_ir.tensor(np.array(exact[0]))
            constant = onnx_ir.node("Constant", [], {"value": value})
            step.prepend(constant)
            step.replace_input_with(0, constant.outputs[0])


def translate(module: GraphModule, result_names: Sequence[str]) -> onnx.ModelProto:
    """Its inputs have the placeholders' names. It changes `module`, whose results are a tuple."""
    for part in module.modules():
        refuse_negative_indices(part)
    _fx_passes.insert_type_promotion_nodes(module)
    for node in (node for part in module.modules() for node in part.graph.nodes):
        node.meta.setdefault("nn_module_stack", {})  # The exporter logs each node that has none.
    try:
        with _silence("onnx_ir._convenience"):  # It logs an empty list of `index_put`'s.
            program = _core._exported_program_to_onnx_program(
                _Program(module), registry=get_registry()
            )
    except _errors.ConversionError as error:
        if not (named := re.search(r"translating node %(\w+)", str(error))):
            raise
        labels = {node.name: get_label(node) for node in module.graph.nodes}
        raise UntranslatableNodeError(labels.get(named[1], named[1]), describe(error)) from None
    graph = program.model.graph
    for position, step in enumerate(graph):
        step.name = f"{get_label(step.meta['node'])}/{position}"
    _restore_numbers(graph)
    # Where an operator does nothing, the exporter gives its operand the result's name.
    for port, node in zip(graph.inputs, module.graph.find_nodes(op="placeholder"), strict=True):
        port.name = node.name
    for position, value in enumerate(graph.outputs):
        copy = onnx_ir.node("Identity", [value])
        graph.append(copy)
        graph.outputs[position] = result = copy.outputs[0]
        result.name, result.type = result_names[position], value.type
    program.model.opset_imports[""] = _OPSET
    onnx_ir.passes.common.NameFixPass()(program.model)
    model: onnx.ModelProto = onnx_ir.to_proto(program.model)
    return model


def find_labels(error: Exception) -> list[str]:
    """Those of the nodes that an error of Tencast's about a translated graph names."""
    return re.findall(r"'(\w+)/\d+", str(error))


def serialize_with_weights(model: onnx.ModelProto, weights: Mapping[str, torch.Tensor]) -> bytes:
    """The named inputs become initializers."""
    rest = onnx.ModelProto()
    rest.CopyFrom(model)
    del rest.graph.input[:]
    initializers = []
    for port in model.graph.input:
        if port.name not in weights:
            rest.graph.input.append(port)
            continue
        array = to_array(weights[port.name].cpu())
        element = port.type.tensor_type.elem_type
        header = onnx.TensorProto(name=port.name, data_type=element, dims=array.shape)
        initializers.append((header, array.ravel().view("uint8").data))
    return add_initializers(rest.SerializeToString(), initializers)
