// First decides which ops belong together, and only then makes the kernels.
#include "passes/Fuse.h"

#include "expr/IndexSpace.h"
#include "expr/SizeEstimator.h"
#include "graph/Action.h"
#include "graph/Attention.h"
#include "graph/Barriers.h"
#include "graph/Builder.h"
#include "graph/Constants.h"
#include "graph/Contraction.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Parts.h"
#include "graph/Rows.h"
#include "graph/Windows.h"
#include "passes/Bodies.h"
#include "passes/Companions.h"
#include "passes/FourierEpilogues.h"
#include "passes/Kernels.h"
#include "passes/OldValues.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// Bodies stop growing at this cost, and kernels at this many ops, to keep compile time linear.
constexpr int64_t maxBodyCost = 192;
constexpr size_t maxRowKernelOps = 16;
/// With fewer rows, a further kernel costs more than strided stores do.
constexpr int64_t minStridedRows = 64;
/// How many ops deep a lookup computes its bounds itself.
constexpr int maxBoundSteps = 3;

using Group = SmallVector<Operation *>;

SmallVector<ReadOp> getReadsOf(MapOp map, Value tensor) {
  return llvm::filter_to_vector(map.getOps<ReadOp>(),
                                [&](ReadOp read) { return read.getTensor() == tensor; });
}

/// If `map` reads each element of `tensor` exactly once: where in `map` that is.
std::optional<Exprs> getOneToOnePosition(MapOp map, Value tensor) {
  SmallVector<ReadOp> reads = getReadsOf(map, tensor);
  if (!llvm::all_of(reads, [&](ReadOp read) {
        return isUnconditional(read) && read.getPosition() == reads[0].getPosition();
      }))
    return std::nullopt;
  return invertOffset(getDenseOffset(reads[0]), map.getShape(), getShape(tensor));
}

class Fuser {
public:
  Fuser(mlir::func::FuncOp function, const FusionRules &rules)
      : rules(rules), block(function.front()), constants(block), likely(getSignature(function)) {}

  void run() {
    hoistConstants();
    for (Operation *op : getAllOps(block))
      if (isa<DotOp, ConvOp, AttendOp, ReduceOp>(op))
        takeOperandViews(op);
    for (AttendOp attend : getAllOps<AttendOp>(block))
      takeScores(attend);
    for (LookupOp lookup : getAllOps<LookupOp>(block))
      for (Value bounds : {lookup.getStarts(), lookup.getEnds()})
        if (auto map = bounds.getDefiningOp<MapOp>(); map && !isConstant(map))
          inlineSourcesOfBounds(map);
    eraseDeadOps(block);

    // Epilogues get the first claim on elementwise work; only what is left may be recomputed.
    inlineProducers(/*mayRecompute=*/false);
    for (MapOp map : getAllOps<MapOp>(block))
      attachEpilogue(map);
    inlineProducers(/*mayRecompute=*/true);

    for (LookupOp lookup : getAllOps<LookupOp>(block))
      copyOperandMaps(lookup);
    // A map between two transforms goes to the second.
    SmallVector<FourierOp> transforms = getAllOps<FourierOp>(block);
    for (FourierOp transform : llvm::reverse(transforms))
      takeFourierMaps(transform);
    for (Operation *op : getAllOps(block)) {
      order.try_emplace(op, order.size());
      if (isa<ScanOp, ScatterOp, SortOp>(op) && !slowsScan(op))
        takeOperandMaps(op, op->getOperands());
      else if (auto forest = dyn_cast<ForestOp>(op))
        takeOperandMaps(op, op->getOperands().take_front(forest.getCategories() ? 2 : 1));
    }
    for (ReduceOp reduce : getAllOps<ReduceOp>(block))
      if (!leaders.contains(reduce))
        growRows(reduce);
    Group ops = getAllOps(block);
    for (Operation *op : llvm::reverse(ops))
      if (auto map = dyn_cast<MapOp>(op); map && !leaders.contains(map) && !isWindowMap(map))
        takeCompanions(map, op);
    makeKernels();
  }

private:
  bool isConstant(Operation *op) const { return constants.contains(op->getResult(0)); }

  /// Whether the two run at the same time, and equally often.
  bool mayShareKernel(Operation *lhs, Operation *rhs) const {
    return lhs->getBlock() == rhs->getBlock() && isConstant(lhs) == isConstant(rhs);
  }
  void join(Operation *leader, Operation *op) { leaders[op] = leaders[leader] = leader; }

