// The passes from graph to graph. Each runs on a function; driver/Pipeline.cpp gives their order.
#pragma once

#include <memory>

namespace mlir {
class Pass;
} // namespace mlir

namespace tencast {
struct Target;
} // namespace tencast

namespace tencast::passes {

/// `simplify`: folds scalar constants and identities, inlines views into the maps that read them,
/// folds tiny constant tensors, and shares equal ops.
///
///     map { read (transpose x)[i, j] * 1.0 }   =>   map { read x[j, i] }
std::unique_ptr<mlir::Pass> createSimplifyPass();

/// `shorten-inputs`: marks the fixed lists that only lookups read as partial, if they are indices
/// or weights, or as padded, if they are offsets. The lookups then stay within the caller's
/// lengths.
///
///     lookup t at i below 64   =>   n = length i; assert 0 <= n <= 64; lookup t at i below n
std::unique_ptr<mlir::Pass> createShortenInputsPass();

/// `use-integers`: a product of dequantised operands is summed in integers, and scaled afterwards,
/// where the target does that faster. An integer convolution is summed in floats where it does not.
///
///     dot(float(a) * s, float(w) * t)   =>   float(dot(a, w)) * (s * t)
std::unique_ptr<mlir::Pass> createUseIntegersPass(const Target &target);

/// `find-attention`: joins a softmax over the scores of a dot to the dot that it weighs, and makes
/// one map of what happens to those scores.
///
///     dot(softmax(dot(q, k) * s + mask), v)   =>   attend(map { dot(q, k) * s + mask }, v)
std::unique_ptr<mlir::Pass> createFindAttentionPass();

/// `choose-layouts`: stores each tensor in the order of its main input, so that the transposes
/// around convolutions move down the graph and cancel.
///
///     relu(transpose(x))   =>   transpose(relu(x))
std::unique_ptr<mlir::Pass> createChooseLayoutsPass();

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

/// `schedule`: attaches a tiling to each contraction, and packs its right operand into panels.
///
///     dot(x, w)   =>   dot(x, view of pinned map [panel, k, column in panel]) {tiling = ...}
std::unique_ptr<mlir::Pass> createSchedulePass(const Target &target);

/// `fuse`: puts every computation into a kernel: a contraction with its operands' views and its
/// epilogue, a chain of reductions over the same rows, or a map with its producers inlined.
///
///     relu(dot(x, w) + b)   =>   kernel { dot; map { max(read + read, 0) } }
std::unique_ptr<mlir::Pass> createFusePass();

/// `insert-copies`: a kernel writes straight into an output, the result of a branch, a loop's
/// stack, or its part of a concatenation. This adds a copying kernel wherever there is no such
/// kernel, it already writes elsewhere, or it runs before the place is known. State that a call
/// reads is written by a copy at the end, unless the call only appends to it.
///
///     return x, x   =>   return x, kernel { copy x }
std::unique_ptr<mlir::Pass> createInsertCopiesPass();

} // namespace tencast::passes
