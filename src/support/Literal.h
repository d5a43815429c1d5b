// Tensors and their elements as text.
#pragma once

#include "support/HostTensor.h"

#include <string>

namespace tencast {

/// Reads `7`, `1,2,3` or `[[1, 2], [3, 4]]`. The shape is as written: only the first is a scalar.
/// Complex numbers, as in `1-2j`, become pairs along a further axis.
Expected<HostTensor> parseLiteral(llvm::StringRef text, ElementType type, bool isComplex = false);

std::string formatElement(const HostTensor &tensor, int64_t index);
/// One complex number of a tensor of pairs.
std::string formatPair(const HostTensor &tensor, int64_t index);

/// The value of an element of any type, rounded if it is a wide integer.
double loadNumber(const HostTensor &tensor, int64_t index);

/// Stores the nearest value of a tensor's float type. False if `value` is outside its range.
bool storeFloat(const HostTensor &tensor, int64_t index, double value);

} // namespace tencast
