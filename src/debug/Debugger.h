// What LLDB's script calls, and the places where it stops. All of it is exported, so that it works
// in a library with no symbols or debug information.
#pragma once

#include "debug/Trace.h"

#pragma GCC visibility push(default)
extern "C" {

/// Called once, before the first action, for the debugger to set its breakpoints.
void tencastDebuggerStart();
/// Called before an action that a breakpoint matches, or that a step has reached.
void tencastDebuggerStop();
/// Runs one command of docs/debugging.md. The answer lasts until the next call.
const char *tencastDebuggerCommand(const char *line);
/// The summary of an object. `kind` says whether `word` is its address or the handle itself.
const char *tencastDebuggerFormat(const char *kind, const void *word);
}
#pragma GCC visibility pop

namespace tencast::debug {

/// `--mlir-enable-debugger-hook`. It comes after `counter` among the observers.
std::unique_ptr<driver::Observer> createDebuggerHook(const RewriteCounter &counter);

} // namespace tencast::debug
