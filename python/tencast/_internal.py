"""For Tencast's own tests. Nothing here is stable."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from tencast import _native
from tencast._arrays import to_arrays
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


def interpret(path_or_bytes: Model, feeds: Mapping[str, Any]) -> list[Any]:
    """Runs a model on the reference interpreter, and returns every output."""
    model = locate(path_or_bytes)
    edge = None
    # Some models tell their outputs' types only once the feeds have given their ranks.
    with contextlib.suppress(_native.Error):
        edge = _native.edge(*model)
    feeds, strings = (feeds, None) if edge is None else edge.lower(dict(feeds))
    outputs = _native.interpret(*model, to_arrays(feeds, {}))
    assert outputs is not None
    return outputs if edge is None else edge.lift(outputs, None, strings)
