// A sliding window, as the options of a convolution or a pool give it.
#pragma once

#include "import/WindowAxis.h"
#include "import/tflite/Node.h"

namespace tencast::tflite {

struct WindowOptions {
  schema::Padding padding;
  Ints strides;
  Ints dilations;
};

/// Slides a window of these sizes over these extents.
Expected<SlidingWindow> slide(Node &node, const WindowOptions &options, ArrayRef<Expr> sizes,
                              ArrayRef<Expr> extents);

} // namespace tencast::tflite
