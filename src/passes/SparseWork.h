// Maps over a whole tensor that can change only what an update or a scatter has changed.
#pragma once

#include "expr/SizeEstimator.h"
#include "graph/Graph.h"

namespace tencast::passes {

/// In loops, turns such maps into updates and scatters. A vectorised loop ends each step with the
/// first kind, and the gradient of a slice is the second.
///
///     select(p, update(x, row), x)   =>   update(x, select(p, row, x's row))
///     x + update(zeros, row)         =>   update(x, x's row + row)
void narrowToUpdates(mlir::Block &block, const SizeEstimator &likely);

} // namespace tencast::passes
