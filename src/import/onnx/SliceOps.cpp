// Operators that cut a tensor down or pad it out.
#include "import/Slicing.h"
#include "import/onnx/Node.h"

namespace tencast::onnx {
namespace {

Expected<SliceBounds> readSliceBounds(Node &node, size_t input, StringRef name) {
  if (Tensor operand = node.getInput(input))
    return SliceBounds::read(node, operand, node.getInput(0).getRank(), name);
  TENCAST_TRY(Exprs list, node.getList(input, name));
  return SliceBounds{{}, {list.begin(), list.end()}};
}

Expected<Tensor> lowerSlice(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(SliceBounds starts, readSliceBounds(node, 1, "starts"));
  TENCAST_TRY(SliceBounds ends, readSliceBounds(node, 2, "ends"));
  TENCAST_TRY(Ints axes, node.getAxes(3, x.getRank()));
  if (axes.empty()) {
    TENCAST_TRY(axes, normalizeAxes(getAxisRange(0, std::ssize(starts.known)), x.getRank()));
  }
  Ints steps(starts.known.size(), 1);
  if (node.getInput(4)) {
    TENCAST_TRY(steps, node.getInts(node.getInput(4), "steps"));
  }
  if (!llvm::all_equal({starts.known.size(), ends.known.size(), axes.size(), steps.size()}))
    return makeError("'starts', 'ends', 'axes' and 'steps' differ in length");

  Exprs shape(x.getShape());
  Exprs origin(x.getRank(), 0);
  Exprs strides(x.getRank(), 1);
  for (auto [i, axis] : llvm::enumerate(axes)) {
    TENCAST_TRY(
        std::tie(origin[axis], shape[axis], strides[axis]),
        resolveSlice(node, starts, ends, i, steps[i], x.getExtent(axis), /*lowestStart=*/0));
  }
  return node.slice(x, origin, shape, strides);
}

Expected<Exprs> getSplitSizes(Node &node, const Expr &extent) {
  auto count = std::ssize(node.getOutputs());
  if (node.getInt("num_outputs", count) != count)
    return makeError("'num_outputs' differs from the number of outputs, {0}", count);
  TENCAST_TRY(Exprs sizes, node.getSizeList(1, "split", extent));
  if (sizes.empty()) {
    // Since opset 18 the last part may be the smaller one.
    sizes.assign(count, ceilDiv(extent, count));
    if (node.getOpset() >= 18)
      sizes.back() = extent - sizes.front() * (count - 1);
  }
  if (std::ssize(sizes) != count)
    return makeError("'split' has {0} sizes for {1} outputs", sizes.size(), count);

  return sizes;
}

Expected<Tensor> lowerSplit(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(int64_t axis, node.getAxis(0, x.getRank()));
  TENCAST_TRY(Exprs sizes, getSplitSizes(node, x.getExtent(axis)));
  return splitAxis(node, x, axis, sizes);
}

Expected<Tensor> lowerPad(Node &node) {
  Tensor x = node.getInput(0);
  constexpr std::array<StringRef, 4> modes = {"constant", "reflect", "edge", "wrap"}; // As PadMode.
  TENCAST_TRY(StringRef mode, node.getChoice("mode", modes));

  TENCAST_TRY(Ints axes,
              node.getInput(3) ? node.getAxes(3, x.getRank()) : getAxisRange(0, x.getRank()));
  TENCAST_TRY(Exprs pads, node.getInput(1) ? resolvePads(node, x, node.getInput(1), axes)
                                           : node.getList(1, "pads"));
  Tensor value =
      node.has("value") ? node.fill({}, x.type, node.getFloat("value", 0)) : node.getInput(2);
  if (value && value.getElementCount() == 0)
    value = {};
  return padTensor(node, x, axes, pads, PadMode(llvm::find(modes, mode) - modes.begin()), value);
}

Expected<Tensor> lowerCenterCropPad(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(Exprs extents, node.getShape(node.getInput(1), "shape"));
  TENCAST_TRY(Ints axes,
              normalizeAxes(node.getInts("axes", getAxisRange(0, x.getRank())), x.getRank()));
  if (extents.size() != axes.size())
    return makeError("'shape' has {0} elements for {1} axes", extents.size(), axes.size());
  Exprs before(x.getRank(), 0);
  Exprs shape(x.getShape());
  for (auto [axis, extent] : llvm::zip_equal(axes, extents)) {
    Expr growth = extent - shape[axis];
    before[axis] = floorDiv(maximum(growth, 0), 2) - floorDiv(maximum(-growth, 0), 2);
    shape[axis] = extent;
  }
  return padWithValue(node, x, before, shape, {});
}

Expected<Tensor> lowerTrilu(Node &node) {
  Tensor x = node.getInput(0);
  Tensor k = node.getInput(1);
  TENCAST_CHECK(checkMinRank(x, 2));
  if (k && k.getElementCount() != 1)
    return makeError("'k' must be a scalar");
  bool upper = node.getFlag("upper", true);
  return node.map(x.getShape(), [&](Point &at) {
    Scalar diagonal = at.index(at[x.getRank() - 1] - at[x.getRank() - 2]);
    Scalar limit = k ? at.readOnly(k).to(ElementType::Int64) : Scalar(0);
    return select(upper ? diagonal >= limit : diagonal <= limit, at.read(x), 0);
  });
}

} // namespace

Operators getSliceOperators() {
  return {
      {"CenterCropPad", "ax", lowerCenterCropPad},
      {"Pad", "a|x=x", lowerPad},
      {"Slice", "a|xxxx", lowerSlice},
      {"Split", "a|x", lowerSplit},
      {"Trilu", "a|x", lowerTrilu},
  };
}

} // namespace tencast::onnx
