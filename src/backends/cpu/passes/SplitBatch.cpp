// The pass `split-batch`. A batch's activations pass through memory where one item's would stay in
// cache, so the start of the graph runs item by item, for as long as that saves more than it costs
// to read the weights again.
#include "backends/cpu/passes/Passes.h"
#include "backends/cpu/schedule/Batch.h"
#include "graph/Action.h"
#include "graph/Builder.h"
#include "graph/Constants.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Pass.h"

#include "llvm/ADT/TypeSwitch.h"

namespace tencast::cpu {

using namespace graph;

namespace {

/// Item `item` of the batch owns an equal run of the first axis of each tensor in the loop.
class Splitter {
public:
  Splitter(mlir::func::FuncOp function, const Expr &batch)
      : block(function.front()), constants(block), batch(batch),
        item(Expr::symbol(findFreeName(function), {0, batch.getRange().max - 1})) {}

  void run() {
    Operation *end = chooseEnd();
    if (end && rewrite(end, "split-batch"))
      makeLoop(end);
  }

private:
  static std::string findFreeName(mlir::func::FuncOp function) {
    Exprs dims = getSymbols(getSignature(function).dims);
    for (Operation *op : getAllOps(function.front()))
      llvm::append_range(dims, getDefinedDims(op));
    std::string name = "item";
    while (llvm::any_of(
        dims, [&](const Expr &dim) { return dim.asAtom() && dim.asAtom()->name == name; }))
      name += '_';
    return name;
  }

  /// The extent of one item's run, if the first axis has whole runs.
  std::optional<int64_t> getRun(Value tensor) const {
    ArrayRef<Expr> shape = getShape(tensor);
    std::optional<Expr> run = shape.empty() ? std::nullopt : divideExactly(shape[0], batch);
    return run && *run != 0 ? run->asConstant() : std::nullopt;
  }

  Exprs getItemShape(Value tensor) const {
    Exprs shape(getShape(tensor));
    shape[0] = getRun(tensor).value_or(1);
    return shape;
  }

  /// Moves a position between the item's part of a tensor and the whole, by `direction`.
  Exprs shift(ArrayRef<Expr> position, Value tensor, int64_t direction) const {
    Exprs shifted(position);
    shifted[0] += item * getRun(tensor).value_or(1) * direction;
    return shifted;
  }

  bool isInside(Value tensor) const { return inside.contains(tensor.getDefiningOp()); }

  /// Whether each item's part of the result needs only that item's part of what the loop computes.
  bool isSeparable(Operation *op) const {
    if (op->getNumResults() == 0 || constants.isFixed(op->getResult(0)) ||
        !getRun(op->getResult(0)))
      return false;
    auto isShared = [&](Value weights) { return !isInside(weights); };
    return llvm::TypeSwitch<Operation *, bool>(op)
        .Case([&](MapOp map) { return readsOwnItem(map); })
        .Case([&](ConvOp conv) { return isShared(conv.getFilter()); })
        .Case<DotOp, AttendOp>([&](auto) {
          Value rhs = op->getOperand(1);
          return hasBatchedRhs(op) ? !constants.isFixed(rhs) : isShared(rhs);
        })
        .Case([](ReduceOp reduce) { return !llvm::is_contained(reduce.getAxes(), 0); })
        .Case([](ConcatOp concat) { return concat.getAxis() != 0; })
        .Default(false);
  }

  static bool hasBatchedRhs(Operation *op) {
    return !isa<ConvOp>(op) && getShape(op->getOperand(1)).size() > 2;
  }

  bool readsOwnItem(MapOp map) const {
    Exprs position = shift(getIndices(getItemShape(map)), map, 1);
    return !map.getPinned() && llvm::all_of(getReads(map), [&](ReadOp read) {
      if (!isInside(read.getTensor()))
        return true;
      Expr first = shift(compose(read.getPosition(), position), read.getTensor(), -1)[0];
      return first.isNonNegative() && provablyLess(first, getItemShape(read.getTensor())[0]);
    });
  }

  /// Sorts the ops into those inside the loop and those that must follow it, and returns the op
  /// before which the loop gains most. That is never between a contraction and its epilogue.
  Operation *chooseEnd() {
    Operation *end = nullptr;
    double gain = 0;
    double best = 0;
    for (Operation &op : block) {
      bool isLast = isControl(&op) || isa<DimOp, CallbackOp, mlir::func::ReturnOp>(op);
      if ((isLast || isa<ConvOp, DotOp>(op)) && gain > best)
        std::tie(best, end) = std::pair(gain, &op);
      if (isLast)
        break;
      auto uses = [&](const llvm::DenseSet<Operation *> &ops) {
        return llvm::any_of(getTensorOperands(&op),
                            [&](Value operand) { return ops.contains(operand.getDefiningOp()); });
      };
      // Masks and indices are made once, outside.
      bool isWanted = uses(inside) || isa<ConvOp, DotOp>(op) ||
                      (op.getNumResults() > 0 && getRun(op.getResult(0)) &&
                       outgrowsCache(getItemType(op.getResult(0)), batch));
      if (isWanted && !uses(later) && isSeparable(&op)) {
        inside.insert(&op);
        gain += estimateSplitGain(&op, getItemType(op.getResult(0)), batch);
      } else if (uses(inside) || uses(later)) {
        later.insert(&op);
      }
    }
    if (end)
      note({end}, "the ops before it run item by item, which saves about {0:F0} bytes an item",
           best);
    return end;
  }

