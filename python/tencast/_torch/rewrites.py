"""Changes to a graph that a decomposition cannot make, since it sees only one operator."""

import operator
from functools import partial

import torch
from torch.fx import GraphModule, Node

from tencast._torch.values import SYMBOLIC, add_call, get_argument, get_value

aten = torch.ops.aten

# What PyTorch chooses for `scaled_dot_product_attention`, and what each calls its mask.
_ATTENTIONS = {
    aten._scaled_dot_product_flash_attention_for_cpu.default: "attn_mask",
    aten._scaled_dot_product_flash_attention.default: "",
    aten._scaled_dot_product_efficient_attention.default: "attn_bias",
    aten._scaled_dot_product_cudnn_attention.default: "attn_bias",
}

# The position of the indices, for the operators that take no negative one.
_INDICES = {
    aten.embedding: 1,
    aten.gather: 2,
    aten.index_select: 2,
    aten.scatter: 2,
    aten.scatter_add: 2,
    aten.scatter_reduce: 2,
}
OUT_OF_RANGE = 2**31 - 1


def refuse_negative_indices(module: GraphModule) -> None:
    """ONNX counts them from the end, where PyTorch gives an error."""
    for node in list(module.graph.nodes):
        if position := _INDICES.get(getattr(node.target, "overloadpacket", None)):
            with module.graph.inserting_before(node):
                indices = node.args[position]
                is_negative = add_call(module.graph, aten.lt.Scalar, indices, 0)
                fill = (aten.masked_fill.Scalar, indices, is_negative, OUT_OF_RANGE)
                node.update_arg(position, add_call(module.graph, *fill))


def _restore_attention(node: Node) -> None:
    """The exporter makes ONNX's Attention only of the operator that users call."""
    if any(user.args[1] != 0 for user in node.users) or get_argument(node, "dropout_p") != 0:
        return
    query, key, value = node.args[:3]
    mask, is_causal = get_argument(node, _ATTENTIONS[node.target]), get_argument(node, "is_causal")
    if mask is not None and is_causal:
        return
    named = {
        "attn_mask": mask,
        "is_causal": is_causal,
        "scale": get_argument(node, "scale"),
        "enable_gqa": bool(get_value(query).shape[1] != get_value(key).shape[1]),
    }
    for user in list(node.users):
        user.target, user.args = aten.scaled_dot_product_attention.default, (query, key, value)
        user.kwargs = named
    node.graph.erase_node(node)


def _restore_lstm(node: Node) -> None:
    """On the CPU, each layer and direction of an LSTM has become a call of oneDNN's."""
    x, *weights, hidden, cell, is_reversed = node.args[:8]
    has_biases, call = get_argument(node, "has_biases"), partial(add_call, node.graph)
    if any(user.args[1] > 2 for user in node.users):
        return

    def set_rank(state: Node, rank: int) -> Node:
        """The leading axes have one element each."""
        while (own := get_value(state).dim()) != rank:
            state = (
                call(aten.unsqueeze.default, state, 0)
                if own < rank
                else call(aten.select.int, state, 0, 0)
            )
        return state

    with node.graph.inserting_before(node):
        state = [set_rank(one, 3) for one in (hidden, cell)]
        x = call(aten.flip.default, x, [0]) if is_reversed else x
        weights = weights if has_biases else weights[:2]
        layer = call(aten.lstm.input, x, state, weights, has_biases, 1, 0.0, False, False, False)
        y, *state = (call(operator.getitem, layer, index) for index in range(3))
        y = call(aten.flip.default, y, [0]) if is_reversed else y
        results = [y, *(set_rank(one, get_value(node)[1].dim()) for one in state)]
    for user in list(node.users):
        user.replace_all_uses_with(results[user.args[1]])
        node.graph.erase_node(user)
    node.graph.erase_node(node)


def _drop_restriding(node: Node) -> None:
    """Pooling ends with an `as_strided` that changes only the strides of axes of one element."""
    before, after = get_value(node.args[0]), get_value(node)
    known = torch.fx.experimental.symbolic_shapes.statically_known_true
    axes = zip(before.shape, after.shape, before.stride(), after.stride(), strict=False)
    if (
        before.dim() == after.dim()
        and known(before.storage_offset() == after.storage_offset())
        and all(known(m == n) and (known(n == 1) or known(s == t)) for m, n, s, t in axes)
    ):
        node.target, node.args, node.kwargs = aten.alias.default, node.args[:1], {}


def rewrite(module: GraphModule) -> None:
    scalars: dict[object, Node] = {}
    for node in list(module.graph.nodes):
        value = get_value(node)
        if node.target in _ATTENTIONS:
            _restore_attention(node)
        elif node.target is aten.mkldnn_rnn_layer.default:
            _restore_lstm(node)
        elif node.target is aten.as_strided.default:
            _drop_restriding(node)
        elif isinstance(value, SYMBOLIC):
            # The first node with a size is mostly an argument, and then no tensor need be kept.
            first = scalars.setdefault((type(value), value.node.expr), node)
            if first is not node and node.op == "call_function" and not node.is_impure():
                node.replace_all_uses_with(first)
                module.graph.erase_node(node)
