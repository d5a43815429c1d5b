// Runs LLVM's code generator, with its own register allocation or a learned one.
#pragma once

#include "support/Error.h"

#include "llvm/Support/CodeGen.h"

#include <memory>

namespace llvm {
class Module;
class TargetMachine;
} // namespace llvm

namespace tencast::regalloc {
struct Policy;
} // namespace tencast::regalloc

namespace tencast::native {

/// Marks the functions whose evictions `policy` is to choose. With `keepsBest`, those are the ones
/// that spill and score better with it; otherwise all.
Error markLearned(llvm::Module &module, llvm::TargetMachine &machine,
                  const regalloc::Policy &policy, bool keepsBest);

/// It changes the module. `policy` may be null if no function is marked.
Expected<std::string> generateCode(llvm::Module &module, llvm::TargetMachine &machine,
                                   llvm::CodeGenFileType kind, const regalloc::Policy *policy);

} // namespace tencast::native
