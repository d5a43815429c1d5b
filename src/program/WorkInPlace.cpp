// The pass `work-in-place`.
#include "graph/Action.h"
#include "graph/Pass.h"
#include "program/Passes.h"
#include "program/Views.h"

#include "llvm/ADT/StringSet.h"

namespace tencast::program {
namespace {

/// The steps that use a buffer or its views, as ops of the buffer's own block, in order.
SmallVector<Operation *> getSteps(Value buffer) {
  SmallVector<Operation *> steps;
  for (Values pending{buffer}; !pending.empty();)
    for (Operation *user : pending.pop_back_val().getUsers())
      if (isa<ViewOp>(user))
        pending.push_back(user->getResult(0));
      else
        steps.push_back(buffer.getParentBlock()->findAncestorOpInBlock(*user));
  llvm::sort(steps, [](Operation *lhs, Operation *rhs) { return lhs->isBeforeInBlock(rhs); });
  return steps;
}

class Reuser {
public:
  Reuser(mlir::ModuleOp module, EntryOp entry) : kernels(module), entry(entry) {}

  /// Computes a state's next value in the state's array, if the copy at the end is needless.
  void removeStateCopies() {
    Operation *lastFallible = nullptr;
    llvm::DenseMap<uint64_t, Value> oldStates;
    SmallVector<PlaceholderOp> newStates;
    for (Operation &op : *entry.getBody()) {
      if (isStep(&op) && !isa<CallOp>(op))
        lastFallible = &op;
      if (auto array = dyn_cast<PlaceholderOp>(op); array && array.getState() && array.getOutput())
        newStates.push_back(array);
      else if (array && array.getState())
        oldStates[array.getIndex()] = array;
    }
    for (PlaceholderOp next : newStates) {
      auto copy = next->hasOneUse() ? dyn_cast<CallOp>(*next->user_begin()) : nullptr;
      if (!copy || !isReshape(*getKernel(copy).getBody()) || copy.getOutputs()[0] != next)
        continue;
      auto computed = copy.getInputs()[0].getDefiningOp<ActivationOp>();
      if (!computed || computed.getType() != next.getType())
        continue;
      Operation *writer = getSteps(computed).front();
      if ((lastFallible && !lastFallible->isBeforeInBlock(writer)) ||
          !isDeadWhenWritten(oldStates.at(next.getIndex()), computed, writer) ||
          !rewrite(copy, "update-state-in-place"))
        continue;
      copy.erase();
      computed.replaceAllUsesWith(next.getResult());
      computed.erase();
    }
  }

  /// Lets each result take the memory of an activation that its call is the last to need.
  void overwriteInputs() {
    // A chain of calls shares one activation, whose last use moves on with each.
    llvm::DenseMap<Operation *, std::pair<Operation *, Operation *>> spans;
    for (auto activation : getAll<ActivationOp>(entry))
      if (SmallVector<Operation *> steps = getSteps(activation); !steps.empty())
        spans[activation] = {steps.front(), steps.back()};

    for (CallOp call : getAll<CallOp>(entry)) {
      for (unsigned result = 0; result < call.getOutputs().size(); ++result) {
        auto output = call.getOutputs()[result].getDefiningOp<ActivationOp>();
        if (!output || spans.at(output).first != call)
          continue;
        for (auto [argument, input] : llvm::enumerate(call.getInputs())) {
          auto root = dyn_cast<ActivationOp>(getRoot(input));
          if (!root || spans.at(root).second != call || getBytes(input) != getBytes(root) ||
              !isOnlyUse(call, input))
            continue;
          if (!getKernel(call).mayOverwrite(argument, result)) {
            note({call}, "not in place: the kernel cannot write result {0} over input {1}", result,
                 argument);
            continue;
          }
          if (!rewrite(call, "work-in-place"))
            continue;
          spans[root].second = spans.at(output).second;
          // The call writes all of `output`, so its views come later.
          replace(output, root, call);
          break;
        }
      }
    }
  }

  /// Computes a carried tensor's next value where it is carried, if the move there is needless.
  void removeLoopMoves() {
    for (LoopOp loop : getAll<LoopOp>(entry)) {
      mlir::Block &body = *loop.getBody();
      auto move = body.empty() ? nullptr : dyn_cast<MoveOp>(body.back());
      if (!move || !move.getDims().empty())
        continue;
      for (unsigned index = move.getSources().size(); index-- > 0;) {
        Value source = move.getSources()[index];
        Value target = move.getTargets()[index];
        auto next = dyn_cast<ActivationOp>(getRoot(source));
        if (!next || next->getBlock() != &body || !isWhole(source) ||
            !mayReplaceCarried(next, target, move) || !rewrite(move, "carry-in-place"))
          continue;
        move->eraseOperand(move.getSources().size() + index);
        move->eraseOperand(index);
        replace(next, target, next);
      }
      if (move->getNumOperands() == 0)
        move.erase();
    }
  }

