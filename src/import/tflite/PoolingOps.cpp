// Pools, and sums and means along axes.
#include "import/Pool.h"
#include "import/tflite/Quantized.h"
#include "import/tflite/Window.h"

namespace tencast::tflite {
namespace {

/// Reduces the windows of `x`, lets `finish` combine each result with its number of taps, and
/// applies the activation. A quantised pool works on the integers as they are.
Expected<Tensor> lowerPool(Node &node, const Tensor &x, Reduction reduction,
                           llvm::function_ref<Scalar(Scalar, Scalar)> finish) {
  const auto &options = node.getOptions<schema::Pool2DOptions>();
  TENCAST_CHECK(checkRank(x, 4, 4, "the input"));
  TENCAST_TRY(Bounds bounds, getBounds(options.fused_activation_function()));
  TENCAST_TRY(SlidingWindow window,
              slide(node, {options.padding(), {options.stride_h(), options.stride_w()}, {1, 1}},
                    {options.filter_height(), options.filter_width()}, x.getShape().slice(1, 2)));
  TENCAST_TRY(Pool pool, Pool::create(node, window, x.getShape(), /*firstAxis=*/1));
  if (node.isQuantized()) {
    TENCAST_TRY(QuantizedType output, node.getOutputType());
    if (options.fused_activation_function() != Activation::NONE)
      bounds = {float(getRange(output, bounds).min), float(getRange(output, bounds).max)};
  }
  Tensor reduced = pool.reduce(x, reduction);
  Tensor counts = pool.countTaps(reduced.type, /*countsPadding=*/false);
  return node.cast(
      node.binary(reduced, counts,
                  [&](Scalar total, Scalar count) { return clamp(finish(total, count), bounds); }),
      node.getInput(0).type);
}

Expected<Tensor> lowerAveragePool(Node &node) {
  return lowerPool(node, node.getInput(0), Reduction::Sum, [](Scalar sum, Scalar count) {
    if (isFloat(sum.getType()))
      return sum / count;
    Scalar half = count >> 1;
    Scalar isPositive = sum > 0;
    return (sum + select(isPositive, half, -half)) / count;
  });
}

Expected<Tensor> lowerMaxPool(Node &node) {
  return lowerPool(node, node.getInput(0), Reduction::Max,
                   [](Scalar largest, Scalar) { return largest; });
}

Expected<Tensor> lowerL2Pool(Node &node) {
  return lowerPool(node, node.unary(node.widen(node.getInput(0)), [](Scalar x) { return x * x; }),
                   Reduction::Sum, [](Scalar sum, Scalar count) { return sqrt(sum / count); });
}

/// The multiplier and the shift of `rescaleEitherWay`, for `factor / count`.
Expected<Tensor> divideFactor(Node &node, double factor, const Expr &count) {
  graph::FixedPoint fixed = getFixedPoint(factor);
  int32_t shift = fixed.rightShift - fixed.leftShift;
  Tensor pair = node.map(Expr(2), [&](Point &at) {
    Scalar divisor = at.index(maximum(count, 1));
    Scalar extra = min(findTopBit(divisor), std::min(32, 31 - shift));
    Scalar raised = divisor.constant(fixed.multiplier) << extra.to(ElementType::Int64);
    Scalar multiplier = (raised / divisor).to(ElementType::Int32);
    Scalar total = extra + shift;
    return select(at.within(-at[0]), multiplier, total);
  });
  return count.isConstant() ? node.precompute(pair, "factor") : pair;
}

Expected<Tensor> sumQuantized(Node &node, ArrayRef<int64_t> axes, bool averages) {
  TENCAST_TRY(QuantizedType input, node.getInputType());
  TENCAST_TRY(QuantizedType output, node.getOutputType());
  Tensor x = node.getInput(0);
  Tensor sums =
      node.reduce(center(node, x, node.getInputInfo(0).quantization), axes, Reduction::Sum);
  TENCAST_TRY(Tensor factor,
              divideFactor(node, input.getFactor(output),
                           averages ? product(graph::permute(x.getShape(), axes)) : 1));
  return node.map(sums.getShape(), [&](Point &at) {
    Scalar sum = at.read(sums);
    Scalar multiplier = at.read(factor, Expr(0));
    return toStorage(rescaleEitherWay(sum, multiplier, at.read(factor, Expr(1))), output);
  });
}

Expected<Tensor> lowerSum(Node &node, bool averages) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(Ints axes, readReducedAxes(node));
  TENCAST_TRY(Tensor y,
              node.isQuantized()
                  ? sumQuantized(node, axes, averages)
                  : node.cast(averages ? node.mean(x, axes) : node.reduce(x, axes, Reduction::Sum),
                              x.type));
  return node.getOptions<schema::ReducerOptions>().keep_dims() ? y : node.squeeze(y, axes);
}

} // namespace

Expected<Ints> readReducedAxes(Node &node) {
  int64_t rank = node.getInput(0).getRank();
  TENCAST_TRY(Ints given, node.getInts(node.getInput(1), "axes"));
  std::set<int64_t> axes;
  for (int64_t axis : rank == 0 ? Ints() : given) {
    TENCAST_TRY(axis, normalizeAxis(axis, rank));
    axes.insert(axis);
  }
  return Ints(axes.begin(), axes.end());
}

Operators getPoolingOperators() {
  return {
      {"AVERAGE_POOL_2D", "n", lowerAveragePool},
      {"L2_POOL_2D", "f", lowerL2Pool},
      {"MAX_POOL_2D", "n", lowerMaxPool},
      {"MEAN", "nx", [](Node &node) { return lowerSum(node, /*averages=*/true); }},
      {"SUM", "nx", [](Node &node) { return lowerSum(node, /*averages=*/false); }},
  };
}

} // namespace tencast::tflite
