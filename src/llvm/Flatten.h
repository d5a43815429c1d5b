// The heavier optimisation that small loops get, and the one step of it that other code needs.
#pragma once

#include "support/Error.h"

#include "llvm/IR/PassManager.h"

namespace llvm {
class PassBuilder;
} // namespace llvm

namespace tencast::native {

/// Inlines the calls that are marked `alwaysinline`. In the functions that made them, it unrolls
/// short loops, and moves what lies on the stack into registers.
Error flattenCallers(llvm::Module &module, llvm::PassBuilder &builder,
                     llvm::FunctionAnalysisManager &analyses);

/// Where the CPU cannot mask narrow numbers, LLVM would move them one by one. This moves a run of
/// lanes that a constant mask selects as a shorter vector.
void unmaskNarrowRuns(llvm::Function &function, llvm::FunctionAnalysisManager &analyses);

} // namespace tencast::native
