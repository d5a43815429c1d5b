// Keeps LLVM's process-wide habits, global options and fatal errors, from reaching our callers.
#pragma once

#include "support/Error.h"

#include <shared_mutex>

namespace tencast::native {

/// Compiling reads LLVM's global options, and holds this shared. LLD resets them and is not
/// reentrant, so linking holds it alone.
std::shared_mutex &getLLVMOptionsMutex();

/// Runs `work`, and turns a fatal error of LLVM on this thread into an Error instead of an exit.
/// The frames of `work` are then abandoned: it must hold no lock, and own all that LLVM changes.
Error catchFatalErrors(llvm::function_ref<Error()> work);

} // namespace tencast::native
