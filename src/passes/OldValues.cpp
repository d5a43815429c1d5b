// Finds who would write over which tensor, and who else reads it. None of this decides whether
// memory is shared: `remove-copies` does, by liveness.
#include "passes/OldValues.h"

#include "expr/SizeEstimator.h"
#include "graph/Action.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Updates.h"

#include "llvm/ADT/StringSet.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// Saving part of a tensor must be much cheaper than copying it all.
constexpr int64_t minBasePerSavedElement = 4;

/// The op itself, or the last in a kernel.
Operation *getLastInner(Operation *op) {
  auto kernel = dyn_cast_or_null<KernelOp>(op);
  return kernel ? kernel.getBody()->back().getPrevNode() : op;
}

/// An operand of `getLastInner(op)`, as the tensor outside. Null if the kernel computes it.
Value getOuter(Operation *op, Value inner) {
  auto argument = dyn_cast<mlir::BlockArgument>(inner);
  if (!isa<KernelOp>(op))
    return inner;
  return argument ? op->getOperand(argument.getArgNumber()) : nullptr;
}

/// What a map, or a kernel, is a view of. Null if it is none.
Value getViewSource(Operation *op) {
  auto map = dyn_cast_or_null<MapOp>(getLastInner(op));
  ReadOp read = map && !map.getPinned() ? getViewRead(map) : nullptr;
  return read && op->getNumResults() == 1 ? getOuter(op, read.getTensor()) : nullptr;
}

/// The base of an update or a scatter. Null for other ops.
Value getChangedBase(Operation *op) {
  Operation *inner = getLastInner(op);
  return llvm::isa_and_present<UpdateOp, ScatterOp>(inner) ? getOuter(op, inner->getOperand(0))
                                                           : nullptr;
}

/// The uses of a tensor and of its views, but for those that make the views.
SmallVector<Operation *> getViewUsers(Value tensor) {
  SmallVector<Operation *> users;
  for (Values pending{tensor}; !pending.empty();)
    for (Operation *user : pending.pop_back_val().getUsers())
      if (Operation *consumer = getConsumer(user); getViewSource(consumer))
        pending.push_back(consumer->getResult(0));
      else
        users.push_back(user);
  return users;
}

/// Visits each operand of the op and of those in it.
void forEachOperand(Operation *op, llvm::function_ref<void(Value)> visit) {
  if (isa<KernelOp>(op))
    llvm::for_each(op->getOperands(), visit);
  else
    op->walk([&](Operation *nested) { llvm::for_each(nested->getOperands(), visit); });
}

/// Tells which ops of the writer's block need its results.
class Followers {
public:
  explicit Followers(Operation *writer) : writer(writer), next(writer->getNextNode()) {
    found.insert(writer);
  }

  bool contains(Operation *op) {
    for (; next && !op->isBeforeInBlock(next); next = next->getNextNode())
      if (usesFound(next))
        found.insert(next);
    return op != writer && found.contains(op);
  }

  bool usesFound(Operation *op) const {
    bool uses = false;
    forEachOperand(op, [&](Value operand) { uses |= found.contains(operand.getDefiningOp()); });
    return uses;
  }

private:
  Operation *writer;
  Operation *next; ///< The first that has not been looked at.
  llvm::DenseSet<Operation *> found;
};

/// The shape of the read's map, with 1 for the axes along which it only repeats an element. A map
/// that may be empty reads nothing then, so such an axis stays.
Exprs getReadShape(ReadOp read) {
  Exprs shape(cast<MapOp>(read->getParentOp()).getShape());
  auto isScalar = [](Value start) {
    auto source = start.getDefiningOp<ReadOp>();
    return source && source.getPosition().empty() && isUnconditional(source);
  };
  if (!read.getGuards().empty() || !llvm::all_of(read.getDynamic(), isScalar))
    return shape;
  for (auto [axis, extent] : llvm::enumerate(shape))
    if (extent.getRange().min > 0 && llvm::none_of(read.getPosition(), [&](const Expr &at) {
          return at.usesIndex(int64_t(axis));
        }))
      extent = 1;
  return shape;
}

class OldValueSaver {
public:
  OldValueSaver(Operation *writer, const SizeEstimator &likely)
      : writer(writer), likely(likely), followers(writer) {}