  void hoistConstants() {
    for (Operation *op : getAllOps(block))
      if (op->getBlock() != &block && op->getNumResults() > 0 && isConstant(op))
        op->moveBefore(block.findAncestorOpInBlock(*op));
  }

  /// Gives the op a view of its own for each operand that it can read in place.
  void takeOperandViews(Operation *op) {
    for (mlir::OpOperand &operand : op->getOpOperands()) {
      auto view = operand.get().getDefiningOp<MapOp>();
      if (!view || view.getPinned() || !rules.readsInPlace(view, operand) ||
          !rewrite(op, "read-in-place"))
        continue;
      Operation *copy = Builder(op).clone(*view);
      operand.set(copy->getResult(0));
      if (!isa<ReduceOp>(op))
        join(op, copy);
      else
        constants.update(copy);
    }
  }

  /// Moves the product of queries and keys, its views and the map after it into the attention.
  void takeScores(AttendOp attend) {
    DotOp dot = getScoresDot(attend);
    if (!dot || !mayShareKernel(dot, attend) || !rewrite(attend, "fuse-scores"))
      return;
    for (Value operand : dot->getOperands())
      if (Operation *view = operand.getDefiningOp(); leaders.lookup(view) == dot)
        join(attend, view);
    join(attend, dot);
    join(attend, attend.getScores().getDefiningOp());
  }

  /// A scan of floats with few lines takes one element at a time, where a map of its own would take
  /// whole vectors.
  bool slowsScan(Operation *op) const {
    auto scan = dyn_cast<ScanOp>(op);
    if (!scan)
      return false;
    Exprs lines(getShape(op->getResult(0)));
    lines[scan.getAxis()] = 1;
    return likely(product(lines)) < rules.minScanLines &&
           llvm::any_of(
               op->getOperands(),
               [&](Value operand) {
                 auto map = operand.getDefiningOp<MapOp>();
                 return map && !getElementType(map).isInteger() &&
                        getCost(map) > 2 * rules.storeAndLoadCost;
               });
  }

  /// For an op that reads each element of these operands once.
  void takeOperandMaps(Operation *op, ValueRange operands) {
    for (Value operand : operands)
      if (auto map = operand.getDefiningOp<MapOp>();
          map && operand.hasOneUse() && !map.getPinned() && !leaders.contains(map) &&
          mayShareKernel(map, op) && !keepsScatterFromBase(map, op) && rewrite(op, "read-in-place"))
        join(op, map);
  }

  /// Views, and the zeros of a real signal's imaginary part, are copied if others need them too.
  void takeFourierMaps(FourierOp op) {
    auto mayJoin = [&](MapOp map) { return !leaders.contains(map) && mayShareKernel(map, op); };
    if (SmallVector<MapOp> maps = findEpilogues(op);
        !maps.empty() && llvm::all_of(maps, mayJoin) && rewrite(op, "fuse-epilogue"))
      for (MapOp map : maps)
        join(op, map);
    for (mlir::OpOperand &operand : op->getOpOperands()) {
      auto map = operand.get().getDefiningOp<MapOp>();
      if (!map || map.getPinned() || !suitsFourier(map) || leaders.contains(map))
        continue;
      bool isOwn = map->hasOneUse() && mayJoin(map);
      bool isFree = getViewRead(map) || getCost(map) == 0;
      if (!(isOwn || isFree) || !rewrite(op, "read-in-place"))
        continue;
      if (!isOwn)
        operand.set(Builder(op).clone(*map)->getResult(0));
      join(op, operand.get().getDefiningOp());
      if (map->use_empty())
        map.erase();
    }
  }

  /// A scatter can write into its base only if that is a buffer, which its kernel reads for nothing
  /// else. That saves a copy of the whole for each few elements that change.
  static bool keepsScatterFromBase(MapOp map, Operation *op) {
    auto scatter = dyn_cast<ScatterOp>(op);
    if (!scatter)
      return false;
    Value base = scatter.getBase();
    if (auto view = base.getDefiningOp<MapOp>(); view && isReshape(view))
      base = getViewRead(view).getTensor();
    return map.getResult() == scatter.getBase() ? isReshape(map) : !getReadsOf(map, base).empty();
  }

