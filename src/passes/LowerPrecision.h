// Rounds the layers of a model that has just been imported, as the user asked.
#pragma once

#include "graph/Graph.h"

namespace tencast::passes {

/// A layer is a product with float weights, or a lookup in a table of floats. This is no pass,
/// because it changes what the model means: passes are checked against its result.
/// Returns the names in the calibration profile for which the function has no product.
Expected<std::vector<std::string>> lowerPrecision(mlir::func::FuncOp function,
                                                  const Precision &precision);

} // namespace tencast::passes
