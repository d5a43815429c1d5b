// A sliding window, as the attributes of a convolution or a pool give it.
#pragma once

#include "import/WindowAxis.h"
#include "import/onnx/Node.h"

namespace tencast::onnx {

struct Window : SlidingWindow {
  StringRef autoPad;

  /// Reads the strides, dilations and pads of a window of the given sizes. Leaves `output` unset.
  static Expected<Window> read(Node &node, ArrayRef<int64_t> sizes);

  bool padsToSame() const { return autoPad.starts_with("SAME"); }
  /// Shares `total` between the two ends of an axis, as `autoPad` says.
  void splitPadding(WindowAxis &axis, const Expr &total) const {
    axis.splitPadding(total, /*padsEndMore=*/autoPad == "SAME_UPPER");
  }
  /// Slides the window over an input with these spatial extents, which sets each `output`.
  /// Only a pool may round them up, or have an empty result.
  Error slide(Node &node, ArrayRef<Expr> extents, bool isPool);
};

/// The attribute `name`: `count` integers in [least, 2^31), which are `least` by default.
Expected<Ints> getWindowInts(Node &node, StringRef name, size_t count, int64_t least);

/// ONNX's Conv of an input and a filter, by the node's attributes, in the accumulator type.
Expected<Tensor> convolve(Node &node, const Tensor &input, const Tensor &filter,
                          const Tensor &bias);

} // namespace tencast::onnx
