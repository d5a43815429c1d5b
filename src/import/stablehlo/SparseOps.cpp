// The product of a matrix in compressed rows with a dense one, as JAX's `BCSR` has it.
#include "import/Lookup.h"
#include "import/stablehlo/Node.h"

#include "tencast.h"

namespace tencast::stablehlo {
namespace {

/// Row `r` of the sparse matrix has the entries from `starts[r]` up to `ends[r]`.
struct CompressedRows {
  Tensor starts;
  Tensor ends;
  Tensor columns;
};

/// Each row is a bag of weighted indices.
Tensor multiplyFloatRows(Node &node, const CompressedRows &rows, const Tensor &entries,
                         const Tensor &dense) {
  graph::LookupOp lookup =
      emitLookup(node, "sum", dense, rows.columns, rows.starts, rows.ends, entries);
  node.getBuilder().assertAll(
      lookup.getValid(), TENCAST_BAD_INDEX,
      llvm::formatv("the sparse matrix at {0} has a column out of range", getSourceLine(node.op)));
  return {lookup.getRows(), dense.type};
}

/// A lookup takes only floats. But integers wrap, so a row's sum is exactly the difference of two
/// running totals.
Tensor multiplyIntegerRows(Node &node, const CompressedRows &rows, const Tensor &entries,
                           const Tensor &dense) {
  Tensor terms = node.map({entries.getExtent(0) + 1, dense.getExtent(1)}, [&](Point &at) {
    Scalar entry = at.read(entries, {at[0] - 1}, {at[0] - 1});
    Scalar column = at.read(rows.columns, {at[0] - 1}, {at[0] - 1});
    return entry * at.gather(dense, at.getPosition(), 0, column);
  });
  auto add = [](graph::Body &body, ValueRange lhs, ValueRange rhs) {
    return Values{body.op<arith::AddIOp>(lhs[0], rhs[0])};
  };
  Tensor totals{node.getBuilder().scan(terms.value, 0, add)[0], dense.type};
  return node.map({rows.starts.getExtent(0), dense.getExtent(1)}, [&](Point &at) {
    auto totalAt = [&](const Tensor &bounds) {
      return at.gather(totals, at.getPosition(), 0, at.read(bounds, {at[0]}));
    };
    Scalar last = totalAt(rows.ends);
    return last - totalAt(rows.starts);
  });
}

Expected<ComplexTensor> lowerSparseProduct(Node &node) {
  ComplexTensor entries = node.getComplexInput(0);
  ComplexTensor bounds = node.getComplexInput(1);
  ComplexTensor columns = node.getComplexInput(2);
  ComplexTensor dense = node.getComplexInput(3);
  auto isList = [](const ComplexTensor &x) {
    return x.getRank() == 1 &&
           llvm::is_contained({ElementType::Int32, ElementType::Int64}, x.getType());
  };
  TENCAST_CHECK(
      expect(isList(bounds) && isList(columns) && entries.getShape() == columns.getShape(),
             "each entry has a column, and each row a start"));
  TENCAST_CHECK(expect((dense.getRank() == 1 || dense.getRank() == 2) &&
                           dense.getType() == entries.getType() &&
                           getAccumulatorType(dense.getType()) == dense.getType(),
                       "the dense operand is a vector or a matrix, of 32 or 64 bits"));
  Expr count = bounds.getExtent(0) - 1;
  TENCAST_CHECK(node.require(count, "the last row has no end"));
  CompressedRows rows{node.sliceAxis(bounds.real, 0, 0, count),
                      node.sliceAxis(bounds.real, 0, 1, count), columns.real};
  return multiplyByParts(node, entries, dense, [&](const Tensor &lhs, const Tensor &rhs) {
    Exprs shape = replace(rhs.getShape(), 0, count);
    if (product(shape) * lhs.getExtent(0) * rhs.getExtent(0) == 0)
      return node.fill(shape, rhs.type, 0);
    Tensor matrix = node.alignTo(rhs, 0, 2);
    return node.reshape(
        (isFloat(rhs.type) ? multiplyFloatRows : multiplyIntegerRows)(node, rows, lhs, matrix),
        shape);
  });
}

} // namespace

Operators getSparseOperators() {
  return withComplex({{"@cpu_csr_sparse_dense_ffi", 4, single(lowerSparseProduct)}});
}

} // namespace tencast::stablehlo
