"""Decompositions that steer around the cases in which the exporter's ONNX differs from PyTorch.

One that gives `NotImplemented` leaves its operator as it is.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from tencast._torch.rewrites import OUT_OF_RANGE

aten = torch.ops.aten
Decomposition: TypeAlias = Callable[..., Any]

_HALF_TYPES = (torch.float16, torch.bfloat16)


def _in_float32(function: Callable[[Tensor], Tensor]) -> Decomposition:
    """For a function of floats with several steps, which must round only once."""

    def decompose(x: Tensor) -> Tensor:
        dtype = torch.result_type(x, 1.0)
        return function(x.to(torch.promote_types(dtype, torch.float32))).to(dtype)

    return decompose


# The exporter's `log(1 + x)` and `exp(x) - 1` lose the digits of a small x.


def _log1p(x: Tensor) -> Tensor:
    return torch.where(x.abs() < 0.5, 2 * torch.atanh(x / (2 + x)), torch.log(1 + x))


def _expm1(x: Tensor) -> Tensor:
    return torch.where(x.abs() < 0.5, 2 * torch.sinh(x / 2) * torch.exp(x / 2), torch.exp(x) - 1)


def _to_tensors(dtype: torch.dtype, *operands: Any) -> list[Tensor]:
    device = next(one.device for one in operands if isinstance(one, Tensor))
    return [
        one.to(dtype)
        if isinstance(one, Tensor)
        else torch.full((), one, dtype=dtype, device=device)
        for one in operands
    ]


def _divide_exactly(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Python's `divmod`. The exporter's `floor(x / y)` is wrong where the quotient is rounded."""
    dtype = torch.promote_types(torch.result_type(x, y), torch.float32)
    x, y = _to_tensors(dtype, x, y)
    rest = torch.fmod(x, y)
    is_short = (rest != 0) & ((rest < 0) != (y < 0))
    quotient = torch.round((x - rest) / y) - is_short.to(dtype)
    return torch.where(y == 0, x / y, quotient), torch.where(is_short, rest + y, rest)


def _remainder(x: Any, y: Any) -> Any:
    dtype = torch.result_type(x, y)
    return _divide_exactly(x, y)[1].to(dtype) if dtype.is_floating_point else NotImplemented


def _divide(x: Any, y: Any, *, rounding_mode: str | None) -> Any:
    """The exporter divides integers as float32, unless the operator is `floor_divide`."""
    dtype = torch.result_type(x, y)
    if dtype.is_floating_point:
        return _divide_exactly(x, y)[0].to(dtype) if rounding_mode == "floor" else NotImplemented
    if rounding_mode is None:
        return NotImplemented
    x, y = _to_tensors(dtype, x, y)
    return aten.floor_divide.default(x if rounding_mode == "floor" else x - torch.fmod(x, y), y)


def _floor_divide(x: Any, y: Any) -> Any:
    dtypes = {getattr(one, "dtype", None) for one in (x, y)}
    is_exact = len(dtypes) == 1 and not x.is_floating_point()
    return NotImplemented if is_exact else _divide(x, y, rounding_mode="floor")


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    """The exporter's gives -pi for pi, and mistakes zeros and infinities."""
    dtype = torch.result_type(y / x, 1.0)
    y, x = (one.to(torch.promote_types(dtype, torch.float32)) for one in (y, x))
    ratio = torch.where(y.abs() == x.abs(), (y != 0).to(y.dtype), (y / x).abs())
    angle = torch.where((x < 0) | (1 / x < 0), torch.pi - ratio.atan(), ratio.atan())
    return torch.where((y < 0) | (1 / y < 0), -angle, angle).to(dtype)


def _for_float64(function: Decomposition) -> Decomposition:
    """For an operator whose ONNX has a float32 in an attribute or a constant."""

    def decompose(x: Tensor, *rest: Any, **named: Any) -> Any:
        return function(x, *rest, **named) if x.dtype == torch.float64 else NotImplemented

    return decompose


def _sign(x: Tensor) -> Any:
    """That of NaN is 0."""
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype) if x.is_floating_point() else NotImplemented


def _power(x: Tensor, exponent: Any) -> Any:
    """PyTorch takes a square root, which differs from a power at minus infinity and minus zero."""
    root = {0.5: torch.sqrt, -0.5: torch.rsqrt}.get(exponent) if type(exponent) is float else None
    return root(x) if root else NotImplemented


def _convert(x: Tensor, *, dtype: Any = None, **named: Any) -> Any:
    """A float that is too large for a small integer wraps around, where ONNX's would saturate."""
    if not x.is_floating_point() or dtype not in (torch.uint8, torch.int8, torch.int16):
        return NotImplemented
    return aten._to_copy.default(x.long(), dtype=dtype, **named)


def _keep_number_exact(operator: Any, *operands: Any, **named: Any) -> Any:
    """PyTorch takes the number in `x * 1e5` as a float32. The exporter gives it the type of x."""
    dtype = torch.result_type(*operands[:2])
    if dtype not in _HALF_TYPES or all(getattr(x, "dtype", None) == dtype for x in operands):
        return NotImplemented
    widened = (x.float() if isinstance(x, Tensor) else x for x in operands)
    return operator(*widened, **named).to(dtype)


