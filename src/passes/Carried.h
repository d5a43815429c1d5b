// Takes from loops and branches the tensors that they need not hold.
#pragma once

#include "graph/Graph.h"

namespace tencast::passes {

/// Has the users of what a loop carries unchanged, or of what both sides of a branch give, use the
/// tensor from outside. Says whether a loop's body has changed.
bool bypassUnchanged(Operation *control);

/// Removes the results and the carried tensors on which no output and no check depends.
void dropDeadResults(mlir::Block &block);

} // namespace tencast::passes
