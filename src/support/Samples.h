// Made-up values for tensors that nobody gave.
#pragma once

#include "support/HostTensor.h"

namespace tencast {

/// Floats are uniform in (0, 1), and the same for the same `seed`. Integers are 1, which suits an
/// index, a mask and a divisor.
Expected<HostTensor> makeSample(ElementType type, llvm::ArrayRef<int64_t> shape, uint32_t seed);

/// Every element is `value`, which is 0 or 1.
Expected<HostTensor> makeFilled(ElementType type, llvm::ArrayRef<int64_t> shape, int value);

} // namespace tencast
