// Finds a tensor's elements among keys that are known while compiling.
#pragma once

#include "import/TensorBuilder.h"
#include "import/onnx/Model.h"

namespace tencast::onnx {

/// Which of several equal keys is found.
enum class Repeats : uint8_t { First, Last };

/// For each integer in `x`, as int32: its position in `keys`, or their number if it is none of
/// them. The work for an element is at most logarithmic in that number.
Tensor findKeys(TensorBuilder &e, const Tensor &x, ArrayRef<int64_t> keys, Repeats repeats);

} // namespace tencast::onnx