  /// A reshape that works in place has nothing to do.
  void removeIdleReshapes() {
    for (CallOp call : getAll<CallOp>(entry))
      if (isReshape(*getKernel(call).getBody()) && call->getNumOperands() == 2 &&
          isWhole(call.getOperand(0)) && isWhole(call.getOperand(1)) &&
          getRoot(call.getOperand(0)) == getRoot(call.getOperand(1)))
        call.erase();
  }

private:
  /// Whether the buffer is all of its root's memory, in order.
  static bool isWhole(Value buffer) {
    Value root = getRoot(buffer)->getResult(0);
    return isDense(getBufferType(buffer)) && isDense(getBufferType(root)) &&
           getOffsetInRoot(buffer) == 0 && getBytes(buffer) == getBytes(root);
  }

  /// Whether an iteration has done with `carried` by the time that it first writes `next`.
  bool mayReplaceCarried(ActivationOp next, Value carried, MoveOp move) const {
    Operation *root = getRoot(carried);
    auto isOld = [&](Value buffer) { return getRoot(buffer) == root; };
    auto array = dyn_cast<PlaceholderOp>(root);
    if ((array && array.getState()) || !isWhole(carried) || getBytes(carried) != getBytes(next) ||
        llvm::count_if(move.getOperands(), isOld) != 1)
      return false;
    Operation *writer = getSteps(next).front();
    if (writer == move)
      return false;
    auto usesOld = [&](Operation &step) {
      return step
          .walk([&](Operation *op) {
            return isStep(op) && llvm::any_of(op->getOperands(), isOld)
                       ? mlir::WalkResult::interrupt()
                       : mlir::WalkResult::advance();
          })
          .wasInterrupted();
    };
    if (std::any_of(std::next(writer->getIterator()), move->getIterator(), usesOld))
      return false;
    if (!usesOld(*writer))
      return true;
    auto call = dyn_cast<CallOp>(writer);
    if (!call || llvm::count_if(call.getOperands(), isOld) != 1)
      return false;
    auto argument = llvm::find_if(call.getInputs(), isOld);
    auto result = llvm::find(call.getOutputs(), next.getResult());
    return argument != call.getInputs().end() && result != call.getOutputs().end() &&
           isWhole(*argument) &&
           getKernel(call).mayOverwrite(argument - call.getInputs().begin(),
                                        result - call.getOutputs().begin());
  }

  static Expr getBytes(Value buffer) { return getBufferType(buffer).getTensor().getByteSize(); }
  KernelOp getKernel(CallOp call) const { return kernels.lookup<KernelOp>(call.getKernel()); }

  static bool isOnlyUse(CallOp call, Value buffer) {
    return llvm::count_if(call.getOperands(),
                          [&](Value other) { return getRoot(other) == getRoot(buffer); }) == 1;
  }

  /// Whether `writer`, the first step to write `next`, may put it where `old` is.
  bool isDeadWhenWritten(Value old, Value next, Operation *writer) const {
    SmallVector<Operation *> readers = getSteps(old);
    if (readers.empty() || readers.back()->isBeforeInBlock(writer))
      return true;
    auto call = dyn_cast<CallOp>(writer);
    if (!call || readers.back() != writer || !isOnlyUse(call, old))
      return false;
    auto argument = llvm::find(call.getInputs(), old);
    auto result = llvm::find(call.getOutputs(), next);
    return argument != call.getInputs().end() && result != call.getOutputs().end() &&
           getKernel(call).mayOverwrite(argument - call.getInputs().begin(),
                                        result - call.getOutputs().begin());
  }

  /// No view of `output` may stand before `place`.
  static void replace(ActivationOp output, Value root, Operation *place) {
    mlir::OpBuilder builder(place);
    output.replaceAllUsesWith(
        ViewOp::create(builder, output.getLoc(), output.getType(), root, ArrayRef<Expr>(0))
            .getResult());
    output.erase();
  }

  mlir::SymbolTable kernels;
  EntryOp entry;
};

class WorkInPlacePass : public graph::Pass<WorkInPlacePass, mlir::ModuleOp> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(WorkInPlacePass)
  static constexpr llvm::StringLiteral name = "work-in-place";
  static constexpr llvm::StringLiteral summary =
      "Write results over inputs that are needed no more";

  void runOnOperation() override {
    llvm::StringSet<> called;
    for (EntryOp entry : getOperation().getOps<EntryOp>()) {
      Reuser reuser(getOperation(), entry);
      reuser.removeStateCopies();
      reuser.overwriteInputs();
      reuser.removeLoopMoves();
      reuser.removeIdleReshapes();
      for (CallOp call : getAll<CallOp>(entry))
        called.insert(call.getKernel());
    }
    for (KernelOp kernel : llvm::make_early_inc_range(getOperation().getOps<KernelOp>()))
      if (!called.contains(kernel.getSymName()))
        kernel.erase();
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createWorkInPlacePass() { return std::make_unique<WorkInPlacePass>(); }

} // namespace tencast::program
