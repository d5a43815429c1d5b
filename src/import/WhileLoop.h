// A `while` as TensorFlow and JAX write it, which carries its inputs, its counters and its stacked
// results. Here those are tensors from outside, a dimension and slices, so none is copied at each
// step.
#pragma once

#include "import/TensorBuilder.h"

namespace tencast::importer {

/// A front end derives from it, says what it knows of the values, and calls `build`.
class WhileLoop {
protected:
  enum Role : uint8_t {
    Carried,
    Unchanged,
    Counter, ///< Each iteration adds 1.
    Stacked, ///< Each iteration replaces one row, and nothing reads it. It needs a `count`.
  };

  struct Row {
    Tensor values; ///< Its first extent should be 1.
    std::optional<Expr> place;
  };

  /// What the body gives. A stacked value whose rows turn out not to be filled in order is carried
  /// instead, and the body is called again.
  struct Pass {
    Tensors values;
    SmallVector<Row> rows; ///< One for each stacked value.
  };

  using Body = llvm::function_ref<Expected<Pass>(ArrayRef<Tensor> current)>;
  /// Gives one bool: whether to go on.
  using Test = llvm::function_ref<Expected<Tensor>(ArrayRef<Tensor> current)>;

  WhileLoop(TensorBuilder &emitter, ArrayRef<Tensor> initial)
      : roles(initial.size()), emitter(emitter), initial(initial), starts(initial.size()),
        isReversed(initial.size()) {}

  /// Makes an integer of one element a counter, if its first value is known.
  bool makeCounter(size_t index);
  /// The same, and says that the loop ends, if not sooner, once that is no longer below `end`.
  bool countUpTo(size_t index, const Expr &end);
  /// The last values. `goesOn` is the test of the first, and is not needed if there is a `count`.
  Expected<Tensors> build(const Tensor &goesOn, Body body, Test test);

  SmallVector<Role> roles;
  std::optional<Expr> count; ///< Of the iterations.

private:
  Tensors selectCarried(ArrayRef<Tensor> all) const;
  /// All values after `steps`. `given` are the carried ones, and then perhaps the stacks.
  Tensors assemble(const Expr &steps, ArrayRef<Tensor> given);
  Expected<Iteration> iterate(const Expr &counter, ArrayRef<Tensor> carried, Body body, Test test);

  TensorBuilder &emitter;
  Tensors initial;
  Exprs starts;                 ///< Of a counter.
  SmallVector<bool> isReversed; ///< Of a stack: whether it is filled from its end.
};

} // namespace tencast::importer
