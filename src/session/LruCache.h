// A small cache, keyed by sizes, that evicts the least recently used value.
#pragma once

#include "session/Binding.h"
#include "support/StateMutex.h"

#include <algorithm>

namespace tencast::session {

/// Holds at most `Capacity` values. Thread-safe.
template <typename Value, size_t Capacity>
class LruCache {
public:
  /// On a miss calls `make`, which returns an `Expected<std::shared_ptr<Value>>`, with no lock
  /// held.
  template <typename Make>
  Expected<std::shared_ptr<Value>> get(const Dims &dims, Make make) {
    if (std::shared_ptr<Value> value = find(dims))
      return value;
    TENCAST_TRY(std::shared_ptr<Value> value, make());
    Entry entry{dims, value}; // Becomes the evicted entry, which is destroyed after unlocking.
    std::scoped_lock lock(getStateMutex());
    std::swap(entries.back(), entry);
    std::rotate(entries.begin(), entries.end() - 1, entries.end());
    return value;
  }

  /// Null on a miss.
  std::shared_ptr<Value> find(const Dims &dims) {
    std::scoped_lock lock(getStateMutex());
    auto found = llvm::find_if(entries, [&](const Entry &entry) { return entry.dims == dims; });
    if (found == entries.end())
      return nullptr;
    std::rotate(entries.begin(), found, found + 1);
    return entries.front().value;
  }

private:
  struct Entry {
    Dims dims;
    std::shared_ptr<Value> value;
  };

  std::array<Entry, Capacity> entries; ///< The latest first.
};

} // namespace tencast::session
