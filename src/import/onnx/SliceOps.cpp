// Operators that cut a tensor down or pad it out.
#include "import/onnx/Node.h"

namespace tencast::onnx {
namespace {

/// Further from zero than any extent, yet safe to add to one. Exporters write "to the end" as the
/// largest int64, or int32.
constexpr int64_t farAway = int64_t(1) << 50;

Expr bringNear(const Expr &bound) {
  return bound.isConstant() ? std::clamp(bound.getConstantTerm(), -farAway, farAway) : bound;
}

/// A bound of a slice, counted from the front and clamped to [lowest, highest].
Expected<Expr> resolveBound(Node &node, const Expr &given, const Expr &extent, const Expr &lowest,
                            const Expr &highest) {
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

/// The starts or the ends of a slice.
struct Bounds {
  Tensor operand;
  SmallVector<std::optional<Expr>> known;

  static Expected<Bounds> read(Node &node, size_t input, StringRef name) {
    Bounds bounds{node.getInput(input)};
    if (!bounds.operand || node.isKnown(bounds.operand) ||
        !bounds.operand.getElementCount().isConstant() ||
        provablyLess(node.getInput(0).getRank(), bounds.operand.getElementCount())) {
      TENCAST_TRY(Exprs list, node.getList(input, name));
      bounds.known.assign(list.begin(), list.end());
      return bounds;
    }
    for (int64_t i : llvm::seq(bounds.operand.getElementCount().getConstantTerm()))
      bounds.known.push_back(node.getKnownValues().find(bounds.operand, i));
    return bounds;
  }

  /// Whether `resolveBound` can take it. That needs to know from which end it counts.
  bool isResolvable(Node &node, size_t i, const Expr &extent) const {
    return known[i] && (node.getKnownValues().mayAssume({*known[i], extent}) ||
                        known[i]->isNonNegative() || provablyLess(*known[i], 0));
  }

  Scalar resolve(Point &at, size_t i, const Expr &extent, const Expr &lowest,
                 const Expr &highest) const {
    Scalar given = known[i] ? at.index(*known[i])
                            : at.read(operand, delinearize(int64_t(i), operand.getShape()));
    return clamp(at.wrap(given, extent), at.index(lowest), at.index(highest));
  }
};

/// The first position and the length of a slice along one axis.
Expected<std::pair<Expr, Expr>> resolveSlice(Node &node, const Bounds &starts, const Bounds &ends,
                                             size_t i, int64_t step, const Expr &extent) {
  Expr lowestEnd = step > 0 ? 0 : -1;
  Expr highest = step > 0 ? extent : extent - 1;
  if (starts.isResolvable(node, i, extent) && ends.isResolvable(node, i, extent)) {
    TENCAST_TRY(Expr start, resolveBound(node, *starts.known[i], extent, 0, highest));
    TENCAST_TRY(Expr end, resolveBound(node, *ends.known[i], extent, lowestEnd, highest));
    if (step > 0 && !extent.isConstant()) {
      start = resolvePlainBound(*starts.known[i], extent, /*isStart=*/true).value_or(start);
      end = resolvePlainBound(*ends.known[i], extent, /*isStart=*/false).value_or(end);
    }
    return std::pair(start,
                     maximum(ceilDiv(step > 0 ? end - start : start - end, std::abs(step)), 0));
  }
  Tensor start =
      node.map({}, [&](Point &at) { return max(starts.resolve(at, i, extent, 0, highest), 0); });
  Tensor length = node.map({}, [&](Point &at) {
    Scalar span =
        ends.resolve(at, i, extent, lowestEnd, highest) - starts.resolve(at, i, extent, 0, highest);
    Scalar stride = at.index(std::abs(step));
    return (max(step > 0 ? span : -span, 0) + stride - 1) / stride;
  });
  Expr first = node.defineSize(start, "start", extent);
  return std::pair(first, node.defineSize(length, "length", ceilDiv(extent, std::abs(step))));
}

Expected<Tensor> lowerSlice(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(Bounds starts, Bounds::read(node, 1, "starts"));
  TENCAST_TRY(Bounds ends, Bounds::read(node, 2, "ends"));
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
    if (steps[i] == 0)
      return makeError("a step is 0");
    // Any step that spans the whole axis takes just the first element.
    int64_t longest = std::clamp<int64_t>(x.getExtent(axis).getRange().max, 1, maxElementCount);
    int64_t step = std::clamp(steps[i], -longest, longest);
    TENCAST_TRY(std::tie(origin[axis], shape[axis]),
                resolveSlice(node, starts, ends, i, step, x.getExtent(axis)));
    strides[axis] = std::abs(step) == longest ? 1 : step;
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

  std::string problem = "the extent " + extent.str() + " cannot be split into " + describe(sizes);
  Expr total = 0;
  for (const Expr &size : sizes)
    total += bringNear(size);
  TENCAST_CHECK(node.require(sizes, problem));
  TENCAST_CHECK(node.requireEqual(total, extent, problem));
  return sizes;
}

Expected<Tensor> lowerSplit(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(int64_t axis, node.getAxis(0, x.getRank()));
  TENCAST_TRY(Exprs sizes, getSplitSizes(node, x.getExtent(axis)));
  Expr start = 0;
  for (auto [i, size] : llvm::enumerate(sizes)) {
    node.setOutput(i, node.sliceAxis(x, axis, start, size));
    start += size;
  }
  return node.getOutputs().front();
}

/// The position in an axis of `extent` whose element stands at `index`, which may be outside it.
Expr foldIndex(StringRef mode, const Expr &index, const Expr &extent) {
  if (mode == "edge")
    return minimum(maximum(index, 0), extent - 1);
  if (mode == "wrap")
    return mod(index, extent);
  Expr period = maximum(2 * extent - 2, 1);
  Expr phase = mod(index, period);
  return minimum(phase, period - phase);
}

/// Pads with copies of the tensor's own elements. Negative pads remove elements first.
Expected<Tensor> padWithCopies(Node &node, StringRef mode, ArrayRef<Expr> before,
                               ArrayRef<Expr> after, ArrayRef<Expr> shape) {
  Tensor x = node.getInput(0);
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

Tensor padWithValue(Node &node, ArrayRef<Expr> before, ArrayRef<Expr> shape, const Tensor &value) {
  return node.map(shape, [&](Point &point) {
    Exprs at;
    for (auto [index, front] : llvm::zip_equal(point.getPosition(), before))
      at.push_back(index - front);
    Scalar fill = value ? point.readOnly(value) : point.constant(node.getInput(0).type, 0);
    return point.readPadded(node.getInput(0), at, fill);
  });
}

/// The pads before each of `axes`, and then those after. Where only a run can tell them, the padded
/// extent is a new dimension, and the pad before, which may be negative, is the difference of two.
Expected<Exprs> getPads(Node &node, ArrayRef<int64_t> axes) {
  Tensor given = node.getInput(1);
  auto count = std::ssize(axes);
  if (!given || node.isKnown(given) || given.getShape() != ArrayRef<Expr>(2 * count))
    return node.getList(1, "pads");
  Exprs pads(2 * count);
  for (auto [i, axis] : llvm::enumerate(axes)) {
    const Expr &extent = node.getInput(0).getExtent(axis);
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

Expected<Tensor> lowerPad(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(StringRef mode, node.getChoice("mode", {"constant", "reflect", "edge", "wrap"}));

  TENCAST_TRY(Ints axes,
              node.getInput(3) ? node.getAxes(3, x.getRank()) : getAxisRange(0, x.getRank()));
  TENCAST_TRY(Exprs pads, getPads(node, axes));
  if (pads.size() != 2 * axes.size())
    return makeError("'pads' has {0} elements for {1} axes", pads.size(), axes.size());
  Tensor value =
      node.has("value") ? node.fill({}, x.type, node.getFloat("value", 0)) : node.getInput(2);
  if (value && value.getElementCount() == 0)
    value = {};
  if (value && value.getElementCount() != 1)
    return makeError("'constant_value' must be a scalar");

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
  if (mode == "constant")
    return padWithValue(node, before, shape, value);
  return padWithCopies(node, mode, before, after, shape);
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
  return padWithValue(node, before, shape, {});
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