  /// A bag's start and end both come from its offsets, often cast and joined with a last one. All
  /// that is cheaper to do twice than to store.
  void inlineSourcesOfBounds(MapOp bounds) {
    for (int step = 0; step < maxBoundSteps; ++step)
      for (ReadOp read : getReads(bounds)) {
        Operation *source = read.getTensor().getDefiningOp();
        auto concat = dyn_cast_or_null<ConcatOp>(source);
        bool isCheap = concat ? isUnconditional(read) && concat.getInputs().size() == 2
                              : canInline(read) && getCost(source) <= rules.storeAndLoadCost;
        if (isCheap && !isConstant(source) && rewrite(bounds, "inline"))
          concat ? inlineConcat(read) : inlineRead(read);
      }
    simplifyBody(bounds);
  }

  /// A lookup needs little of its table, so it computes those elements itself, even where several
  /// lookups share the table.
  void copyOperandMaps(LookupOp lookup) {
    for (mlir::OpOperand &operand : lookup->getOpOperands()) {
      auto map = operand.get().getDefiningOp<MapOp>();
      // Work on constants is done once, unless all it does is to count or to repeat.
      bool isList = &operand != &lookup.getTableMutable();
      if (!map || map.getPinned() || leaders.contains(map) ||
          (isConstant(map) && !(isList && (getViewRead(map) || getReads(map).empty()))) ||
          (!getViewRead(map) && !llvm::all_of(map->getUsers(), llvm::IsaPred<LookupOp>)) ||
          !rewrite(lookup, "read-in-place"))
        continue;
      if (map->hasOneUse())
        map->moveBefore(lookup);
      else
        operand.set(Builder(lookup).clone(*map)->getResult(0));
      join(lookup, operand.get().getDefiningOp());
    }
  }

  /// Whether `map` can be computed from the tiles of a contraction that has `tensor`'s layout.
  bool canFollowTiles(MapOp map, Value tensor, Operation *contraction) const {
    std::optional<Exprs> position = getOneToOnePosition(map, tensor);
    if (!position)
      return false;
    return rules.canStoreAt(contraction, getShape(tensor),
                            getOffset(*position, getDenseStrides(map.getShape())));
  }

  /// Whether `producer` narrows a contraction's integers, and should be what that kernel stores:
  /// `consumer` widens them again for a pool, or is the epilogue of a later contraction.
  bool endsQuantizedLayer(MapOp producer, MapOp consumer) const {
    Operation *own = feeders.lookup(producer);
    Type narrow = getElementType(producer);
    if (!own || !narrow.isInteger() || !getElementType(own->getResult(0)).isInteger(32) ||
        getByteWidth(narrow) > 2)
      return false;
    if (getElementType(consumer).isInteger() &&
        getByteWidth(getElementType(consumer)) > getByteWidth(narrow) &&
        llvm::all_of(consumer->getUsers(), llvm::IsaPred<ReduceOp>))
      return true;
    return llvm::any_of(getTensorOperands(consumer), [&](Value operand) {
      Operation *source = operand.getDefiningOp();
      Operation *other = isContraction(source) ? source : feeders.lookup(source);
      return other && other->getBlock() == own->getBlock() && own->isBeforeInBlock(other);
    });
  }

  /// What stands against inlining, or nothing.
  std::string findObstacle(MapOp producer, MapOp consumer, bool mayRecompute) {
    if (leaders.contains(producer))
      return "it is already part of another kernel";
    if (!mayShareKernel(producer, consumer))
      return isConstant(producer) ? "it is computed once, with the weights"
                                  : "the two are in different branches or loops";
    if (producer.getPinned())
      return "it is pinned";
    if (int64_t cost = getCost(producer) + getCost(consumer); cost > maxBodyCost)
      return llvm::formatv("the body would cost {0}, past the limit of {1}", cost, maxBodyCost);
    if (!llvm::all_of(getReadsOf(consumer, producer), canInline))
      return "a read is guarded, or its position would grow too complex";
    if (!mayRecompute) {
      if (endsQuantizedLayer(producer, consumer))
        return "wider integers would be stored in its place";
      if (Operation *contraction = feeders.lookup(producer))
        return canFollowTiles(consumer, producer, contraction) ? "" : "it could not follow tiles";
      return getOneToOnePosition(consumer, producer) ? "" : "it would be recomputed";
    }
    int64_t stored = likely(producer.getType().getElementCount());
    int64_t computed =
        likely(product(getPointShape(consumer))) * std::ssize(getReadsOf(consumer, producer));
    if (isConstant(consumer) ||
        computed * getCost(producer) <= stored * (getCost(producer) + rules.storeAndLoadCost))
      return "";
    return llvm::formatv("computing {0} elements at a cost of {1} is dearer than storing {2}",
                         computed, getCost(producer), stored);
  }

