// PyTorch exports `x[..., a:b] = y` as a ScatterND that lists each position. At an end of an axis
// that is a concatenation, which needs no table, and in which `slide-windows` can see a shift.
#pragma once

#include "import/onnx/Node.h"

namespace tencast::onnx {

struct AssignedSlice {
  int64_t axis = 0;
  int64_t first = 0;
  int64_t length = 0;
};

/// The slice that the tuples on the last axis of `indices` list in row-major order, if it reaches
/// an end of its axis, and a scatter would not save much by writing in place.
std::optional<AssignedSlice> findAssignedEnd(Node &node, const Tensor &data, const Tensor &indices);

/// `updates` has as many elements as the slice, in any shape.
Expected<Tensor> assignSlice(Node &node, const Tensor &data, const AssignedSlice &slice,
                             const Tensor &updates);

} // namespace tencast::onnx
