// The pass that decides how each box of a tensor is replaced.
#pragma once

#include <memory>

namespace mlir {
class Pass;
} // namespace mlir

namespace tencast::passes {

/// `lower-updates`: narrows work on the whole of an updated tensor to its box. Then an update that
/// is constant, or too small to be worth a kernel, becomes a map. In the others, no origin stays
/// data: `onHost` it becomes a dimension, and otherwise the update becomes a scatter.
///
///     update row into x at [v0, 0] (i)   =>   dim k = clamped i; update row into x at [k, 0]
std::unique_ptr<mlir::Pass> createLowerUpdatesPass(bool onHost);

} // namespace tencast::passes
