// Who chooses which live range to evict from a register.
#pragma once

#include <cstdint>
#include <string>

namespace tencast {

struct RegisterAllocation {
  enum Kind : uint8_t {
    Default, ///< LLVM's own advisor.
    Learned,
    Best ///< For each kernel that spills, whichever of the two scores better.
  } kind = Default;
  std::string policy; ///< The content of a policy's file. Empty is the shipped one.
};

} // namespace tencast
