// The check for indices that may not count from the end.
#pragma once

#include "import/TensorBuilder.h"

#include "import/onnx/Importer.h"
#include "tencast.h"

namespace tencast::onnx {

/// Asserts that each index is in [0, extent).
inline void assertPositions(TensorBuilder &emitter, const Tensor &indices, const Expr &extent) {
  auto isInRange = [&](Point &point, Scalar index) {
    Scalar isValid = isValidIndex(index, point.index(extent));
    return isValid & (index >= 0);
  };
  emitter.assertEach(indices, isInRange, TENCAST_BAD_INDEX,
                     "an index is out of range for the extent " + extent.str());
}

} // namespace tencast::onnx
