// The pass that takes the floats out of a quantised model.
#pragma once

#include <memory>

namespace mlir {
class Pass;
} // namespace mlir

namespace tencast::passes {

/// `use-fixed-point`: computes each quantised tensor from the integers before it, in integers,
/// wherever the result is certain to be within one step of the float formula's.
///
///     round(dot(float(a) * s, float(w) * t) / u)   =>   rescale(dot(a, w), s * t / u)
///
/// With `soft-float`, for a CPU that has no FPU, it also quantises and dequantises float32 by its
/// bits, and emits a warning that names the nodes of a quantised model that still need floats.
std::unique_ptr<mlir::Pass> createUseFixedPointPass(bool isSoftFloat = false);

} // namespace tencast::passes
