// Operators that cut a tensor down, pad it out, or replace a part of it.
#include "import/Indexing.h"
#include "import/Slicing.h"
#include "import/tflite/Node.h"

namespace tencast::tflite {
namespace {

Tensor getListElement(Node &node, const Tensor &list, int64_t i) {
  return node.map({}, [&](Point &at) { return at.read(list, Expr(i)).to(ElementType::Int64); });
}

Expected<Tensor> lowerSlice(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(Tensor begins, node.conform(node.getInput(1), Expr(x.getRank()), "'begin'"));
  TENCAST_TRY(Tensor sizes, node.conform(node.getInput(2), Expr(x.getRank()), "'size'"));
  std::string problem = "the slice is outside the shape " + describe(x.getShape());
  Exprs origin;
  Exprs shape;
  for (int64_t axis = 0; axis < x.getRank(); ++axis) {
    const Expr &extent = x.getExtent(axis);
    auto resolve = [&](const Tensor &value, StringRef what) {
      std::optional<Expr> known = node.getKnownValues().find(value, 0);
      return known ? *known : node.defineSize(value, (what + llvm::Twine(axis)).str(), extent);
    };
    Expr begin = resolve(getListElement(node, begins, axis), "begin:");
    TENCAST_CHECK(node.require(begin, problem));
    TENCAST_CHECK(node.require(extent - begin, problem));
    std::optional<Expr> size = node.getKnownValues().find(sizes, axis);
    if (size == Expr(-1))
      size = extent - begin;
    if (!size)
      size = resolve(node.map({},
                              [&](Point &at) {
                                Scalar given = at.read(sizes, Expr(axis)).to(ElementType::Int64);
                                return select(given == -1, at.index(extent - begin), given);
                              }),
                     "size:");
    TENCAST_CHECK(node.require(*size, problem));
    TENCAST_CHECK(node.require(extent - begin - *size, problem));
    origin.push_back(begin);
    shape.push_back(*size);
  }
  return node.slice(x, origin, shape, Exprs(x.getRank(), 1));
}

/// NumPy's indexing: each entry of the lists is a range, an index, a new axis or an ellipsis.
class StridedSlice {
public:
  explicit StridedSlice(Node &node)
      : node(node), options(node.getOptions<schema::StridedSliceOptions>()), x(node.getInput(0)) {}

  Expected<Tensor> lower() {
    TENCAST_TRY(steps, node.getInts(node.getInput(3), "strides"));
    int64_t count = std::ssize(steps);
    if (count > maskBits)
      return makeError("it has {0} strides, but its masks have {1} bits", count, maskBits);
    TENCAST_TRY(Tensor begin, node.conform(node.getInput(1), Expr(count), "'begin'"));
    TENCAST_TRY(Tensor end, node.conform(node.getInput(2), Expr(count), "'end'"));
    TENCAST_TRY(starts, SliceBounds::read(node, begin, count, "begin"));
    TENCAST_TRY(ends, SliceBounds::read(node, end, count, "end"));

    int64_t skipped = x.getRank() - llvm::count_if(llvm::seq(count), [&](int64_t i) {
                        return !has(options.ellipsis_mask() | options.new_axis_mask(), i);
                      });
    if (skipped < 0)
      return makeError("it names more axes than the shape {0} has", describe(x.getShape()));
    for (int64_t i = 0; i < count; ++i) {
      if (has(options.ellipsis_mask(), i)) {
        axis += std::exchange(skipped, 0);
      } else if (has(options.new_axis_mask(), i)) {
        Exprs shape(x.getShape());
        shape.insert(shape.begin() + axis++, 1);
        x = node.reshape(x, shape);
      } else if (has(options.shrink_axis_mask(), i)) {
        takeIndex(i);
      } else {
        TENCAST_CHECK(takeRange(i));
      }
    }
    return x;
  }

private:
  static constexpr int64_t maskBits = 32;

  static bool has(int32_t mask, int64_t i) { return (uint32_t(mask) >> i & 1) != 0; }

  void takeIndex(int64_t i) {
    Tensor index = has(options.begin_mask(), i)
                       ? node.fill({}, ElementType::Int64, steps[i] < 0 ? -1 : 0)
                       : getListElement(node, starts.operand, i);
    // That keeps the last element of a free axis an expression.
    std::optional<Expr> known = node.getKnownValues().find(index, 0);
    if (known && provablyLess(*known, 0))
      index = node.map({}, [&](Point &at) { return at.index(*known + x.getExtent(axis)); });
    x = gatherAxis(node, x, index, axis,
                   known && known->isConstant() ? Negatives::Fail : Negatives::Wrap);
  }

