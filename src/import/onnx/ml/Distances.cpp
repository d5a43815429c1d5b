// Distances by differences, or by a matrix product.
#include "import/onnx/ml/Distances.h"

#include "import/Pinning.h"
#include "import/onnx/ml/LinearOps.h"

namespace tencast::onnx {

Tensor sumSquaredDifferences(TensorBuilder &e, const Tensor &x, const Tensor &points) {
  // With the points innermost, a vector holds the sums of several, however few the features are.
  Tensor columns = pin(e.transpose(points, {1, 0}));
  Tensor squares = e.map({x.getExtent(0), x.getExtent(1), points.getExtent(0)}, [&](Point &at) {
    Scalar feature = at.read(x, {at[0], at[1]});
    Scalar difference = feature - at.read(columns);
    return difference * difference;
  });
  return e.squeeze(e.reduce(squares, 1, Reduction::Sum), 1);
}

Expected<Tensor> expandSquaredDistances(TensorBuilder &e, const Tensor &x, const Tensor &points) {
  auto getNorms = [&](const Tensor &rows) {
    return e.reduce(e.unary(rows, [](Scalar x) { return x * x; }), 1, Reduction::Sum);
  };
  Tensor norms = getNorms(x);
  Tensor pointNorms = e.squeeze(getNorms(points), 1);
  TENCAST_TRY(Tensor products, multiplyRows(e, x, points));
  return e.map(products.getShape(), [&](Point &at) {
    Scalar norm = at.read(norms);
    Scalar both = norm + at.read(pointNorms);
    Scalar distance = max(both - at.read(products) * 2, 0);
    return select(norm == infinity, norm, distance);
  });
}

Expected<Tensor> lowerCDist(Node &node) {
  TENCAST_TRY(StringRef metric, node.getChoice("metric", {"sqeuclidean", "euclidean"}));
  Tensor x = node.widen(node.getInput(0));
  Tensor points = node.widen(node.getInput(1));
  TENCAST_CHECK(checkRank(x, 2, 2, "'A'"));
  TENCAST_CHECK(checkRank(points, 2, 2, "'B'"));
  TENCAST_TRY(x, node.conform(x, {x.getExtent(0), points.getExtent(1)}, "'A'"));
  // ONNX Runtime always takes the product, so models are used to its error.
  TENCAST_TRY(Tensor squares, provablyLess(x.getExtent(1), leastFeaturesForProduct)
                                  ? sumSquaredDifferences(node, x, points)
                                  : expandSquaredDistances(node, x, points));
  return node.cast(metric == "euclidean" ? node.unary(squares, sqrt) : squares,
                   node.getInput(0).type);
}

} // namespace tencast::onnx
