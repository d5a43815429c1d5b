"""Tells the user, once, what runs in PyTorch instead, and why."""

import warnings
from collections.abc import Mapping

_given: set[str] = set()


def _warn_once(message: str) -> None:
    """Python's own filter would not do: it forgets its warnings whenever Dynamo compiles."""
    if message not in _given:
        _given.add(message)
        warnings.warn(message, stacklevel=3)


def forget_warnings() -> None:
    _given.clear()


def describe(error: BaseException) -> str:
    """The first line of what began it."""
    while error.__cause__:
        error = error.__cause__
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def warn_of_gradients() -> None:
    _warn_once(
        "Tencast compiles only for inference, so this call, which needs gradients, runs in "
        "PyTorch. If you need none, call the model under torch.no_grad() or torch.inference_mode()."
    )


def warn_of_failure(error: BaseException) -> None:
    _warn_once(
        f"Tencast cannot compile this graph, so it runs in PyTorch: {describe(error)}. Mark the "
        "code that causes this with torch.compiler.disable to have the rest compiled."
    )


def warn_of_operators(reasons: Mapping[str, str]) -> None:
    """`reasons` has one for each operator."""
    listed = "; ".join(f"{operator} ({reason})" for operator, reason in reasons.items())
    _warn_once(
        f"Tencast leaves these operators to PyTorch, and compiles the rest: {listed}. The results "
        "are the same, but each such operator splits the compiled code; replace it to gain speed."
    )
