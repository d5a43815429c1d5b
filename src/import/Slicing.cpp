// Keeps a bound as an expression where it can, and makes it a dimension otherwise.
#include "import/Slicing.h"

namespace tencast::importer {
namespace {

Expr bringNear(const Expr &bound) {
  return bound.isConstant() ? std::clamp(bound.getConstantTerm(), -farAway, farAway) : bound;
}

/// A bound of a slice, counted from the front and clamped to [lowest, highest].
Expected<Expr> resolveBound(NodeBuilder &node, const Expr &given, const Expr &extent,
                            const Expr &lowest, const Expr &highest) {
  Expr bound = bringNear(given);
  if (bound == farAway || bound == std::numeric_limits<int32_t>::max())
    return highest;
  if (bound == -farAway)
    return minimum(lowest, highest);
  bool fromEnd = provablyLess(bound, 0);
  if (fromEnd)
    bound += extent;
  if (given.isConstant() || !node.getKnownValues().mayAssume({given, extent}))
    return minimum(maximum(bound, lowest), highest);
  // A bound from the inputs' shapes is nearly always in range, and assuming so keeps the extent
  // simple.
  if (!fromEnd)
    TENCAST_CHECK(node.require(bound, "the bound " + given.str() + " is negative"));
  if (provablyLess(bound, lowest) || provablyLess(highest, bound))
    return minimum(maximum(bound, lowest), highest);
  TENCAST_CHECK(node.require({bound - lowest, highest - bound},
                             "the bound " + given.str() + " is past the extent " + extent.str()));
  return bound;
}

/// For a forward slice with constant bounds, the clamp that can only make it empty is left out:
/// that of a start to the extent, and that of an end to 0. The extent then appears once in the
/// result's, and does not double with each slice of a chain.
std::optional<Expr> resolvePlainBound(const Expr &given, const Expr &extent, bool isStart) {
  std::optional<int64_t> bound = bringNear(given).asConstant();
  if (!bound || (*bound >= 0) != isStart)
    return std::nullopt;
  return isStart ? *bound : extent + *bound;
}

/// Whether `resolveBound` can take it. That needs to know from which end it counts.
bool isResolvable(NodeBuilder &node, const SliceBounds &bounds, size_t i, const Expr &extent) {
  const std::optional<Expr> &known = bounds.known[i];
  return known && (node.getKnownValues().mayAssume({*known, extent}) || known->isNonNegative() ||
                   provablyLess(*known, 0));
}

Scalar readBound(Point &at, const SliceBounds &bounds, size_t i, const Expr &extent,
                 const Expr &lowest, const Expr &highest) {
  const auto &[operand, known] = bounds;
  Scalar given = known[i] ? at.index(*known[i])
                          : at.read(operand, delinearize(int64_t(i), operand.getShape()));
  return clamp(at.wrap(given, extent), at.index(lowest), at.index(highest));
}

/// The first position and the length of a slice along one axis.
Expected<std::pair<Expr, Expr>> resolveSpan(NodeBuilder &node, const SliceBounds &starts,
                                            const SliceBounds &ends, size_t i, int64_t step,
                                            const Expr &extent, const Expr &lowestStart) {
  Expr lowestEnd = step > 0 ? 0 : -1;
  Expr highest = step > 0 ? extent : extent - 1;
  if (isResolvable(node, starts, i, extent) && isResolvable(node, ends, i, extent)) {
    TENCAST_TRY(Expr start, resolveBound(node, *starts.known[i], extent, lowestStart, highest));
    TENCAST_TRY(Expr end, resolveBound(node, *ends.known[i], extent, lowestEnd, highest));
    if (step > 0 && !extent.isConstant()) {
      start = resolvePlainBound(*starts.known[i], extent, /*isStart=*/true).value_or(start);
      end = resolvePlainBound(*ends.known[i], extent, /*isStart=*/false).value_or(end);
    }
    return std::pair(start,
                     maximum(ceilDiv(step > 0 ? end - start : start - end, std::abs(step)), 0));
  }
  Tensor start = node.map({}, [&](Point &at) {
    return max(readBound(at, starts, i, extent, lowestStart, highest), 0);
  });
  Tensor length = node.map({}, [&](Point &at) {
    Scalar span = readBound(at, ends, i, extent, lowestEnd, highest) -
                  readBound(at, starts, i, extent, lowestStart, highest);
    Scalar stride = at.index(std::abs(step));
    return (max(step > 0 ? span : -span, 0) + stride - 1) / stride;
  });
  Expr first = node.defineSize(start, "start", extent);
  return std::pair(first, node.defineSize(length, "length", ceilDiv(extent, std::abs(step))));
}

/// The position in an axis of `extent` whose element stands at `index`, which may be outside it.
Expr foldIndex(PadMode mode, const Expr &index, const Expr &extent) {
  if (mode == PadMode::Edge)
    return minimum(maximum(index, 0), extent - 1);
  if (mode == PadMode::Wrap)
    return mod(index, extent);
  int64_t repeated = mode == PadMode::Symmetric;
  Expr period = maximum(2 * (extent - 1 + repeated), 1);
  Expr phase = mod(index, period);
  return minimum(phase, period - repeated - phase);
}

/// Pads with copies of the tensor's own elements. Negative pads remove elements first.
Expected<Tensor> padWithCopies(TensorBuilder &node, const Tensor &x, PadMode mode,
                               ArrayRef<Expr> before, ArrayRef<Expr> after, ArrayRef<Expr> shape) {
  Exprs at = getIndices(shape);
  for (auto [index, extent, front, back] : llvm::zip_equal(at, x.getShape(), before, after)) {
    index = index - front;
    if ((-front).isNonNegative() && (-back).isNonNegative())
      continue;
    Expr first = maximum(-front, 0);
    Expr kept = extent - first - maximum(-back, 0);
    TENCAST_CHECK(node.require(maximum(kept - 1, -maximum(front, back)),
                               "an empty axis has no elements to pad with"));
    index = first + foldIndex(mode, index - first, kept);
  }
  return node.map(shape, [&](Point &point) { return point.read(x, at); });
}

} // namespace

Expected<SliceBounds> SliceBounds::read(NodeBuilder &node, const Tensor &operand, int64_t longest,
                                        StringRef name) {
  SliceBounds bounds{operand};
  if (node.isKnown(operand) || !operand.getElementCount().isConstant() ||
      provablyLess(longest, operand.getElementCount())) {
    TENCAST_TRY(Exprs list, node.getExprs(operand, name));
    bounds.known.assign(list.begin(), list.end());
    return bounds;
  }
  for (int64_t i : llvm::seq(operand.getElementCount().getConstantTerm()))
    bounds.known.push_back(node.getKnownValues().find(operand, i));
  return bounds;
}

Expected<std::tuple<Expr, Expr, int64_t>> resolveSlice(NodeBuilder &node, const SliceBounds &starts,
                                                       const SliceBounds &ends, size_t i,
                                                       int64_t step, const Expr &extent,
                                                       const Expr &lowestStart) {
  if (step == 0)
    return makeError("a step is 0");
  // Any step that spans the whole axis takes just the first element.
  int64_t longest = std::clamp<int64_t>(extent.getRange().max, 1, maxElementCount);
  step = std::clamp(step, -longest, longest);
  TENCAST_TRY(auto span, resolveSpan(node, starts, ends, i, step, extent, lowestStart));
  return std::tuple(span.first, span.second, std::abs(step) == longest ? 1 : step);
}

Expected<Tensor> squeezeAsAsked(TensorBuilder &node, const Tensor &x, Ints axes) {
  std::string shape = describe(x.getShape());
  for (int64_t axis : axes)
    TENCAST_CHECK(
        node.requireEqual(x.getExtent(axis), 1,
                          "axis " + llvm::Twine(axis) + " of " + shape + " is not of extent 1"));
  if (!axes.empty())
    return node.squeeze(x, axes);

  for (auto [axis, extent] : llvm::enumerate(x.getShape())) {
    if (extent == 1)
      axes.push_back(static_cast<int64_t>(axis));
    else if (!extent.isConstant())
      TENCAST_CHECK(node.require(maximum(extent - 2, -extent),
                                 "a free extent of " + shape + " changes the rank"));
  }
  return node.squeeze(x, axes);
}

Expected<Tensor> splitAxis(NodeBuilder &node, const Tensor &x, int64_t axis, ArrayRef<Expr> sizes) {
  const Expr &extent = x.getExtent(axis);
  std::string problem = "the extent " + extent.str() + " cannot be split into " + describe(sizes);
  Expr total = 0;
  for (const Expr &size : sizes)
    total += bringNear(size);
  TENCAST_CHECK(node.require(sizes, problem));
  TENCAST_CHECK(node.requireEqual(total, extent, problem));
  Expr start = 0;
  for (auto [i, size] : llvm::enumerate(sizes)) {
    node.setOutput(i, node.sliceAxis(x, axis, start, size));
    start += size;
  }
  return node.getOutputs().front();
}

Expected<Exprs> resolvePads(NodeBuilder &node, const Tensor &x, const Tensor &given,
                            ArrayRef<int64_t> axes) {
  auto count = std::ssize(axes);
  if (node.isKnown(given) || given.getShape() != ArrayRef<Expr>(2 * count))
    return node.getExprs(given, "pads");
  Exprs pads(2 * count);
  for (auto [i, axis] : llvm::enumerate(axes)) {
    const Expr &extent = x.getExtent(axis);
    auto define = [&](StringRef what, llvm::function_ref<Scalar(Point &, Scalar, Scalar)> compute) {
      Tensor size = node.map({}, [&](Point &at) {
        auto read = [&](int64_t offset) {
          return clamp(at.read(given, Expr(offset)).to(ElementType::Int64), -farAway, farAway);
        };
        return compute(at, read(int64_t(i)), read(int64_t(i) + count));
      });
      return node.defineSize(size, (what + ":" + llvm::Twine(axis)).str());
    };
    pads[i] = define("before", [](Point &, Scalar before, Scalar) { return max(before, 0); });
    pads[i] += -define("cut", [](Point &, Scalar before, Scalar) { return max(-before, 0); });
    Expr padded = define("extent", [&](Point &at, Scalar before, Scalar after) {
      return at.index(extent) + before + after;
    });
    pads[i + count] = padded - extent - pads[i];
  }
  return pads;
}

Tensor padWithValue(TensorBuilder &node, const Tensor &x, ArrayRef<Expr> before,
                    ArrayRef<Expr> shape, const Tensor &value) {
  return node.map(shape, [&](Point &point) {
    Exprs at;
    for (auto [index, front] : llvm::zip_equal(point.getPosition(), before))
      at.push_back(index - front);
    Scalar fill = value ? point.readOnly(value) : point.constant(x.type, 0);
    return point.readPadded(x, at, fill);
  });
}

Expected<Tensor> padTensor(TensorBuilder &node, const Tensor &x, ArrayRef<int64_t> axes,
                           ArrayRef<Expr> pads, PadMode mode, const Tensor &value) {
  if (pads.size() != 2 * axes.size())
    return makeError("'pads' has {0} elements for {1} axes", pads.size(), axes.size());
  if (value && value.getElementCount() != 1)
    return makeError("the value to pad with must be a scalar");

  Exprs before(x.getRank(), 0);
  Exprs after(x.getRank(), 0);
  Exprs shape(x.getShape());
  for (auto [i, axis] : llvm::enumerate(axes)) {
    before[axis] = pads[i];
    after[axis] = pads[i + axes.size()];
    for (const Expr &pad : {before[axis], after[axis]})
      if (bringNear(pad) != pad)
        return makeError("the pad {0} is past the limit of 2^48 elements", pad);
    shape[axis] += before[axis] + after[axis];
  }
  TENCAST_CHECK(node.require(shape, "the pads remove more than there is"));
  TENCAST_CHECK(checkShape(shape));
  if (mode == PadMode::Constant)
    return padWithValue(node, x, before, shape, value);
  return padWithCopies(node, x, mode, before, after, shape);
}

} // namespace tencast::importer
