// Follows windows forwards through maps and concatenations, and requests for their runs backwards.
#include "passes/Histories.h"

#include "graph/Builder.h"
#include "graph/Maps.h"

#include "mlir/IR/IRMapping.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// A run that only a call can place takes a kernel for each part.
constexpr int64_t maxStraddlingRuns = 4;
/// A history that is made by more ops than this is computed whole.
constexpr int64_t maxTakenOps = 256;

/// Elements of a tensor, to be arranged in a new one. They are `runs` of its axis `along`.
struct Selection {
  Exprs shape;
  int64_t axis;   ///< Where the new tensor lists the runs. `shape` has anything there.
  Exprs position; ///< In the old one, over the indices of `shape`. It has anything at `along`.
  int64_t along;
  Runs runs;

  Exprs getShape() const {
    Exprs own = shape;
    own[axis] = runs.getSize();
    return own;
  }
  Selection with(Runs others) const { return {shape, axis, position, along, std::move(others)}; }
};

/// If a read goes along its tensor's axis `along` in step with its map's `axis`: how far ahead.
std::optional<Expr> getLead(ReadOp read, int64_t along, int64_t axis) {
  ArrayRef<Expr> position = read.getPosition();
  Expr lead = position[along] - getIndices(cast<MapOp>(read->getParentOp()).getShape())[axis];
  auto moves = [&](const Expr &index) { return index.usesIndex(axis); };
  if (!isUnconditional(read) || !usesOnlyDims(lead) ||
      llvm::any_of(position.take_front(along), moves) ||
      llvm::any_of(position.drop_front(along + 1), moves))
    return std::nullopt;
  return lead;
}

void followRead(MapOp map, ReadOp read, Histories &histories) {
  auto *found = histories.find(read.getTensor());
  std::optional<Exprs> position = found == histories.end() ? std::nullopt : resolvePosition(read);
  if (!position)
    return;
  if (!read.getDynamic().empty()) {
    read.getDynamicMutable().clear();
    read.setPosition(*position);
    eraseDeadOps(*map.getBody());
  }
  History source = found->second;
  for (auto [axis, extent] : llvm::enumerate(map.getShape()))
    if (extent != 1 && getLead(read, source.axis, int64_t(axis)) &&
        !(source.window->block - extent).isNonNegative())
      histories.insert({map, {int64_t(axis), source.window}});
}

class RunTaker {
public:
  RunTaker(Builder &builder, const Histories &histories) : builder(builder), histories(histories) {}

  Value take(Value tensor, const Selection &wanted) {
    const auto *history = histories.find(tensor);
    if (history == histories.end() || history->second.axis != wanted.along ||
        wanted.runs.getSize() == 0 || ++takenOps > maxTakenOps)
      return takeAsView(tensor, wanted);
    if (isa<mlir::BlockArgument>(tensor))
      return makeWindowRead(builder, tensor, wanted.getShape(), wanted.position,
                            {wanted.along, wanted.axis, wanted.runs});
    if (auto map = tensor.getDefiningOp<MapOp>())
      return takeFromMap(map, wanted);
    auto concat = tensor.getDefiningOp<ConcatOp>();
    return std::cmp_equal(concat.getAxis(), wanted.along) ? takeAlongConcat(concat, wanted)
                                                          : takeAcrossConcat(concat, wanted);
  }

private:
  Value join(const Values &parts, int64_t axis) {
    return parts.size() == 1 ? parts[0] : builder.concat(parts, axis);
  }

  static Exprs locate(const Selection &wanted) {
    Exprs position = wanted.position;
    position[wanted.along] = wanted.runs.locate(getIndices(wanted.getShape())[wanted.axis]);
    return position;
  }

  Value takeAsView(Value tensor, const Selection &wanted) {
    return builder.view(tensor, wanted.getShape(), [&](const Exprs &) { return locate(wanted); });
  }

  Value takeFromMap(MapOp map, const Selection &wanted) {
    llvm::DenseMap<Operation *, Value> sources;
    for (ReadOp read : getReads(map)) {
      const auto *history = histories.find(read.getTensor());
      std::optional<Expr> lead = history == histories.end()
                                     ? std::nullopt
                                     : getLead(read, history->second.axis, wanted.along);
      if (!lead)
        continue;
      Selection inner = wanted;
      inner.position = compose(read.getPosition(), wanted.position);
      inner.along = history->second.axis;
      inner.runs.first += *lead;
      sources[read] = take(read.getTensor(), inner);
    }
    if (Value whole = sources.lookup(getViewRead(map)))
      return whole;

    Exprs position = locate(wanted);
    return builder.map(wanted.getShape(), [&](Body &body) {
      mlir::IRMapping copies;
      for (Operation &op : map.getBody()->without_terminator()) {
        body.setLoc(op.getLoc());
        if (Value source = sources.lookup(&op))
          copies.map(op.getResult(0), body.read(source, body.getPosition()));
        else
          copyScalar(op, position, body, copies);
      }
      return copies.lookup(map.getYielded());
    });
  }

