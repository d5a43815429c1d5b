// Builds and evaluates formulas.
#include "codegen/Formula.h"

#include "codegen/Scalars.h"
#include "expr/IndexSpace.h"
#include "graph/Maps.h"
#include "graph/Parts.h"

#include "llvm/ADT/BitVector.h"

namespace tencast::codegen {

/// A node and those that it depends on, as far down as `lowest`.
static llvm::BitVector findNeeded(ArrayRef<Formula::Node> nodes, Formula::Id id,
                                  Formula::Id lowest) {
  llvm::BitVector needed(nodes.size());
  needed.set(id);
  for (; id > lowest; --id)
    if (needed[id])
      for (Formula::Id other : nodes[id].operands)
        needed.set(other);
  return needed;
}

Formula::Id Formula::append(Node node) {
  nodes.push_back(std::move(node));
  return nodes.size() - 1;
}

Formula::Id Formula::shareLast() {
  const Node &last = nodes.back();
  auto isEqual = [&](const Node &node) {
    return node.kind == last.kind && node.operands == last.operands && node.buffer == last.buffer &&
           node.exprs == last.exprs &&
           (!node.op || mlir::OperationEquivalence::isEquivalentTo(
                            node.op, last.op, mlir::OperationEquivalence::ignoreValueEquivalence,
                            nullptr, mlir::OperationEquivalence::IgnoreLocations));
  };
  Id first = llvm::find_if(nodes, isEqual) - nodes.begin();
  if (first + 1 < nodes.size())
    nodes.pop_back();
  return first;
}

Formula::Id Formula::add(Value tensor, ArrayRef<Expr> position) {
  if (isa<mlir::BlockArgument>(tensor))
    return addLoad(tensor, position, {}, {});
  if (std::optional<Id> known = find(tensor))
    return *known;
  auto map = tensor.getDefiningOp<graph::MapOp>();
  Id id = map ? addMap(map, position) : append({Node::Input});
  return tensors[tensor] = id;
}

Formula::Id Formula::addPlace(Value result, ArrayRef<Expr> position) {
  return addLoad(result, position, {}, {});
}

Formula::Epilogue Formula::addEpilogue(Value tensor, ArrayRef<Expr> position, Value result) {
  if (!result)
    result = kernel.getResults()[0];
  Exprs at(position);
  if (result != tensor) {
    auto read = cast<graph::ReadOp>(*tensor.user_begin());
    std::optional<Exprs> inverse =
        invertOffset(graph::getDenseOffset(read), graph::getShape(result), graph::getShape(tensor));
    at = compose(inverse.value_or(Exprs()), position);
  }
  return {add(tensor, position), add(result, at), addPlace(result, at)};
}

std::optional<Formula::Id> Formula::find(Value tensor) const {
  auto found = tensors.find(tensor);
  return found == tensors.end() ? std::nullopt : std::optional(found->second);
}

Formula::Id Formula::addLoad(Value tensor, ArrayRef<Expr> position, ArrayRef<Expr> guards,
                             ArrayRef<Id> dynamic) {
  const Buffer &buffer = kernel.buffers.at(tensor);
  Exprs at(position);
  if (buffer.ringLines)
    at.end()[-3] = mod(at.end()[-3], buffer.ringLines);
  Exprs exprs{getOffset(at, buffer.strides)};
  llvm::append_range(exprs, guards);
  return append({Node::Load, nullptr, &buffer, SmallVector<Id, 3>(dynamic), exprs});
}

Formula::Id Formula::addMap(graph::MapOp map, ArrayRef<Expr> position) {
  bool repeatsWork = graph::isPart(map) || graph::givesPairs(map);
  llvm::DenseMap<Value, Id> ids;
  auto lookUp = [&](ValueRange values) {
    return llvm::map_to_vector<3>(values, [&](Value value) { return ids.at(value); });
  };
  for (Operation &op : map.getBody()->without_terminator()) {
    Id id = 0;
    auto read = dyn_cast<graph::ReadOp>(op);
    if (read) {
      Exprs at = compose(read.getPosition(), position);
      id = isa<mlir::BlockArgument>(read.getTensor())
               ? addLoad(read.getTensor(), at, compose(read.getGuards(), position),
                         lookUp(read.getDynamic()))
               : add(read.getTensor(), at);
    } else if (auto index = dyn_cast<graph::IndexOp>(op)) {
      id = append({.kind = Node::Index, .exprs = compose(index.getExprs(), position)});
    } else if (auto within = dyn_cast<graph::WithinOp>(op)) {
      id = append({.kind = Node::Within, .exprs = compose(within.getGuards(), position)});
    } else {
      id = append({.kind = Node::Scalar, .op = &op, .operands = lookUp(op.getOperands())});
    }
    bool isNew = !read || isa<mlir::BlockArgument>(read.getTensor());
    ids[op.getResult(0)] = repeatsWork && isNew ? shareLast() : id;
  }
  return ids.at(map.getYielded());
}

const Formula::Node *Formula::findLoad(Id id) const {
  if (graph::isWidening(nodes[id].op))
    id = nodes[id].operands[0];
  return nodes[id].kind == Node::Load ? &nodes[id] : nullptr;
}

bool Formula::dependsOn(Id id, Id operand) const { return findNeeded(nodes, id, operand)[operand]; }

bool Formula::isUniform(Id id, ArrayRef<Expr> indices, int64_t moving) const {
  auto moves = [&](const Expr &expr) { return expr.compose(indices).usesIndex(moving); };
  llvm::BitVector needed = findNeeded(nodes, id, 0);
  return llvm::none_of(needed.set_bits(),
                       [&](Id from) { return llvm::any_of(nodes[from].exprs, moves); });
}

int64_t Formula::getCost() const {
  int64_t cost = 0;
  for (const Node &node : nodes)
    if (node.op)
      cost += graph::getCost(node.op);
  return cost;
}

Value Formula::evaluateLoad(Emitter &e, Id id, ValueRange dynamic, const Point &point) const {
  const Node &node = nodes[id];
  SmallVector<std::optional<Expr>> clamped(dynamic.size());
  auto replace = [&](const Atom &atom) -> std::optional<Expr> {
    if (atom.kind != Atom::Operand)
      return atom.kind == Atom::Index ? std::optional(point.indices[atom.id]) : std::nullopt;
    if (!clamped[atom.id]) {
      Values operands{dynamic[atom.id], e.materialize(atom.lhs - 1), e.materialize(0)};
      e.unify(operands);
      Value below = e.op<arith::MinSIOp>(operands[0], operands[1]);
      clamped[atom.id] = e.define(e.op<arith::MaxSIOp>(below, operands[2]), atom.lhs);
    }
    return clamped[atom.id];
  };
  Exprs exprs;
  for (const Expr &expr : node.exprs)
    exprs.push_back(expr.substitute(replace));
  llvm::append_range(exprs, point.guards);
  if (Value own = point.load ? point.load(id, exprs, point) : nullptr)
    return own;
  return e.load(*node.buffer, exprs[0], point.lanes, ArrayRef(exprs).drop_front());
}

Value Formula::evaluate(Emitter &e, Id id, Point &point) const {
  if (Value known = point.values.lookup(id))
    return known;
  const Node &node = nodes[id];
  Values operands;
  for (Id operand : node.operands)
    operands.push_back(evaluate(e, operand, point));

  Value value;
  if (node.kind == Node::Load)
    value = evaluateLoad(e, id, operands, point);
  else if (node.kind == Node::Index)
    value = e.materialize(node.exprs[0].compose(point.indices));
  else if (node.kind == Node::Within)
    value = e.holds({compose(node.exprs, point.indices)});
  else
    value = emitScalar(e, node.op, operands);
  return point.values[id] = value;
}

void Formula::store(Emitter &e, Value value, Id place, const Point &point) const {
  e.store(value, *nodes[place].buffer, nodes[place].exprs[0].compose(point.indices), point.lanes);
}

} // namespace tencast::codegen
