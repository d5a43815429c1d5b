// Finds the loops whose kernels do so little that calling them, and passing their results through
// memory, would take longer than the work. Each becomes one function with its kernels inlined.
#pragma once

#include "codegen/Launcher.h"

#include "llvm/ADT/StringSet.h"

namespace tencast::cpu {

using codegen::SmallLoop;

struct SmallLoops {
  /// Needs the kernels that `entry` calls, before they are emitted.
  static SmallLoops find(program::EntryOp entry);

  /// None lies in another.
  llvm::DenseMap<Operation *, SmallLoop> loops;
  /// The kernels that those loops inline. They call any other as usual.
  llvm::StringSet<> inlined;
};

} // namespace tencast::cpu
