// Matches tensors to the rows of a reduction.
#include "graph/Rows.h"

#include "expr/IndexSpace.h"
#include "graph/Maps.h"

namespace tencast::graph {

RowFrame::RowFrame(ArrayRef<Expr> shape, ArrayRef<int64_t> axes) : shape(shape), axes(axes) {
  Exprs rows(shape);
  for (int64_t axis : axes)
    rows[axis] = 1;
  rowCount = product(rows);
  pointOffset = tencast::getDenseOffset(shape);
  rowOffset = tencast::getDenseOffset(rows);
}

bool RowFrame::isPerPoint(Value tensor) const {
  return getTensorType(tensor).getElementCount() == product(shape);
}

bool RowFrame::isPerRow(Value tensor) const {
  return getTensorType(tensor).getElementCount() == rowCount;
}

Exprs RowFrame::getPosition(Value tensor) const {
  if (graph::getShape(tensor) == ArrayRef<Expr>(shape))
    return getIndices(shape);
  return delinearize(getOwnOffset(tensor), graph::getShape(tensor));
}

bool RowFrame::isAligned(ReadOp read) const {
  auto fits = [&](Value tensor) { return isPerPoint(tensor) || isPerRow(tensor); };
  Value reader = read->getParentOp()->getResult(0);
  return fits(reader) && fits(read.getTensor()) && isUnconditional(read) &&
         getDenseOffset(read).compose(getPosition(reader)) == getOwnOffset(read.getTensor());
}

bool RowFrame::isAligned(ReduceOp reduce) const {
  Value input = reduce.getInputs()[0];
  return isPerPoint(input) && isPerRow(reduce.getResult(0)) &&
         RowFrame(reduce).rowOffset.compose(getPosition(input)) == rowOffset;
}

} // namespace tencast::graph
