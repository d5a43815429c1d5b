"""LLDB's commands and formatters for Tencast: `command script import` this file.

The work is done by functions that libtencast.so exports, so it needs a live process.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import lldb

HELP = """Stop at the compiler's actions, and look at its IR. Needs --mlir-enable-debugger-hook.

break-on-tag TAG        pass-execution, tencast-rewrite, tencast-note or apply-pattern
break-on-pattern NAME   one of our rewrites, such as fuse-epilogue, or one of MLIR's patterns
break-on-node NODE      any action on an operation that comes from this source node
breakpoints, delete [N] list them; delete one, or all
apply, skip             go on, with or without this action
step, next, finish      go on to the next action; the next that is no deeper; the next outside
context, backtrace      this action and its operation; the actions around it
cursor-print            the operation at the cursor, with its regions
cursor-parent, cursor-child [N], cursor-next, cursor-previous
cursor-operand [N], cursor-user [N], cursor-select [N]"""

CONTROLS = ("apply", "skip", "step", "next", "finish")
MAX_ANSWER_BYTES = 1 << 24

# For each kind of summary: whether the object is one pointer, and the names of its types.
FORMATTERS = {
    "operation": (True, r"^(tencast|mlir)(::[A-Za-z]+)?::[A-Za-z]+Op$"),
    "value": (
        True,
        r"^mlir::(Value|OpResult|BlockArgument|detail::TypedValue<.*>|TypedValue<.*>)$",
    ),
    "type": (True, r"^(mlir::Type|tencast::graph::TensorType|tencast::program::BufferType)$"),
    "attribute": (True, r"^(mlir::(Attribute|Location|[A-Za-z]+Attr)|tencast::graph::ExprsAttr)$"),
    "expr": (False, r"^tencast::Expr$"),
    "expr-array": (False, r"^llvm::(Mutable)?ArrayRef<tencast::Expr>$"),
    "expr-vector": (False, r"^llvm::SmallVector(Impl)?<tencast::Expr(, [0-9]+U?)?>$"),
    "tensor": (False, r"^tencast::HostTensor$"),
    "plan": (False, r"^tencast::memory::Plan$"),
}

# The commands that set or delete breakpoints. Each new process gets them again.
breakpoint_commands: list[str] = []
hooked_targets: list[Any] = []
started_processes: set[int] = set()


def call(frame: Any, function: str, *arguments: str | int) -> str:
    """Calls a function that returns a string. Its address spares LLDB any debug information."""
    process = frame.GetThread().GetProcess()
    target = process.GetTarget()
    symbols = [found.GetSymbol() for found in target.FindSymbols(function, lldb.eSymbolTypeCode)]
    if not symbols:
        return "error: the process has not loaded libtencast.so"
    start = symbols[0].GetStartAddress().GetLoadAddress(target)
    types = ", ".join("const char *" if isinstance(a, str) else "unsigned long" for a in arguments)
    values = ", ".join(json.dumps(argument, ensure_ascii=False) for argument in arguments)
    options = lldb.SBExpressionOptions()
    options.SetLanguage(lldb.eLanguageTypeC_plus_plus)
    options.SetSuppressPersistentResult(True)
    options.SetIgnoreBreakpoints(True)
    result = frame.EvaluateExpression(
        f"(unsigned long)((const char *(*)({types})){start:#x})({values})", options
    )
    if result.GetError().Fail():
        return f"error: cannot call {function}: {result.GetError().GetCString()}"
    address = result.GetValueAsUnsigned()
    return str(process.ReadCStringFromMemory(address, MAX_ANSWER_BYTES, lldb.SBError()))


def on_start(frame: Any, location: Any, namespace: dict[str, Any]) -> bool:
    started_processes.add(frame.GetThread().GetProcess().GetUniqueID())
    for line in breakpoint_commands:
        answer = call(frame, "tencastDebuggerCommand", line)
        if answer.startswith("error: "):
            print(answer)
    return False


def on_stop(frame: Any, location: Any, namespace: dict[str, Any]) -> bool:
    print(call(frame, "tencastDebuggerCommand", "context"), flush=True)
    return True


def hook(target: Any) -> None:
    """Sets LLDB's own breakpoints, once. With no target yet, the next one inherits them."""
    if target not in hooked_targets:
        hooked_targets.append(target)
        for function, callback in (("Start", on_start), ("Stop", on_stop)):
            point = target.BreakpointCreateByName(f"tencastDebugger{function}")
            point.SetScriptCallbackFunction(f"{__name__}.{callback.__name__}")


