"""Runs JAX's host callbacks for compiled code, which sees each array as bytes."""

import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.interpreters.mlir import ir

from tencast import _native
from tencast._arrays import Array, get_dtype
from tencast._tracing import is_token, walk

_JAX_TARGET = r"xla_ffi(?:_partitioned)?_python_cpu_callback"
_TARGET_IN_TEXT = re.compile(f'call_target_name = "{_JAX_TARGET}"'.encode())
_KINDS = {"i": "int", "ui": "uint", "f": "float", "bf": "bfloat"}


def _find_dtype(element: Any) -> np.dtype[Any]:
    """Of a real type of MLIR's, such as `ui8` or `f8E4M3FN`."""
    kind, bits, form = re.split(r"(\d+)", str(element), maxsplit=1)
    if bits == "1" and kind == "i":
        return np.dtype(bool)
    return get_dtype(_KINDS[kind] + bits + (form and f"_{form.lower()}"))


class _Form(NamedTuple):
    """Of an operand or a result. A complex one is two arrays to the code, one for each part."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]  # Of a part.
    is_complex: bool

    @staticmethod
    def of(value: Any) -> "_Form":
        tensor = ir.RankedTensorType(value.type)
        element = tensor.element_type
        is_complex = isinstance(element, ir.ComplexType)
        part = ir.ComplexType(element).element_type if is_complex else element
        return _Form(tuple(tensor.shape), _find_dtype(part), is_complex)

    def read(self, parts: Iterator[bytes]) -> Array:
        real = np.frombuffer(next(parts), self.dtype).reshape(self.shape)
        if not self.is_complex:
            return real
        whole = real.astype(np.result_type(self.dtype, np.complex64))
        whole.imag = np.frombuffer(next(parts), self.dtype).reshape(self.shape)
        return whole

    def write(self, array: Array) -> list[bytes]:
        if array.dtype == jax.float0:  # An integer's gradient holds no data.
            array = np.zeros(self.shape, self.dtype)
        return [
            part.tobytes() for part in ((array.real, array.imag) if self.is_complex else [array])
        ]


class _Callback:
    def __init__(self, function: Callable[..., Sequence[Any]], call: Any) -> None:
        """`function` is JAX's, and checks the results' shapes and types. `call` is its op."""
        self._function = function
        self._tokens = [None for value in call.operands if is_token(value)]
        self._operands = [_Form.of(value) for value in call.operands if not is_token(value)]
        self._results = [_Form.of(value) for value in call.results if not is_token(value)]

    def __call__(self, operands: list[bytes]) -> list[bytes]:
        parts = iter(operands)
        try:
            results = self._function(*self._tokens, *[form.read(parts) for form in self._operands])
        except Exception as error:
            problem = "".join(traceback.format_exception_only(error)).strip()
            raise jax.errors.JaxRuntimeError(f"INTERNAL: a callback failed: {problem}") from error
        pairs = zip(self._results, results[len(self._tokens) :], strict=True)
        return [part for form, array in pairs for part in form.write(np.asarray(array))]


def claim_callbacks(text: bytes) -> bytes:
    """Tells the compiler that the session will get the module's callbacks."""
    return _TARGET_IN_TEXT.sub(b'call_target_name = "tencast.callback"', text)


def give_callbacks(session: _native.Session, lowered: Any) -> None:
    """The code knows a callback only by its index, so cached code suits any with the same types."""
    functions = lowered._lowering.compile_args["host_callbacks"]
    if not functions:
        return
    callbacks: list[_Callback | None] = [None] * len(functions)
    for op in walk(lowered.compiler_ir("stablehlo").operation):
        if op.name == "stablehlo.custom_call" and re.fullmatch(
            _JAX_TARGET, op.attributes["call_target_name"].value
        ):
            index = op.attributes["mhlo.backend_config"]["index"].value
            callbacks[index] = _Callback(functions[index], op)
    _native.set_callbacks(session, tuple(callbacks))
