// Turns each op where it stands, and puts transpositions around it. `simplify` cancels those.
#include "import/linalg/ItemLanes.h"

#include "graph/Substitute.h"

namespace tencast::linalg {
namespace {

constexpr std::array<int64_t, 3> itemsLast{1, 2, 0};
/// For a loop's stack of such tensors.
constexpr std::array<int64_t, 4> stackedItemsLast{0, 2, 3, 1};

class LaneTurner {
public:
  void turn(Operation *op) {
    Operation *parent = op->getParentOp();
    if (isa<graph::ReduceOp, graph::UpdateOp, graph::LoopOp>(op) ||
        (isa<graph::YieldOp>(op) && isa<graph::LoopOp, graph::IfOp>(parent)))
      turnOperands(op);
    if (auto loop = dyn_cast<graph::LoopOp>(op))
      return turnLoop(loop);
    if (!isa<graph::MapOp, graph::ReduceOp, graph::UpdateOp, graph::IfOp>(op))
      return;
    if (op->getNumResults() > 0 && hasRank(op->getResult(0), 3))
      turnAttributes(op);
    for (Value result : op->getResults())
      turnValue(result, itemsLast);
  }

  Value getAsItWas(Value tensor) const { return views.lookup_or(tensor, tensor); }

private:
  static bool hasRank(Value tensor, size_t rank) { return graph::getShape(tensor).size() == rank; }

  static void turnOperands(Operation *op) {
    for (mlir::OpOperand &operand : op->getOpOperands())
      if (hasRank(operand.get(), 3))
        operand.set(graph::Builder(op).transpose(operand.get(), itemsLast));
  }

  static void turnAttributes(Operation *op) {
    SmallVector<int64_t> places = graph::invertPermutation(itemsLast);
    if (auto map = dyn_cast<graph::MapOp>(op)) {
      Exprs indices = graph::permute(getIndices(graph::permute(map.getShape(), itemsLast)), places);
      graph::substitute(map, std::identity(), [&](const Expr &x) { return x.compose(indices); });
    } else if (auto reduce = dyn_cast<graph::ReduceOp>(op)) {
      auto axes = llvm::map_to_vector(reduce.getAxes(), [&](int64_t axis) { return places[axis]; });
      llvm::sort(axes);
      reduce.setAxes(axes);
    } else if (auto update = dyn_cast<graph::UpdateOp>(op)) {
      update.setOrigin(graph::permute(update.getOrigin(), itemsLast));
    }
  }

  void turnLoop(graph::LoopOp loop) {
    for (Value argument : loop.getBody()->getArguments())
      turnValue(argument, itemsLast);
    size_t carried = loop.getInitial().size();
    for (Value result : loop.getResults().take_front(carried))
      turnValue(result, itemsLast);
    for (Value stack : loop.getResults().drop_front(carried))
      turnValue(stack, stackedItemsLast);
  }

  void turnValue(Value tensor, ArrayRef<int64_t> order) {
    if (!hasRank(tensor, order.size()))
      return;
    auto uses = llvm::to_vector(llvm::make_pointer_range(tensor.getUses()));
    tensor.setType(graph::TensorType::get(graph::permute(graph::getShape(tensor), order),
                                          graph::getElementType(tensor)));
    graph::Builder builder(tensor.getLoc(), tensor.getContext());
    builder.setInsertionPointAfterValue(tensor);
    Value view = views[tensor] = builder.transpose(tensor, graph::invertPermutation(order));
    for (mlir::OpOperand *use : uses)
      use->set(view);
  }

  llvm::DenseMap<Value, Value> views;
};

} // namespace

Expected<importer::Tensors>
emitInItemLanes(importer::TensorBuilder &e,
                llvm::function_ref<Expected<importer::Tensors>()> emit) {
  mlir::Block &block = *e.getBuilder().getInsertionBlock();
  mlir::Block::iterator end = e.getBuilder().getInsertionPoint();
  Operation *before = end == block.begin() ? nullptr : &*std::prev(end);
  TENCAST_TRY(importer::Tensors results, emit());

  SmallVector<Operation *> made;
  for (Operation &op :
       llvm::make_range(before ? std::next(before->getIterator()) : block.begin(), end))
    op.walk([&](Operation *inner) { made.push_back(inner); });
  LaneTurner turner;
  for (Operation *op : made)
    turner.turn(op);
  for (importer::Tensor &result : results)
    result.value = turner.getAsItWas(result.value);
  return results;
}

} // namespace tencast::linalg
