// Reads a window's attributes, and works out its padding and the extents of its result.
#include "import/onnx/Window.h"

namespace tencast::onnx {

Expected<Ints> getWindowInts(Node &node, StringRef name, size_t count, int64_t least) {
  Ints values = node.getInts(name, Ints(count, least));
  if (values.size() != count)
    return makeError("the attribute '{0}' has {1} elements, but needs {2}", name, values.size(),
                     count);
  for (int64_t value : values)
    if (value < least || !llvm::isInt<32>(value))
      return makeError("the attribute '{0}' cannot hold {1}", name, value);
  return values;
}

Expected<Window> Window::read(Node &node, ArrayRef<int64_t> sizes) {
  size_t rank = sizes.size();
  Window window;
  TENCAST_TRY(window.autoPad,
              node.getChoice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}));
  TENCAST_TRY(Ints strides, getWindowInts(node, "strides", rank, 1));
  TENCAST_TRY(Ints dilations, getWindowInts(node, "dilations", rank, 1));
  TENCAST_TRY(Ints pads, getWindowInts(node, "pads", 2 * rank, 0));
  if (window.autoPad != "NOTSET")
    pads.assign(2 * rank, 0);
  for (size_t i = 0; i < rank; ++i) {
    if (sizes[i] < 1 || !llvm::isInt<32>(sizes[i]))
      return makeError("the window cannot have the extent {0}", sizes[i]);
    window.axes.push_back({sizes[i], strides[i], dilations[i], pads[i], pads[rank + i]});
  }
  TENCAST_CHECK(checkShape(window.getSizes()));
  return window;
}

Error Window::slide(Node &node, ArrayRef<Expr> extents, bool isPool) {
  bool roundsUp = isPool && node.getFlag("ceil_mode");
  for (auto [axis, extent] : llvm::zip_equal(axes, extents)) {
    if (padsToSame()) {
      axis.padToSame(extent, /*padsEndMore=*/autoPad == "SAME_UPPER");
      continue;
    }
    Expr room = extent + axis.before + axis.after - axis.getSpan();
    if (roundsUp)
      room += axis.stride - 1;
    axis.output = floorDiv(room, axis.stride) + 1;
    TENCAST_CHECK(node.require(isPool ? room + axis.stride : room,
                               "the window, of " + llvm::Twine(axis.getSpan()) +
                                   ", is larger than the padded extent " + extent.str()));
    // Rounding up adds no window that would start past the input.
    if (roundsUp && provablyLess(axis.getSpan() - axis.stride, axis.after))
      axis.output = minimum(axis.output, ceilDiv(extent + axis.before, axis.stride));
  }
  return Error::success();
}

} // namespace tencast::onnx
