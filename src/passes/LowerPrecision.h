// Rounds the layers of a model that has just been imported, as the user asked.
#pragma once

#include "graph/Graph.h"
#include "options/Precision.h"

namespace tencast::passes {

/// Fewer weights than this are not worth the error of quantising them alone.
constexpr int64_t minQuantizedWeights = 1024;

struct Lowering {
  /// The names in the calibration profile for which the function has no product.
  std::vector<std::string> unmatched;
  bool hasQuantizedWeights = false; ///< Whether `Precision::weightBits` changed a layer.
  bool hasBFloat16 = false;         ///< Whether `Precision::usesBFloat16` did.
};

/// A layer is a product with float weights, or a lookup in a table of floats. This is no pass,
/// because it changes what the model means: passes are checked against its result.
Expected<Lowering> lowerPrecision(mlir::func::FuncOp function, const Precision &precision);

} // namespace tencast::passes