  void save(Value tensor) {
    int64_t most = likely(getTensorType(tensor).getElementCount()) / minBasePerSavedElement;
    SmallVector<ReadOp> reads;
    for (Operation *user : tensor.getUsers())
      if (auto read = dyn_cast<ReadOp>(user))
        reads.push_back(read);
    for (ReadOp read : reads) {
      auto map = cast<MapOp>(read->getParentOp());
      if (map->getBlock() != writer->getBlock() || likely(product(getReadShape(read))) > most)
        continue;
      llvm::DenseSet<Operation *> seen;
      bool isFollower = followers.contains(map);
      if (!isFollower && (map.getPinned() || !mayFuseWithFollower(map, seen)))
        continue;
      if (isFollower || likely(map.getType().getElementCount()) > most)
        extract(read, map);
      else if (rewrite(map, "save-old-value"))
        map.setPinned(true);
    }
  }

private:
  /// Follows the users for as long as they may share a kernel.
  bool mayFuseWithFollower(Operation *op, llvm::DenseSet<Operation *> &seen) {
    return llvm::any_of(op->getUsers(), [&](Operation *user) {
      user = writer->getBlock()->findAncestorOpInBlock(*user);
      if (user == writer || !seen.insert(user).second)
        return false;
      if (followers.contains(user))
        return true;
      auto map = dyn_cast<MapOp>(user);
      return (map ? !map.getPinned() : isa<DotOp, ReduceOp>(user)) &&
             mayFuseWithFollower(user, seen);
    });
  }

  void extract(ReadOp read, MapOp map) {
    auto repeated = extractScalar(read, map).getDefiningOp<MapOp>();
    if (!followers.usesFound(repeated) && rewrite(map, "save-old-value")) {
      auto saved = Builder(map)
                       .view(repeated, getReadShape(read), [](const Exprs &at) { return at; })
                       .getDefiningOp<MapOp>();
      inlineRead(getViewRead(saved));
      saved.setPinned(true);
      Body body(read.getLoc(), map.getBody(), map.getShape());
      body.setInsertionPoint(read);
      read.replaceAllUsesWith(body.readBroadcast(saved));
    }
    repeated.erase();
  }

  Operation *writer;
  const SizeEstimator &likely;
  Followers followers;
};

/// Ops that are to move down their block together.
class SinkingOps {
public:
  /// Whether the op must stay behind those that sink.
  bool holdsBack(Operation *op) const {
    bool isHeld = hasEffects && holdsEffects(op);
    forEachOperand(op, [&](Value operand) { isHeld |= ops.contains(operand.getDefiningOp()); });
    if (!isHeld && !dims.empty())
      forEachUsedDim(op, [&](const Atom &dim) { isHeld |= dims.contains(dim.name); });
    return isHeld;
  }

  void add(Operation *op) {
    ops.insert(op);
    hasEffects |= holdsEffects(op);
    // What follows a requirement may rely on it.
    auto require = dyn_cast<RequireOp>(op);
    forEachDim(require ? Exprs(require.getConditions()) : getDefinedDims(op),
               [&](const Atom &dim) { dims.insert(dim.name); });
  }

  void moveBehind(Operation *place) const {
    for (Operation *op : llvm::reverse(ops))
      op->moveAfter(place);
  }

private:
  /// Checks and callbacks keep their order.
  static bool holdsEffects(Operation *op) {
    auto dim = dyn_cast<DimOp>(op);
    if (!isControl(op))
      return dim ? !dim.getClamped() : !mlir::isMemoryEffectFree(op);
    return llvm::any_of(op->getRegions(), [](mlir::Region &region) {
      return llvm::any_of(llvm::make_pointer_range(region.front()), holdsEffects);
    });
  }

  static void forEachUsedDim(Operation *op, llvm::function_ref<void(const Atom &)> visit) {
    mlir::AttrTypeWalker walker;
    walker.addWalk([&](TensorType type) { forEachDim(type.getShape(), visit); });
    walker.addWalk([&](ExprsAttr exprs) { forEachDim(exprs.getValue(), visit); });
    op->walk([&](Operation *nested) {
      walker.walk(nested->getAttrDictionary());
      for (Type type : llvm::concat<Type>(nested->getOperandTypes(), nested->getResultTypes()))
        walker.walk(type);
    });
  }

