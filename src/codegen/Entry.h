// The entry point of a bundle: the code between the C ABI and the kernels.
#pragma once

#include "codegen/Launcher.h"

namespace tencast::codegen {

/// A function with internal linkage, or an exported one, just before `anchor`.
LLVM::LLVMFuncOp declareFunction(Operation *anchor, const llvm::Twine &name, Type result,
                                 ArrayRef<Type> arguments, bool isExported = false);

/// Emits `NAME_run`.
void emitEntry(program::EntryOp entry, Launcher &launcher, Zeros &zeros);

} // namespace tencast::codegen