  /// Only the second round, which may recompute, has the last word.
  bool shouldInline(MapOp producer, MapOp consumer, bool mayRecompute) {
    std::string obstacle = findObstacle(producer, consumer, mayRecompute);
    if (mayRecompute && !obstacle.empty() && !leaders.contains(producer))
      note({producer, consumer}, "not inlined: {0}", obstacle);
    return obstacle.empty();
  }

  /// Goes backwards, so that the users of a value have merged before it is considered.
  void inlineProducers(bool mayRecompute) {
    feeders.clear();
    for (MapOp map : getAllOps<MapOp>(block))
      for (Value operand : getTensorOperands(map))
        if (Operation *source = operand.getDefiningOp();
            !leaders.contains(map) && source &&
            (rules.takesEpilogue(source) || feeders.contains(source)))
          feeders[map] = rules.takesEpilogue(source) ? source : feeders.lookup(source);

    Group ops = getAllOps(block);
    for (Operation *op : llvm::reverse(ops)) {
      auto producer = dyn_cast<MapOp>(op);
      auto consumer = producer ? dyn_cast_or_null<MapOp>(getOnlyConsumer(producer)) : nullptr;
      if (mayRecompute && producer && !producer->use_empty() && !leaders.contains(producer) &&
          !getOnlyConsumer(producer))
        note({producer}, "not inlined: it has several consumers");
      if (!consumer || isOperandView(consumer) || !shouldInline(producer, consumer, mayRecompute) ||
          !rewrite(producer, "inline"))
        continue;
      llvm::for_each(getReadsOf(consumer, producer), inlineRead);
      simplifyBody(consumer);
      if (isPart(producer))
        mark(consumer, partAttribute);
      producer.erase();
    }
    eraseDeadOps(block);
  }

  bool isOperandView(MapOp map) const {
    Operation *leader = leaders.lookup(map);
    Operation *user = leader ? getOnlyConsumer(map) : nullptr;
    auto attend = dyn_cast_or_null<AttendOp>(user);
    return user && leaders.lookup(user) == leader && !(attend && attend.getScores() == map);
  }

  void attachEpilogue(MapOp map) {
    Operation *latest = nullptr;
    if (leaders.contains(map) || isWindowMap(map))
      return;
    for (Value operand : getTensorOperands(map)) {
      Operation *source = operand.getDefiningOp();
      if (!source || !rules.takesEpilogue(source) || !mayShareKernel(source, map))
        continue;
      if (getOnlyConsumer(operand) != map)
        note({source, map}, "not fused as an epilogue: the result has other consumers");
      else if (!canFollowTiles(map, operand, source))
        note({source, map}, "not fused as an epilogue: it does not read each element once, in "
                            "whole vectors");
      else if (!latest || latest->isBeforeInBlock(source))
        latest = source;
    }
    // The kernel will stand where the map does, so the check of a lookup's indices moves there.
    auto lookup = dyn_cast_or_null<LookupOp>(latest);
    Group checks = lookup ? Group(lookup.getValid().getUsers()) : Group();
    auto canMove = [&](Operation *op) {
      return isa<AssertOp>(op) && op->getBlock() == map->getBlock();
    };
    if (!latest || !llvm::all_of(checks, canMove) || !rewrite(map, "fuse-epilogue"))
      return;
    join(latest, map);
    for (Operation *check : checks)
      check->moveAfter(map);
  }

