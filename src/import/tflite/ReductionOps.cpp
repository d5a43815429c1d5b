// Reductions other than sums, and the operators that choose elements by their values.
#include "import/Ordering.h"
#include "import/UniqueColumns.h"
#include "import/tflite/Quantized.h"

namespace tencast::tflite {
namespace {

/// Each product is rounded, so the order matters, and each takes a root of the output's scale.
Expected<Tensor> multiplyQuantized(Node &node, ArrayRef<int64_t> axes) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(QuantizedType input, node.getInputType());
  TENCAST_TRY(QuantizedType output, node.getOutputType());
  std::optional<int64_t> count = product(graph::permute(x.getShape(), axes)).asConstant();
  if (!count)
    return needsFixedDims("a quantised product needs a constant number of factors");
  if (*count == 0)
    return makeError("a quantised product needs a factor");
  graph::FixedPoint fixed =
      getFixedPoint(input.scale / std::pow(double(output.scale), 1.0 / double(*count)));
  int64_t multiplier = std::min<int64_t>((int64_t(fixed.multiplier) + 0x8000) >> 16, INT16_MAX);
  int shift = std::max(15 + fixed.rightShift - fixed.leftShift, 1);
  auto scale = [&](const Scalar &wide) {
    return ((wide * double(multiplier) + std::ldexp(0.5, shift)) >> shift).to(ElementType::Int32);
  };

  Ints order = llvm::to_vector(axes);
  Exprs shape(x.getShape());
  for (int64_t axis = 0; axis < x.getRank(); ++axis) {
    if (llvm::is_contained(axes, axis))
      shape[axis] = 1;
    else
      order.push_back(axis);
  }
  Tensor factors =
      node.reshape(node.transpose(center(node, x, node.getInputInfo(0).quantization), order),
                   join({Expr(*count), shape}));
  Tensor running = scan(node, factors, 0, [&](Scalar a, Scalar b) {
    Scalar wide = a.to(ElementType::Int64);
    return scale(wide * b.to(ElementType::Int64));
  });
  return node.map(shape, [&](Point &at) {
    Scalar last = at.read(running, join({Expr(*count - 1), at.getPosition()}));
    return toStorage(scale(last.to(ElementType::Int64)), output);
  });
}

template <Reduction Kind>
Expected<Tensor> lowerReduction(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(Ints axes, readReducedAxes(node));
  TENCAST_TRY(Tensor result, Kind == Reduction::Product && node.isQuantized()
                                 ? multiplyQuantized(node, axes)
                                 : node.cast(node.reduce(x, axes, Kind), x.type));
  return node.getOptions<schema::ReducerOptions>().keep_dims() ? result
                                                               : node.squeeze(result, axes);
}

template <Reduction Kind>
Expected<Tensor> lowerArgExtreme(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(int64_t axis, node.getAxis(1, x.getRank()));
  TENCAST_TRY(ElementType type, node.getIndexType());
  TENCAST_CHECK(node.require(x.getExtent(axis) - 1, "the axis is empty"));
  Tensor index = locateExtreme(node, x, numberAlong(node, x.getShape(), axis), axis, Kind,
                               /*takesLast=*/false);
  return node.squeeze(node.cast(index, type), axis);
}

Expected<Tensor> lowerCumsum(Node &node) {
  const auto &options = node.getOptions<schema::CumsumOptions>();
  TENCAST_TRY(int64_t axis, node.getAxis(1, node.getInput(0).getRank()));
  if (node.isQuantized())
    return makeError("a quantised input is not supported");
  return accumulateAxis(node, node.getInput(0), axis, 0, std::plus(), options.reverse(),
                        options.exclusive());
}

Expected<Tensor> lowerTopK(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkMinRank(x, 1));
  TENCAST_TRY(ElementType type, node.getIndexType(1));
  TENCAST_TRY(Expr count, getWantedCount(node, node.getInput(1), x.getShape().back()));
  Sorted top = sort(node, x, count, /*descending=*/true);
  node.setOutput(1, node.cast(top.indices, type));
  return top.values;
}

Expected<Tensor> lowerWhere(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(Tensor offsets, findTrue(node, flatten(node, node.cast(x, ElementType::Bool))));
  if (x.getRank() == 1)
    return node.alignTo(offsets, 0, 2);
  TENCAST_TRY(Tensor positions, unravel(node, offsets, x.getShape()));
  return node.transpose(positions, {1, 0});
}

Expected<Tensor> lowerUnique(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkRank(x, 1, 1, "the input"));
  TENCAST_TRY(ElementType type, node.getIndexType(1));
  TENCAST_TRY(UniqueColumns unique,
              findUniqueColumns(node, node.reshape(x, {1, x.getExtent(0)}), /*isSorted=*/false));
  node.setOutput(1, node.cast(unique.inverse, type));
  return take(node, x, 0, unique.firsts);
}

} // namespace

Operators getReductionOperators() {
  return {
      {"ARG_MAX", "ax", lowerArgExtreme<Reduction::Max>},
      {"ARG_MIN", "ax", lowerArgExtreme<Reduction::Min>},
      {"CUMSUM", "nx", lowerCumsum},
      {"REDUCE_ALL", "bx", lowerReduction<Reduction::Min>},
      {"REDUCE_ANY", "bx", lowerReduction<Reduction::Max>},
      {"REDUCE_MAX", "nx", lowerReduction<Reduction::Max>},
      {"REDUCE_MIN", "nx", lowerReduction<Reduction::Min>},
      {"REDUCE_PROD", "nx", lowerReduction<Reduction::Product>},
      {"TOPK_V2", "ni", lowerTopK, 2},
      {"UNIQUE", "n", lowerUnique, 2},
      {"WHERE", "a", lowerWhere},
  };
}

} // namespace tencast::tflite
