// Where the work matrices of a factorisation lie in memory. An algorithm is written once, on
// `[batch, rows, columns]`, and its layout decides which of those axes fills the vectors.
#pragma once

#include "import/linalg/Matrices.h"

namespace tencast::linalg {

/// The position of an element.
struct Place {
  Expr item;
  Expr row;
  Expr column;
};

/// Its functions take and give views in the usual order, of tensors that are stored in its own.
class Layout {
public:
  static Layout byRows(TensorBuilder &e) { return {e, {0, 1, 2}}; }
  static Layout byColumns(TensorBuilder &e) { return {e, {0, 2, 1}}; }
  /// Each lane of a vector has a matrix of its own.
  static Layout byItems(TensorBuilder &e) { return {e, {1, 2, 0}}; }

  TensorBuilder &getBuilder() const { return e; }

  Matrices map(ArrayRef<Expr> shape,
               llvm::function_ref<Complex(Point &, const Place &)> compute) const;
  Matrices store(const Matrices &a) const { return view(linalg::store(e, toStored(a))); }
  /// `dynamic` is as for `TensorBuilder::update`.
  Matrices setBlock(const Matrices &a, const Expr &row, const Expr &column, const Matrices &block,
                    ArrayRef<Tensor> dynamic = {}) const;
  /// These leave one row.
  Matrices addRows(const Matrices &a) const;
  /// For each column: the first of the rows from `first` up to `end` that holds the greatest
  /// `sumOfAbs` among them, as int32. NaN beats every number.
  Tensor findGreatestRows(const Matrices &a, const Expr &first, const Expr &end) const;

  struct Step {
    Matrices next;
    ComplexTensors rows; ///< Each is one row.
  };
  /// A loop that carries one matrix. Gives its last value, and then the steps' rows as matrices.
  Expected<ComplexTensors>
  repeat(const Expr &count, const Matrices &initial,
         llvm::function_ref<Step(const Expr &counter, const Matrices &)> step) const;

  /// The tensor as it lies in memory, and back.
  ComplexTensor toStored(const Matrices &a) const;
  Matrices view(const ComplexTensor &stored) const;
  /// Where that has the rows.
  int64_t getRowAxis() const { return llvm::find(order, 1) - order.begin(); }

private:
  Layout(TensorBuilder &e, std::array<int64_t, 3> order) : e(e), order(order) {}

  TensorBuilder &e;
  std::array<int64_t, 3> order; ///< The axes, from the outermost in memory.
};

/// A copy of `a`, with zeros up to so many rows, and up to `padForCache(columns)`.
Matrices makeWorkMatrix(TensorBuilder &e, const Matrices &a, const Expr &rows, const Expr &columns);

/// How many rows or columns of `a` a step of a blocked algorithm finishes. A wider block spends
/// more time outside the products, and a narrower one reads the finished part more often.
int64_t chooseBlockWidth(const Matrices &a);

/// Whether `a` holds so many matrices, and so small, that `Layout::byItems` serves them best.
bool suitsLanes(const Matrices &a);
/// Whether the elements of a row are neighbours in the memory that `a` is a view of.
bool hasContiguousRows(const Matrices &a);

using ComputeChunk = llvm::function_ref<Expected<ComplexTensors>(ArrayRef<Matrices>)>;
/// `compute(operands)`, for as many items of the batch at a time as stay in the cache. `blanks`
/// have the shapes and types of the results.
Expected<ComplexTensors> computeInChunks(TensorBuilder &e, ArrayRef<Matrices> operands,
                                         ArrayRef<ComplexTensor> blanks, ComputeChunk compute);

} // namespace tencast::linalg
