// Follows the names through one turn of a loop, and then gives each step the slots that it means.
#include "program/Rotation.h"

#include "graph/Action.h"
#include "graph/Control.h"
#include "program/Liveness.h"
#include "program/Views.h"

#include "tencast.h"

#include "llvm/ADT/MapVector.h"

namespace tencast::program {
namespace {

/// A smaller buffer is copied within L1, in about the time of a kernel's call.
constexpr int64_t minRotatedBytes = 2 << 10;
/// There may be a copy before the loop and one behind it.
constexpr int64_t minRotatedTurns = 3;

class Rotation {
public:
  Rotation(LoopOp loop, const Liveness &liveness) : loop(loop), liveness(liveness) {
    ComputedDims computed(loop->getParentOfType<EntryOp>());
    for (auto [position, access] : llvm::enumerate(liveness.accesses)) {
      if (access.op->getParentOp() != loop || !access.isCopy)
        continue;
      Operation *source = getRoot(access.reads[0]);
      Operation *target = getRoot(access.writes[0]);
      if (source == target || !canRotate(source, computed) || !canRotate(target, computed) ||
          liveness.getLiveAfter(source).contains(int64_t(position)))
        continue;
      exchanges.insert(&access);
      homes.try_emplace(source, source);
      homes.try_emplace(target, target);
      std::swap(homes[source], homes[target]);
    }
  }

  /// Says whether it has changed the entry.
  bool run() {
    if (exchanges.empty() || !rewrite(loop, "rotate-buffers"))
      return false;
    makeSlots();
    renameInBody();
    for (Operation *array : llvm::make_first_range(homes)) {
      if (loop->isAncestor(array))
        continue;
      enter(array);
      if (liveness.isLiveAfter(array, loop))
        leave(array);
    }
    return true;
  }

private:
  /// In turn `k`, the array starts in the slot `index + k` of `ring`, modulo their number.
  struct Slot {
    ActivationOp ring;
    int64_t index;
  };

  static bool canRotate(Operation *root, const ComputedDims &computed) {
    auto array = dyn_cast<PlaceholderOp>(root);
    Expr bytes = getBytes(root->getResult(0));
    bool changesSize = false;
    graph::forEachDim(bytes, [&](const Atom &dim) {
      changesSize |= llvm::is_contained(computed.all, Expr::symbol(dim.name, dim.range));
    });
    return (array ? array.getOutput() && !array.getState() : isa<ActivationOp>(root)) &&
           !changesSize && bytes.getRange().max >= minRotatedBytes;
  }

  void makeSlots() {
    for (Operation *first : llvm::make_first_range(homes)) {
      if (slots.contains(first))
        continue;
      SmallVector<Operation *> cycle{first};
      while (homes[cycle.back()] != first)
        cycle.push_back(homes[cycle.back()]);
      mlir::ImplicitLocOpBuilder builder(first->getLoc(), loop);
      Expr lines = ceilDiv(getBytes(first->getResult(0)), TENCAST_ALIGNMENT);
      auto type = graph::TensorType::get({std::ssize(cycle), lines * TENCAST_ALIGNMENT},
                                         builder.getI8Type());
      auto ring = ActivationOp::create(builder, BufferType::get(type), nullptr, nullptr);
      for (auto [index, array] : llvm::enumerate(cycle))
        slots[array] = {ring, int64_t(index)};
    }
  }

  /// A buffer like `array`, in the slot that `home` has at the start of a turn.
  Value view(Operation *array, Operation *home, const Expr &turn, Operation *user) {
    auto [ring, index] = slots.at(home);
    ArrayRef<Expr> shape = ring.getType().getTensor().getShape();
    BufferType type = getBufferType(array->getResult(0));
    Expr stride = floorDiv(shape[1], graph::getByteWidth(type.getTensor().getElementType()));
    mlir::ImplicitLocOpBuilder builder(array->getLoc(), user);
    return ViewOp::create(builder, type, ring,
                          ArrayRef<Expr>(mod(turn + index, shape[0]) * stride));
  }

