// The passes from graph to graph that serve every back end. Each runs on a function;
// driver/Pipeline.cpp gives their order.
#pragma once

#include <memory>

namespace mlir {
class Pass;
} // namespace mlir

namespace tencast::passes {

/// `simplify`: folds scalar constants and identities, inlines views into the maps that read them,
/// folds tiny constant tensors, and shares equal ops. Loops and branches lose the results that they
/// leave unchanged, or that nothing needs.
///
///     map { read (transpose x)[i, j] * 1.0 }   =>   map { read x[j, i] }
std::unique_ptr<mlir::Pass> createSimplifyPass();

/// `flush-denormal-weights`: in the float32 weights and biases of products, denormals become zero
/// if others of their tensor are ordinary. Many CPUs take a hundred times as long to multiply by
/// one.
std::unique_ptr<mlir::Pass> createFlushDenormalWeightsPass();

/// `shorten-inputs`: marks the fixed lists that only lookups read as partial, if they are indices
/// or weights, or as padded, if they are offsets. The lookups then stay within the caller's
/// lengths.
///
///     lookup t at i below 64   =>   n = length i; assert 0 <= n <= 64; lookup t at i below n
std::unique_ptr<mlir::Pass> createShortenInputsPass();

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

/// `insert-copies`: a kernel writes straight into an output, the result of a branch, a loop's
/// stack, or its part of a concatenation. This adds a copying kernel wherever there is no such
/// kernel, it already writes elsewhere, or it runs before the place is known. State that a call
/// reads is written by a copy at the end, unless the call only appends to it. An update becomes a
/// copy of its base and a kernel that writes the box. Old values are read first, so that
/// `remove-copies` can remove most of these copies again.
///
///     return x, x   =>   return x, kernel { copy x }
std::unique_ptr<mlir::Pass> createInsertCopiesPass();

} // namespace tencast::passes
