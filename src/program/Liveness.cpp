// Goes backwards through the steps. Branches and loops are structured, so nothing is iterated.
#include "program/Liveness.h"

#include "graph/Windows.h"
#include "program/Views.h"

namespace tencast::program {

void Positions::add(int64_t first, int64_t last) {
  if (first > last)
    return;
  for (auto next = runs.upper_bound(last + 1);
       next != runs.begin() && std::prev(next)->second + 1 >= first;) {
    first = std::min(first, std::prev(next)->first);
    last = std::max(last, std::prev(next)->second);
    runs.erase(std::prev(next));
  }
  runs[first] = last;
}

bool Positions::contains(int64_t position) const {
  auto next = runs.upper_bound(position);
  return next != runs.begin() && std::prev(next)->second >= position;
}

/// The arrays that are live at one place, which moves backwards.
class Liveness::Flow {
public:
  /// Unless it `records`, it leaves no trace but in `live`.
  Flow(Liveness &all, bool records)
      : all(all), records(records), position(std::ssize(all.accesses) - 1) {}

  void visit(mlir::Block &block) {
    for (Operation &op : llvm::reverse(block)) {
      if (isa<ActivationOp>(op))
        kill(&op);
      if (!all.spans.contains(&op))
        continue;
      if (auto branch = dyn_cast<IfOp>(op))
        visitSides(branch);
      auto loop = dyn_cast<LoopOp>(op);
      if (loop)
        visitBody(loop);
      auto [first, end] = all.spans.at(&op);
      for (const Access &access : llvm::reverse(ArrayRef(all.accesses).slice(first, end - first)))
        visit(access);
      if (loop && records)
        all.entering[loop] = getLive();
      for (Operation *output : all.newOutputs.lookup(&op))
        kill(output);
    }
  }

  void need(Operation *array) { live.try_emplace(array, position); }

  Arrays getLive() const { return Arrays(llvm::from_range, llvm::make_first_range(live)); }

  void setLive(const Arrays &arrays) {
    for (Operation *array : getLive())
      if (!arrays.contains(array))
        kill(array);
    llvm::for_each(arrays, [&](Operation *array) { need(array); });
  }

private:
  void kill(Operation *array) {
    auto found = live.find(array);
    if (found == live.end())
      return;
    if (records)
      all.liveAfter[array].add(position + 1, found->second);
    live.erase(found);
  }

  void visit(const Access &access) {
    --position;
    for (Value buffer : access.writes)
      if (!access.mayKeep && isWhole(buffer))
        kill(all.getArray(buffer));
    for (Value buffer : access.reads)
      need(all.getArray(buffer));
  }

  void visitSides(IfOp branch) {
    Arrays after = getLive();
    visit(branch.getElseRegion().front());
    Arrays beforeElse = getLive();
    setLive(after);
    visit(branch.getThenRegion().front());
    llvm::for_each(beforeElse, [&](Operation *array) { need(array); });
  }

  /// The same arrays are live before the first turn and behind each.
  void visitBody(LoopOp loop) {
    if (!all.exposed.contains(loop)) {
      Flow alone(all, /*records=*/false);
      alone.visit(*loop.getBody());
      all.exposed[loop] = alone.getLive();
    }
    if (records)
      all.leaving[loop] = getLive();
    llvm::for_each(all.exposed.at(loop), [&](Operation *array) { need(array); });
    if (loop.getCondition())
      need(all.getArray(loop.getCondition()));
    if (!records)
      return;
    Arrays between = getLive();
    visit(*loop.getBody());
    setLive(between);
  }

  Liveness &all;
  bool records;
  int64_t position; ///< The last one before this place.
  /// Each with the last position of its run.
  llvm::DenseMap<Operation *, int64_t> live;
};

Liveness::Liveness(EntryOp entry, const mlir::SymbolTable &kernels) {
  llvm::DenseMap<uint64_t, Operation *> inputs;
  for (PlaceholderOp array : entry.getOps<PlaceholderOp>())
    if (array.getState() && !array.getOutput())
      inputs[array.getIndex()] = array;
  Arrays unused;
  for (PlaceholderOp array : entry.getOps<PlaceholderOp>())
    if (array.getOutput() && inputs.contains(array.getIndex()))
      stateInputs[array] = inputs.at(array.getIndex());
    else if (array.getOutput())
      unused.insert(array);

  for (Operation &outer : *entry.getBody()) {
    outer.walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
      if (!isStep(op))
        return;
      int64_t first = std::ssize(accesses);
      addAccesses(op, kernels);
      spans[op] = {first, std::ssize(accesses)};
      for (Value buffer : op->getOperands())
        if (unused.erase(getRoot(buffer)))
          newOutputs[&outer].push_back(getRoot(buffer));
    });
  }

  Flow flow(*this, /*records=*/true);
  for (PlaceholderOp array : entry.getOps<PlaceholderOp>())
    if (array.getOutput())
      flow.need(getArray(array));
  flow.visit(*entry.getBody());
  flow.setLive({});
}

void Liveness::addAccesses(Operation *step, const mlir::SymbolTable &kernels) {
  auto areWhole = [](Value source, Value target) {
    return isWhole(source) && isWhole(target) && getBytes(source) == getBytes(target);
  };
  if (auto move = dyn_cast<MoveOp>(step)) {
    auto isDefined = [&](const Expr &extent) { return llvm::is_contained(move.getDims(), extent); };
    for (auto [source, target] : llvm::zip_equal(move.getSources(), move.getTargets()))
      accesses.push_back(
          {step,
           {source},
           {target},
           areWhole(source, target) &&
               llvm::none_of(getBufferType(target).getTensor().getShape(), isDefined)});
  } else if (auto call = dyn_cast<CallOp>(step)) {
    mlir::Block &body = *kernels.lookup<KernelOp>(call.getKernel()).getBody();
    bool isCopy = call->getNumOperands() == 2 && isReshape(body) &&
                  areWhole(call.getOperand(0), call.getOperand(1));
    accesses.push_back({step, call.getInputs(), call.getOutputs(), isCopy,
                        /*mayKeep=*/bool(graph::findWindowMap(body))});
  } else if (auto callback = dyn_cast<CallbackOp>(step)) {
    accesses.push_back({step, callback.getInputs(), callback.getOutputs()});
  } else if (isa<LengthOp, SeedOp>(step)) {
    accesses.push_back({step, {}, step->getOperands()});
  } else {
    assert((isa<AssertOp, DimOp, IfOp, LoopOp, graph::RequireOp>(step)) && "it may write");
    accesses.push_back({step, step->getOperands()});
  }
}

Operation *Liveness::getArray(Value buffer) const {
  Operation *root = getRoot(buffer);
  return stateInputs.lookup_or(root, root);
}

const Positions &Liveness::getLiveAfter(Operation *array) const {
  static const Positions none;
  auto found = liveAfter.find(array);
  return found == liveAfter.end() ? none : found->second;
}

} // namespace tencast::program
