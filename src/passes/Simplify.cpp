// The pass `simplify`.
#include "graph/Action.h"
#include "graph/Builder.h"
#include "graph/Constants.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Pass.h"
#include "interpreter/Interpreter.h"
#include "passes/Bodies.h"
#include "passes/Carried.h"
#include "passes/OneHot.h"
#include "passes/Passes.h"

#include "mlir/IR/Matchers.h"

#include <map>

namespace tencast::passes {

using namespace graph;

namespace {

/// Null unless the tensor is a constant whose value is in the IR.
mlir::DenseElementsAttr getValue(Value tensor) {
  auto constant = tensor.getDefiningOp<ConstantOp>();
  return constant ? dyn_cast<mlir::DenseElementsAttr>(constant.getValue()) : nullptr;
}

/// Only what fits in the IR is folded here; larger constants are computed by compiled code.
bool isTinyConstant(Operation *op) {
  if (op->getNumResults() != 1 || isa<ConstantOp, WeightOp, SeedOp>(op) || usesDimensions(op))
    return false;
  return getTensorType(op->getResult(0)).getElementCount().getConstantTerm() <=
             Builder::maxInlineElements &&
         llvm::all_of(getTensorOperands(op), [](Value operand) { return bool(getValue(operand)); });
}

Value makeZeros(Builder &builder, TensorType type) {
  return builder.map(type.getShape(), [&](Body &body) {
    return body.op<arith::ConstantOp>(body.getZeroAttr(type.getElementType()));
  });
}

/// Takes work on empty tensors out of the graph.
Value foldEmpty(Operation *op) {
  auto isEmpty = [](Value tensor) { return getTensorType(tensor).getElementCount() == 0; };
  Builder builder(op);
  if (isa<DotOp, ConvOp>(op) && llvm::any_of(op->getOperands(), isEmpty))
    return makeZeros(builder, getTensorType(op->getResult(0)));
  auto concat = dyn_cast<ConcatOp>(op);
  if (!concat)
    return nullptr;
  Values parts = llvm::filter_to_vector<4>(concat.getInputs(), std::not_fn(isEmpty));
  if (parts.size() <= 1)
    return parts.empty() ? makeZeros(builder, concat.getType()) : parts[0];
  concat.getInputsMutable().assign(parts);
  return nullptr;
}

/// `c < x` is `c < max(x, c)`. The gradient of a Relu then reads its result, which is kept anyway,
/// and nothing needs `x` stored.
void compareAfterMaximum(MapOp map) {
  auto compare = map.getYielded().getDefiningOp<arith::CmpFOp>();
  auto read = compare ? compare.getRhs().getDefiningOp<ReadOp>() : nullptr;
  mlir::Attribute bound;
  if (!read || compare.getPredicate() != arith::CmpFPredicate::OLT || !isUnconditional(read) ||
      !matchPattern(compare.getLhs(), mlir::m_Constant(&bound)))
    return;
  for (Operation *user : read.getTensor().getUsers()) {
    auto other = dyn_cast<MapOp>(getConsumer(user));
    auto maximum = other ? other.getYielded().getDefiningOp<arith::MaximumFOp>() : nullptr;
    mlir::Attribute floor;
    if (!maximum || maximum.getLhs() != user->getResult(0) ||
        !matchPattern(maximum.getRhs(), mlir::m_Constant(&floor)) || floor != bound ||
        other->getBlock() != map->getBlock() || !other->isBeforeInBlock(map) ||
        other.getShape() != map.getShape() || !isUnconditional(cast<ReadOp>(user)) ||
        cast<ReadOp>(user).getPosition() != read.getPosition() ||
        !rewrite(map, "compare-after-maximum"))
      continue;
    read.getTensorMutable().assign(other);
    return read.setPosition(getIndices(map.getShape()));
  }
}

/// Builds a concatenation on an earlier one that it starts with, as in a DenseNet. The earlier one
/// can then lie inside it, and its parts are not copied.
class Concatenations {
public:
  void extendEarlier(ConcatOp concat) {
    Parts parts{concat.getAxis(), {}};
    for (Value part : concat.getInputs())
      parts.second.push_back(part.getAsOpaquePointer());
    Parts prefix = parts;
    prefix.second.pop_back();
    if (auto found = earlier.find(prefix);
        found != earlier.end() && rewrite(concat, "extend-concatenation"))
      concat.getInputsMutable().assign({found->second, concat.getInputs().back()});
    earlier.emplace(std::move(parts), concat);
  }

private:
  using Parts = std::pair<uint64_t, std::vector<void *>>; ///< With the axis.
  std::map<Parts, Value> earlier;
};

class SimplifyPass : public Pass<SimplifyPass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SimplifyPass)
  static constexpr llvm::StringLiteral name = "simplify";
  static constexpr llvm::StringLiteral summary = "Fold constants and identities, and inline views";

  void runOnOperation() override {
    mlir::Block &block = getOperation().front();
    eraseDeadOps(block);
    simplifyBlock(block);
    eraseDeadOps(block);
    dropDeadResults(block);
  }

private:
  void simplifyBlock(mlir::Block &block) {
    llvm::DenseSet<Operation *, EqualOps> seen;
    for (Operation &op : llvm::make_early_inc_range(block.without_terminator())) {
      if (isControl(&op)) {
        auto simplifyRegions = [&] {
          for (mlir::Region &region : op.getRegions())
            simplifyBlock(region.front());
        };
        simplifyRegions();
        while (bypassUnchanged(&op))
          simplifyRegions();
      }
      if (op.getNumResults() == 0 || isControl(&op) || isa<CallbackOp>(op))
        continue;
      if (Value simpler = simplify(&op); simpler != op.getResult(0))
        replace(&op, simpler);
      else if (auto [earlier, isNew] = seen.insert(&op); !isNew && rewrite(&op, "share"))
        replace(&op, (*earlier)->getResults());
    }
    Concatenations concatenations;
    for (ConcatOp concat : block.getOps<ConcatOp>())
      concatenations.extendEarlier(concat);
    // Every layer of a decoder repeats its checks, and on a GPU each takes a launch or a wait.
    llvm::DenseSet<Value> checked;
    for (AssertOp check : llvm::make_early_inc_range(block.getOps<AssertOp>()))
      if ((alwaysHolds(check) || !checked.insert(check.getCondition()).second) &&
          rewrite(check, "drop-assertion"))
        check.erase();
  }

  Value simplify(Operation *op) {
    if (Value folded = foldEmpty(op))
      return folded;
    if (auto dot = dyn_cast<DotOp>(op))
      if (Value gathered = gatherForOneHot(dot))
        return gathered;
    Value result = collapseViews(op->getResult(0));
    if (auto map = dyn_cast<MapOp>(op))
      compareAfterMaximum(map);
    if (result != op->getResult(0) || !isTinyConstant(op) || !rewrite(op, "fold-constant"))
      return result;
    Expected<HostTensor> folded = interpreter::evaluateConstant(result);
    if (fails(folded.takeError()))
      return result;
    return Builder(op).constant(getTensorType(result), {folded->data, folded->getByteSize()}, "");
  }

  static bool alwaysHolds(AssertOp check) {
    mlir::DenseElementsAttr value = getValue(check.getCondition());
    return value && *value.value_begin<bool>();
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createSimplifyPass() { return std::make_unique<SimplifyPass>(); }

} // namespace tencast::passes
