// Which tensors are computed once, while the weights file is written.
#pragma once

#include "graph/Graph.h"

#include "llvm/ADT/DenseSet.h"

namespace tencast::graph {

/// A tensor is constant if it depends on no input and no dimension, and storing it would not make
/// the weights larger: a broadcast or a widening cast is cheaper to redo than to load. What is
/// computed from 16-bit floats is float32, and is measured against their size in that type.
class Constants {
public:
  explicit Constants(mlir::Block &block);

  bool contains(Value tensor) const { return tensors.contains(tensor); }
  /// Whether the tensor is constant, or would be but for its size.
  bool isFixed(Value tensor) const { return fixed.contains(tensor); }
  /// Classifies an op that was built later. Its operands must have been classified.
  void update(Operation *op);
  /// Has a map compute the fixed tensors that it reads and that are too wide to be constants. It
  /// can then be one itself.
  void inlineWideReads(MapOp map) const;

private:
  /// Makes a constant of the tensor, and of the widened ones on the way to it.
  void include(Value tensor);

  llvm::DenseSet<Value> tensors;
  llvm::DenseSet<Value> fixed;
  /// The fixed tensors that only widen or rearrange a constant of 16-bit floats.
  llvm::DenseSet<Value> widened;
};

/// Whether anything in the op, its types included, uses a free dimension.
bool usesDimensions(Operation *op);

} // namespace tencast::graph
