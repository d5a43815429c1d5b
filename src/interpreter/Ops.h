// The operations that compute tensors, and what they share. Each fills results that the caller has
// allocated.
#pragma once

#include "interpreter/Interpreter.h"

namespace tencast::interpreter {

Error evaluateMap(graph::MapOp op, TensorLookup lookup, const DimValues &dims,
                  const HostTensor &result);
Error evaluateReduce(graph::ReduceOp op, TensorLookup lookup, ArrayRef<HostTensor> results);
Error evaluateScan(graph::ScanOp op, TensorLookup lookup, ArrayRef<HostTensor> results);
Error evaluateScatter(graph::ScatterOp op, TensorLookup lookup, const HostTensor &result);
Error evaluateSort(graph::SortOp op, TensorLookup lookup, ArrayRef<HostTensor> results);
void evaluateLookup(graph::LookupOp op, TensorLookup lookup, const HostTensor &rows,
                    const HostTensor &valid);
Error evaluateForest(graph::ForestOp op, TensorLookup lookup, const HostTensor &result);
Error evaluateFourier(graph::FourierOp op, TensorLookup lookup, ArrayRef<HostTensor> results);
Error evaluateDot(const HostTensor &lhs, const HostTensor &rhs, const HostTensor &result);
Error evaluateAttend(graph::AttendOp op, TensorLookup lookup, const HostTensor &result);
Error evaluateConv(graph::ConvOp op, TensorLookup lookup, const DimValues &dims,
                   const HostTensor &result);

Error evaluateWinogradInput(graph::WinogradInputOp op, const HostTensor &image,
                            const DimValues &dims, const HostTensor &squares);
Error evaluateWinogradOutput(graph::WinogradOutputOp op, TensorLookup lookup, const DimValues &dims,
                             const HostTensor &result);

Expected<SmallVector<int64_t>> evaluateAll(ArrayRef<Expr> exprs, const DimValues &dims);

inline int64_t countElements(ArrayRef<int64_t> shape) { return llvm::product_of(shape); }

/// Of the `offset`th element, in row-major order. No extent is 0.
inline SmallVector<int64_t> getPosition(int64_t offset, ArrayRef<int64_t> shape) {
  SmallVector<int64_t> position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; offset /= shape[axis])
    position[axis] = offset % shape[axis];
  return position;
}

/// Steps to the next position in row-major order; after the last comes the first.
inline void advance(llvm::MutableArrayRef<int64_t> position, ArrayRef<int64_t> shape) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (++position[axis] < shape[axis])
      return;
    position[axis] = 0;
  }
}

} // namespace tencast::interpreter
