// Running a bundle that has state as a plain function: the old value in, and the new one out.
#pragma once

#include "bundle/Bundle.h"
#include "session/Binding.h"
#include "session/OutputMemory.h"

namespace tencast::session {

/// The arrays of one call, so that the caller's inputs are never written.
class StateBuffers {
public:
  /// Fills an array for each state, and points the state's slot at it.
  static Expected<StateBuffers> create(const bundle::Loaded &loaded, const Binding &binding,
                                       llvm::MutableArrayRef<void *> placeholders,
                                       OutputMemory &memory);

  /// The array of the state in `slot`, or null if that is no state.
  const HostTensor *find(int64_t slot) const;
  /// If `output` is state, copies its new value into `tensor`, which has the right shape.
  void read(const Placeholder &output, HostTensor &tensor) const;

private:
  std::map<int64_t, HostTensor> arrays;  ///< By slot.
  std::map<int64_t, HostTensor> donated; ///< The feeds that serve as arrays themselves.
};

} // namespace tencast::session
