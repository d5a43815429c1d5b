"""Decompositions of the fast paths of `nn.MultiheadAttention` and `nn.TransformerEncoderLayer`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten

# The `mask_type` of a mask of keys, which is [batch, keys]. The other two broadcast as they are.
_KEY_PADDING = 1


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    needs_weights: bool = True,
    averages_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    query, key, value = (
        functional.linear(*parts).unflatten(-1, (heads, -1)).transpose(1, 2)
        for parts in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    )
    scores = (query * (width // heads) ** -0.5) @ key.transpose(2, 3)
    if mask is not None:
        # Even a mask of floats only hides, and is not added.
        hidden = mask.bool()[:, None, None] if mask_type == _KEY_PADDING else mask.bool()
        scores = scores.masked_fill(hidden, -torch.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not needs_weights:
        return result, result.new_empty(0)
    return result, weights.mean(1) if averages_weights else weights


def _encode(x: Tensor, width: int, heads: int, *rest: Any, **named: Any) -> Tensor:
    projections, (uses_gelu, is_norm_first, epsilon) = rest[:4], rest[4:7]
    norms, layers = (rest[7:9], rest[9:11]), (rest[11:13], rest[13:15])
    named |= dict(zip(("mask", "mask_type"), rest[15:], strict=False), needs_weights=False)

    def attend(x: Tensor) -> Tensor:
        return _attend(x, x, x, width, heads, *projections, **named)[0]

    def feed_forward(x: Tensor) -> Tensor:
        activate = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activate(functional.linear(x, *layers[0])), *layers[1])

    for block, norm in zip((attend, feed_forward), norms, strict=True):
        if is_norm_first:
            x = x + block(functional.layer_norm(x, [width], *norm, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], *norm, epsilon)
    return x


FUSED_LAYERS: dict[Any, Callable[..., Any]] = {
    aten._native_multi_head_attention.default: _attend,
    aten._transformer_encoder_layer_fwd.default: _encode,
}
