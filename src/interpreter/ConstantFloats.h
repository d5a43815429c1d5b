// The values of a constant, for a rewrite that is right only for some.
#pragma once

#include "graph/Graph.h"

namespace tencast::interpreter {

/// Stored weights are read where they lie, through any transposes and widening casts. Only what is
/// computed goes through the interpreter, which is slow.
class ConstantFloats {
public:
  /// Nothing unless the tensor is a constant of 16, 32 or 64-bit floats whose bytes are at hand.
  static std::optional<ConstantFloats> read(Value tensor);

  ArrayRef<int64_t> getShape() const { return shape; }
  double get(ArrayRef<int64_t> position) const {
    int64_t offset = first;
    for (size_t axis = 0; axis < position.size(); ++axis)
      offset += position[axis] * strides[axis];
    return load(data.get(), offset);
  }

private:
  std::shared_ptr<const char> data;
  double (*load)(const char *data, int64_t offset) = nullptr;
  int64_t first = 0;
  SmallVector<int64_t> shape;
  SmallVector<int64_t> strides;
};

/// NaN if there is one, or if the values cannot be read.
double findLargestMagnitude(Value tensor);

} // namespace tencast::interpreter
