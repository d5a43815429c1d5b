// What LLVM's WebAssembly back end needs to make code that stands alone, and that engines run fast.
#pragma once

namespace llvm {
class Pass;
} // namespace llvm

namespace tencast::native {

/// A function pass that must run last before instructions are selected, since LLVM's own passes
/// would undo its work.
llvm::Pass *createWasmTuningPass();

} // namespace tencast::native