  static void copyScalar(Operation &op, const Exprs &position, Body &body,
                         mlir::IRMapping &copies) {
    Operation *copy = body.clone(op, copies);
    if (auto read = dyn_cast<ReadOp>(copy)) {
      read.setPosition(compose(read.getPosition(), position));
      read.setGuards(compose(read.getGuards(), position));
    } else if (auto index = dyn_cast<IndexOp>(copy)) {
      index.setExprs(compose(index.getExprs(), position));
    } else if (auto within = dyn_cast<WithinOp>(copy)) {
      within.setGuards(compose(within.getGuards(), position));
    }
  }

  /// For states that are stacked into one tensor.
  Value takeAcrossConcat(ConcatOp concat, const Selection &wanted) {
    const Expr &position = wanted.position[concat.getAxis()];
    const Atom *index = position.asAtom();
    if (!index || index->kind != Atom::Index || index->lhs != getShape(concat)[concat.getAxis()])
      return takeAsView(concat, wanted);
    Values parts;
    for (auto [axis, other] : llvm::enumerate(wanted.position))
      if (axis != concat.getAxis() && other.usesIndex(index->id))
        return takeAsView(concat, wanted);
    for (Value part : concat.getInputs()) {
      Selection own = wanted;
      own.shape[index->id] = getShape(part)[concat.getAxis()];
      own.position[concat.getAxis()] = getIndices(own.shape)[index->id];
      takenOps = 0;
      parts.push_back(take(part, own));
    }
    return join(parts, index->id);
  }

  /// The part that is sure to hold a run, and where that part starts.
  static std::pair<Value, Expr> findPart(ConcatOp concat, const Runs &run) {
    Expr start = 0;
    for (Value part : concat.getInputs()) {
      Expr end = start + getShape(part)[concat.getAxis()];
      if ((run.first - start).isNonNegative() && (end - run.getEnd()).isNonNegative())
        return {part, start};
      start = end;
    }
    return {};
  }

  Value takeAlongConcat(ConcatOp concat, const Selection &wanted) {
    // Neighbouring runs in one part stay together.
    SmallVector<std::pair<Value, Runs>> groups;
    for (int64_t index = 0; index < wanted.runs.count; ++index) {
      Runs run{wanted.runs.first + index * wanted.runs.step, wanted.runs.length, 1,
               wanted.runs.step};
      auto [part, start] = findPart(concat, run);
      run.first += -start;
      if (part && !groups.empty() && groups.back().first == part &&
          groups.back().second.getEnd() + run.step == run.getEnd())
        ++groups.back().second.count;
      else
        groups.emplace_back(part, run);
    }
    if (llvm::count(llvm::make_first_range(groups), Value()) > maxStraddlingRuns)
      return takeAsView(concat, wanted);

    Values pieces;
    for (const auto &[part, runs] : groups)
      if (part)
        pieces.push_back(take(part, wanted.with(runs)));
      else
        takeFromEachPart(concat, wanted.with(runs), pieces);
    return join(pieces, wanted.axis);
  }

  /// For one run. The pieces' lengths add up to its own, also as expressions.
  void takeFromEachPart(ConcatOp concat, const Selection &wanted, Values &pieces) {
    Expr first = wanted.runs.first; // In the current part.
    Expr done = 0;
    for (auto [index, part] : llvm::enumerate(concat.getInputs())) {
      const Expr &extent = getShape(part)[concat.getAxis()];
      Expr reached = index + 1 == concat.getNumOperands()
                         ? wanted.runs.length
                         : minimum(maximum(extent - first, 0), wanted.runs.length);
      if (reached != done)
        pieces.push_back(
            take(part, wanted.with({minimum(maximum(first, 0), extent), reached - done})));
      done = reached;
      first += -extent;
    }
  }

  Builder &builder;
  const Histories &histories;
  int64_t takenOps = 0;
};

} // namespace

Histories findHistories(mlir::Block &block, ArrayRef<SlidingWindow> windows) {
  Histories histories;
  for (const SlidingWindow &window : windows)
    histories.insert({window.input, {window.shift.axis, &window}});
  for (Operation &op : block) {
    if (auto concat = dyn_cast<ConcatOp>(op))
      for (Value part : concat.getInputs())
        if (auto *found = histories.find(part); found != histories.end())
          histories.insert({concat, History(found->second)});
    if (auto map = dyn_cast<MapOp>(op); map && !map.getPinned())
      for (ReadOp read : getReads(map))
        followRead(map, read, histories);
  }
  return histories;
}

Value takeRuns(Builder &builder, const Histories &histories, Value tensor, int64_t axis,
               const Runs &runs) {
  ArrayRef<Expr> shape = getShape(tensor);
  return RunTaker(builder, histories)
      .take(tensor, {Exprs(shape), axis, getIndices(shape), axis, runs});
}

bool usesOnlyDims(const Expr &expr) {
  bool isUniform = true;
  expr.walk([&](const Atom &atom) {
    isUniform &= atom.kind != Atom::Index && atom.kind != Atom::Operand;
  });
  return isUniform;
}

} // namespace tencast::passes
