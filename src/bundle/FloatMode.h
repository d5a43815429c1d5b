// `--flush-denormals`: the code that changes the floating-point mode around a call.
#pragma once

#include "bundle/Function.h"
#include "llvm/Target.h"

namespace tencast::bundle {

/// Adds a function that calls `run` with denormals flushed to zero, and then restores the caller's
/// mode. Fails if the target has no such mode.
Expected<llvm::Function *> addFlushingCaller(llvm::Function *run, const Target &target);

} // namespace tencast::bundle
