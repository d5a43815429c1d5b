// Finds the stages, what they store, and so whether they can work in place.
#include "backends/cpu/kernels/LoopStages.h"

#include "codegen/InPlace.h"
#include "expr/IndexSpace.h"
#include "graph/Maps.h"

namespace tencast::cpu {
namespace {

graph::RowFrame getFrame(const Kernel &kernel) {
  auto reduces = kernel.body.getOps<graph::ReduceOp>();
  if (reduces.empty())
    return {graph::getShape(kernel.getResults()[0]), {}};
  return graph::RowFrame(*reduces.begin());
}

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

} // namespace

LoopStages::LoopStages(const Kernel &kernel)
    : kernel(kernel), formula(kernel), frame(getFrame(kernel)) {
  findStages();
  shareCostlyMaps();
  normalizeAxes();
}

void LoopStages::findStages() {
  for (Operation &op : kernel.body.without_terminator()) {
    if (auto reduce = dyn_cast<graph::ReduceOp>(op)) {
      Stage &stage = stages.emplace_back(Stage{reduce});
      for (auto [input, result] : llvm::zip_equal(reduce.getInputs(), reduce.getResults())) {
        stage.inputs.push_back(add(input));
        stage.results.push_back(add(result));
      }
    }
  }
  for (bool isPerPoint : {false, true}) {
    Stage stage{.isPerPoint = isPerPoint};
    for (Value result : kernel.getResults())
      if (frame.isPerPoint(result) == isPerPoint)
        stage.stores.push_back({add(result), formula.addPlace(result, frame.getPosition(result))});
    if (!stage.stores.empty())
      stages.push_back(stage);
  }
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
  Exprs uses;
  for (const Formula::Node &node : formula.getNodes())
    llvm::append_range(uses, node.exprs);
  IndexSpace space(frame.getShape(), uses);
  space.split();
  space.merge([&](int64_t a, int64_t b) { return frame.isReduced(a) == frame.isReduced(b); });

  nest.extents = space.extents;
  for (int64_t origin : space.origins)
    nest.reduced.push_back(frame.isReduced(origin));
  if (nest.extents.empty()) {
    nest.extents.push_back(1);
    nest.reduced.push_back(false);
  }
  nest.cost = formula.getCost();

  const Expr *next = space.uses.begin();
  for (Formula::Node &node : formula.getNodes()) {
    for (Expr &expr : node.exprs)
      expr = *next++;
    if (node.kind != Formula::Node::Load)
      continue;
    // A data-dependent index moves with whatever it is computed from.
    Expr offset = node.exprs[0];
    for (Id operand : node.operands)
      for (auto [id, source] : llvm::enumerate(formula.getNodes()))
        if (!source.exprs.empty() && formula.dependsOn(operand, id))
          offset += source.exprs[0] * 2;
    nest.accesses.push_back(offset);
    nest.elementBytes = std::max(nest.elementBytes, node.buffer->element.isF64() ? int64_t(8) : 0);
  }
  for (const Stage &stage : stages)
    for (Store store : stage.stores)
      nest.stores.push_back(formula[store.place].exprs[0]);
}

bool loopsMayOverwrite(const Kernel &kernel, Operation *, Value argument, Value result) {
  if (kernel.body.getOps<graph::ReduceOp>().empty())
    return isReadOnlyWhereWritten(kernel, argument, result);
  graph::RowFrame frame = getFrame(kernel);
  return frame.isPerPoint(result) && codegen::isReadPointwise(argument, frame) &&
         !isReadAfterEarlyStore(kernel.body, argument, frame);
}

} // namespace tencast::cpu
