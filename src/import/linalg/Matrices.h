// Batches of real or complex matrices, and the steps from which their factorisations are built.
#pragma once

#include "import/Complex.h"

namespace tencast::linalg {

using namespace importer;

/// `[batch, rows, columns]`, of float32 or float64. Unless they say otherwise, the functions below
/// trust that the shapes fit, as graph::Builder does.
using Matrices = ComplexTensor;

/// The distance from 1 to the next float32 or float64.
inline double getEpsilon(ElementType type) {
  return type == ElementType::Float64 ? 0x1p-52 : 0x1p-23;
}

/// Joins all axes but the last two, and widens 16-bit floats. Fails unless `x` holds matrices of
/// floats, which are square if that is asked for.
Expected<Matrices> toMatrices(TensorBuilder &e, const ComplexTensor &x, bool isSquare = false);
/// Gives any `x` whose first axis is the batch the batch axes of `original`, and floats its type.
ComplexTensor restoreBatch(TensorBuilder &e, const ComplexTensor &x, const ComplexTensor &original);

/// Real or complex, as `model` is, and with its batch and type.
Matrices makeZeros(TensorBuilder &e, const Matrices &model, const Expr &rows, const Expr &columns);
Matrices makeIdentity(TensorBuilder &e, const Matrices &model, const Expr &rows,
                      const Expr &columns);

// These are views, which cost nothing until they are read. An adjoint also negates.
Matrices transpose(TensorBuilder &e, const Matrices &a);
Matrices adjoint(TensorBuilder &e, const Matrices &a);
/// The `rows` by `columns` from `a[row, column]` on. All four may use the counters of loops.
Matrices getBlock(TensorBuilder &e, const Matrices &a, const Expr &row, const Expr &column,
                  const Expr &rows, const Expr &columns);

/// `a` with `block` from `a[row, column]` on. If `block` is complex, `a` must be.
Matrices setBlock(TensorBuilder &e, const Matrices &a, const Expr &row, const Expr &column,
                  const Matrices &block);
/// The same for tensors of any rank.
ComplexTensor update(TensorBuilder &e, const ComplexTensor &base, const ComplexTensor &patch,
                     ArrayRef<Expr> origin, ArrayRef<Tensor> dynamic = {});
/// A dense copy, which no reader inlines.
ComplexTensor store(TensorBuilder &e, const ComplexTensor &x);

/// At least `columns`, for a work matrix. Rows of a round length would all compete for the
/// same few sets of a cache.
Expr padForCache(const Expr &columns, ElementType type);

/// `a` may be a view in any order. `b` is read in place if its rows are contiguous, and else
/// copied.
Matrices multiply(TensorBuilder &e, const Matrices &a, const Matrices &b);
/// `c - a b`.
Matrices subtractProduct(TensorBuilder &e, const Matrices &c, const Matrices &a, const Matrices &b);

/// The greatest `maxOfAbs` along `axes`, which stay with extent 1. NaN beats every number.
Tensor findLargest(TensorBuilder &e, const ComplexTensor &x, ArrayRef<int64_t> axes);

using RepeatedStep = llvm::function_ref<Expected<ComplexTensors>(const Expr &counter,
                                                                 ArrayRef<ComplexTensor> carried)>;
/// `TensorBuilder::loop`, for carried tensors that each stay real or complex. A count of 0 or 1
/// makes no loop.
Expected<ComplexTensors> repeat(TensorBuilder &e, const Expr &count,
                                ArrayRef<ComplexTensor> initial, RepeatedStep step);

} // namespace tencast::linalg
