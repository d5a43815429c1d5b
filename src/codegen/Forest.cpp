// Emits the pieces of a walk through a forest.
#include "codegen/Forest.h"

namespace tencast::codegen {

ForestCode::ForestCode(Emitter &e, const Kernel &kernel, graph::ForestOp op)
    : shape(op), e(e), kernel(kernel), op(op) {}

Expr ForestCode::toIndex(Value word, const Expr &extent) const {
  bool isWide = word.getType().isInteger(64);
  return e.define(isWide ? word : e.op<arith::ExtUIOp>(e.getI64Type(), word), extent);
}

Value ForestCode::toWord(const Expr &index) const {
  Value wide = e.materialize(index);
  auto vector = dyn_cast<mlir::VectorType>(wide.getType());
  return e.op<arith::TruncIOp>(vector ? Type(vector.clone(e.getI32Type())) : e.getI32Type(), wide);
}

ForestCode::Node ForestCode::readNode(const Expr &index) const {
  auto format = graph::NodeFormat::of(op);
  Value row = e.getAddress(kernel.buffers.at(op.getNodes()), index * format.words);
  Value number = e.load({row, graph::getElementType(op.getKeys())}, 0);
  Buffer links{row, e.getIntegerType(8 * format.getLinkBytes())};
  int64_t first = format.getNumberBytes() / format.getLinkBytes();
  Expr column = toIndex(e.load(links, first), shape.getColumns() + 1);
  return {index, number, column, toIndex(e.load(links, first + 1), shape.nodes)};
}

void ForestCode::prefetchNode(const Expr &index) const {
  e.prefetch(kernel.buffers.at(op.getNodes()).pointer,
             index * graph::NodeFormat::of(op).getBytes());
}

Value ForestCode::readRoot(const Expr &tree, const Lanes &lanes) const {
  return e.load(kernel.buffers.at(op.getTrees()), 2 * tree, lanes);
}

Expr ForestCode::readTarget(const Expr &tree) const {
  if (shape.targets == 1)
    return 0;
  return toIndex(e.load(kernel.buffers.at(op.getTrees()), 2 * tree + 1), shape.targets);
}

Value ForestCode::takesSecond(const Node &node, ReadColumn read) const {
  Value key = read(op.getKeys(), e.define(minimum(node.column, shape.keys - 1), shape.keys));
  Value isAbove = e.op<arith::CmpIOp>(arith::CmpIPredicate::ugt, key, node.number);
  if (!op.getCategories())
    return isAbove;
  Expr column = minimum(maximum(node.column - shape.keys, 0), shape.categories - 1);
  Value common = e.op<arith::AndIOp>(read(op.getCategories(), e.define(column, shape.categories)),
                                     node.number);
  Value hasNone = e.op<arith::CmpIOp>(arith::CmpIPredicate::eq, common,
                                      e.constant(e.getZeroAttr(common.getType())));
  return e.select(e.holds(node.column < shape.keys), isAbove, hasNone);
}

Value ForestCode::descend(const Node &node, Value takesSecond) const {
  return e.op<arith::AddIOp>(e.materialize(node.index + node.step),
                             e.op<arith::ExtUIOp>(e.getI64Type(), takesSecond));
}

ForestCode::Node ForestCode::findLeaf(const Expr &tree, ReadColumn read) const {
  auto readAt = [&](Value word) { return readNode(toIndex(word, shape.nodes)); };
  return readAt(e.loopWhile(
      readRoot(tree), [&](ValueRange at) { return e.holds(readAt(at[0]).step > 0); },
      [&](ValueRange at) {
        Node node = readAt(at[0]);
        return Values{
            e.op<arith::TruncIOp>(e.getI32Type(), descend(node, takesSecond(node, read)))};
      })[0]);
}

Value ForestCode::readValue(Value number, const Expr &target, const Lanes &lanes) const {
  if (!op.getValues()) {
    Type real = graph::getElementType(op.getResult());
    auto vector = dyn_cast<mlir::VectorType>(number.getType());
    return e.op<arith::BitcastOp>(vector ? vector.clone(real) : real, number);
  }
  const Buffer &values = kernel.buffers.at(op.getValues());
  Expr row = toIndex(number, graph::getShape(op.getValues())[0]);
  return e.load(values, getOffset({row, target}, values.strides), lanes);
}

Value ForestCode::getIdentity() const {
  return e.constant(e.getFloatAttr(graph::getElementType(op.getResult()),
                                   graph::getForestIdentity(op.getMode())));
}

Value ForestCode::combine(Value total, Value next) const {
  Values operands{total, next};
  e.unify(operands);
  if (op.getMode() == "sum")
    return e.op<arith::AddFOp>(operands[0], operands[1]);
  auto beats = op.getMode() == "min" ? arith::CmpFPredicate::OLT : arith::CmpFPredicate::OGT;
  return e.select(e.op<arith::CmpFOp>(beats, operands[1], operands[0]), operands[1], operands[0]);
}

} // namespace tencast::codegen
