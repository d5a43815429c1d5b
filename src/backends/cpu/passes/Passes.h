// The CPU back end's own passes from graph to graph. Each runs on a function.
#pragma once

#include "llvm/Target.h"

#include <memory>

namespace mlir {
class Pass;
} // namespace mlir

namespace tencast::cpu {

/// `use-integers`: a product of dequantised operands is summed in integers, and scaled afterwards,
/// where the target does that faster. An integer convolution is summed in floats where it does not.
///
///     dot(float(a) * s, float(w) * t)   =>   float(dot(a, w)) * (s * t)
std::unique_ptr<mlir::Pass> createUseIntegersPass(const Target &target);

/// `split-batch`: runs the ops that treat a batch's items alike in a loop over the items, up to
/// where the batch's tensors fit in cache or its weights are worth sharing.
///
///     dot(pool(conv(x)), w)   =>   dot(loop item { pool(conv(x[item])) }, w)
std::unique_ptr<mlir::Pass> createSplitBatchPass();

/// `use-winograd`: where the cost model finds it faster, a 3x3 convolution becomes a batch of
/// matrix products on transformed squares of the image. Where those would be too inexact, the last
/// step convolves `x` and `w` directly.
///
///     conv(x, w)   =>   winograd_output(dot(winograd_input(x), transformed w), x, w)
std::unique_ptr<mlir::Pass> createUseWinogradPass(const Target &target);

/// `schedule`: attaches a schedule to each contraction, and packs its right operand into panels.
///
///     dot(x, w)   =>   dot(x, view of pinned map [panel, k, column in panel]) {schedule = ...}
std::unique_ptr<mlir::Pass> createSchedulePass(const Target &target);

/// `fuse`: `passes::fuse`, under the rules that this back end's emitters set.
std::unique_ptr<mlir::Pass> createFusePass();

} // namespace tencast::cpu
