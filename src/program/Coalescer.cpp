// Each test goes through the smaller group, so a long chain of joins takes n log n.
#include "program/Coalescer.h"

#include "graph/Action.h"
#include "graph/Updates.h"
#include "program/Views.h"

namespace tencast::program {
namespace {

/// Whether a step may end the run with a failure, leaving aside the steps in it.
bool mayFail(Operation *step, const ComputedDims &computed) {
  if (auto loop = dyn_cast<LoopOp>(step)) {
    // A counter that sizes a buffer, or that the user has bounded, may find no room.
    auto mayOverflow = [&](const Expr &dim, int64_t most) {
      return llvm::is_contained(computed.getPlanned(), dim) || dim.getRange().max < most;
    };
    int64_t turns = loop.getLimit()[0].getRange().max;
    return mayOverflow(loop.getCounter()[0], turns - 1) ||
           (!loop.getCount().empty() && mayOverflow(loop.getCount()[0], turns));
  }
  if (auto move = dyn_cast<MoveOp>(step))
    return !move.getDims().empty();
  if (auto dim = dyn_cast<DimOp>(step))
    return !dim.getClamped();
  return !isa<CallOp, IfOp, LengthOp, SeedOp>(step);
}

/// A later turn of a loop follows all that stands in it.
int64_t findLastFailure(EntryOp entry, ArrayRef<Access> accesses) {
  ComputedDims computed(entry);
  int64_t last = -1;
  Operation *outermost = nullptr;
  for (auto [position, access] : llvm::enumerate(accesses)) {
    if (mayFail(access.op, computed))
      for (Operation *op = outermost = access.op; op != entry; op = op->getParentOp())
        if (isa<LoopOp>(op))
          outermost = op;
    if (outermost && outermost->isAncestor(access.op))
      last = int64_t(position);
  }
  return last;
}

} // namespace

Coalescer::Coalescer(EntryOp entry, const mlir::SymbolTable &kernels)
    : entry(entry), kernels(kernels), liveness(entry, kernels),
      lastFailure(findLastFailure(entry, liveness.accesses)) {
  for (Operation *op : getAll<Operation *>(entry)) {
    if (!isa<ActivationOp, PlaceholderOp, ConstantOp>(op))
      continue;
    Value buffer = op->getResult(0);
    Operation *root = liveness.getArray(buffer);
    Group *&group = groupOf[root];
    auto array = dyn_cast<PlaceholderOp>(op);
    if (!group)
      group =
          groups
              .emplace_back(new Group{.members = {root}, .liveAfter = liveness.getLiveAfter(root)})
              .get();
    // A state's input has no use if the call only writes it, and must then get none.
    if (array && (!group->array || group->array->use_empty()))
      group->array = array;
    group->isFixed |= isa<ConstantOp>(op) || (array && !array.getOutput() && !array.getState()) ||
                      !isWhole(buffer) || getBytes(buffer) != getBytes(root->getResult(0));
  }
  // State that this entry only reads must stay as it is.
  for (const std::unique_ptr<Group> &group : groups)
    if (group->array && !group->liveAfter.contains(std::ssize(getAccesses()) - 1))
      group->isFixed = true;
  for (auto [position, access] : llvm::enumerate(getAccesses())) {
    for (Value buffer : llvm::concat<const Value>(access.reads, access.writes)) {
      getGroup(buffer).uses.push_back(int64_t(position));
      getGroup(buffer).isInLoop |= bool(access.op->getParentOfType<LoopOp>());
    }
    for (Value buffer : access.writes)
      getGroup(buffer).writes.insert(int64_t(position));
  }
}

bool Coalescer::isCopyWithin(int64_t position, const Group &lhs, const Group &rhs) {
  const Access &access = getAccesses()[position];
  auto isWithin = [&](Value buffer) { return llvm::is_contained({&lhs, &rhs}, &getGroup(buffer)); };
  return access.isCopy && isWithin(access.reads[0]) && isWithin(access.writes[0]);
}

bool Coalescer::readsWhatItWrites(const Access &access, const Group &read, const Group &written) {
  auto call = dyn_cast<CallOp>(access.op);
  for (auto [result, output] : llvm::enumerate(access.writes)) {
    if (&getGroup(output) != &written)
      continue;
    if (llvm::any_of(access.writes, [&](Value other) { return &getGroup(other) == &read; }))
      return true;
    for (auto [argument, input] : llvm::enumerate(access.reads))
      if (&getGroup(input) == &read &&
          (!call || getOffsetInRoot(input) != getOffsetInRoot(output) ||
           !kernels.lookup<KernelOp>(call.getKernel()).mayOverwrite(argument, result)))
        return true;
  }
  return false;
}

StringRef Coalescer::findObstacle(Group &small, Group &large) {
  if (small.isFixed || large.isFixed || (small.array && large.array))
    return "the memory is the caller's, or a constant's";
  auto isReal = [&](int64_t position) { return !isCopyWithin(position, small, large); };
  auto writesIn = [&](const Group &group, int64_t first, int64_t last) {
    return std::any_of(group.writes.lower_bound(first), group.writes.upper_bound(last), isReal);
  };
  for (auto [own, other] : {std::pair(&small, &large), std::pair(&large, &small)}) {
    if (!own->array || !own->array.getState())
      continue;
    if (writesIn(*other, 0, lastFailure))
      return "a call that fails must leave its state unchanged";
    if (other->isInLoop && graph::fitsInRegisters(own->array.getType().getTensor()))
      return "a loop keeps it in registers";
  }

  if (llvm::any_of(small.writes,
                   [&](int64_t at) { return large.liveAfter.contains(at) && isReal(at); }) ||
      llvm::any_of(small.liveAfter.runs,
                   [&](auto run) { return writesIn(large, run.first, run.second); }))
    return "both values are needed at once";
  for (int64_t position : small.uses)
    if (const Access &access = getAccesses()[position];
        isReal(position) &&
        (readsWhatItWrites(access, small, large) || readsWhatItWrites(access, large, small)))
      return "a kernel cannot write the one over the other";
  return "";
}

StringRef Coalescer::join(Value lhs, Value rhs, Operation *step, StringRef rewriteName) {
  Group *small = &getGroup(lhs);
  Group *large = &getGroup(rhs);
  if (small == large)
    return "";
  if (!isWhole(lhs) || !isWhole(rhs) || getBytes(lhs) != getBytes(rhs))
    return "one is part of a larger buffer";
  if (small->uses.size() > large->uses.size())
    std::swap(small, large);
  if (StringRef obstacle = findObstacle(*small, *large); !obstacle.empty())
    return obstacle;
  if (!rewrite(step, rewriteName))
    return "the rewrite is skipped";

  for (Operation *member : small->members)
    groupOf[member] = large;
  llvm::append_range(large->members, std::exchange(small->members, {}));
  if (small->array)
    large->array = small->array;
  large->isInLoop |= small->isInLoop;
  for (auto [first, last] : small->liveAfter.runs)
    large->liveAfter.add(first, last);
  large->writes.merge(small->writes);
  llvm::append_range(large->uses, small->uses);
  return "";
}

/// The caller's array, or else the first activation, moved to where it comes before all the others.
Value Coalescer::placeGroup(const Group &group) {
  if (PlaceholderOp array = group.array)
    return array;
  Operation *first = group.members.front();
  Operation *place = first;
  for (Operation *member : llvm::drop_begin(group.members)) {
    while (!place->getBlock()->findAncestorOpInBlock(*member))
      place = place->getParentOp();
    if (Operation *other = place->getBlock()->findAncestorOpInBlock(*member);
        other->isBeforeInBlock(place))
      std::tie(first, place) = std::pair(member, other);
  }
  if (first != place)
    first->moveBefore(place);
  return first->getResult(0);
}

void Coalescer::finish() {
  // Backwards, so that a move's earlier pairs keep their indices.
  unsigned pair = 0;
  Operation *previous = nullptr;
  for (const Access &access : llvm::reverse(getAccesses())) {
    auto move = dyn_cast<MoveOp>(access.op);
    if (move)
      pair =
          (access.op == std::exchange(previous, access.op) ? pair : move.getSources().size()) - 1;
    if (!access.isCopy || !areJoined(access.reads[0], access.writes[0]))
      continue;
    if (move && move.getSources().size() > 1) {
      move->eraseOperand(move.getSources().size() + pair);
      move->eraseOperand(pair);
    } else {
      access.op->erase();
    }
  }

  SmallVector<std::pair<Operation *, Value>> homes;
  for (const std::unique_ptr<Group> &group : groups) {
    Value home = group->members.size() > 1 ? placeGroup(*group) : nullptr;
    for (Operation *member : group->members)
      if (home && isa<ActivationOp>(member) && member != home.getDefiningOp())
        homes.emplace_back(member, home);
  }
  for (auto [member, home] : homes) {
    mlir::OpBuilder builder(member);
    member->replaceAllUsesWith(ViewOp::create(
        builder, member->getLoc(), member->getResultTypes()[0], home, ArrayRef<Expr>(0)));
    member->erase();
  }
}

} // namespace tencast::program
