// Narrows selections and sums to the elements that updates and scatters write.
#include "passes/SparseWork.h"

#include "expr/IndexSpace.h"
#include "graph/Action.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Updates.h"
#include "passes/Bodies.h"

#include "mlir/IR/Matchers.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// The narrowed work takes up to three kernels for each change, where the map took one for all.
constexpr int64_t minBasePerChangedElement = 4;
constexpr size_t maxChanges = 32;
/// JAX broadcasts a condition, and then converts it and compares it.
constexpr int maxInlinedSteps = 4;

Value skipReshapeMaps(Value tensor) {
  for (MapOp map; (map = tensor.getDefiningOp<MapOp>()) && isReshape(map) && !map.getPinned();)
    tensor = getViewRead(map).getTensor();
  return tensor;
}

/// The tensor whose elements, in order, a scalar of a map's body is. Null if there is none.
Value findWholeTensor(Value scalar) {
  auto read = scalar.getDefiningOp<ReadOp>();
  if (!read || !isUnconditional(read))
    return nullptr;
  TensorType type = cast<MapOp>(read->getParentOp()).getType();
  bool isWhole = type.getElementCount() == read.getTensor().getType().getElementCount() &&
                 getDenseOffset(read) == tencast::getDenseOffset(type.getShape());
  return isWhole ? skipReshapeMaps(read.getTensor()) : nullptr;
}

/// An update or a scatter. Its patch has an element for each that it writes.
class Change {
public:
  static std::optional<Change> find(Value tensor) {
    Operation *op = tensor ? tensor.getDefiningOp() : nullptr;
    if (!llvm::isa_and_present<UpdateOp, ScatterOp>(op) ||
        (isa<ScatterOp>(op) && getShape(tensor)[0].getRange().min < 1))
      return std::nullopt;
    return Change(op);
  }

  Value getResult() const { return op->getResult(0); }
  Value getBase() const { return op->getOperand(0); }
  Value getPatch() const { return op->getOperand(getPatchIndex()); }

  bool replaces() const { return !getCombiner() || getCombined() == getCombiner()->getArgument(1); }

  /// Whether it adds its patch to a base of zeros.
  bool addsToZeros() const {
    auto base = skipReshapeMaps(getBase()).getDefiningOp<MapOp>();
    if (!base || !(mlir::matchPattern(base.getYielded(), mlir::m_Zero()) ||
                   mlir::matchPattern(base.getYielded(), mlir::m_AnyZeroFloat())))
      return false;
    Operation *sum = getCombiner() ? getCombined().getDefiningOp() : nullptr;
    return !getCombiner() || (llvm::isa_and_present<arith::AddFOp, arith::AddIOp>(sum) &&
                              llvm::equal(sum->getOperands(), getCombiner()->getArguments()));
  }

  /// Those elements of a tensor, as large as the base, that the change would write.
  Value take(Builder &builder, Value tensor) const {
    tensor = builder.reshape(tensor, getShape(getBase()));
    Value taken = builder.map(getShape(getPatch()), [&](Body &body) {
      if (auto update = dyn_cast<UpdateOp>(op))
        return readUnderPatch(body, tensor, update);
      Exprs at = body.getPosition();
      Value row = body.read(cast<ScatterOp>(op).getIndices(), at[0]);
      at[0] = Expr::operand(0, getShape(tensor)[0]);
      return body.read(tensor, at, {}, row);
    });
    return collapseViews(taken);
  }

  /// The change again, with other operands.
  Value redo(Builder &builder, Value base, Value patch) const {
    base = builder.reshape(base, getShape(getBase()));
    Operation *copy = builder.clone(*op);
    copy->setOperand(0, base);
    copy->setOperand(getPatchIndex(), patch);
    return copy->getResult(0);
  }

  /// Writes `patch` where the change writes, whatever was there.
  Value put(Builder &builder, Value base, Value patch) const {
    Value result = redo(builder, base, patch);
    if (auto scatter = result.getDefiningOp<ScatterOp>()) {
      scatter.getBody()->back().setOperand(0, scatter.getBody()->getArgument(1));
      eraseDeadOps(*scatter.getBody());
    }
    return result;
  }

  Value addTo(Builder &builder, Value base) const {
    if (getCombiner())
      return redo(builder, base, getPatch());
    Value old = take(builder, base);
    return redo(builder, base, builder.map(getShape(old), [&](Body &body) {
      Value lhs = body.readBroadcast(old);
      Value rhs = body.readBroadcast(getPatch());
      return lhs.getType().isInteger() ? body.op<arith::AddIOp>(lhs, rhs)
                                       : body.op<arith::AddFOp>(lhs, rhs);
    }));
  }

private:
  explicit Change(Operation *op) : op(op) {}

  unsigned getPatchIndex() const { return isa<UpdateOp>(op) ? 1 : 2; }
  mlir::Block *getCombiner() const {
    return op->getNumRegions() ? &op->getRegion(0).front() : nullptr;
  }
  Value getCombined() const { return getCombiner()->back().getOperand(0); }

  Operation *op;
};

using Changes = SmallVector<Change>;

