// Lowers callbacks and run-time checks.
#include "import/stablehlo/Effects.h"

#include "import/Unrounded.h"
#include "import/stablehlo/DeadCode.h"

#include "tencast.h"

namespace tencast::stablehlo {
namespace {

constexpr StringRef callbackKind = "@tencast.callback";
constexpr StringRef checkKind = "@tencast.check";
/// Of a check, before those that it passes on.
constexpr size_t ownCheckOperands = 2;

Expected<Tensors> lowerCallback(Node &node) {
  int64_t index = readInt(node.op, "index", -1);
  TENCAST_CHECK(expect(llvm::isUInt<31>(index), "a callback has an index"));
  graph::Builder &builder = node.scope.context.builder;
  Values operands;
  for (const Tensor &input : node.inputs)
    operands.push_back(roundToType(builder, input).value);
  Tensors results;
  SmallVector<Type> types;
  for (auto [place, leaf] : llvm::enumerate(getLeaves(node.op->getResultTypes()))) {
    auto declared = cast<mlir::ShapedType>(leaf);
    TENCAST_CHECK(expect(declared.hasStaticShape(), "a callback's results have fixed shapes"));
    size_t parts = node.hasComplexResult(place) ? 2 : 1;
    ElementType type = node.getResultType(place);
    results.append(parts, {Value(), type});
    types.append(parts, graph::TensorType::get(Exprs(declared.getShape()),
                                               graph::getScalarType(builder.getContext(), type)));
  }
  auto callback =
      graph::CallbackOp::create(builder, types, uint32_t(index), getSourceLine(node.op), operands);
  for (auto [result, value] : llvm::zip_equal(results, callback.getResults()))
    result.value = value;
  return results;
}

Expected<Tensors> lowerCheck(Node &node) {
  auto listed = dyn_cast_or_null<mlir::ArrayAttr>(findAttribute(node.op, "messages"));
  TENCAST_CHECK(
      expect(listed && !listed.empty() && llvm::all_of(listed, llvm::IsaPred<mlir::StringAttr>),
             "a check has a list of messages"));
  auto isScalar = [&](size_t place, ElementType type) {
    return place < node.inputs.size() && node.inputs[place].getRank() == 0 &&
           node.inputs[place].type == type;
  };
  TENCAST_CHECK(expect(isScalar(0, ElementType::Bool) && isScalar(1, ElementType::Int32),
                       "a check takes one boolean and one int32"));
  auto messages = llvm::to_vector(listed.getAsValueRange<mlir::StringAttr>());
  const Tensor &choice = node.inputs[1];
  if (std::optional<Expr> known = node.getKnownValues().find(choice, 0);
      known && known->isConstant())
    messages = {messages[std::min<size_t>(known->getConstantTerm(), messages.size() - 1)]};

  graph::Builder &builder = node.scope.context.builder;
  bool chooses = messages.size() > 1;
  graph::AssertOp::create(builder, node.inputs[0].value, TENCAST_CHECK_FAILED, messages.front(),
                          chooses ? choice.value : Value(),
                          chooses ? builder.getStrArrayAttr(ArrayRef(messages).drop_front())
                                  : nullptr);
  return Tensors(ArrayRef(node.inputs).drop_front(ownCheckOperands));
}

bool alwaysFails(Operation &op) {
  if (is(&op, checkKind))
    return op.getNumOperands() >= ownCheckOperands && findSplat(op.getOperand(0)) == 0;
  return is(&op, callbackKind) && findAttribute(&op, "never_returns");
}

/// Whether the branch takes this one of its two regions.
Value emitIsTaken(Operation *branch, unsigned region) {
  mlir::OpBuilder builder(branch);
  Type flag = mlir::RankedTensorType::get({}, builder.getI1Type());
  auto apply = [&](StringRef name, Value operand) {
    return builder.create(branch->getLoc(), builder.getStringAttr(name), operand, flag)
        ->getResult(0);
  };
  Value isNotZero = apply("stablehlo.convert", branch->getOperand(0));
  return region == (is(branch, "if") ? 0 : 1) ? isNotZero : apply("stablehlo.not", isNotZero);
}

/// Moves all but the last op of `block` before `place`.
void moveOut(mlir::Block &block, mlir::Block::iterator place, mlir::Block &target) {
  target.getOperations().splice(place, block.getOperations(), block.begin(),
                                std::prev(block.end()));
}

void isolateFailure(Operation *branch, Operation *failure) {
  mlir::Block &outer = *branch->getBlock();
  mlir::Block &failing = *failure->getBlock();
  unsigned otherSide = 1 - failing.getParent()->getRegionNumber();
  mlir::Block &other = branch->getRegion(otherSide).front();

  failing.back().setOperands({});
  while (failure->getNextNode() != &failing.back())
    failing.back().getPrevNode()->erase();
  moveOut(other, std::next(branch->getIterator()), outer);
  branch->replaceAllUsesWith(other.back().getOperands());
  other.back().setOperands({});
  branch = keepResults(branch, {});
  failure = keepResults(failure, {});
  if (!is(failure, checkKind))
    return;

  failure->eraseOperands(ownCheckOperands, failure->getNumOperands() - ownCheckOperands);
  // A check needs no branch, if all that comes before it is its message's number.
  auto isTrivial = [](Operation &op) {
    return llvm::is_contained({"constant", "convert", "broadcast_in_dim", "reshape", "concatenate",
                               "dynamic_broadcast_in_dim"},
                              StringRef(getKind(&op)));
  };
  if (!std::all_of(failing.begin(), failure->getIterator(), isTrivial))
    return;
  failure->setOperand(0, emitIsTaken(branch, otherSide));
  moveOut(failing, branch->getIterator(), outer);
  branch->erase();
}

} // namespace

Operators getEffectOperators() {
  return withComplex(
      {{callbackKind, atLeast(0), lowerCallback}, {checkKind, atLeast(0), lowerCheck}});
}

bool isCallback(Operation *op) {
  std::string kind = getKind(op);
  bool isXlas = kind.starts_with("@xla_ffi_") || kind.starts_with("@xla_python_");
  return kind == callbackKind || (isXlas && kind.ends_with("_callback"));
}

Error refuseForeignCallback(Operation *op) {
  if (!isCallback(op) || is(op, callbackKind))
    return Error::success();
  return makeError("this calls back into Python, as jax.pure_callback, io_callback and "
                   "jax.debug.print do, which only tencast.jit can run; remove the call, or pass "
                   "its values in and out of the function. To end a run with a message, use "
                   "checkify.check or equinox.error_if, and compile with tencast.export");
}

bool holdsEffects(mlir::Block &block) {
  return block
      .walk([](Operation *op) {
        return isCallback(op) || is(op, checkKind) ? mlir::WalkResult::interrupt()
                                                   : mlir::WalkResult::advance();
      })
      .wasInterrupted();
}

void isolateFailures(mlir::func::FuncOp function) {
  function.getBody().walk([](Operation *op) {
    if (op->getNumRegions() != 2 || op == &op->getBlock()->back() || !isWellFormedBranch(op))
      return;
    for (mlir::Region &region : op->getRegions())
      if (auto failure = llvm::find_if(region.front(), alwaysFails);
          failure != region.front().end())
        return isolateFailure(op, &*failure);
  });
}

} // namespace tencast::stablehlo
