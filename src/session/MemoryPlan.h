// Where a call's activations lie and what shapes its outputs have, for given sizes of the inputs.
#pragma once

#include "bundle/SymbolTable.h"
#include "session/Binding.h"

namespace tencast::session {

struct MemoryPlan {
  /// `dims` are within their ranges. A computed size, such as the number of non-zero elements, is
  /// known only during the call, so the plan reserves room for it: at least its element of `needs`.
  static Expected<MemoryPlan> compute(const bundle::Entry &entry, const Dims &dims,
                                      llvm::ArrayRef<int64_t> needs);

  struct Output {
    llvm::SmallVector<int64_t, 6> shape;
    /// Set if its shape is computed. The call then writes it at this offset in the activations.
    std::optional<int64_t> offset;
  };

  /// A check that these dimensions fail. If it is set, the other members are empty.
  const bundle::Check *failedCheck = nullptr;
  std::vector<Output> outputs;
  std::vector<int64_t> table; ///< For `tencast_call::plan`. Empty where the bundle's own serves.
  int64_t activationsSize = 0;
};

} // namespace tencast::session
