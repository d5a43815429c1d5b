// Works out a window's padding, and the extents of its result.
#include "import/tflite/Window.h"

namespace tencast::tflite {

Expected<SlidingWindow> slide(Node &node, const WindowOptions &options, ArrayRef<Expr> sizes,
                              ArrayRef<Expr> extents) {
  if (options.padding != schema::Padding::SAME && options.padding != schema::Padding::VALID)
    return makeError("the padding, {0}, is neither SAME nor VALID", int(options.padding));
  SlidingWindow window;
  for (auto [size, stride, dilation, extent] :
       llvm::zip_equal(sizes, options.strides, options.dilations, extents)) {
    if (!size.isConstant())
      return needsFixedDims("the filter needs constant extents");
    if (size.getConstantTerm() < 1 || stride < 1 || dilation < 1)
      return makeError("a window cannot have the extent {0}, the stride {1} and the dilation {2}",
                       size, stride, dilation);
    TENCAST_CHECK(checkShape({size, dilation}));
    WindowAxis &axis =
        window.axes.emplace_back(WindowAxis{size.getConstantTerm(), stride, dilation});
    if (options.padding == schema::Padding::SAME) {
      axis.padToSame(extent, /*padsEndMore=*/true);
      continue;
    }
    Expr room = extent - axis.getSpan();
    TENCAST_CHECK(node.require(room, "the window, of " + llvm::Twine(axis.getSpan()) +
                                         ", is larger than the extent " + extent.str()));
    axis.output = floorDiv(room, stride) + 1;
  }
  TENCAST_CHECK(checkShape(sizes));
  return window;
}

} // namespace tencast::tflite
