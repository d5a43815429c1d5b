// The pass that turns a program into functions.
#pragma once

#include <memory>

namespace mlir {
class Pass;
} // namespace mlir

namespace tencast {
struct Target;
} // namespace tencast

namespace tencast::codegen {

/// `emit-kernels`: replaces a module's kernels and entry by `llvm.func`s of `scf`, `vector`,
/// `arith` and `math` operations on pointers.
///
/// With `announcesCalls`, every call goes through the thread hook, however few its tasks, and its
/// data follows the call's position among the entry's, so that a tool can watch it.
std::unique_ptr<mlir::Pass> createEmitKernelsPass(const Target &target,
                                                  bool announcesCalls = false);

} // namespace tencast::codegen
