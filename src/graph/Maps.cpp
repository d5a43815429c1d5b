// Queries on maps, and inlining.
#include "graph/Maps.h"

#include "expr/IndexSpace.h"
#include "graph/Builder.h"
#include "graph/Control.h"
#include "graph/Windows.h"

#include "mlir/IR/IRMapping.h"

namespace tencast::graph {
namespace {

/// Reshapes and transposes that cut across each other multiply the size of a position. Past this
/// many atoms, storing the tensor is cheaper than computing its addresses.
constexpr int64_t maxPositionAtoms = 96;

/// An inlined exp, tanh or erf is about this many instructions, and a division as slow as a few.
constexpr int64_t transcendentalCost = 16;
constexpr int64_t divisionCost = 6;

int64_t countAtoms(ArrayRef<Expr> exprs) {
  int64_t count = 0;
  for (const Expr &expr : exprs)
    expr.walk([&](const Atom &) { ++count; });
  return count;
}

bool usesOperands(ArrayRef<Expr> exprs) {
  bool uses = false;
  for (const Expr &expr : exprs)
    expr.walk([&](const Atom &atom) { uses |= atom.kind == Atom::Operand; });
  return uses;
}

/// The producer's expressions as `read` sees them. Its dynamic operands follow those of `read`.
Exprs translate(ArrayRef<Expr> exprs, ReadOp read) {
  Exprs translated;
  for (const Expr &expr : exprs)
    translated.push_back(expr.substitute([&](const Atom &atom) -> std::optional<Expr> {
      if (atom.kind == Atom::Index)
        return read.getPosition()[atom.id];
      if (atom.kind == Atom::Operand)
        return Expr::operand(atom.id + std::ssize(read.getDynamic()), atom.lhs);
      return std::nullopt;
    }));
  return translated;
}

} // namespace

llvm::SmallSetVector<Value, 4> getTensorOperands(Operation *op) {
  llvm::SmallSetVector<Value, 4> tensors(op->operand_begin(), op->operand_end());
  if (auto map = dyn_cast<MapOp>(op))
    for (ReadOp read : map.getOps<ReadOp>())
      tensors.insert(read.getTensor());
  return tensors;
}

Operation *getConsumer(Operation *user) { return isa<ReadOp>(user) ? user->getParentOp() : user; }

Operation *getOnlyConsumer(Value tensor) {
  Operation *only = nullptr;
  for (Operation *user : tensor.getUsers()) {
    if (only && only != getConsumer(user))
      return nullptr;
    only = getConsumer(user);
  }
  return only;
}

SmallVector<ReadOp> getReads(MapOp map) { return llvm::to_vector(map.getOps<ReadOp>()); }

Expr getDenseOffset(ReadOp read) {
  return getOffset(read.getPosition(), getDenseStrides(getShape(read.getTensor())));
}

ReadOp getViewRead(Operation *op) {
  auto map = dyn_cast_or_null<MapOp>(op);
  if (!map || !llvm::hasNItems(*map.getBody(), 2) || isWindowMap(map))
    return nullptr;
  auto read = map.getYielded().getDefiningOp<ReadOp>();
  return read && isUnconditional(read) ? read : nullptr;
}

bool isReshape(MapOp map) {
  ReadOp read = getViewRead(map);
  return read && map.getType().getElementCount() == read.getTensor().getType().getElementCount() &&
         getDenseOffset(read) == tencast::getDenseOffset(map.getShape());
}

int64_t getCost(Operation *op) {
  if (auto map = dyn_cast<MapOp>(op)) {
    int64_t cost = 0;
    for (Operation &scalar : map.getBody()->without_terminator())
      cost += getCost(&scalar);
    return cost;
  }
  if (isa<arith::ConstantOp>(op))
    return 0;
  if (isa<arith::DivFOp, math::SqrtOp, math::RsqrtOp, RescaleOp>(op))
    return divisionCost;
  if (isa<math::AbsFOp, math::AbsIOp, math::CopySignOp, math::FmaOp, math::FloorOp, math::CeilOp,
          math::TruncOp, math::RoundEvenOp>(op))
    return 1;
  if (isa<math::MathDialect>(op->getDialect()) ||
      isa<arith::RemFOp, arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(op))
    return transcendentalCost;
  return 1;
}

bool canInline(ReadOp read) {
  auto producer = read.getTensor().getDefiningOp<MapOp>();
  if (!producer || producer.getPinned())
    return false;
  // Only reads can use data-dependent indices.
  auto needsThem = [&](Operation &op) {
    auto index = dyn_cast<IndexOp>(op);
    auto within = dyn_cast<WithinOp>(op);
    return (index || within) &&
           usesOperands(translate(index ? index.getExprs() : within.getGuards(), read));
  };
  if (!read.getDynamic().empty() &&
      (usesOperands(read.getGuards()) || llvm::any_of(*producer.getBody(), needsThem)))
    return false;
  return llvm::all_of(producer.getOps<ReadOp>(), [&](ReadOp inner) {
    return countAtoms(read.getPosition()) * countAtoms(inner.getPosition()) <= maxPositionAtoms ||
           countAtoms(translate(inner.getPosition(), read)) <= maxPositionAtoms;
  });
}

void inlineRead(ReadOp read) {
  auto producer = read.getTensor().getDefiningOp<MapOp>();
  auto consumer = cast<MapOp>(read->getParentOp());
  Body body(producer.getLoc(), consumer.getBody(), consumer.getShape());
  body.setInsertionPoint(read);

  mlir::IRMapping values;
  for (Operation &op : producer.getBody()->without_terminator()) {
    body.setLoc(op.getLoc());
    if (auto inner = dyn_cast<ReadOp>(op)) {
      Exprs guards = translate(inner.getGuards(), read);
      llvm::append_range(guards, read.getGuards());
      Values dynamic = read.getDynamic();
      for (Value operand : inner.getDynamic())
        dynamic.push_back(values.lookup(operand));
      values.map(
          inner.getResult(),
          body.read(inner.getTensor(), translate(inner.getPosition(), read), guards, dynamic));
    } else if (auto index = dyn_cast<IndexOp>(op)) {
      values.map(index.getResult(), body.index(translate(index.getExprs(), read)[0]));
    } else if (auto within = dyn_cast<WithinOp>(op)) {
      values.map(within.getResult(), body.within(translate(within.getGuards(), read)));
    } else {
      body.clone(op, values);
    }
  }

  Value element = values.lookup(producer.getYielded());
  if (!read.getGuards().empty() && !isa<ReadOp>(producer.getYielded().getDefiningOp())) {
    Value zero = body.op<arith::ConstantOp>(body.getZeroAttr(element.getType()));
    element = body.op<arith::SelectOp>(body.within(read.getGuards()), element, zero);
  }
  replace(read, element);
}

Value extractScalar(Value scalar, Operation *anchor) {
  mlir::IRMapping copies;
  auto map = cast<MapOp>(Builder(anchor).clone(*scalar.getParentBlock()->getParentOp(), copies));
  map.getBody()->getTerminator()->setOperand(0, copies.lookup(scalar));
  map.getResult().setType(TensorType::get(map.getShape(), scalar.getType()));
  eraseDeadOps(*map.getBody());
  return map;
}

void replace(Operation *op, ValueRange replacements) {
  op->replaceAllUsesWith(replacements);
  op->erase();
}

void eraseDeadOps(mlir::Block &block) {
  SmallVector<Operation *> ops = getAllOps(block);
  for (Operation *op : llvm::reverse(ops))
    if (op->use_empty() && op->getNumResults() > 0 && !isControl(op) && !isa<CallbackOp>(op))
      op->erase();
}

} // namespace tencast::graph
