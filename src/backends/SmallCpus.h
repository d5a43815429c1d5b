// The one question about a machine that decides what a model's options mean.
#pragma once

#include "llvm/Target.h"

namespace tencast {

/// Whether the CPU has no vectors of floats. There `--quantize` quantises all that it can.
bool isSmallCpu(const Target &target);

} // namespace tencast
