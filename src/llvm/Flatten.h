// The heavier optimisation that small loops get, and nothing else does.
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

} // namespace tencast::native
