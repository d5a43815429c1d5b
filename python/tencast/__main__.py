"""`python -m tencast`: runs a program as `python` does, with Tencast in ONNX Runtime's place."""

import builtins
import io
import os
import pkgutil
import runpy
import sys
from importlib.machinery import BuiltinImporter, SourceFileLoader
from types import ModuleType, TracebackType
from typing import NoReturn

from tencast import replace_onnxruntime

_USAGE = """\
usage: python -m tencast (SCRIPT | -m MODULE | -c CODE | -) [ARGUMENT ...]

Runs a Python program, in which `import onnxruntime` gives Tencast.
To compile or inspect a model, use the command `tencast` instead."""

# It is what `python -m` itself calls. The public functions undo `__main__` when they return, while
# the program's threads and exit handlers still need it.
_run_module_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]


def _refuse(reason: str) -> NoReturn:
    print(f"python -m tencast: {reason}\n\n{_USAGE}", file=sys.stderr)
    sys.exit(2)


def _enter(arguments: list[str], folder: str, is_needed: bool = False) -> ModuleType:
    """Gives the program its arguments, its first search path and a `__main__` of its own."""
    sys.argv[:] = arguments
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = folder
    elif is_needed:
        sys.path.insert(0, folder)
    replace_onnxruntime()
    program = sys.modules["__main__"] = ModuleType("__main__")
    vars(program).update(__builtins__=builtins, __loader__=BuiltinImporter, __annotations__={})
    return program


def _run(first: str, rest: list[str]) -> None:
    if first[:2] in ("-c", "-m"):
        option, operands = first[:2], [first[2:], *rest] if first[2:] else rest
        if not operands:
            _refuse(f"{option} needs an argument")
        program = _enter([option, *operands[1:]], "" if option == "-c" else os.getcwd())
        if option == "-m":
            _run_module_as_main(operands[0])
        else:
            exec(compile(operands[0], "<string>", "exec"), vars(program))
    elif first == "-":
        program = _enter([first, *rest], "")
        vars(program).update(__file__="<stdin>", __cached__=None)
        exec(compile(sys.stdin.buffer.read(), "<stdin>", "exec"), vars(program))
    elif first.startswith("-"):
        _refuse(f"there is no option {first}; Python's own options go before `-m tencast`")
    elif pkgutil.get_importer(path := os.path.join(os.getcwd(), first)):  # A folder or an archive.
        _enter([first, *rest], path, is_needed=True)
        _run_module_as_main("__main__", alter_argv=False)
    else:
        try:
            with io.open_code(path) as file:
                source = file.read()
        except OSError as error:
            _refuse(f"can't open file {path!r}: {error.strerror}")
        program = _enter([first, *rest], os.path.dirname(os.path.realpath(path)))
        loader = SourceFileLoader("__main__", path)
        vars(program).update(__file__=path, __cached__=None, __loader__=loader)
        exec(compile(source, path, "exec"), vars(program))


def _hide_own_frames(error: BaseException) -> None:
    """Has the interpreter report `error`, which is about to end it, from the program's frames."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    report = sys.excepthook

    def hook(kind: type[BaseException], value: BaseException, _: TracebackType | None) -> None:
        sys.excepthook = report
        report(kind, value.with_traceback(frames), frames)

    sys.excepthook = hook


def main(arguments: list[str]) -> None:
    if not arguments:
        _refuse("no program was given")
    if arguments[0] in ("-h", "--help"):
        print(_USAGE)
        return
    try:
        _run(arguments[0], arguments[1:])
    except BaseException as error:
        if not isinstance(error, SystemExit):
            _hide_own_frames(error)
        raise


if __name__ == "__main__":
    main(sys.argv[1:])
