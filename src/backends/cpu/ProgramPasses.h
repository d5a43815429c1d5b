// The CPU back end's passes on a program's module.
#pragma once

#include "llvm/Target.h"

#include <memory>

namespace mlir {
class Pass;
} // namespace mlir

namespace tencast::cpu {

/// `schedule-kernels`: attaches a schedule to each kernel that has none yet, and has the kernel
/// declare which results it can write over which arguments, and its scratch.
///
///     kernel @relu   =>   kernel @relu {in_place = [[0, 0]], schedule = #cpu.loops<width = 32>}
std::unique_ptr<mlir::Pass> createScheduleKernelsPass(const Target &target);

/// `emit-kernels`: replaces a module's kernels and entry by `llvm.func`s of `scf`, `vector`,
/// `arith` and `math` operations on pointers.
///
/// With `announcesCalls`, every call goes through the thread hook, however few its tasks, and its
/// data follows the call's position among the entry's, so that a tool can watch it.
std::unique_ptr<mlir::Pass> createEmitKernelsPass(const Target &target,
                                                  bool announcesCalls = false);

} // namespace tencast::cpu