  llvm::SetVector<Operation *> ops;
  llvm::StringSet<> dims; ///< That they define or check.
  bool hasEffects = false;
};

/// Does nothing if a reader needs the writer's result, since the two tensors then exist at once.
void sinkBehindReaders(Operation *writer, Value tensor) {
  mlir::Block *block = writer->getBlock();
  llvm::SmallPtrSet<Operation *, 4> readers;
  for (Operation *user : getViewUsers(tensor))
    if (Operation *reader = block->findAncestorOpInBlock(*user);
        reader && writer->isBeforeInBlock(reader))
      readers.insert(reader);
  if (readers.empty() || readers.contains(block->getTerminator()))
    return;
  SinkingOps sinking;
  sinking.add(writer);
  Operation *last = writer;
  while (!readers.empty()) {
    last = last->getNextNode();
    bool isReader = readers.erase(last);
    if (!sinking.holdsBack(last))
      continue;
    if (isReader)
      return note({writer, last}, "not in place: the old value is read after the new one is made");
    sinking.add(last);
  }
  if (rewrite(writer, "read-old-value-first"))
    sinking.moveBehind(last);
}

/// Lets the op that first writes `next` do so where `old` lies.
void sinkFirstWriter(Value old, Value next, mlir::Block *block) {
  if (fitsInRegisters(getTensorType(old)))
    return;
  next = getViewed(next);
  while (Value base = getChangedBase(next.getDefiningOp()))
    next = getViewed(base);
  if (Operation *writer = next.getDefiningOp(); writer && writer->getBlock() == block)
    sinkBehindReaders(writer, old);
}

} // namespace

Value getViewed(Value tensor) {
  while (Value source = getViewSource(tensor.getDefiningOp()))
    tensor = source;
  return tensor;
}

llvm::SmallSetVector<Value, 4> getOverwritten(Operation *op) {
  llvm::SmallSetVector<Value, 4> tensors;
  auto add = [&](Value tensor) {
    if (tensor && !fitsInRegisters(getTensorType(tensor)) &&
        !op->isAncestor(getViewed(tensor).getParentBlock()->getParentOp()))
      tensors.insert(getViewed(tensor));
  };
  add(getChangedBase(op));
  if (isa<LoopOp>(op))
    llvm::for_each(op->getOperands(), add);
  if (isa<IfOp>(op)) {
    for (mlir::Region &side : op->getRegions()) {
      llvm::for_each(side.front().back().getOperands(), add);
      for (Operation &inner : side.front())
        llvm::for_each(getOverwritten(&inner), add);
    }
  }
  return tensors;
}

void saveOldValues(mlir::func::FuncOp function) {
  SizeEstimator likely(getSignature(function));
  bool hasWriters = false;
  for (Operation *op : getAllOps(function.front())) {
    for (Value tensor : getOverwritten(op)) {
      OldValueSaver(op, likely).save(tensor);
      hasWriters = true;
      // The reads that were replaced must not count for the next writer.
      for (Operation *user : llvm::make_early_inc_range(tensor.getUsers()))
        if (isa<ReadOp>(user) && user->use_empty())
          user->erase();
    }
  }
  if (hasWriters)
    for (MapOp map : getAllOps<MapOp>(function.front()))
      eraseDeadOps(*map.getBody());
}

void readOldValuesFirst(mlir::func::FuncOp function) {
  mlir::Block &block = function.front();
  Signature signature = getSignature(function);
  for (auto [next, output] : llvm::zip_equal(block.back().getOperands(), signature.outputs))
    for (auto [old, input] : llvm::zip_equal(block.getArguments(), signature.inputs))
      if (input.slot == output.slot && input.capacity.empty())
        sinkFirstWriter(old, next, &block);
  for (LoopOp loop : getAllOps<LoopOp>(block))
    for (auto [old, next] :
         llvm::zip(loop.getBody()->getArguments(), loop.getBody()->back().getOperands()))
      sinkFirstWriter(old, next, loop.getBody());
  for (Operation *op : getAllOps(block))
    for (Value tensor : getOverwritten(op))
      sinkBehindReaders(op, tensor);
}

} // namespace tencast::passes
