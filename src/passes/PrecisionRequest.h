// The options for `lower-precision`, as an attribute. A calibration profile is too long for a
// pass's own options.
#pragma once

#include "graph/Graph.h"
#include "options/Precision.h"

namespace tencast::passes {

/// Writes the request into the function, where a dump or a reproducer then holds it. A `Precision`
/// that asks for nothing writes none.
void requestPrecision(mlir::func::FuncOp function, const Precision &precision);
bool hasPrecisionRequest(mlir::func::FuncOp function);
/// Removes the request, which the function must have.
Expected<Precision> takePrecisionRequest(mlir::func::FuncOp function);

} // namespace tencast::passes