  /// `buffer`, as a view of `root` in the place of its own.
  static Value rebase(Value buffer, Value root, Operation *user) {
    auto view = buffer.getDefiningOp<ViewOp>();
    if (!view)
      return root;
    Value base = rebase(view.getBase(), root, user);
    Operation *copy = mlir::OpBuilder(user).clone(*view);
    copy->setOperand(0, base);
    return copy->getResult(0);
  }

  void rename(mlir::OpOperand &operand, Operation *home, const Expr &turn) {
    Operation *user = operand.getOwner();
    operand.set(rebase(operand.get(), view(getRoot(operand.get()), home, turn, user), user));
  }

  void renameInBody() {
    llvm::DenseMap<Operation *, Operation *> current;
    for (Operation *array : llvm::make_first_range(homes))
      current[array] = array;
    Expr turn = loop.getCounter()[0];
    unsigned pair = 0;
    Operation *previous = nullptr;
    // Exchanges are erased last, since their accesses point at them.
    llvm::MapVector<Operation *, llvm::BitVector> idle;
    for (const Access &access : liveness.accesses) {
      Operation *op = access.op;
      if (!loop->isProperAncestor(op))
        continue;
      pair = op == std::exchange(previous, op) ? pair + 1 : 0;
      llvm::BitVector own(op->getNumOperands(), !isa<MoveOp>(op));
      if (isa<MoveOp>(op))
        own.set(pair).set(pair + (op->getNumOperands() / 2));
      if (exchanges.contains(&access)) {
        std::swap(current[getRoot(access.reads[0])], current[getRoot(access.writes[0])]);
        idle[op] |= own;
        continue;
      }
      for (unsigned index : own.set_bits())
        if (Operation *home = current.lookup(getRoot(op->getOperand(index))))
          rename(op->getOpOperand(index), home, turn);
    }
    for (auto &[op, operands] : idle)
      if (operands.all())
        op->erase();
      else
        op->eraseOperands(operands);
  }

  /// An array whose life starts in the loop's block lies in its first slot from then on.
  void enter(Operation *array) {
    mlir::OpBuilder builder(loop);
    if (array->getBlock() != loop->getBlock()) {
      if (liveness.isLiveBefore(array, loop))
        MoveOp::create(builder, loop.getLoc(), array->getResults(), view(array, array, 0, loop),
                       ArrayRef<Expr>());
      return;
    }
    ActivationOp ring = slots.at(array).ring;
    for (Operation *step : getAll<Operation *>(loop->getParentOfType<EntryOp>())) {
      if (step == loop)
        break;
      for (mlir::OpOperand &operand : step->getOpOperands()) {
        if (!isStep(step) || getRoot(operand.get()) != array)
          continue;
        if (Operation *outer = loop->getBlock()->findAncestorOpInBlock(*step);
            outer->isBeforeInBlock(ring))
          ring->moveBefore(outer);
        rename(operand, array, 0);
      }
    }
  }

  void leave(Operation *array) {
    mlir::OpBuilder builder(loop->getBlock(), std::next(loop->getIterator()));
    auto move = MoveOp::create(builder, loop.getLoc(), array->getResults(), array->getResults(),
                               ArrayRef<Expr>());
    rename(move->getOpOperand(0), array,
           loop.getCount().empty() ? loop.getLimit()[0] : loop.getCount()[0]);
  }

  LoopOp loop;
  const Liveness &liveness;
  llvm::DenseSet<const Access *> exchanges;
  /// For each array: the one in whose memory of a turn's start it lies at the turn's end.
  llvm::MapVector<Operation *, Operation *> homes;
  llvm::DenseMap<Operation *, Slot> slots;
};

} // namespace

void rotateBuffers(EntryOp entry, const mlir::SymbolTable &kernels) {
  std::optional<Liveness> liveness;
  SmallVector<LoopOp> loops;
  // Inner loops go first, since a slot is never rotated again.
  entry.walk([&](LoopOp loop) { loops.push_back(loop); });
  for (LoopOp loop : loops) {
    if (loop.getLimit()[0].getRange().max < minRotatedTurns)
      continue;
    if (!liveness)
      liveness.emplace(entry, kernels);
    if (Rotation(loop, *liveness).run())
      liveness.reset();
  }
}

} // namespace tencast::program
