// The entry point of a bundle: the code between the C ABI and the kernels.
#pragma once

#include "codegen/Emitter.h"
#include "codegen/SmallLoops.h"

namespace tencast::codegen {

/// A function with internal linkage, or an exported one, just before `anchor`.
LLVM::LLVMFuncOp declareFunction(Operation *anchor, const llvm::Twine &name, Type result,
                                 ArrayRef<Type> arguments, bool isExported = false);

/// A kernel is a `tencast_task`. Its data is an array of pointers: one for each buffer, then
/// one to the dimensions, and one to the `tencast_call`.
struct EmittedKernel {
  LLVM::LLVMFuncOp function;
  Expr tasks;
};

struct Callees {
  llvm::StringMap<EmittedKernel> kernels;
  /// Whether the slot before the data holds the position of the call, as an `int32_t`.
  bool announcesCalls = false;
  SmallLoops small;
};

/// Emits `NAME_run`.
void emitEntry(program::EntryOp entry, const Callees &callees, Zeros &zeros);

} // namespace tencast::codegen
