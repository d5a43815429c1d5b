// Padding, dilation and sliding windows, which pads, pools and convolutions share.
#pragma once

#include "import/stablehlo/Node.h"

namespace tencast::stablehlo {

/// An axis whose elements lie `dilation` apart, with `low` places before them and `high` after.
struct PaddedAxis {
  Expr extent;
  Expr low = 0;
  Expr high = 0;
  Expr dilation = 1;

  Expr getLength() const { return maximum((extent - 1) * dilation + 1, 0) + low + high; }
};

/// Fails if the axis is so long that places in it might overflow.
Error checkPadded(Node &node, const PaddedAxis &axis);

/// A stride that takes the same steps within `length` places, and is no longer than it must be.
Expr shortenStride(const Expr &stride, const Expr &length);

/// The element at a position in the padded axes, or else `fill`, which as a literal must be 0.
Scalar readPadded(Point &at, const Tensor &tensor, ArrayRef<PaddedAxis> axes,
                  ArrayRef<Expr> position, const Scalar &fill);

struct WindowAxis {
  PaddedAxis input;
  Expr size;
  int64_t stride = 1;
  int64_t dilation = 1;

  Expr getOutputs() const {
    return maximum(floorDiv(input.getLength() - (size - 1) * dilation - 1, stride) + 1, 0);
  }
  /// In the padded axis.
  Expr locate(const Expr &output, const Expr &tap) const {
    return output * stride + tap * dilation;
  }
};
using Window = SmallVector<WindowAxis>;

/// Checks an axis as `checkPadded` does, and shortens the steps that are never taken.
Error settle(Node &node, WindowAxis &axis);

/// Reads the strides, and the two dilations of these names. The padding is the attribute, unless an
/// operand gives it.
Expected<Window> readWindow(Node &node, ArrayRef<Expr> extents, ArrayRef<Expr> sizes,
                            StringRef inputDilation, StringRef windowDilation,
                            const Tensor &padding = {});

} // namespace tencast::stablehlo
