// The body of an entry point: its calls, checks, branches and loops.
#pragma once

#include "codegen/Call.h"
#include "codegen/Entry.h"

namespace tencast::codegen {

/// Where each dimension lies in the array that kernels get: the inputs' come first.
DimValues getDimSlots(program::EntryOp entry);

/// Whether the entry reads its activations' offsets, and then the room that each computed size
/// has, from a table.
bool usesPlan(program::EntryOp entry);

/// Emits `int32_t (call, int64_t *dims)`, which checks the dimensions, runs the entry, and returns
/// a failure. `ownPlan` serves a call that has no plan, and may be null.
LLVM::LLVMFuncOp emitSteps(program::EntryOp entry, Launcher &launcher, LLVM::GlobalOp ownPlan,
                           Zeros &zeros);

} // namespace tencast::codegen
