"""How the operators that the exporter lacks, or translates wrongly, become simpler ones."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, decomposition_table

from tencast._torch.corrections import CORRECTIONS
from tencast._torch.fused_layers import FUSED_LAYERS
from tencast._torch.translate import get_registry

aten = torch.ops.aten
Table: TypeAlias = dict[Any, Callable[..., Any]]

# PyTorch's decompositions are tested more widely than the exporter's translations, so they come
# first. These are the exceptions, which are one operator of ONNX's each.
_KEPT = {
    *(aten.t, aten.transpose, aten.split, aten.unbind, aten._unsafe_view, aten.detach),
    *(aten._scaled_dot_product_flash_attention_for_cpu, aten.tril, aten.triu, aten.empty_like),
    *(aten.lift_fresh, aten.copysign, aten.diagonal_scatter),  # Their decompositions do not trace.
}
# Decomposing these would fix the length of the sequence.
_KEPT_IN_EXPORT = {aten.lstm, aten.gru}
# Outside the core set too, these have a translation that differs from PyTorch in some cases.
_MISTRANSLATED = {
    *(aten.native_batch_norm, aten._native_batch_norm_legit, aten.addmv, aten.polar),
    *(aten._native_batch_norm_legit_functional, aten.upsample_bicubic2d),
}


def _is_wanted(operator: Any, core: Table) -> bool:
    if not isinstance(operator, torch._ops.OpOverload) or operator._schema.is_mutable:
        return False
    # A decomposition would draw other numbers than PyTorch does.
    if torch.Tag.nondeterministic_seeded in operator.tags or operator.overloadpacket in _KEPT:
        return False
    if operator.overloadpacket in (aten.linspace, aten.logspace):  # The others lose an axis of 1.
        return operator is operator.overloadpacket.default
    return (
        operator in core
        or operator.overloadpacket in _MISTRANSLATED
        or not get_registry().is_registered(operator)
    )


@cache
def get_decompositions() -> Table:
    core = _core_aten_decompositions_post_autograd()
    wanted = {op: function for op, function in decomposition_table.items() if _is_wanted(op, core)}
    return wanted | CORRECTIONS | FUSED_LAYERS


def get_decompositions_for_export() -> Table:
    """Also those of the composite operators, which AOTAutograd applies unasked."""
    composite = {
        operator: function
        for operator, function in torch.export.default_decompositions().items()
        if operator.overloadpacket not in _KEPT | _KEPT_IN_EXPORT
    }
    return composite | get_decompositions()