  Error takeRange(int64_t i) {
    int64_t step = steps[i];
    std::optional<Expr> span = ends.known[i];
    bool isRelative = options.offset() && !has(options.end_mask(), i);
    if (has(options.begin_mask(), i))
      starts.known[i] = step > 0 ? 0 : farAway;
    if (has(options.end_mask(), i) || isRelative)
      ends.known[i] = step > 0 ? farAway : -farAway;
    Exprs origin(x.getRank(), 0);
    Exprs shape(x.getShape());
    Exprs strides(x.getRank(), 1);
    TENCAST_TRY(std::tie(origin[axis], shape[axis], strides[axis]),
                resolveSlice(node, starts, ends, i, step, x.getExtent(axis), step > 0 ? 0 : -1));
    if (isRelative) {
      if (!span)
        return node.getContext().askToFix("an offset must be known while compiling",
                                          ends.operand.value);
      Expr length = maximum(ceilDiv(step > 0 ? *span : -*span, std::abs(step)), 0);
      TENCAST_CHECK(node.require(shape[axis] - length, "an offset is past the end of its axis"));
      shape[axis] = length;
    }
    if (origin[axis] != 0 || shape[axis] != x.getExtent(axis) || step != 1)
      x = node.slice(x, origin, shape, strides);
    ++axis;
    return Error::success();
  }

  Node &node;
  const schema::StridedSliceOptions &options;
  Tensor x;
  int64_t axis = 0; ///< Of `x`, which has been cut along those before it.
  Ints steps;
  SliceBounds starts;
  SliceBounds ends;
};

Expected<Tensor> lowerSplit(Node &node) {
  Tensor x = node.getInput(1);
  TENCAST_TRY(int64_t axis, node.getAxis(0, x.getRank()));
  int64_t count = std::ssize(node.getOutputs());
  TENCAST_TRY(Expr size, node.divide(x.getExtent(axis), count,
                                     "the axis cannot be split into that many equal parts"));
  return splitAxis(node, x, axis, Exprs(count, size));
}

Expected<Tensor> lowerSplitBySizes(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(int64_t axis, node.getAxis(2, x.getRank()));
  TENCAST_TRY(Exprs sizes, node.getSizes(node.getInput(1), "size_splits", x.getExtent(axis)));
  if (sizes.empty() || sizes.size() != node.getOutputs().size())
    return makeError("it has {0} sizes for {1} outputs", sizes.size(), node.getOutputs().size());
  if (Expr *rest = llvm::find(sizes, Expr(-1)); rest != sizes.end()) {
    Expr left = x.getExtent(axis) - 1;
    for (const Expr &size : sizes)
      left = left - minimum(maximum(size, -1), farAway);
    *rest = left;
  }
  return splitAxis(node, x, axis, sizes);
}

Expected<Tensor> padInput(Node &node, PadMode mode) {
  Tensor x = node.getInput(0);
  Ints axes = getAxisRange(0, x.getRank());
  TENCAST_TRY(Tensor margins, node.getMargins(1, x.getRank()));
  TENCAST_TRY(Exprs pads, resolvePads(node, x, margins, axes));
  TENCAST_CHECK(node.require(pads, "a pad is negative"));
  return padTensor(node, x, axes, pads, mode, node.getInput(2) ? node.getInput(2) : node.getZero());
}

Expected<Tensor> lowerPad(Node &node) { return padInput(node, PadMode::Constant); }

Expected<Tensor> lowerMirrorPad(Node &node) {
  bool reflects =
      node.getOptions<schema::MirrorPadOptions>().mode() == schema::MirrorPadMode::REFLECT;
  return padInput(node, reflects ? PadMode::Reflect : PadMode::Symmetric);
}

/// A start is clamped so that the whole update fits.
Expected<Tensor> lowerDynamicUpdateSlice(Node &node) {
  Tensor x = node.getInput(0);
  Tensor update = node.getInput(1);
  TENCAST_CHECK(checkRank(update, x.getRank(), x.getRank(), "the update"));
  TENCAST_TRY(Tensor given, node.conform(node.getInput(2), Expr(x.getRank()), "'start_indices'"));
  Exprs at = getIndices(x.getShape());
  for (int64_t axis = 0; axis < x.getRank(); ++axis) {
    Expr room = x.getExtent(axis) - update.getExtent(axis);
    TENCAST_CHECK(node.require(room, "the update is larger than the input"));
    Tensor start = node.map({}, [&](Point &point) {
      Scalar asked = point.read(given, Expr(axis)).to(ElementType::Int64);
      return clamp(asked, 0, point.index(room));
    });
    if (room != 0)
      at[axis] = at[axis] - node.defineSize(start, "start:" + std::to_string(axis), room);
  }
  if (update.getElementCount() == 0)
    return x;
  return node.map(x.getShape(),
                  [&](Point &point) { return point.readPadded(update, at, point.read(x)); });
}

} // namespace

Operators getSliceOperators() {
  return {
      {"DYNAMIC_UPDATE_SLICE", "a=x", lowerDynamicUpdateSlice},
      {"MIRROR_PAD", "ax", lowerMirrorPad},
      {"PAD", "ax|=", lowerPad},
      {"PADV2", "ax|=", lowerPad},
      {"SLICE", "axx", lowerSlice},
      {"SPLIT", "xa", lowerSplit, Operator::anyCount},
      {"SPLIT_V", "axx", lowerSplitBySizes, Operator::anyCount},
      {"STRIDED_SLICE", "axxx", [](Node &node) { return StridedSlice(node).lower(); }},
  };
}

} // namespace tencast::tflite
