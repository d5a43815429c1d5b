// The pass `order-kernels`.
#include "expr/SizeEstimator.h"
#include "graph/Action.h"
#include "graph/Pass.h"
#include "memory/Order.h"
#include "program/Passes.h"
#include "program/Views.h"

namespace tencast::program {
namespace {

/// Sums of such sizes cannot overflow.
constexpr int64_t maxBytes = int64_t(1) << 44;

/// Nothing crosses the other steps, which define dimensions, check them, or hold blocks.
bool isMovable(Operation *op) { return !isStep(op) || isa<CallOp, AssertOp>(op); }

/// For each activation, the first and the last op of one block that use it, in any nested block
/// too.
using Spans = llvm::DenseMap<Operation *, std::pair<Operation *, Operation *>>;

/// A run of movable ops in one block.
class Segment {
public:
  Segment(ArrayRef<Operation *> ops, const Spans &spans, const SizeEstimator &likely,
          bool countsOutputs)
      : ops(ops), members(llvm::from_range, ops), spans(spans), likely(likely),
        countsOutputs(countsOutputs) {
    for (Operation *op : ops)
      if (isStep(op))
        add(op);
  }

  void reorder() {
    std::vector<size_t> order = memory::findBetterOrder(steps, buffers);
    if (order.empty() || !rewrite(stepOps.front(), "order-kernels"))
      return;
    block = ops.back()->getBlock();
    end = std::next(ops.back()->getIterator());
    for (size_t index : order)
      place(stepOps[index]);
    llvm::for_each(ops, [&](Operation *op) { place(op); });
  }

private:
  /// The steps that have used an array so far.
  struct Uses {
    SmallVector<std::pair<size_t, Value>> writers; ///< Each with `getWhole` of its buffer.
    SmallVector<size_t> readers;
  };

  /// The concatenation that a buffer is part of, or null. Its parts may be written in any order.
  static Value getWhole(Value buffer) {
    auto view = buffer.getDefiningOp<ViewOp>();
    return view && view->hasAttr(partAttribute) ? view.getBase() : nullptr;
  }

  void add(Operation *op) {
    size_t index = steps.size();
    memory::Step step;
    auto call = dyn_cast<CallOp>(op);
    for (mlir::OpOperand &operand : op->getOpOperands()) {
      Operation *root = getRoot(operand.get());
      auto array = dyn_cast<PlaceholderOp>(root);
      bool isState = array && array.getState();
      Uses &earlier = isState ? stateUses[array.getIndex()] : uses[root];
      bool writes = call && operand.getOperandNumber() >= call.getInputs().size();
      Value whole = writes ? getWhole(operand.get()) : nullptr;
      for (auto [writer, writersWhole] : earlier.writers)
        if (!whole || whole != writersWhole)
          step.after.push_back(writer);
      if (writes)
        llvm::append_range(step.after, earlier.readers);
      if (writes && isState)
        llvm::append_range(step.after, lastCheck);
      // Whoever follows this step follows all of those too.
      if (writes && !whole)
        earlier = {};
      if (writes)
        earlier.writers.emplace_back(index, whole);
      else
        earlier.readers.push_back(index);
      if (isa<ActivationOp>(root) || (countsOutputs && canLend(root)))
        if (size_t buffer = getBuffer(root); !llvm::is_contained(step.buffers, buffer))
          step.buffers.push_back(buffer);
    }
    if (!call) {
      llvm::append_range(step.after, lastCheck);
      lastCheck = {index};
    }
    llvm::erase(step.after, index);
    llvm::sort(step.after);
    step.after.erase(llvm::unique(step.after), step.after.end());
    steps.push_back(std::move(step));
    stepOps.push_back(op);
  }

  size_t getBuffer(Operation *root) {
    auto [found, isNew] = bufferIndices.try_emplace(root, buffers.size());
    if (isNew) {
      Expr size = getBytes(root->getResult(0));
      bool isBounded = true;
      size.walk([&](const Atom &atom) { isBounded &= atom.range.max < Expr::unboundedDim; });
      bool isOuter = root->getBlock() != ops.front()->getBlock();
      auto [first, last] = spans.at(root);
      buffers.push_back(
          {std::clamp<int64_t>(isBounded ? size.getRange().max : likely(size), 0, maxBytes),
           isOuter || !members.contains(first),
           isOuter || !members.contains(last) || canLend(root)});
    }
    return found->second;
  }

  /// Moves an op to the end, after the buffers that it needs. Placeholders keep their order.
  void place(Operation *op) {
    if (isa<PlaceholderOp>(op) && op->getNumOperands() == 0)
      return;
    if (!members.erase(op))
      return;
    for (Value operand : op->getOperands())
      place(operand.getDefiningOp());
    op->moveBefore(block, end);
  }

  ArrayRef<Operation *> ops;
  llvm::DenseSet<Operation *> members;
  const Spans &spans;
  const SizeEstimator &likely;
  bool countsOutputs;
  std::vector<memory::Step> steps;
  std::vector<Operation *> stepOps;
  std::vector<memory::OrderedBuffer> buffers;
  llvm::DenseMap<Operation *, size_t> bufferIndices;
  llvm::DenseMap<Operation *, Uses> uses;
  llvm::DenseMap<uint64_t, Uses> stateUses; ///< By slot.
  SmallVector<size_t, 1> lastCheck;
  mlir::Block *block = nullptr;
  mlir::Block::iterator end;
};

void orderBlock(mlir::Block &block, const SizeEstimator &likely, bool countsOutputs) {
  Spans spans;
  auto ops = llvm::to_vector(llvm::make_pointer_range(block));
  for (Operation *op : ops)
    op->walk([&](Operation *user) {
      for (Value buffer : isStep(user) ? user->getOperands() : ValueRange())
        spans.try_emplace(getRoot(buffer), op, op).first->second.second = op;
    });
  for (ArrayRef<Operation *> rest = ops; !rest.empty();
       rest = rest.drop_while(std::not_fn(isMovable))) {
    ArrayRef<Operation *> run = rest.take_while(isMovable);
    if (llvm::count_if(run, isStep) > 2)
      Segment(run, spans, likely, countsOutputs).reorder();
    rest = rest.drop_front(run.size());
  }
  for (Operation *op : ops)
    for (mlir::Region &region : op->getRegions())
      if (!countsOutputs)
        orderBlock(region.front(), likely, /*countsOutputs=*/false);
}

class OrderKernelsPass : public graph::Pass<OrderKernelsPass, EntryOp> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(OrderKernelsPass)
  static constexpr llvm::StringLiteral name = "order-kernels";
  static constexpr llvm::StringLiteral summary = "Order the calls for a low peak of live bytes";

  void runOnOperation() override {
    mlir::Block &block = *getOperation().getBody();
    SizeEstimator likely(getLikelySizes(getOperation()));
    orderBlock(block, likely, /*countsOutputs=*/false);
    // An output holds activations until it is written, so it matters which is written first.
    if (llvm::count_if(llvm::make_pointer_range(block), canLend) > 1)
      orderBlock(block, likely, /*countsOutputs=*/true);
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createOrderKernelsPass() {
  return std::make_unique<OrderKernelsPass>();
}

} // namespace tencast::program
