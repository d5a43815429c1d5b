// The clock of profiles.
#pragma once

#include <chrono>

namespace tencast::debug {

inline double getSeconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

} // namespace tencast::debug
