// Starts Python, for the formats that only their own libraries can read.
#pragma once

#include "support/Error.h"

#include "llvm/Support/MemoryBuffer.h"

namespace tencast::importer {

/// The interpreter to use unless TENCAST_PYTHON names one. At first it is `python3`. Not
/// thread-safe.
void setPython(std::string path);

/// Makes the error of a script that failed. `cause` is its exception, and is empty if the
/// interpreter or a module is missing.
using ExplainScript = llvm::function_ref<Error(llvm::StringRef python, llvm::StringRef cause)>;

/// Gives `input` to a script's standard input, and returns its standard output.
Expected<std::unique_ptr<llvm::MemoryBuffer>>
runPython(llvm::StringRef script, llvm::StringRef input, ExplainScript explain);

} // namespace tencast::importer
