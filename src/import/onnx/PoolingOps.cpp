// The pools.
#include "import/Pool.h"
#include "import/onnx/RegionOps.h"
#include "import/onnx/Window.h"

namespace tencast::onnx {
namespace {

Expected<Pool> readPool(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkMinRank(x, 3));
  if (!node.has("kernel_shape"))
    return makeError("the attribute 'kernel_shape' is missing");
  TENCAST_TRY(Ints sizes, getWindowInts(node, "kernel_shape", x.getRank() - 2, 1));
  TENCAST_TRY(Window window, Window::read(node, sizes));
  TENCAST_CHECK(window.slide(node, x.getShape().drop_front(2), /*isPool=*/true));
  return Pool::create(node, window, x.getShape(), /*firstAxis=*/2);
}

/// Where in the flattened input the largest element of each window lies.
Tensor findMaxIndices(Node &node, const Pool &pool, bool columnMajor) {
  Tensor x = node.getInput(0);
  Exprs strides = getDenseStrides(x.getShape());
  Tensor offsets = pool.mapTaps([&](Point &point, ArrayRef<Expr> at) {
    // Padding loses every tie.
    return select(point.within(graph::getBoundsGuards(at, x.getShape())),
                  point.index(getOffset(at, strides)), infinity);
  });
  Tensor found =
      pool.dropTapAxes(node.reduceWithIndex(pool.listElements(x, Reduction::Max), offsets,
                                            pool.getTapAxes(), Reduction::Max, false)
                           .second);
  if (!columnMajor)
    return found;
  return node.map(found.getShape(), [&](Point &point) {
    Scalar offset = point.read(found);
    Scalar result = offset - offset % point.index(strides[1]);
    for (int64_t axis : getAxisRange(2, x.getRank())) {
      Scalar position = offset / point.index(strides[axis]) % point.index(x.getExtent(axis));
      result = result + position * point.index(product(x.getShape().slice(2, axis - 2)));
    }
    return result;
  });
}

Expected<Tensor> lowerMaxPool(Node &node) {
  TENCAST_TRY(Pool pool, readPool(node));
  bool columnMajor = node.getFlag("storage_order");
  if (node.getOutputs().size() > 1)
    node.setOutput(1, findMaxIndices(node, pool, columnMajor));
  return node.cast(pool.reduce(node.getInput(0), Reduction::Max), node.getInput(0).type);
}

Expected<Tensor> lowerAveragePool(Node &node) {
  TENCAST_TRY(Pool pool, readPool(node));
  Tensor x = node.getInput(0);
  Tensor sums = pool.reduce(x, Reduction::Sum);

  // Even if padding counts, what ceil_mode lets a window hang over the padding does not.
  bool countsPadding = node.getFlag("count_include_pad");
  Tensor divisors = pool.countTaps(sums.type, countsPadding);
  return node.cast(node.binary(sums, divisors, std::divides()), x.type);
}

/// The p-norm, given the way to sum over each window.
Expected<Tensor> emitNorm(Node &node, llvm::function_ref<Tensor(const Tensor &)> sum) {
  TENCAST_TRY(int64_t order, node.getCount("p", 2));
  auto p = static_cast<double>(order);
  Tensor powers =
      node.unary(node.widen(node.getInput(0)), [&](Scalar x) { return power(abs(x), p); });
  Tensor norms =
      node.unary(sum(powers), [&](Scalar x) { return p == 2 ? sqrt(x) : power(x, 1 / p); });
  return node.cast(norms, node.getInput(0).type);
}

Expected<Tensor> lowerLpPool(Node &node) {
  TENCAST_TRY(Pool pool, readPool(node));
  return emitNorm(node, [&](const Tensor &powers) { return pool.reduce(powers, Reduction::Sum); });
}

Ints getSpatialAxes(const Tensor &x) { return getAxisRange(2, x.getRank()); }

Expected<Tensor> lowerGlobalAveragePool(Node &node) {
  Tensor x = node.getInput(0);
  return node.cast(node.mean(x, getSpatialAxes(x)), x.type);
}

Expected<Tensor> lowerGlobalMaxPool(Node &node) {
  Tensor x = node.getInput(0);
  return node.cast(node.reduce(x, getSpatialAxes(x), Reduction::Max), x.type);
}

Expected<Tensor> lowerGlobalLpPool(Node &node) {
  return emitNorm(node, [&](const Tensor &powers) {
    return node.reduce(powers, getSpatialAxes(powers), Reduction::Sum);
  });
}

} // namespace

Operators getPoolingOperators() {
  return {
      {"AveragePool", "f", lowerAveragePool},
      {"GlobalAveragePool", "f", lowerGlobalAveragePool},
      {"GlobalLpPool", "f", lowerGlobalLpPool},
      {"GlobalMaxPool", "f", lowerGlobalMaxPool},
      {"LpPool", "f", lowerLpPool},
      {"MaxPool", "n", lowerMaxPool},
      {"MaxRoiPool", "f=", lowerMaxRoiPool},
      {"RoiAlign", "f=x", lowerRoiAlign},
  };
}

} // namespace tencast::onnx
