// Gives each update the two kernels that write its result.
#pragma once

#include "graph/Graph.h"

namespace tencast::passes {

/// Makes each update's base a copy, and its patch the result of a kernel that follows that copy.
/// `bufferize` has the first write the whole result, and the second the box. That is the kernel
/// that computes the patch, if it could do so with the result in the base's memory, and otherwise
/// another copy. An update of nearly all of a base that is still needed becomes a concatenation.
void placePatches(mlir::func::FuncOp function);

} // namespace tencast::passes
