// The index maps of dots and convolutions.
#include "graph/Contraction.h"

#include "graph/Builder.h"

namespace tencast::graph {
namespace {

Exprs join(std::initializer_list<ArrayRef<Expr>> parts) {
  Exprs joined;
  for (ArrayRef<Expr> part : parts)
    llvm::append_range(joined, part);
  return joined;
}

/// Whether groups with so few inputs and outputs would leave a tile's lanes or its loop idle, and
/// a vector finds the inputs of its groups close together.
bool isNarrow(int64_t inputs, int64_t outputs) {
  return outputs <= 8 && llvm::isPowerOf2_64(outputs) && inputs <= 2 * outputs;
}

} // namespace

Contraction::Contraction(Operation *op) {
  ArrayRef<Expr> lhs = getShape(op->getOperand(0));
  ArrayRef<Expr> rhs = getShape(op->getOperand(1));
  ArrayRef<Expr> result = getShape(op->getResult(0));
  auto conv = dyn_cast<ConvOp>(op);
  int64_t groups = conv ? int64_t(conv.getGroups()) : 1;
  depth = rhs[rhs.size() - 2];
  columns = floorDiv(rhs.back(), groups);
  isDepthwise =
      groups > 1 && (depth == 1 || isNarrow(depth.getConstantTerm(), columns.getConstantTerm()));
  if (isDepthwise)
    columns = rhs.back();
  if (conv) {
    batch.assign(isDepthwise ? 0 : 1, groups);
    rows.assign(result.drop_back());
    taps.assign(rhs.drop_back(2));
  } else {
    batch.assign(rhs.drop_back(2));
    rows.assign(result.drop_back().drop_front(batch.size()));
  }

  Exprs indices = getIndices(join({batch, rows, taps, depth, columns}));
  ArrayRef<Expr> outer = ArrayRef(indices).take_front(batch.size());
  ArrayRef<Expr> row = ArrayRef(indices).slice(batch.size(), rows.size());
  ArrayRef<Expr> tap = ArrayRef(indices).slice(batch.size() + rows.size(), taps.size());
  Expr k = indices[getDepthAxis()];
  Expr column = indices.back();
  if (!conv) {
    lhsPosition = join({outer, row, k});
    rhsPosition = join({outer, k, column});
    resultPosition = join({outer, row, column});
    return;
  }

  Expr group = isDepthwise ? floorDiv(column, floorDiv(columns, groups)) : outer[0];
  Expr channel = isDepthwise ? column : group * columns + column;
  lhsPosition = {row[0]};
  for (size_t axis = 0; axis < taps.size(); ++axis)
    lhsPosition.push_back(row[axis + 1] * conv.getStrides()[axis] +
                          tap[axis] * conv.getDilations()[axis] - conv.getPadding()[axis]);
  lhsGuards = getBoundsGuards(lhsPosition, lhs.drop_back());
  lhsPosition.push_back(group * depth + k);
  rhsPosition = join({tap, k, channel});
  resultPosition = join({row, channel});
}

Exprs Contraction::getSummedExtents() const { return join({taps, depth}); }

bool isShallowConv(Operation *op) {
  if (!isa<ConvOp>(op))
    return false;
  Contraction shape(op);
  return shape.isDepthwise || provablyLess(shape.depth, minHiddenChannels);
}

Value padInMemory(ConvOp conv) {
  Contraction shape(conv);
  Value input = conv.getInput();
  Exprs padded(getShape(input));
  for (size_t axis = 0; axis < shape.taps.size(); ++axis)
    padded[axis + 1] = (shape.rows[axis + 1] - 1) * conv.getStrides()[axis] +
                       (shape.taps[axis] - 1) * conv.getDilations()[axis] + 1;
  Value copy = Builder(conv).map(padded, [&](Body &body) {
    Exprs at = body.getPosition();
    for (auto [axis, padding] : llvm::enumerate(conv.getPadding()))
      at[axis + 1] += -padding;
    return body.read(input, at, getBoundsGuards(at, getShape(input)));
  });
  conv.getInputMutable().assign(copy);
  conv.setPadding(Exprs(shape.taps.size(), 0));
  return copy;
}

} // namespace tencast::graph
