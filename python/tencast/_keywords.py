"""The compiler's options as keywords. All that is known of each comes from the library's table."""

import inspect
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tencast import _native
from tencast._arrays import Array, to_arrays, to_text
from tencast._native import Error

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Option:
    """A row of the table. `src/options/Table.h` explains the fields."""

    keyword: str
    type: str
    default: bool | None  # But for a `bool`, None stands for the default.
    taken_by: list[str]
    flag: str
    form: str
    help: str
    choices: list[str]
    noun: str
    is_selection: bool
    decides_code: bool


OPTIONS = {row["keyword"]: Option(**row) for row in _native.options()}


def get_options(taker: str) -> dict[str, Option]:
    """The options of a function or a subcommand, by their keywords."""
    return {keyword: row for keyword, row in OPTIONS.items() if taker in row.taken_by}


def encode_path(path: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise Error(f"the path {path!r} holds a null character; pass a model's content as bytes")
    return encoded


def _to_count(what: str, value: Any) -> int:
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) < 2**63:
        raise Error(f"{what} must be a whole number that is not negative, not {value!r}")
    return operator.index(value)


def to_range(name: str, value: object) -> tuple[int, int]:
    low, high = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    what = f"the dimension '{name}'"
    return _to_count(what, low), _to_count(what, high)


def _to_ranges(_: Option, ranges: Any) -> dict[str, tuple[int, int]]:
    return {str(name): to_range(name, value) for name, value in (ranges or {}).items()}


def _to_constants(option: Option, constants: object) -> tuple[dict[str, str], dict[str, Array]]:
    """Python's own numbers and lists as text, which takes the input's type; the rest as arrays."""
    if not isinstance(constants, Mapping) or not all(isinstance(name, str) for name in constants):
        raise Error(
            f"{option.keyword} must be a dictionary from the names of inputs to their values"
        )
    plain = {name for name, v in constants.items() if type(v) in (list, tuple, bool, int, float)}
    arrays = to_arrays(constants, {})
    texts = {name: to_text(array) for name, array in arrays.items() if array.dtype.kind in "OUST"}
    return {name: str(arrays.pop(name).tolist()) for name in plain - texts.keys()}, arrays | texts


def _to_names(option: Option, names: object) -> tuple[str, ...]:
    if not option.is_selection and not names:
        return ()
    if not isinstance(names, list | tuple) or {isinstance(name, str) for name in names} != {True}:
        raise Error(f"{option.keyword} must be a list of one or more names, not {names!r}")
    return tuple(names)


def _to_path(option: Option, path: object) -> bytes:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise Error(f"{option.keyword} must be the path of {option.noun}, not {path!r}")
    return encode_path(path)


# What a keyword of each type takes.
_ANNOTATIONS: dict[str, Any] = {
    "bool": bool,
    "count": int | None,
    "text": str | None,
    "file": str | os.PathLike[str] | None,
    "names": Sequence[str] | None,
    "ranges": Mapping[str, int | tuple[int, int]] | None,
    "shapes": Mapping[str, Sequence[int]] | None,
    "constants": Mapping[str, Any] | None,
    "aliases": Mapping[str, str] | None,
}

# How that becomes what `_native.Session` takes, for the types that a session's keywords have.
_CONVERTERS: dict[str, Callable[[Option, Any], Any]] = {
    "bool": lambda _, value: bool(value),
    "count": lambda option, value: _to_count(option.noun, value),
    "text": lambda _, value: str(value) or None,
    "file": _to_path,
    "names": _to_names,
    "ranges": _to_ranges,
    "constants": _to_constants,
}


def check_keywords(taker: str, function: Callable[..., Any], given: Mapping[str, Any]) -> None:
    """Refuses a keyword that is no option of `taker`, as Python would for `function`."""
    known = get_options(taker)
    for keyword in given:
        if keyword not in known:
            raise TypeError(
                f"{function.__qualname__}() got an unexpected keyword argument {keyword!r}"
            )


def to_native(given: Mapping[str, Any]) -> dict[str, Any]:
    """Checks the values of options, and gives them the forms that `_native.Session` takes."""
    converted = {}
    for keyword, value in given.items():
        option = OPTIONS[keyword]
        if value is not None or option.type == "bool":
            converted[keyword] = _CONVERTERS[option.type](option, value)
    return {keyword: value for keyword, value in converted.items() if value is not None}


def _describe(option: Option) -> str:
    if option.type == "bool":  # Its help is about the flag, which gives the other value.
        return f"{option.keyword}={not option.default}: {option.help}."
    choices = f" ({', '.join(map(repr, option.choices))})" if option.choices else ""
    return f"{option.keyword}{choices}: {option.help}."


def takes_options(taker: str, takes_others: bool = False) -> Callable[[_Function], _Function]:
    """Shows a function's `**options` in `help` and `inspect.signature`, as a keyword for each.

    With `takes_others`, the function takes further keywords too, so `**options` stays.
    """

    def decorate(function: _Function) -> _Function:
        signature = inspect.signature(function)
        *own, rest = signature.parameters.values()
        options = [
            row for row in get_options(taker).values() if row.keyword not in signature.parameters
        ]
        added = [
            inspect.Parameter(
                option.keyword,
                inspect.Parameter.KEYWORD_ONLY,
                default=option.default,
                annotation=_ANNOTATIONS[option.type],
            )
            for option in options
        ]
        if function.__doc__ and options:
            lines = "".join(f"\n    {_describe(option)}" for option in options)
            function.__doc__ = f"{inspect.cleandoc(function.__doc__)}\n\nOptions:{lines}"
        parameters = [*own, *added, *([rest] if takes_others else [])]
        vars(function)["__signature__"] = signature.replace(parameters=parameters)
        return function

    return decorate
