// Follows float tensors back to the integers that they come from.
#pragma once

#include "passes/fixed/Formula.h"

namespace tencast::passes::fixed {

/// Builds integer ops beside the float ones, and changes none of those. What it builds in vain
/// stays behind, dead, so that no address in its records is reused.
///
/// A float tensor that must be stored, such as a reduction's result, gets a *stand-in*: a map that
/// dequantises a tensor of integers, and that readers inline as they do the model's own.
class Tensors {
public:
  explicit Tensors(mlir::Block &block) : facts(block) {}

  /// Gives a new scalar for the one that the map yields, or null.
  using Rewrite = llvm::function_ref<Value(Formula &, Value yielded)>;
  /// A new map before `anchor`, in which `rewrite` sees the whole formula of `tensor`'s elements,
  /// from the stored integers on. Null if there is no such formula, or if `rewrite` gives null.
  Value rewriteFormula(Value tensor, Operation *anchor, Rewrite rewrite, bool keepsCodes = false);
  /// The same for a map's own body alone.
  Value rewriteBody(graph::MapOp map, Rewrite rewrite);

  /// A copy of a map that reads a concatenation, as a concatenation of maps that each read one
  /// part. Null if its elements do not follow the parts.
  graph::ConcatOp distribute(graph::MapOp map);

  /// For a float contraction of dequantised operands: the same floats, from sums of integers.
  Value sumIntegers(Operation *contraction);
  /// For a reduction that only compares floats, and picks among them: its results, with a stand-in
  /// for those. Empty if it cannot be done.
  Values pickIntegers(graph::ReduceOp reduce);

  /// Whether each element of a float tensor comes from one narrow integer, through maps.
  bool isDequantized(Value tensor) const;

  Facts facts;

private:
  /// A tensor of integers, each of which counts a unit.
  struct Stored {
    Value codes;
    Table unit;
    Facts::Codes facts;
  };
  using Finish = llvm::function_ref<Value(Arithmetic &, const Affine &)>;

  /// A map of what `finish` makes of each float of `tensor`.
  Value mapReals(Value tensor, Operation *anchor, Finish finish, bool keepsCodes = false);
  std::optional<Stored> store(Value tensor, Operation *anchor, const Needs &needs);
  Value dequantize(Operation *anchor, ArrayRef<Stored> terms, Type scaleType);

  graph::MapOp makeDraft(Value tensor, Operation *anchor);
  Value finishDraft(graph::MapOp draft, Rewrite rewrite, bool keepsCodes);
  bool isShared(Value tensor) const;
  bool flatten(graph::MapOp draft);
  bool expandRead(graph::ReadOp read);
  Value getStandIn(Value tensor);

  // In Reductions.cpp, with the two public functions of that kind.
  Value sumAlong(graph::ReduceOp reduce);
  bool appendProducts(Operation *contraction, const Stored &lhs, const Stored &rhs,
                      SmallVector<Stored> &products);

  // In Rows.cpp. Each gives a stand-in, or null if the map computes something else.
  Value findRowFormula(graph::MapOp map);
  Value emitSoftmax(graph::MapOp map, Value input, graph::ReduceOp rows);
  Value emitNormalization(graph::MapOp map, Value element, graph::ReduceOp rows, double weight,
                          double epsilon);

  /// The maps that this class has made. They are no consumers of the model's tensors.
  llvm::DenseSet<Operation *> drafts;
  /// Tensors that are cheaper to compute for each reader than to store.
  llvm::DenseSet<Value> recomputed;
  /// Null where none can be made.
  llvm::DenseMap<Value, Value> standIns;
  llvm::DenseMap<Value, Value> rowFormulas;
  int depth = 0;
};

} // namespace tencast::passes::fixed
