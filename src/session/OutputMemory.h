// A caching allocator for outputs in the host's memory, which the caller may keep indefinitely.
#pragma once

#include "support/HostTensor.h"

#include <list>

namespace tencast::session {

/// `malloc` gives large blocks back to the system, and each call would fault their pages in
/// again. So the blocks of outputs that nobody holds any more are kept for later calls.
class OutputMemory : public std::enable_shared_from_this<OutputMemory> {
public:
  /// The one allocator that all sessions share. It is destroyed with the last of them, and outputs
  /// may outlive it.
  static std::shared_ptr<OutputMemory> get();

  /// As `HostTensor::allocate`. Thread-safe.
  Expected<HostTensor> allocate(ElementType type, llvm::ArrayRef<int64_t> shape);

private:
  using Blocks = std::list<HostTensor>; ///< Of bytes.

  /// Moves an idle block of this size to `taken`, if there is one.
  void take(int64_t size, Blocks &taken);
  void keep(Blocks &block);

  Blocks idle; ///< The latest first.
  int64_t idleBytes = 0;
};

} // namespace tencast::session
