// Compiled code updates state in place, while a session takes the old value as an input and returns
// the new one as an output. This converts between the two.
#pragma once

#include "bundle/Bundle.h"
#include "session/Binding.h"
#include "session/OutputMemory.h"

namespace tencast::session {

/// The host arrays that hold the state during one call. An input is copied into one, unless it is
/// donated and so may be written.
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
