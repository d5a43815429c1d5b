// The pass `choose-layouts`. A convolution keeps its channels innermost; every other op can store
// its result in any order, and takes the one in which its main input already lies.
#include "expr/SizeEstimator.h"
#include "graph/Action.h"
#include "graph/Builder.h"
#include "graph/Constants.h"
#include "graph/Contraction.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Pass.h"
#include "passes/Bodies.h"
#include "passes/Passes.h"
#include "passes/Shuffles.h"

namespace tencast::passes {

using namespace graph;

namespace {

using Order = SmallVector<int64_t>;

/// The order of a map's axes in which `read` goes through its tensor from start to end. Axes of
/// extent 1 keep their places.
std::optional<Order> getOrder(ReadOp read) {
  ArrayRef<Expr> shape = cast<MapOp>(read->getParentOp()).getShape();
  ArrayRef<Expr> position = read.getPosition();
  const Expr *gathered = llvm::find_if(position, [](const Expr &index) {
    bool isDynamic = false;
    index.walk([&](const Atom &atom) { isDynamic |= atom.kind == Atom::Operand; });
    return isDynamic;
  });

  SmallVector<std::pair<const Expr *, int64_t>> moving;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1)
      continue;
    const Expr *source = llvm::find_if(position, [&](const Expr &e) { return e.usesIndex(axis); });
    moving.emplace_back(source == position.end() ? gathered : source, axis);
    if (moving.back().first == position.end())
      return std::nullopt;
  }
  llvm::sort(moving);
  Order order;
  const auto *next = moving.begin();
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis)
    order.push_back(shape[axis] == 1 ? axis : (next++)->second);
  return llvm::is_sorted(order) ? std::nullopt : std::optional(order);
}

Value transpose(Builder &builder, Value tensor, ArrayRef<int64_t> order) {
  return collapseViews(builder.transpose(tensor, order));
}

/// Whether a concatenation takes a tensor from the caller and gives it back longer, as for a
/// key-value cache. In another order, all of it would be copied twice, and none kept in place.
bool extendsState(Operation *concat) {
  return llvm::any_of(concat->getOperands(), llvm::IsaPred<mlir::BlockArgument>) &&
         llvm::any_of(concat->getUsers(), [](Operation *user) {
           return user->hasTrait<mlir::OpTrait::IsTerminator>();
         });
}

class LayoutChooser {
public:
  explicit LayoutChooser(mlir::func::FuncOp function)
      : constants(function.front()), likely(getSignature(function)) {}

  /// Ops that are replaced stay behind, dead, so that `constants` never sees a reused address.
  void visit(Operation *op) {
    if (op->getNumResults() == 0 || constants.contains(op->getResult(0)))
      return;
    if (auto map = dyn_cast<MapOp>(op))
      visitMap(map);
    else if (auto conv = dyn_cast<ConvOp>(op))
      visitConv(conv);
    else if (isa<ReduceOp, FourierOp>(op) || (isa<ConcatOp>(op) && !extendsState(op)))
      reorderOperands(op);
  }

private:
  /// The largest input decides. Among equals, a computed one wins over the caller's.
  std::pair<int64_t, bool> getWeight(Value tensor) const {
    if (constants.contains(tensor))
      return {0, false};
    return {likely(getTensorType(tensor).getElementCount()), !isa<mlir::BlockArgument>(tensor)};
  }

  void visitMap(MapOp map) {
    if (Value source = collapseViews(map); source != map.getResult())
      return map.replaceAllUsesWith(source);
    SmallVector<ReadOp> reads = getReads(map);
    if (reads.empty() || getViewRead(map) || map.getPinned())
      return;
    ReadOp main = *llvm::max_element(reads, [&](ReadOp lhs, ReadOp rhs) {
      return getWeight(lhs.getTensor()) < getWeight(rhs.getTensor());
    });
    std::optional<Order> order = getOrder(main);
    if (!order || constants.contains(main.getTensor()) || !rewrite(map, "reorder"))
      return;

    Builder builder(map);
    builder.setInsertionPointAfter(map);
    auto reordered = builder.transpose(map, *order).getDefiningOp<MapOp>();
    inlineRead(getViewRead(reordered));
    map.replaceAllUsesWith(builder.transpose(reordered, invertPermutation(*order)));
  }

  /// For a reduction, a Fourier transform or a concatenation of views.
  void reorderOperands(Operation *op) {
    Value main = *llvm::max_element(
        op->getOperands(), [&](Value lhs, Value rhs) { return getWeight(lhs) < getWeight(rhs); });
    ReadOp read = getViewRead(main.getDefiningOp());
    std::optional<Order> order = read ? getOrder(read) : std::nullopt;
    if (!order || !rewrite(op, "reorder"))
      return;

    Builder builder(op);
    Order inverse = invertPermutation(*order);
    for (mlir::OpOperand &operand : op->getOpOperands())
      operand.set(transpose(builder, operand.get(), *order));
    if (auto concat = dyn_cast<ConcatOp>(op)) {
      concat.setAxis(inverse[concat.getAxis()]);
    } else if (auto fourier = dyn_cast<FourierOp>(op)) {
      fourier.setAxis(inverse[fourier.getAxis()]);
    } else {
      auto reduce = cast<ReduceOp>(op);
      Order axes = llvm::map_to_vector(reduce.getAxes(), [&](int64_t a) { return inverse[a]; });
      llvm::sort(axes);
      reduce.setAxes(axes);
    }

    builder.setInsertionPointAfter(op);
    for (Value result : op->getResults()) {
      result.setType(TensorType::get(permute(getShape(result), *order), getElementType(result)));
      Value restored = builder.transpose(result, inverse);
      result.replaceAllUsesExcept(restored, getViewRead(restored.getDefiningOp()));
    }
  }

  void visitConv(ConvOp conv) {
    // Only stored floats are rearranged for free.
    if (Value filter = conv.getFilter();
        constants.contains(filter) && getViewRead(filter.getDefiningOp()))
      if (Value unshuffled = convolveUnshuffled(conv))
        return conv.replaceAllUsesWith(unshuffled);
    Contraction shape(conv);
    // For a first layer, testing for the border at each tap costs as much as the tap's products.
    if (shape.lhsGuards.empty() || shape.isDepthwise || !isShallowConv(conv) ||
        !rewrite(conv, "pad-in-memory"))
      return;
    visitMap(padInMemory(conv).getDefiningOp<MapOp>());
  }

  Constants constants;
  SizeEstimator likely;
};

class ChooseLayoutsPass : public Pass<ChooseLayoutsPass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ChooseLayoutsPass)
  static constexpr llvm::StringLiteral name = "choose-layouts";
  static constexpr llvm::StringLiteral summary = "Store each tensor in the order of its main input";

  void runOnOperation() override {
    mlir::Block &block = getOperation().front();
    LayoutChooser chooser(getOperation());
    for (Operation *op : getAllOps(block))
      chooser.visit(op);
    eraseDeadOps(block);
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createChooseLayoutsPass() {
  return std::make_unique<ChooseLayoutsPass>();
}

} // namespace tencast::passes
