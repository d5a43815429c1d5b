"""For Tencast's own tests. Nothing here is stable."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tencast import _native
from tencast._arrays import Array, to_arrays
from tencast._session import InferenceSession, Model, locate


class Statistics(NamedTuple):
    compilations: int
    cache_hits: int
    threads: int


def statistics(session: InferenceSession) -> Statistics:
    native = session._native
    return Statistics(native.compilations(), native.cache_hits(), native.threads())


def list_operators(model_format: str = "ONNX") -> dict[str, list[str]]:
    """The importer's tables: the operators of each family, by its title."""
    return dict(_native.operators(model_format))


def interpret(path_or_bytes: Model, feeds: Mapping[str, Any]) -> list[Array]:
    """Runs a model on the reference interpreter, and returns every output."""
    outputs = _native.interpret(*locate(path_or_bytes), to_arrays(feeds, {}))
    assert outputs is not None
    return outputs