def command(debugger: Any, line: str, context: Any, result: Any, namespace: dict[str, Any]) -> None:
    word = line.strip().partition(" ")[0]
    if word in ("", "help"):
        result.AppendMessage(HELP)
        return
    process = context.GetProcess()
    is_stopped = process.IsValid() and process.GetState() == lldb.eStateStopped
    is_lasting = word.startswith("break-on-") or word == "delete"
    if is_lasting and not (is_stopped and process.GetUniqueID() in started_processes):
        breakpoint_commands.append(line)
        result.AppendMessage("pending until the compiler starts with --mlir-enable-debugger-hook")
        return
    if not is_stopped:
        result.SetError("the compiler is not stopped")
        return

    answer = call(context.GetFrame(), "tencastDebuggerCommand", line)
    if answer.startswith("error: "):
        result.SetError(answer.removeprefix("error: "))
    elif word in CONTROLS:
        debugger.GetCommandInterpreter().HandleCommand("process continue", context, result)
    else:
        result.AppendMessage(answer)
        if is_lasting:
            breakpoint_commands.append(line)


command.__doc__ = HELP


def summarize(value: Any, kind: str, word: int) -> str:
    frame = value.GetProcess().GetSelectedThread().GetSelectedFrame()
    answer = call(frame, "tencastDebuggerFormat", kind, word)
    return "unreadable" if answer.startswith("error: ") else answer


def get_address(value: Any) -> int:
    kind = value.GetType()
    if kind.IsPointerType() or kind.IsReferenceType():
        return int(value.GetData().GetAddress(lldb.SBError(), 0))
    return int(value.GetLoadAddress())


def make_formatter(kind: str, is_handle: bool) -> Callable[[Any, dict[str, Any]], str]:
    def formatter(value: Any, namespace: dict[str, Any]) -> str:
        is_indirect = value.GetType().IsPointerType() or value.GetType().IsReferenceType()
        if is_handle and not is_indirect:
            return summarize(value, kind, value.GetData().GetAddress(lldb.SBError(), 0))
        word = get_address(value)
        if word == lldb.LLDB_INVALID_ADDRESS:
            return "not in memory"
        if is_handle and word:
            word = value.GetProcess().ReadPointerFromMemory(word, lldb.SBError())
        return summarize(value, kind, word)

    return formatter


def format_operation_itself(value: Any, namespace: dict[str, Any]) -> str:
    return summarize(value, "operation", get_address(value))


def __lldb_init_module(debugger: Any, namespace: dict[str, Any]) -> None:
    run = debugger.HandleCommand
    run(f"command script add --overwrite --function {__name__}.command tencast")
    # The wheel's commands are Python scripts that start the native ones.
    run("settings set target.process.stop-on-exec false")
    target = debugger.GetSelectedTarget()
    hook(target if target.IsValid() else debugger.GetDummyTarget())

    add = "type summary add --category tencast --python-function"
    run(f"{add} {__name__}.format_operation_itself mlir::Operation")
    for kind, (is_handle, pattern) in FORMATTERS.items():
        name = "format_" + kind.replace("-", "_")
        globals()[name] = make_formatter(kind, is_handle)
        run(f"{add} {__name__}.{name} --regex '{pattern}'")
    run(
        "type summary add --category tencast tencast::cpu::TileSchedule --summary-string "
        '"tiles of ${var.tileRows} rows by ${var.tileVectors} vectors of ${var.lanes}, '
        'tasks of ${var.taskRows} rows by ${var.taskPanels} panels"'
    )
    run("type category enable tencast")