  /// Adds the later ops that need the rows' results, up to the first one that does not fit.
  void growRows(ReduceOp leader) {
    RowFrame frame(leader);
    Group group;
    auto isMember = [&](Operation *op) { return op && leaders.lookup(op) == leader; };
    auto add = [&](Operation *op) {
      join(leader, op);
      group.push_back(op);
    };
    auto isFree = [&](Operation *op) {
      return isa<MapOp, ReduceOp>(op) && !leaders.contains(op) && mayShareKernel(op, leader) &&
             !isWindowMap(op) && group.size() < maxRowKernelOps;
    };
    // A row is one task, and a map of its own is many.
    bool isOneLongRow = getTensorType(leader.getResult(0)).getElementCount() == 1 &&
                        likely(product(frame.getShape())) > rules.maxSingleRow;
    int64_t rows = likely(getTensorType(leader.getResult(0)).getElementCount());
    bool isStrided = rows >= minStridedRows &&
                     leader.getAxes() == ArrayRef<int64_t>(std::ssize(frame.getShape()) - 1) &&
                     provablyLess(frame.getShape().back(), rules.maxStridedRow + 1);
    auto fits = [&](Operation *op) {
      if (auto reduce = dyn_cast<ReduceOp>(op))
        return frame.isAligned(reduce) &&
               llvm::none_of(reduce.getInputs(), [&](Value v) { return frame.isPerRow(v); });
      if ((isOneLongRow || isStrided) && frame.isPerPoint(op->getResult(0)))
        return false;
      return llvm::all_of(cast<MapOp>(op).getOps<ReadOp>(), [&](ReadOp read) {
        return !isMember(read.getTensor().getDefiningOp()) || frame.isAligned(read);
      });
    };
    add(leader);
    bool mayGrow = product(frame.getShape()) != 0;

    // A reduction's input is best never stored, whoever else needs it.
    auto input = leader.getInputs()[0].getDefiningOp<MapOp>();
    if (mayGrow && input && isFree(input) && !input.getPinned() &&
        llvm::all_of(input->getUsers(),
                     [&](Operation *user) { return order[getConsumer(user)] >= order[leader]; }) &&
        rewrite(input, "fuse-rows"))
      add(input);

    while (mayGrow) {
      Operation *next = nullptr;
      for (Operation *member : group)
        for (Operation *consumer : llvm::map_range(member->getUsers(), getConsumer))
          if (!isMember(consumer) && (!next || order[consumer] < order[next]))
            next = consumer;
      mayGrow = next && isFree(next) && fits(next);
      if (!mayGrow && llvm::isa_and_present<MapOp, ReduceOp>(next))
        note({leader, next}, "not fused into the rows: {0}",
             isFree(next)                      ? "it goes through other rows"
             : group.size() >= maxRowKernelOps ? "the kernel is full"
                                               : "it belongs to another kernel or block");
      mayGrow = mayGrow && rewrite(next, "fuse-rows");
      if (mayGrow)
        add(next);
    }

    for (Operation *member : Group(group))
      if (auto reduce = dyn_cast<ReduceOp>(member))
        for (Value operand : reduce.getInputs())
          if (auto map = operand.getDefiningOp<MapOp>(); map && isFree(map) && !map.getPinned() &&
                                                         getOnlyConsumer(map) == reduce &&
                                                         rewrite(map, "fuse-rows"))
            add(map);
    llvm::sort(group, [&](Operation *lhs, Operation *rhs) { return order[lhs] < order[rhs]; });
    if (product(frame.getShape()) != 0)
      takeCompanions(leader, group);
  }

  void takeCompanions(Operation *leader, ArrayRef<Operation *> group) {
    SmallVector<MapOp> maps = findCompanions(group, [&](MapOp map) {
      return !leaders.contains(map) && !map.getPinned() && !isWindowMap(map) &&
             mayShareKernel(map, leader);
    });
    if (!maps.empty() && rewrite(leader, "fuse-parts"))
      for (MapOp map : maps)
        join(leader, map);
  }

  void makeKernels() {
    llvm::MapVector<Operation *, Group> groups;
    for (Operation *op : getAllOps(block))
      if (isa<MapOp, ReduceOp, ScanOp, ScatterOp, SortOp, LookupOp, ForestOp, FourierOp, DotOp,
              ConvOp, AttendOp, WinogradInputOp, WinogradOutputOp>(op))
        groups[leaders.lookup_or(op, op)].push_back(op);
    for (auto &[leader, group] : groups)
      makeKernel(group, isConstant(group.back()));
  }

  const FusionRules &rules;
  mlir::Block &block;
  Constants constants;
  SizeEstimator likely;
  /// For each op that will share a kernel: the contraction or first reduction in it.
  llvm::DenseMap<Operation *, Operation *> leaders;
  /// For each map that follows a contraction through other maps alone: that contraction.
  llvm::DenseMap<Operation *, Operation *> feeders;
  llvm::DenseMap<Operation *, size_t> order;
};

/// One into which a view has been inlined stays a copy: its readers are scheduled for a dense
/// tensor.
void dropBarriers(mlir::Block &block) {
  for (MapOp map : getAllOps<MapOp>(block)) {
    if (!map->removeAttr(barrierAttribute) || !isReshape(map))
      continue;
    map.setPinned(false);
    if (Value source = getViewRead(map).getTensor(); source.getType() == map.getType())
      replace(map, source);
  }
}

} // namespace

void fuse(mlir::func::FuncOp function, const FusionRules &rules) {
  dropBarriers(function.front());
  saveOldValues(function);
  Fuser(function, rules).run();
}

} // namespace tencast::passes