def _index_from_start(
    operator: Any, x: Tensor, axis: int, index: Tensor, *rest: Any, **named: Any
) -> Any:
    """PyTorch's own decomposition would count a negative index from the end."""
    checked = index.masked_fill(index < 0, OUT_OF_RANGE)
    return decomposition_table[operator](x, axis, checked, *rest, **named)


def _normalize(operator: Any, *operands: Any) -> Any:
    """ONNX's norms take one type, where autocast gives them two, and none without channels."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if len({x.dtype for x in tensors}) == 1 and tensors[0].dim() > 1:
        return NotImplemented
    return decomposition_table[operator](*operands)


def _resize(operator: Any, x: Tensor, size: list[Any], *rest: Any, **named: Any) -> Any:
    """The exporter takes the scales from the sizes, which differs where those are rounded."""
    scales = [value for value in (*rest, *named.values()) if isinstance(value, float)]
    pairs = zip(x.shape[2:], size, scales, strict=False)
    if all(scale.is_integer() and old * int(scale) == new for old, new, scale in pairs):
        return NotImplemented
    return decomposition_table[operator](x, size, *rest, **named)


def _addmm(bias: Tensor, x: Tensor, y: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    """A bias that counts for nothing may hold NaNs. ONNX's Gemm takes floats, scaled by float32."""
    if not (x.is_floating_point() or x.is_complex()):
        beta, alpha = int(beta), int(alpha)
    if beta == 0:
        return alpha * (x @ y)
    is_exact = x.is_floating_point() and (x.dtype != torch.float64 or alpha == beta == 1)
    return NotImplemented if is_exact else beta * bias + alpha * (x @ y)


def _addbmm(bias: Tensor, x: Tensor, y: Tensor, **named: Any) -> Tensor:
    return torch.addmm(bias, x.transpose(0, 1).flatten(1), y.flatten(0, 1), **named)


def _arange(start: Any, end: Any, step: Any = 1, *, dtype: Any = None, **named: Any) -> Any:
    """PyTorch counts and steps in float64, and ONNX in the result's type."""
    numbers = (start, end, step)
    if not any(isinstance(number, float) for number in numbers):
        if not (dtype and dtype.is_floating_point):
            return NotImplemented
        return torch.arange(start, end, step, dtype=torch.int64, **named).to(dtype)
    exact = decomposition_table[aten.arange.start_step]
    count = exact(start, end, step, dtype=dtype, device="meta").shape[0]
    steps = torch.arange(count, dtype=torch.int64, **named).double()
    if dtype and not dtype.is_floating_point:
        start, step = int(start), int(step)
    return (start + step * steps).to(dtype or torch.get_default_dtype())


def _reduce_all_axes(operator: Any, x: Tensor, dim: Any = (), keepdim: bool = False) -> Any:
    """The exporter needs the axes, and ONNX has none for a single number."""
    if x.dim() == 0:
        return x.clone()
    return NotImplemented if dim else operator(x, list(range(x.dim())), keepdim)


def _sort(x: Tensor, *, stable: bool | None = None, dim: int = -1, descending: bool = False) -> Any:
    """ONNX's sort is always stable."""
    return aten.sort.default(x, dim, descending)


def _for_each(function: Decomposition, *operators: Any) -> dict[Any, Decomposition]:
    return {operator: partial(function, operator) for operator in operators}


CORRECTIONS: dict[Any, Decomposition] = {
    aten.log1p.default: _in_float32(_log1p),
    aten.expm1.default: _in_float32(_expm1),
    aten.remainder.Tensor: _remainder,
    aten.remainder.Scalar: _remainder,
    aten.remainder.Scalar_Tensor: _remainder,
    aten.div.Tensor_mode: _divide,
    aten.div.Scalar_mode: _divide,
    aten.floor_divide.default: _floor_divide,
    aten.floor_divide.Scalar: _floor_divide,
    aten.atan2.default: _atan2,
    aten.log2.default: _for_float64(lambda x: x.log() / math.log(2)),
    aten.log10.default: _for_float64(lambda x: x.log() / math.log(10)),
    aten.elu.default: _for_float64(decomposition_table[aten.elu.default]),
    aten.leaky_relu.default: _for_float64(decomposition_table[aten.leaky_relu.default]),
    aten.sign.default: _sign,
    aten.pow.Tensor_Scalar: _power,
    aten._to_copy.default: _convert,
    aten.addmm.default: _addmm,
    aten.addbmm.default: _addbmm,
    aten.arange.start_step: _arange,
    aten.sort.stable: _sort,
    **_for_each(_keep_number_exact, aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor),
    **_for_each(_keep_number_exact, aten.add.Scalar, aten.sub.Scalar, aten.mul.Scalar),
    **_for_each(_keep_number_exact, aten.div.Tensor, aten.div.Scalar),
    **_for_each(_index_from_start, aten.index_add.default, aten.index_copy.default),
    **_for_each(_normalize, aten.native_layer_norm.default, aten.native_group_norm.default),
    **_for_each(_normalize, aten._native_batch_norm_legit_no_training.default),
    **_for_each(_resize, aten.upsample_nearest1d.default, aten.upsample_nearest2d.default),
    **_for_each(_resize, aten.upsample_nearest3d.default, aten.upsample_bilinear2d.default),
    **_for_each(_resize, aten.upsample_trilinear3d.default),
    **_for_each(_reduce_all_axes, aten.amax.default, aten.amin.default),
}
