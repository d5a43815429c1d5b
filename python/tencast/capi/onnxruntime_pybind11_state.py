"""What ONNX Runtime's native module holds."""

from collections.abc import Callable
from typing import NoReturn

from tencast import *  # noqa: F403
from tencast import errors
from tencast.errors import *  # noqa: F403


def _make_refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: object) -> NoReturn:
        raise errors.NotImplemented(
            f"{name} is ONNX Runtime's native code; quantise in a process that has not replaced "
            "it, or open the session with `weights='int4'`"
        )

    return refuse


# ONNX Runtime's quantisation tools import these whether or not they will call them.
quantize_matmul_2bits = _make_refusal("quantize_matmul_2bits")
quantize_matmul_4bits = _make_refusal("quantize_matmul_4bits")
quantize_matmul_8bits = _make_refusal("quantize_matmul_8bits")
quantize_matmul_bnb4 = _make_refusal("quantize_matmul_bnb4")
quantize_qdq_matmul_2bits = _make_refusal("quantize_qdq_matmul_2bits")
quantize_qdq_matmul_4bits = _make_refusal("quantize_qdq_matmul_4bits")
