// The CPU back end's own passes from graph to graph. Each runs on a function.
#pragma once

#include "llvm/Target.h"

#include <memory>

namespace mlir {
class Pass;
} // namespace mlir

namespace tencast::cpu {

/// `use-integers`: a product of dequantised operands is summed in integers, and scaled afterwards,
/// where the target has an instruction for that. Operands are shifted into that instruction's
/// bytes.
///
///     dot(float(a) * s, float(w) * t)   =>   float(dot(a, w)) * (s * t)
std::unique_ptr<mlir::Pass> createUseIntegersPass(const Target &target);

/// `split-batch`: runs the ops that treat a batch's items alike in a loop over the items, up to
/// where the batch's tensors fit in cache or its weights are worth sharing.
///
///     dot(pool(conv(x)), w)   =>   dot(loop item { pool(conv(x[item])) }, w)
std::unique_ptr<mlir::Pass> createSplitBatchPass();

/// `split-reductions`: a large reduction with too few rows for many threads takes two steps.
///
///     sum(x[h, w, c], over h and w)   =>   sum(sum(x, over w), over h)
std::unique_ptr<mlir::Pass> createSplitReductionsPass();

/// `split-fourier`: `passes::splitFourier`, so that a vector of lines fits the cache, and that
/// there are enough lines to fill the vectors.
std::unique_ptr<mlir::Pass> createSplitFourierPass(const Target &target);

/// `use-winograd`: where the cost model finds it faster, a convolution becomes a batch of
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

/// `fuse-bands`: where the results of a kernel would leave the cache before the next one reads
/// them, the two become stages of one kernel, which runs band by band. That serves chains of dots
/// and convolutions, and Winograd's three steps.
///
///     kernel { conv }; kernel { conv }   =>   kernel { kernel { conv }; kernel { conv } }
std::unique_ptr<mlir::Pass> createFuseBandsPass(const Target &target);

/// `fuse-siblings`: independent products of one tensor become stages of one kernel. The threads
/// then meet once, and have more tasks to share. Each product keeps its own epilogue and layout.
///
///     kernel { dot(x, q) }; kernel { dot(x, k) }   =>   kernel { kernel { ... }; kernel { ... } }
std::unique_ptr<mlir::Pass> createFuseSiblingsPass();

} // namespace tencast::cpu
