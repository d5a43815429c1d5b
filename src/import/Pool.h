// Pools, as reductions over a map that lists each window along extra axes at the end.
#pragma once

#include "import/TensorBuilder.h"
#include "import/WindowAxis.h"

namespace tencast::importer {

/// A window, slid over an input.
class Pool {
public:
  /// The window's axes are those of the input from `firstAxis` on.
  static Expected<Pool> create(TensorBuilder &emitter, const SlidingWindow &window,
                               ArrayRef<Expr> inputShape, int64_t firstAxis);

  Ints getTapAxes() const {
    return getAxisRange(std::ssize(shape), std::ssize(shape) + std::ssize(window.axes));
  }
  /// Lists the taps of each window; `compute` gets a tap's position in the input.
  Tensor mapTaps(llvm::function_ref<Scalar(Point &, ArrayRef<Expr>)> compute) const;
  /// Lists the elements of each window, with the reduction's identity for padding.
  Tensor listElements(const Tensor &x, Reduction reduction) const;
  Tensor dropTapAxes(const Tensor &reduced) const { return emitter->reshape(reduced, shape); }
  /// A large window goes along its outer axes first, each on its own: 5 + 5 taps, and not 5 * 5.
  Tensor reduce(Tensor x, Reduction reduction) const;

  /// How many taps of each window fall on the input, or with `countsPadding` on its padding too,
  /// but at least 1. It broadcasts to the result.
  Tensor countTaps(ElementType type, bool countsPadding) const;

private:
  Pool(TensorBuilder &emitter, const SlidingWindow &window, ArrayRef<Expr> inputShape,
       int64_t firstAxis);
  bool isWorthSeparating(const SlidingWindow &rest, size_t axis) const;
  Tensor reduceAtOnce(const SlidingWindow &part, const Tensor &x, Reduction reduction) const;

  TensorBuilder *emitter;
  SlidingWindow window;
  int64_t firstAxis;
  Exprs extents; ///< Those of the input along which the window slides.
  Exprs shape;   ///< The result's.
};

} // namespace tencast::importer
