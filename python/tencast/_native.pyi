from collections.abc import Callable
from typing import Any, TypeAlias

from numpy.typing import NDArray

_Port: TypeAlias = tuple[str, str, list[int | str]]

version: str

class Error(RuntimeError): ...

class Flag:
    is_set: bool

class Session:
    def __init__(
        self,
        model: bytes,
        is_path: bool,
        options: dict[str, Any],
        /,
        dims_if_present: dict[str, int] = ...,
        cancel: Flag | None = None,
        warnings: list[str] | None = None,
    ) -> None: ...
    def inputs(self) -> list[_Port]: ...
    def outputs(self) -> list[_Port]: ...
    def overridable(self) -> list[_Port]: ...
    def metadata(self) -> tuple[list[str], int, dict[str, str]]: ...
    def threads(self) -> int: ...
    def compilations(self) -> int: ...
    def cache_hits(self) -> int: ...
    def run(self, feeds: object, terminate: Flag | None = None, /) -> list[NDArray[Any]] | None: ...

class LeafRunner:
    def __init__(
        self,
        session: Session,
        sources: list[Any],
        sinks: list[Any],
        reserve: Callable[[list[Any]], list[Any]] | None,
        put: Callable[..., Any],
        placement: Any,
        /,
    ) -> None: ...
    def run(self, leaves: list[Any], /) -> list[Any]: ...

class Shortcut:
    def __init__(
        self,
        readers: list[Callable[[], object]],
        parse: Callable[..., Any],
        parse_options: tuple[Any, ...],
        jax_array: type,
        describe_other: Callable[[Any], object],
        run: Callable[[list[Any]], list[Any]],
        unflatten: Callable[[list[Any]], Any],
        /,
    ) -> None: ...
    def set_example(self, signature: object, described: object, /) -> None: ...
    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any: ...

def describe_leaves(
    leaves: list[Any], jax_array: type, describe_other: Callable[[Any], object], /
) -> tuple[object, ...]: ...
def options() -> list[dict[str, Any]]: ...
def operators(model_format: str, /) -> list[tuple[str, list[str]]]: ...
def ports(model: bytes, is_path: bool, /) -> tuple[list[_Port], list[_Port]]: ...
def interpret(model: bytes, is_path: bool, feeds: object, /) -> list[NDArray[Any]] | None: ...
