// Marks what is needed, and erases the rest. No verifier has seen the ops, so one that has not its
// usual form is kept whole, for the importer to refuse.
#include "import/stablehlo/DeadCode.h"

#include "import/stablehlo/Effects.h"

#include "llvm/ADT/BitVector.h"

namespace tencast::stablehlo {
namespace {

bool isToken(Type type) {
  auto opaque = dyn_cast<mlir::OpaqueType>(type);
  return opaque && opaque.getDialectNamespace() == "stablehlo" && opaque.getTypeData() == "token";
}

bool hasForm(mlir::Region &region, size_t arguments, size_t results) {
  if (!region.hasOneBlock() || region.front().empty())
    return false;
  Operation &last = region.front().back();
  return region.getNumArguments() == arguments && is(&last, "return") &&
         last.getNumOperands() == results && last.getNumResults() == 0 && last.getNumRegions() == 0;
}

bool isWellFormedLoop(Operation *op) {
  size_t count = op->getNumResults();
  return is(op, "while") && op->getNumOperands() == count && op->getNumRegions() == 2 &&
         hasForm(op->getRegion(0), count, 1) && hasForm(op->getRegion(1), count, count);
}

/// How an op's results depend on its operands.
enum class Flow : uint8_t {
  Opaque,   ///< Each on all, and on all that is inside it.
  Callback, ///< Each on all but the tokens.
  Tokens,   ///< It only makes a token.
  Barrier,  ///< Each on the operand in its place.
  Branch,   ///< Each on the condition, and on what the regions give in its place.
  Loop,     ///< Each on the test, on the operand in its place, and on what the body gives there.
};

Flow findFlow(Operation *op) {
  if (op->getNumRegions() > 0)
    return isWellFormedBranch(op) ? Flow::Branch : isWellFormedLoop(op) ? Flow::Loop : Flow::Opaque;
  if (is(op, "optimization_barrier") && op->getNumOperands() == op->getNumResults())
    return Flow::Barrier;
  if (op->getNumResults() == 1 && isToken(op->getResult(0).getType()) &&
      (is(op, "after_all") || is(op, "create_token")))
    return Flow::Tokens;
  return isCallback(op) ? Flow::Callback : Flow::Opaque;
}

bool hasEffects(Operation *op) {
  Flow flow = findFlow(op);
  if (flow != Flow::Opaque && flow != Flow::Callback)
    return false;
  return readInt(op, "has_side_effect") != 0 || op->getNumResults() == 0 ||
         llvm::any_of(op->getResultTypes(), isToken);
}

Operation &getReturn(mlir::Region &region) { return region.front().back(); }

class DeadCode {
public:
  DeadCode(mlir::func::FuncOp function, ValueRange kept) : function(function) {
    llvm::append_range(pending, kept);
    needAllButTokens(getReturn(function.getBody()).getOperands());
    function.getBody().walk([&](Operation *op) {
      if (op != &op->getBlock()->back() && hasEffects(op))
        need(op);
    });
    while (!pending.empty())
      if (Value value = pending.pop_back_val(); values.insert(value).second)
        needSources(value);
  }

  void erase() {
    Operation &last = getReturn(function.getBody());
    llvm::BitVector results = findDead(last.getOperands());
    last.eraseOperands(results);
    (void)function.eraseResults(results);
    eraseIn(function.front());
    llvm::BitVector arguments;
    for (Value argument : function.getArguments())
      arguments.push_back(isToken(argument.getType()) && argument.use_empty());
    (void)function.eraseArguments(arguments);
  }

private:
  void needAllButTokens(ValueRange operands) {
    llvm::copy_if(operands, std::back_inserter(pending),
                  [](Value operand) { return !isToken(operand.getType()); });
  }

  void need(Operation *op) {
    for (; op != function && ops.insert(op).second; op = op->getParentOp()) {
      Flow flow = findFlow(op);
      if (flow == Flow::Opaque)
        op->walk([&](Operation *inner) { llvm::append_range(pending, inner->getOperands()); });
      else if (flow == Flow::Callback)
        needAllButTokens(op->getOperands());
      else if (flow == Flow::Branch)
        pending.push_back(op->getOperand(0));
      else if (flow == Flow::Loop)
        pending.push_back(getReturn(op->getRegion(0)).getOperand(0));
    }
  }

