// Writes a dot as a reduction of a map.
#include "backends/cpu/passes/ThinProducts.h"

#include "graph/Action.h"
#include "graph/Builder.h"
#include "graph/Contraction.h"
#include "graph/Maps.h"
#include "passes/Bodies.h"

namespace tencast::cpu {

using namespace graph;

namespace {

/// A reduction takes two loads for each FMA, so packing pays for more rows than this.
constexpr int64_t maxThinRows = 4;
/// A shorter sum spends its time on adding up the lanes.
constexpr int64_t minThinDepth = 64;
/// With a single row or column, a tile or its packing wastes still more.
constexpr int64_t minVectorDepth = 8;

/// Every row of the matrix reads the vector again, so one that is a column of a matrix is copied.
Value makeContiguous(Builder &builder, Value vector, int64_t depthAxis) {
  if (getStoredStride(vector, depthAxis) == 1)
    return vector;
  auto copy = builder.view(vector, getShape(vector), [](const Exprs &at) { return at; })
                  .getDefiningOp<MapOp>();
  copy.setPinned(true);
  passes::inlineViews(copy);
  return copy;
}

Value reduceAlongRows(Builder &builder, DotOp dot) {
  // The rows come after the columns, so that the matrix is read once.
  Contraction shape(dot);
  size_t batchRank = shape.batch.size();
  Exprs box = shape.batch;
  box.push_back(shape.columns);
  llvm::append_range(box, shape.rows);
  box.push_back(shape.depth);
  Value lhs = dot.getLhs();
  Value rhs = dot.getRhs();
  if (shape.columns == 1)
    rhs = product(shape.rows) == 1 ? rhs : makeContiguous(builder, rhs, int64_t(batchRank));
  else
    lhs = makeContiguous(builder, lhs, getTensorType(lhs).getRank() - 1);
  auto terms =
      builder
          .map(box,
               [&](Body &body) {
                 Exprs at = body.getPosition();
                 std::rotate(at.begin() + batchRank, at.begin() + batchRank + 1, at.end());
                 return body.op<arith::MulFOp>(body.read(lhs, compose(shape.lhsPosition, at)),
                                               body.read(rhs, compose(shape.rhsPosition, at)));
               })
          .getDefiningOp<MapOp>();
  passes::inlineViews(terms);
  Value sums = builder.reduce<arith::AddFOp>(terms, std::ssize(box) - 1,
                                             builder.getZeroAttr(dot.getType().getElementType()));
  return builder.view(sums, dot.getType().getShape(), [&](Exprs at) {
    std::rotate(at.begin() + batchRank, at.end() - 1, at.end());
    at.push_back(0);
    return at;
  });
}

} // namespace

Expr getStoredStride(Value operand, int64_t axis) {
  ReadOp view = getViewRead(operand.getDefiningOp());
  return view ? getDenseOffset(view).getStride(axis).value_or(0)
              : getDenseStrides(getShape(operand))[axis];
}

bool reduceThinProduct(DotOp dot, const SizeEstimator &likely) {
  Contraction shape(dot);
  Expr rows = product(shape.rows);
  bool isThin = shape.columns == 1 || provablyLess(rows, maxThinRows + 1);
  // A tile of one column would use one lane.
  bool pays = shape.columns == 1
                  ? likely(shape.depth) >= minVectorDepth
                  : getStoredStride(dot.getRhs(), std::ssize(shape.batch)) == 1 &&
                        likely(shape.depth) >= (rows == 1 ? minVectorDepth : minThinDepth) &&
                        (isThin || (shape.batch.empty() && likely(rows) <= maxThinRows));
  if (dot.getType().getElementType().isInteger() || !pays || !rewrite(dot, "reduce-thin-product"))
    return false;

  Builder builder(dot);
  if (isThin) {
    dot.replaceAllUsesWith(reduceAlongRows(builder, dot));
    return true;
  }
  Value areFew = builder.map({}, [&](Body &body) { return body.within(maxThinRows - rows); });
  auto branch = IfOp::create(builder, mlir::TypeRange(dot.getType()), areFew);
  dot.replaceAllUsesWith(branch.getResult(0));
  builder.setInsertionPointToEnd(&branch.getThenRegion().emplaceBlock());
  YieldOp::create(builder, reduceAlongRows(builder, dot));
  builder.setInsertionPointToEnd(&branch.getElseRegion().emplaceBlock());
  dot->moveBefore(YieldOp::create(builder, dot.getResult()));
  return false;
}

} // namespace tencast::cpu
