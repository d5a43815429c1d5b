"""Which nodes Tencast can take."""

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from tencast._torch.tensors import TYPES
from tencast._torch.translate import get_registry
from tencast._torch.values import get_argument, get_value, list_tensors

aten = torch.ops.aten

_ASSERTIONS = {
    *(aten._assert_async.default, aten._assert_async.msg, aten._assert_scalar.default),
    *(aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default),
}
# No decomposition mends these. tests/models/test_torch_operators.py finds such operators.
_INEXACT = {
    *(aten._upsample_bilinear2d_aa, aten._upsample_bicubic2d_aa, aten.erfc, aten.special_erfcx),
    *(aten.signbit, aten.logcumsumexp, aten.embedding_renorm, aten.allclose, aten.histc),
    aten.angle,
    aten._scaled_dot_product_flash_attention_for_cpu,  # What `rewrite` has left of it.
}
_BAGS = (aten.embedding_bag, aten._embedding_bag, aten._embedding_bag_forward_only)


def is_assertion(node: Node) -> bool:
    return node.target in _ASSERTIONS


def is_random(node: Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    return get_argument(node, "dropout_p") != 0 and get_argument(node, "train") is not False


def find_mistranslation(node: Node) -> str | None:
    """Why the exporter's ONNX for a node would not compute what PyTorch does."""
    packet = getattr(node.target, "overloadpacket", None)
    if packet is aten.as_strided:
        return "it depends on how a tensor lies in memory"
    if packet in _INEXACT:
        return "the exporter's ONNX for it gives other results"
    if packet in (aten.avg_pool2d, aten.avg_pool3d) and get_argument(node, "divisor_override"):
        return "the exporter ignores divisor_override"
    if packet is aten.scatter_reduce and get_argument(node, "reduce") == "mean":
        return "ONNX cannot scatter to a mean"
    if packet in _BAGS and list_tensors(node)[0].dtype == torch.float64:
        return "the exporter would round its table to float32"
    return None


def find_obstacle(node: Node, device: torch.device) -> str | None:
    """Why `torch.compile` must leave a call to PyTorch. None if it can run on `device`."""
    if is_random(node):
        return "it draws from PyTorch's random numbers; for inference, call model.eval()"
    if not isinstance(node.target, torch._ops.OpOverload) and list_tensors(node):
        return "it is not one of ATen's"
    if not get_registry().is_registered(node.target):
        return "PyTorch cannot export it to ONNX"
    operands = node.all_input_nodes
    for one in node, *operands:
        for tensor in list_tensors(one):
            if tensor.dtype not in TYPES or tensor.layout != torch.strided or tensor.is_neg():
                return f"it has a tensor of {tensor.dtype} in the layout {tensor.layout}"
            is_host_scalar = one is not node and tensor.is_cpu and tensor.dim() == 0
            if tensor.device != device and not is_host_scalar:
                return f"it has a tensor on {tensor.device}"
            if has_free_unbacked_symbols(tensor):
                return "a size depends on the data"
        if isinstance(get_value(one), torch.SymInt) and has_free_unbacked_symbols(get_value(one)):
            return "a size depends on the data"
    is_double = any(
        tensor.dtype == torch.float64 for one in (node, *operands) for tensor in list_tensors(one)
    )
    if is_double and any(isinstance(get_value(one), torch.SymFloat) for one in operands):
        return "the exporter would round its number to float32"
    return find_mistranslation(node)
