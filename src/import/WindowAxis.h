// The window of a convolution or a pool, along one axis.
#pragma once

#include "import/Tensor.h"

#include "llvm/ADT/SmallVectorExtras.h"

namespace tencast::importer {

/// How a window moves along one spatial axis.
struct WindowAxis {
  int64_t size;
  int64_t stride;
  int64_t dilation;
  Expr before; ///< Padding.
  Expr after;
  Expr output; ///< The result's extent.

  /// The distance that the window covers.
  int64_t getSpan() const { return (size - 1) * dilation + 1; }
  /// Where in the input a tap of the window for output `position` falls.
  Expr getSource(const Expr &position, const Expr &tap) const {
    return position * stride + tap * dilation - before;
  }
  /// How many taps of the window at `position` fall in [first, end).
  Expr countTaps(const Expr &position, const Expr &first, const Expr &end) const {
    Expr start = getSource(position, 0);
    return maximum(minimum(ceilDiv(end - start, dilation), size) -
                       maximum(ceilDiv(first - start, dilation), 0),
                   0);
  }

  /// Shares `total` between the two ends.
  void splitPadding(const Expr &total, bool padsEndMore) {
    Expr padding = maximum(total, 0);
    before = padsEndMore ? floorDiv(padding, 2) : ceilDiv(padding, 2);
    after = padding - before;
  }
  /// Sets the padding and `output`, so that there is a result for each stride of the input.
  void padToSame(const Expr &extent, bool padsEndMore) {
    output = ceilDiv(extent, stride);
    splitPadding((output - 1) * stride + getSpan() - extent, padsEndMore);
  }
};

struct SlidingWindow {
  SmallVector<WindowAxis> axes;

  Exprs getSizes() const {
    return llvm::map_to_vector<4>(axes, [](const WindowAxis &axis) { return Expr(axis.size); });
  }
  Exprs getOutputs() const {
    return llvm::map_to_vector<4>(axes, std::mem_fn(&WindowAxis::output));
  }
  graph::ConvWindow toConvWindow(int64_t groups) const {
    graph::ConvWindow conv{.groups = groups};
    for (const WindowAxis &axis : axes) {
      conv.strides.push_back(axis.stride);
      conv.dilations.push_back(axis.dilation);
      conv.padding.push_back(axis.before);
    }
    return conv;
  }
};

} // namespace tencast::importer
