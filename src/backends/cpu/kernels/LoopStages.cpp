// Finds what the stages store, and so whether they can work in place.
#include "backends/cpu/kernels/LoopStages.h"

#include "codegen/InPlace.h"
#include "graph/Maps.h"

#include "llvm/ADT/BitVector.h"

namespace tencast::cpu {
namespace {

/// Whether a map that several stages need is stored by the first, if a result has room for it.
bool isWorthKeeping(graph::MapOp map, const graph::RowFrame &frame) {
  return frame.isPerPoint(map) && graph::getCost(map) > maxRecomputedCost;
}

/// Whether computing `tensor` at a point evaluates `source`, other than through `stored`.
bool evaluates(Value tensor, Value source, Value stored = nullptr) {
  llvm::SmallSetVector<Value, 8> found;
  found.insert(tensor);
  for (size_t next = 0; next < found.size(); ++next)
    if (auto map = found[next].getDefiningOp<graph::MapOp>(); map && map.getResult() != stored)
      found.insert_range(graph::getTensorOperands(map));
  return found.contains(source);
}

/// A costly map waits in a result from the first reduction that needs it, and so may replace the
/// argument early.
bool isReadAfterEarlyStore(mlir::Block &body, Value argument, const graph::RowFrame &frame) {
  for (graph::MapOp map : body.getOps<graph::MapOp>()) {
    if (!isWorthKeeping(map, frame))
      continue;
    bool isStored = false;
    for (Operation &stage : body) {
      if (isStored && llvm::any_of(stage.getOperands(),
                                   [&](Value input) { return evaluates(input, argument, map); }))
        return true;
      isStored |=
          isa<graph::ReduceOp>(stage) &&
          llvm::any_of(stage.getOperands(), [&](Value input) { return evaluates(input, map); });
    }
  }
  return false;
}

/// The same condition, in a form that steps through the last two axes as through one. `i - 1`
/// becomes `n * (i - 1) + j`, where `j` is below `n`.
Expr spreadOverLastAxis(const Expr &guard, ArrayRef<Expr> extents) {
  int64_t last = std::ssize(extents) - 1;
  std::optional<Expr> slope = guard.getStride(last - 1);
  if (guard.usesIndex(last) || (slope != Expr(1) && slope != Expr(-1)))
    return guard;
  Expr inner = Expr::index(last, extents[last]);
  return guard * extents[last] + (*slope == 1 ? inner : extents[last] - 1 - inner);
}

/// The offset past a tensor's last element, or 0 if an offset may be negative.
Expr getSpan(ArrayRef<Expr> shape, const Buffer &buffer) {
  if (buffer.readable != 0 || !llvm::all_of(buffer.strides, std::mem_fn(&Expr::isNonNegative)))
    return buffer.readable;
  Expr span = 1;
  for (auto [extent, stride] : llvm::zip_equal(shape, buffer.strides))
    span += (extent - 1) * stride;
  return span;
}

} // namespace

LoopStages::LoopStages(const Kernel &kernel) : RowStages(kernel) {
  shareCostlyMaps();
  normalizeAxes();
  describeNest();
}

bool LoopStages::needs(const Stage &stage, Id value) const {
  auto dependsOnIt = [&](Id root) { return formula.dependsOn(root, value); };
  return llvm::any_of(stage.inputs, dependsOnIt) ||
         llvm::any_of(stage.stores, [&](Store store) { return dependsOnIt(store.value); });
}

/// A softmax needs its exponentials twice. They wait in the buffer of a result, which the last
/// stage overwrites point by point.
void LoopStages::shareCostlyMaps() {
  if (!stages.back().isPerPoint)
    return;
  SmallVector<Store> spare = stages.back().stores;
  for (auto map : kernel.body.getOps<graph::MapOp>()) {
    std::optional<Id> value = formula.find(map);
    auto *place = llvm::find_if(spare, [&](Store store) {
      return formula[store.place].buffer->element == map.getType().getElementType();
    });
    if (!value || !isWorthKeeping(map, frame) || place == spare.end())
      continue;
    auto *first = llvm::find_if(stages, [&](const Stage &stage) { return needs(stage, *value); });
    if (first == stages.end() || !first->reduce)
      continue;
    first->stores.push_back({*value, place->place});
    for (Stage &later : llvm::make_range(first + 1, stages.end()))
      later.reloads.push_back({*value, place->place});
    spare.erase(place);
  }
}

/// Splits and joins axes until the offsets are as linear, and the loops as few, as can be.
void LoopStages::normalizeAxes() {
  llvm::BitVector isGuard;
  for (const Formula::Node &node : formula.getNodes())
    for (size_t index = 0; index < node.exprs.size(); ++index)
      isGuard.push_back(node.kind == Formula::Node::Within || index > 0);
  IndexSpace space = findLinearSpace();
  // A free last axis may be as short as a pixel's colours.
  if (space.extents.size() >= 2 && !space.extents.back().isConstant() &&
      !frame.isReduced(space.origins.back())) {
    IndexSpace joined = space;
    for (unsigned use : isGuard.set_bits())
      joined.uses[use] = spreadOverLastAxis(joined.uses[use], space.extents);
    merge(joined);
    if (joined.extents.back() != space.extents.back())
      space = joined;
  }

  nest.extents = space.extents;
  nest.reduced.resize(std::max<size_t>(nest.extents.size(), 1));
  for (auto [axis, origin] : llvm::enumerate(space.origins))
    nest.reduced[axis] = frame.isReduced(origin);
  if (nest.extents.empty())
    nest.extents.push_back(1);
  starts.resize(nest.extents.size());
  ends = nest.extents;
  moveInto(space);
}

void LoopStages::describeNest() {
  nest.cost = formula.getCost();
  traits.resize(formula.getNodes().size());
  for (const Stage &stage : stages) {
    for (Store store : stage.stores)
      traits[store.place].isPlace = true;
    if (graph::ReduceOp reduce = stage.reduce) {
      ++nest.reductions;
      int64_t cost = std::ssize(reduce.getBody()->getOperations()) - 1;
      nest.work.push_back({AxisSet(nest.getRank(), true), cost});
      nest.combineCost = std::max(nest.combineCost, cost);
    }
  }
  llvm::DenseMap<const Buffer *, Value> tensors;
  for (const auto &[tensor, buffer] : kernel.buffers)
    tensors[&buffer] = tensor;

  for (auto [id, node] : llvm::enumerate(formula.getNodes())) {
    Traits &own = traits[id];
    own.followsReduction = node.kind == Formula::Node::Input;
    own.axes = own.followsReduction ? ~nest.reduced : AxisSet(nest.getRank());
    SmallVector<AxisSet, 1> operands;
    for (Id operand : node.operands) {
      own.axes |= operands.emplace_back(traits[operand].axes);
      own.followsReduction |= traits[operand].followsReduction;
    }
    for (const Expr &expr : node.exprs)
      own.axes |= nest.getAxes(expr, operands);
    if (node.op)
      nest.work.push_back({own.axes, graph::getCost(node.op)});
    if (node.kind != Formula::Node::Load)
      continue;
    nest.accesses.push_back(
        {.offset = node.exprs[0],
         .guards = Exprs(ArrayRef(node.exprs).drop_front()),
         .operands = operands,
         .isStore = own.isPlace,
         .bytes = graph::getByteWidth(node.buffer->element),
         .span = getSpan(graph::getShape(tensors.at(node.buffer)), *node.buffer),
         .node = id});
    if (node.buffer->element.isF64())
      nest.elementBytes = sizeof(double);
  }
}

/// The guards that all inputs of the only pass over a row have as `within ? element : identity`.
Exprs LoopStages::findIdentityGuards() const {
  graph::ReduceOp reduce = stages.front().reduce;
  if (!reduce || llvm::count_if(stages, std::mem_fn(&Stage::isPerPoint)) > 1)
    return {};
  std::optional<Exprs> common;
  for (auto [input, identity] : llvm::zip_equal(stages.front().inputs, reduce.getIdentities())) {
    if (!llvm::isa_and_present<arith::SelectOp>(formula[input].op))
      return {};
    const Formula::Node &within = formula[formula[input].operands[0]];
    auto fill = dyn_cast_or_null<arith::ConstantOp>(formula[formula[input].operands[2]].op);
    if (within.kind != Formula::Node::Within || !fill || fill.getValue() != identity ||
        common.value_or(within.exprs) != within.exprs)
      return {};
    common = within.exprs;
  }
  return *common;
}

void LoopStages::clipWindows(const AxisSet &keptVectorAxes) {
  for (const Expr &guard : findIdentityGuards()) {
    AxisSet axes = nest.getAxes(guard);
    bool isKept = axes.anyCommon(keptVectorAxes);
    axes &= nest.reduced;
    if (isKept || axes.count() != 1)
      continue;
    int64_t axis = axes.find_first();
    int64_t slope = guard.getStride(axis).value_or(0).asConstant().value_or(0);
    if (slope == 0)
      continue;
    Expr atZero = guard - Expr::index(axis, nest.extents[axis]) * slope;
    if (slope > 0)
      starts[axis] = maximum(starts[axis], ceilDiv(-atZero, slope));
    else
      ends[axis] = minimum(ends[axis], floorDiv(atZero, -slope) + 1);
    for (Formula::Node &node : formula.getNodes())
      if (node.kind == Formula::Node::Load || node.kind == Formula::Node::Within)
        node.exprs.erase(std::remove(node.exprs.begin() + (node.kind == Formula::Node::Load),
                                     node.exprs.end(), guard),
                         node.exprs.end());
  }
}

bool loopsMayOverwrite(const Kernel &kernel, Operation *, Value argument, Value result) {
  graph::RowFrame frame = getRowFrame(kernel);
  if (kernel.body.getOps<graph::ReduceOp>().empty())
    return codegen::isReadBeforeWritten(argument, result, frame);
  return frame.isPerPoint(result) && codegen::isReadPointwise(argument, frame) &&
         !isReadAfterEarlyStore(kernel.body, argument, frame);
}

} // namespace tencast::cpu
