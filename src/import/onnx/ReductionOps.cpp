// Reductions over axes, and the operators of the softmax family.
#include "import/Ordering.h"
#include "import/onnx/Bags.h"

namespace tencast::onnx {
namespace {

using Lowering = decltype(Operator::lower);
using Reducer = std::function<Tensor(Node &, const Tensor &, ArrayRef<int64_t> axes)>;

/// `lookupMode` is that of a `graph.lookup` which can do the same to gathered rows.
Lowering reduction(const Reducer &reduce, StringRef lookupMode = {}) {
  return [=](Node &node) -> Expected<Tensor> {
    Tensor x = node.getInput(0);
    TENCAST_TRY(Ints axes, node.getAxes(1, x.getRank()));
    if (!node.getFlag("noop_with_empty_axes") && axes.empty())
      axes = getAxisRange(0, x.getRank());
    Tensor bags = lookupMode.empty() ? Tensor() : lowerFixedBags(node, x, axes, lookupMode);
    Tensor result = node.cast(bags ? bags : reduce(node, x, axes), x.type);
    return node.getFlag("keepdims", true) ? result : node.squeeze(result, axes);
  };
}

Lowering reduction(Reduction kind, StringRef lookupMode = {}) {
  return reduction([=](Node &node, const Tensor &x,
                       ArrayRef<int64_t> axes) { return node.reduce(x, axes, kind); },
                   lookupMode);
}

/// `x` in a type that has square roots and logarithms.
Tensor makeReal(Node &node, const Tensor &x) {
  return isFloat(x.type) ? node.widen(x) : node.cast(x, ElementType::Float64);
}

Tensor sumMagnitudes(Node &node, const Tensor &x, ArrayRef<int64_t> axes) {
  return node.reduce(node.unary(x, abs), axes, Reduction::Sum);
}

Tensor sumSquares(Node &node, const Tensor &x, ArrayRef<int64_t> axes) {
  return node.reduce(node.unary(node.widen(x), [](Scalar e) { return e * e; }), axes,
                     Reduction::Sum);
}

Tensor getLength(Node &node, const Tensor &x, ArrayRef<int64_t> axes) {
  return node.unary(sumSquares(node, makeReal(node, x), axes), sqrt);
}

Tensor logSum(Node &node, const Tensor &x, ArrayRef<int64_t> axes) {
  return node.unary(node.reduce(makeReal(node, x), axes, Reduction::Sum), log);
}

Tensor logSumExp(Node &node, const Tensor &input, ArrayRef<int64_t> axes) {
  Tensor x = makeReal(node, input);
  // Subtracting an infinite maximum would give NaN.
  Tensor shift = node.unary(node.reduce(x, axes, Reduction::Max), [](Scalar largest) {
    return select(abs(largest) < infinity, largest, 0);
  });
  Tensor powers = node.binary(x, shift, [](Scalar a, Scalar b) { return exp(a - b); });
  return node.binary(logSum(node, powers, axes), shift, std::plus());
}

Lowering argReduction(Reduction kind) {
  return [=](Node &node) -> Expected<Tensor> {
    Tensor x = node.getInput(0);
    TENCAST_TRY(int64_t axis, node.getAxis(0, x.getRank()));
    TENCAST_CHECK(node.require(x.getExtent(axis) - 1, "the axis is empty"));
    Tensor index = locateExtreme(node, x, numberAlong(node, x.getShape(), axis), axis, kind,
                                 node.getFlag("select_last_index"));
    index = node.cast(index, ElementType::Int64);
    return node.getFlag("keepdims", true) ? index : node.squeeze(index, axis);
  };
}

Tensor hardmax(Node &node, const Tensor &x, ArrayRef<int64_t> axes) {
  Tensor positions = numberAlong(node, x.getShape(), axes);
  Tensor first = locateExtreme(node, x, positions, axes, Reduction::Max, /*takesLast=*/false);
  return node.map(x.getShape(),
                  [&](Point &point) { return point.read(positions) == point.read(first); });
}

Lowering overRows(const Reducer &compute) {
  return [=](Node &node) -> Expected<Tensor> {
    Tensor x = node.getInput(0);
    // Before opset 13, a row is everything from the axis on.
    bool flattens = node.getOpset() < 13;
    TENCAST_TRY(int64_t axis, node.getAxis(flattens && x.getRank() > 1 ? 1 : -1, x.getRank()));
    return node.cast(compute(node, x, getAxisRange(axis, flattens ? x.getRank() : axis + 1)),
                     x.type);
  };
}

} // namespace

Operators getReductionOperators() {
  return {
      {"ArgMax", "n", argReduction(Reduction::Max)},
      {"ArgMin", "n", argReduction(Reduction::Min)},
      {"Hardmax", "f", overRows(hardmax)},
      {"LogSoftmax", "f", overRows(&Node::logSoftmax)},
      {"ReduceL1", "n|x", reduction(sumMagnitudes)},
      {"ReduceL2", "n|x", reduction(getLength)},
      {"ReduceLogSum", "n|x", reduction(logSum)},
      {"ReduceLogSumExp", "n|x", reduction(logSumExp)},
      {"ReduceMax", "a|x", reduction(Reduction::Max, "max")},
      {"ReduceMean", "n|x", reduction(&Node::mean, "mean")},
      {"ReduceMin", "a|x", reduction(Reduction::Min)},
      {"ReduceProd", "n|x", reduction(Reduction::Product)},
      {"ReduceSum", "n|x", reduction(Reduction::Sum, "sum")},
      {"ReduceSumSquare", "n|x", reduction(sumSquares)},
      {"Softmax", "f", overRows(&Node::softmax)},
  };
}

} // namespace tencast::onnx
