// The arithmetic and the memory traffic that one call of a kernel needs at the least.
#pragma once

#include "debug/Instrumentation.h"

namespace tencast::debug {

struct KernelCost {
  /// A multiply-add is two, and any other operation on floats is one, `exp` too. Winograd's
  /// transforms count as none.
  double flops = 0;
  // Each element that is read or written counts once.
  double weightBytes = 0;
  double otherBytes = 0;
};

KernelCost computeCost(RunningCall &call);

} // namespace tencast::debug