bool areFew(const Changes &changes, const SizeEstimator &likely) {
  if (changes.empty() || changes.size() > maxChanges)
    return false;
  int64_t written = 0;
  for (const Change &change : changes)
    written += likely(getTensorType(change.getPatch()).getElementCount());
  TensorType type = getTensorType(changes.front().getBase());
  return !fitsInRegisters(type) &&
         written * minBasePerChangedElement <= likely(type.getElementCount());
}

/// The changes that lead from `old` to `fresh`, the last first. None if there is no such way.
Changes findChanges(Value fresh, Value old) {
  Changes changes;
  while (fresh != old) {
    std::optional<Change> change = Change::find(fresh);
    if (!change || changes.size() > maxChanges)
      return {};
    changes.push_back(*change);
    fresh = skipReshapeMaps(change->getBase());
  }
  return changes;
}

/// Has a small map compute what it needs of the maps of `count` elements that lead to it.
void inlineLargeMaps(MapOp map, const Expr &count) {
  for (int step = 0; step < maxInlinedSteps; ++step)
    for (ReadOp read : getReads(map))
      if (read.getTensor().getType().getElementCount() == count && canInline(read))
        inlineRead(read);
}

void narrowSelection(MapOp map, const SizeEstimator &likely) {
  auto select = map.getYielded().getDefiningOp<arith::SelectOp>();
  Value ifTrue = select ? findWholeTensor(select.getTrueValue()) : nullptr;
  Value ifFalse = select ? findWholeTensor(select.getFalseValue()) : nullptr;
  if (!ifTrue || !ifFalse)
    return;
  Changes changes = findChanges(ifTrue, ifFalse);
  bool isNewIfTrue = !changes.empty();
  if (!isNewIfTrue)
    changes = findChanges(ifFalse, ifTrue);
  if (!areFew(changes, likely) || !rewrite(map, "select-in-box"))
    return;

  Builder builder(map);
  Value conditions = extractScalar(select.getCondition(), map);
  auto choose = [&](const Change &change, Value fresh) {
    Value holds = change.take(builder, conditions);
    if (auto taken = holds.getDefiningOp<MapOp>())
      inlineLargeMaps(taken, map.getType().getElementCount());
    Value old = change.take(builder, change.getBase());
    return builder.map(getShape(fresh), [&](Body &body) {
      Value condition = body.readBroadcast(holds);
      Value first = body.readBroadcast(isNewIfTrue ? fresh : old);
      return body.op<arith::SelectOp>(condition, first,
                                      body.readBroadcast(isNewIfTrue ? old : fresh));
    });
  };
  const Change &last = changes.front();
  Value result = last.getResult();
  if (changes.size() == 1 && last.replaces() && getOnlyConsumer(result) == map) {
    result = last.redo(builder, last.getBase(), choose(last, last.getPatch()));
  } else {
    // Others need the changed tensor, so the changes are made, and then undone where they must be.
    for (const Change &change : changes)
      result = change.put(builder, result, choose(change, change.take(builder, result)));
  }
  replace(map, builder.reshape(result, map.getShape()));
}

/// The two tensors that the map adds, or none.
Values findSummands(MapOp map) {
  Operation *sum = map ? map.getYielded().getDefiningOp() : nullptr;
  if (!llvm::isa_and_present<arith::AddFOp, arith::AddIOp>(sum))
    return {};
  Values terms = llvm::map_to_vector<4>(sum->getOperands(), findWholeTensor);
  return llvm::is_contained(terms, Value()) ? Values() : terms;
}

/// Whether the tensor is a sum of changes to zeros. Lists them.
bool collectTerms(Value tensor, Changes &terms) {
  if (!getOnlyConsumer(tensor) || terms.size() > maxChanges)
    return false;
  if (std::optional<Change> change = Change::find(tensor))
    return terms.emplace_back(*change).addsToZeros();
  Values summands = findSummands(tensor.getDefiningOp<MapOp>());
  return !summands.empty() && collectTerms(summands[0], terms) && collectTerms(summands[1], terms);
}

/// The elements outside the changes are left as they are, where adding 0 would turn a
/// negative zero into a positive one.
void narrowSum(MapOp map, const SizeEstimator &likely) {
  Values summands = findSummands(map);
  for (auto [side, summand] : llvm::enumerate(summands)) {
    Changes terms;
    if (!collectTerms(summand, terms) || !areFew(terms, likely) || !rewrite(map, "add-in-box"))
      continue;
    Builder builder(map);
    Value total = summands[1 - side];
    for (const Change &term : terms)
      total = term.addTo(builder, total);
    return replace(map, builder.reshape(total, map.getShape()));
  }
}

} // namespace

void narrowToUpdates(mlir::Block &block, const SizeEstimator &likely) {
  if (getAllOps<UpdateOp>(block).empty() && getAllOps<ScatterOp>(block).empty())
    return;
  auto getMaps = [&] {
    return llvm::filter_to_vector(getAllOps<MapOp>(block), [](MapOp map) {
      return map->getParentOfType<LoopOp>() && !map.getPinned();
    });
  };
  // The outermost sum goes first, so that all its terms are added to the one dense tensor.
  SmallVector<MapOp> maps = getMaps();
  for (MapOp map : llvm::reverse(maps)) {
    if (map->use_empty())
      map.erase();
    else
      narrowSum(map, likely);
  }
  eraseDeadOps(block);
  for (MapOp map : getMaps())
    narrowSelection(map, likely);
  eraseDeadOps(block);
}

} // namespace tencast::passes