  TensorType getItemType(Value tensor) const {
    return TensorType::get(getItemShape(tensor), getElementType(tensor));
  }

  Value viewItem(Builder &builder, Value tensor) const {
    return builder.view(tensor, getItemShape(tensor),
                        [&](const Exprs &at) { return shift(at, tensor, 1); });
  }

  void cloneForItem(Builder &builder, Operation *op) {
    builder.setLoc(op->getLoc());
    if (auto map = dyn_cast<MapOp>(op)) {
      auto copy = viewItem(builder, map).getDefiningOp<MapOp>();
      inlineRead(getViewRead(copy));
      for (ReadOp read : getReads(copy)) {
        if (Value part = parts.lookup(read.getTensor())) {
          read.setPosition(shift(read.getPosition(), read.getTensor(), -1));
          read.getTensorMutable().assign(part);
        }
      }
      parts[map] = copy;
      return;
    }
    Values operands = op->getOperands();
    for (auto [index, operand] : llvm::enumerate(operands))
      if (index == 0 || isa<ReduceOp, ConcatOp>(op) || hasBatchedRhs(op))
        operand = isInside(operand) ? parts.at(operand) : viewItem(builder, operand);
    Operation *copy = builder.clone(*op);
    copy->setOperands(operands);
    for (auto [whole, part] : llvm::zip_equal(op->getResults(), copy->getResults())) {
      part.setType(getItemType(whole));
      parts[whole] = part;
    }
  }

  void makeLoop(Operation *end) {
    auto before = llvm::make_pointer_range(llvm::make_range(block.begin(), end->getIterator()));
    auto members =
        llvm::filter_to_vector(before, [&](Operation *op) { return inside.contains(op); });
    auto moved = llvm::filter_to_vector(before, [&](Operation *op) { return later.contains(op); });
    inside = {llvm::from_range, members};

    // A view stays outside, where its readers can still see through it.
    for (Operation *op : llvm::reverse(members))
      if (getViewRead(op) && llvm::any_of(op->getUsers(), [&](Operation *user) {
            return !inside.contains(getConsumer(user));
          })) {
        Operation *copy = Builder(op).clone(*op);
        op->getResult(0).replaceUsesWithIf(copy->getResult(0), [&](mlir::OpOperand &use) {
          return !inside.contains(getConsumer(use.getOwner()));
        });
        moved.push_back(copy);
      }
    llvm::sort(moved, [](Operation *lhs, Operation *rhs) { return lhs->isBeforeInBlock(rhs); });

    Values results;
    SmallVector<Type> stacks;
    for (Operation *op : members) {
      for (Value result : op->getResults()) {
        if (llvm::all_of(result.getUsers(),
                         [&](Operation *user) { return inside.contains(getConsumer(user)); }))
          continue;
        Exprs shape = getItemShape(result);
        shape.insert(shape.begin(), batch);
        results.push_back(result);
        stacks.push_back(TensorType::get(shape, getElementType(result)));
      }
    }

    Builder builder(end);
    builder.setLoc(members.front()->getLoc());
    auto loop =
        LoopOp::create(builder, stacks, ValueRange(), ArrayRef<Expr>(item), ArrayRef<Expr>(batch));
    builder.setInsertionPointToEnd(&loop.getRegion().emplaceBlock());
    for (Operation *op : members)
      cloneForItem(builder, op);
    YieldOp::create(builder,
                    llvm::map_to_vector(results, [&](Value result) { return parts.at(result); }));

    builder.setInsertionPoint(end);
    for (auto [result, stack] : llvm::zip_equal(results, loop.getResults())) {
      builder.setLoc(result.getLoc());
      result.replaceAllUsesWith(builder.reshape(stack, getShape(result)));
    }
    for (Operation *op : moved)
      op->moveBefore(end);
    for (Operation *op : llvm::reverse(members))
      op->erase();
  }

  mlir::Block &block;
  Constants constants;
  Expr batch;
  Expr item; ///< The loop's counter.
  llvm::DenseSet<Operation *> inside;
  llvm::DenseSet<Operation *> later;  ///< What needs the loop's results.
  llvm::DenseMap<Value, Value> parts; ///< For each tensor inside: one item's part.
};

class SplitBatchPass : public Pass<SplitBatchPass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SplitBatchPass)
  static constexpr llvm::StringLiteral name = "split-batch";
  static constexpr llvm::StringLiteral summary = "Run a batch item by item, to stay in cache";

  void runOnOperation() override {
    auto inputs = getOperation().getArguments();
    const auto *first =
        llvm::find_if(inputs, [](Value input) { return getShape(input).size() > 1; });
    if (first != inputs.end() && getShape(*first)[0].getRange().max > 1)
      Splitter(getOperation(), getShape(*first)[0]).run();
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createSplitBatchPass() { return std::make_unique<SplitBatchPass>(); }

} // namespace tencast::cpu