  void needSources(Value value) {
    if (auto argument = dyn_cast<mlir::BlockArgument>(value)) {
      Operation *owner = argument.getOwner()->getParentOp();
      need(owner);
      if (isWellFormedLoop(owner))
        pending.push_back(owner->getResult(argument.getArgNumber()));
      return;
    }
    Operation *op = value.getDefiningOp();
    unsigned place = cast<mlir::OpResult>(value).getResultNumber();
    need(op);
    Flow flow = findFlow(op);
    if (flow == Flow::Barrier || flow == Flow::Loop)
      pending.push_back(op->getOperand(place));
    if (flow == Flow::Branch || flow == Flow::Loop)
      for (mlir::Region &region : op->getRegions().drop_front(flow == Flow::Loop))
        pending.push_back(getReturn(region).getOperand(place));
  }

  llvm::BitVector findDead(ValueRange candidates) const {
    llvm::BitVector dead;
    for (Value value : candidates)
      dead.push_back(!values.contains(value));
    return dead;
  }

  /// Goes backwards, so that it meets a value's definition while its place is still marked.
  void eraseIn(mlir::Block &block) {
    for (Operation &op : llvm::make_early_inc_range(llvm::drop_begin(llvm::reverse(block)))) {
      if (ops.contains(&op)) {
        trim(&op);
      } else {
        op.dropAllDefinedValueUses();
        op.erase();
      }
    }
  }

  /// Erases what a needed op has beyond that.
  void trim(Operation *op) {
    Flow flow = findFlow(op);
    if (flow == Flow::Opaque || flow == Flow::Tokens)
      return;
    llvm::BitVector dead = findDead(op->getResults());
    if (flow == Flow::Callback) {
      for (mlir::OpResult result : op->getResults())
        dead[result.getResultNumber()] =
            dead[result.getResultNumber()] && isToken(result.getType());
      for (unsigned place : llvm::reverse(llvm::seq(op->getNumOperands())))
        if (isToken(op->getOperand(place).getType()))
          op->eraseOperand(place);
    } else if (flow != Flow::Branch) {
      op->eraseOperands(dead);
    }
    for (mlir::Region &region : op->getRegions()) {
      if (flow == Flow::Branch || region.getRegionNumber() == 1)
        getReturn(region).eraseOperands(dead);
      eraseIn(region.front());
      if (flow != Flow::Loop)
        continue;
      for (unsigned place : dead.set_bits())
        region.getArgument(place).dropAllUses();
      region.front().eraseArguments(dead);
    }
    Values kept;
    for (mlir::OpResult result : op->getResults())
      if (dead[result.getResultNumber()])
        result.dropAllUses();
      else
        kept.push_back(result);
    if (dead.any())
      keepResults(op, kept);
  }

  mlir::func::FuncOp function;
  llvm::DenseSet<Operation *> ops;
  llvm::DenseSet<Value> values;
  Values pending;
};

} // namespace

bool isWellFormedBranch(Operation *op) {
  return (is(op, "case") || is(op, "if")) && op->getNumOperands() == 1 && op->getNumRegions() > 0 &&
         llvm::all_of(op->getRegions(), [&](mlir::Region &region) {
           return hasForm(region, 0, op->getNumResults());
         });
}

Operation *keepResults(Operation *op, ValueRange kept) {
  Operation *copy = Operation::create(op->getLoc(), op->getName(), kept.getTypes(),
                                      op->getOperands(), op->getDiscardableAttrDictionary(),
                                      op->getPropertiesStorage(), {}, op->getNumRegions());
  mlir::OpBuilder(op).insert(copy);
  for (auto [from, to] : llvm::zip_equal(op->getRegions(), copy->getRegions()))
    to.takeBody(from);
  for (auto [from, to] : llvm::zip_equal(kept, copy->getResults()))
    from.replaceAllUsesWith(to);
  op->erase();
  return copy;
}

void removeDeadCode(mlir::func::FuncOp function, ValueRange kept) {
  DeadCode(function, kept).erase();
}

} // namespace tencast::stablehlo
