// The clock that measures how long work takes.
#pragma once

#include <chrono>

namespace tencast {

/// Never goes back. Only the difference between two readings has a meaning.
inline double getSeconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

} // namespace tencast
