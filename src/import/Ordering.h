// Scan, scatter and sort on typed tensors, and the selections that are made of them.
#pragma once

#include "import/NodeBuilder.h"

namespace tencast::importer {

using Combiner = llvm::function_ref<Scalar(Scalar, Scalar)>;

/// An int64 tensor in which each element is its own position along `axis`.
Tensor getPositions(TensorBuilder &emitter, ArrayRef<Expr> shape, int64_t axis);
inline Tensor flatten(TensorBuilder &emitter, const Tensor &tensor) {
  return emitter.reshape(tensor, tensor.getElementCount());
}
/// The slices along `axis` that a list of valid indices names.
Tensor take(TensorBuilder &emitter, const Tensor &tensor, int64_t axis, const Tensor &indices);
/// Checks that each of `indices`, put in place of its own coordinate on `axis`, lies in `data`.
Error checkElementIndices(NodeBuilder &node, const Tensor &data, const Tensor &indices,
                          int64_t axis);

/// Running totals, in the tensor's own type.
Tensor scan(TensorBuilder &emitter, const Tensor &tensor, int64_t axis, Combiner combine);
/// The same in the accumulator type, perhaps from the end, and perhaps without each element itself.
Tensor accumulateAxis(TensorBuilder &emitter, const Tensor &x, int64_t axis, double identity,
                      Combiner combine, bool reverses, bool isExclusive);
/// As `graph.scatter`. Without `combine`, an update replaces its row.
Tensor scatter(TensorBuilder &emitter, const Tensor &base, const Tensor &indices,
               const Tensor &updates, Combiner combine = nullptr);

/// An int32 or int64 that sorts as `x` does. NaN is above every number, and equals itself.
Scalar getSortKey(const Scalar &x);

struct Sorted {
  Tensor values;
  Tensor indices; ///< Where they were.
};

/// The `count` smallest, or largest, elements along the last axis, in order. NaN is above every
/// number, and equal elements keep their order.
Sorted sort(TensorBuilder &emitter, const Tensor &tensor, const Expr &count,
            bool descending = false);
/// The `count` for that from an operand, checked against the extent of the axis.
Expected<Expr> getWantedCount(NodeBuilder &node, Tensor k, const Expr &extent);

/// The row-major position of each element among those along `axes`. If it can, it has 32 bits, and
/// then fills vectors as floats do.
Tensor numberAlong(TensorBuilder &node, ArrayRef<Expr> shape, ArrayRef<int64_t> axes);
/// The first, or last, of the `positions` at which `input` has its Max or Min. A NaN beats every
/// number.
Tensor locateExtreme(TensorBuilder &node, const Tensor &input, const Tensor &positions,
                     ArrayRef<int64_t> axes, Reduction kind, bool takesLast);

/// For a list of booleans: the int64 index of the latest true one, counted among the true ones.
Tensor numberTrue(TensorBuilder &emitter, const Tensor &flags);
/// The positions of the true ones in a list of booleans. Their number is the size NODE:WHAT.
Expected<Tensor> findTrue(NodeBuilder &node, const Tensor &flags, StringRef what = "count");
/// The position in `shape` of each row-major offset in a list: `[rank, offsets]`.
Expected<Tensor> unravel(TensorBuilder &emitter, const Tensor &offsets, ArrayRef<Expr> shape);

} // namespace tencast::importer
