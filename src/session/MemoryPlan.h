// The memory of one call, for the sizes that it has or may come to have.
#pragma once

#include "bundle/SymbolTable.h"
#include "session/Binding.h"

namespace tencast::session {

struct MemoryPlan {
  /// `dims` are within their ranges. Each computed size gets at least the room that `needs` says.
  static Expected<MemoryPlan> compute(const bundle::Entry &entry, const Dims &dims,
                                      llvm::ArrayRef<int64_t> needs);

  struct Output {
    llvm::SmallVector<int64_t, 6> shape;
    /// If only the run can tell its shape: where it waits in the activations.
    std::optional<int64_t> offset;
  };

  /// A check that these dimensions fail. The members below are then empty.
  const bundle::Check *failedCheck = nullptr;
  std::vector<Output> outputs;
  std::vector<int64_t> table; ///< For `tencast_call::plan`. Empty where the bundle's own serves.
  int64_t activationsSize = 0;
};

} // namespace tencast::session
