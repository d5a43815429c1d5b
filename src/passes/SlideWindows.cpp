// The pass `slide-windows`.
#include "graph/Action.h"
#include "graph/Builder.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Pass.h"
#include "passes/Windows.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// Each run is placed in a concatenation by a proof of its own.
constexpr int64_t maxRuns = 1024;
/// A run that only a call can place takes a kernel for each part.
constexpr int64_t maxStraddlingRuns = 4;
/// With a free block, dropping the gaps between taps costs a convolution its stride of 1. That pays
/// if the smallest block needs at most this fraction of the distance between them.
constexpr int64_t minFreeGapRatio = 4;
/// A history that is made by more ops than this is computed whole.
constexpr int64_t maxTakenOps = 256;

/// A tensor that holds a window's old elements, or is computed from them one by one.
struct History {
  int64_t axis;
  const SlidingWindow *window;
};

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

/// What a reader needs along an axis: `span` elements from each of `count` taps. They may overlap.
struct Taps {
  Expr first;
  Expr span;
  int64_t count = 1;
  int64_t dilation = 0;

  /// From one tap to the next, once the gaps are dropped.
  Expr getPitch() const { return minimum(span, dilation); }
  Expr getSize() const { return getPitch() * (count - 1) + span; }
  Expr getEnd() const { return first + (count - 1) * dilation + span; }
};

/// The value for the smallest sizes, where a history outweighs a block most.
int64_t getSmallest(const Expr &extent) {
  return extent.evaluate([](const Atom &dim) { return std::max<int64_t>(dim.range.min, 1); });
}

bool usesOnlyDims(const Expr &expr) {
  bool isUniform = true;
  expr.walk([&](const Atom &atom) {
    isUniform &= atom.kind != Atom::Index && atom.kind != Atom::Operand;
  });
  return isUniform;
}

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

/// The taps of a read, and which of its map's indices counts them.
std::optional<std::pair<Taps, Expr>> findTaps(ReadOp read, int64_t along) {
  ArrayRef<Expr> shape = cast<MapOp>(read->getParentOp()).getShape();
  const Expr &position = read.getPosition()[along];
  Taps taps{position, 1};
  Expr tap = 0;
  for (auto [axis, index] : llvm::enumerate(getIndices(shape))) {
    std::optional<int64_t> stride = position.getStride(int64_t(axis)).value_or(-1).asConstant();
    if (!stride || *stride < 0)
      return std::nullopt;
    taps.first += index * -*stride;
    taps.span += (shape[axis] - 1) * *stride;
    if (*stride > taps.dilation && shape[axis].isConstant() && provablyLess(shape[axis], maxRuns))
      std::tie(tap, taps.count, taps.dilation) =
          std::tuple(index, shape[axis].getConstantTerm(), *stride);
  }
  if (!usesOnlyDims(taps.first))
    return std::nullopt;
  Expr all = taps.span;
  taps.span = maximum(all - (taps.count - 1) * taps.dilation, 0);
  if (getSmallest(taps.span) >= taps.dilation)
    return std::pair(Taps{taps.first, maximum(all, 0)}, Expr(0));
  return std::pair(taps, tap);
}

class WindowSlider {
public:
  explicit WindowSlider(mlir::func::FuncOp function)
      : block(function.front()), windows(findWindows(function)), builder(function) {}

  void run() {
    llvm::erase_if(windows, [&](const SlidingWindow &window) {
      return !rewrite(getOutput(window).get().getDefiningOp(), "slide-window");
    });
    if (windows.empty())
      return;
    findHistories();
    for (const SlidingWindow &window : windows)
      addUpdate(window);
    // Readers come first, so that each history knows who still needs it.
    while (!histories.empty()) {
      auto [tensor, history] = histories.back();
      narrowReaders(tensor, history);
      histories.pop_back();
      if (Operation *op = tensor.getDefiningOp(); op && op->use_empty())
        op->erase();
    }
    eraseDeadOps(block);
  }

private:
  mlir::OpOperand &getOutput(const SlidingWindow &window) {
    return block.back().getOpOperand(window.output);
  }

  void moveBefore(Operation *op, mlir::Location location) {
    builder.setInsertionPoint(op);
    builder.setLoc(location);
    takenOps = 0;
  }

  void findHistories() {
    for (const SlidingWindow &window : windows)
      histories.insert({window.input, {window.shift.axis, &window}});
    for (Operation &op : block) {
      if (auto concat = dyn_cast<ConcatOp>(op))
        for (Value part : concat.getInputs())
          if (auto *found = histories.find(part); found != histories.end())
            histories.insert({concat, History(found->second)});
      if (auto map = dyn_cast<MapOp>(op); map && !map.getPinned())
        for (ReadOp read : getReads(map))
          followRead(map, read);
    }
  }

  void followRead(MapOp map, ReadOp read) {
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

  static Selection selectAlong(Value tensor, int64_t axis, Runs runs) {
    return {Exprs(getShape(tensor)), axis, getIndices(getShape(tensor)), axis, std::move(runs)};
  }

  void addUpdate(const SlidingWindow &window) {
    mlir::OpOperand &output = getOutput(window);
    const WindowShift &shift = window.shift;
    moveBefore(output.getOwner(), output.get().getLoc());
    const Expr &length = getShape(window.input)[shift.axis];
    Value arrivals = take(output.get(), selectAlong(output.get(), shift.axis,
                                                    {shift.getFirstNew(length), shift.count}));
    MapOp update = makeWindowUpdate(builder, window.input, arrivals, shift);
    note({update}, "a window of {0} slides by {1} along axis {2}", length, window.block,
         shift.axis);
    output.set(update);
  }

  /// If the maps together need much of a history, it is better computed once.
  void narrowReaders(Value tensor, const History &history) {
    const Expr &extent = getShape(tensor)[history.axis];
    SmallVector<std::tuple<ReadOp, Taps, Expr>> reads;
    int64_t needed = 0;
    for (mlir::OpOperand *use : llvm::to_vector(llvm::make_pointer_range(tensor.getUses()))) {
      Operation *user = getConsumer(use->getOwner());
      if (isWindowMap(user) || (isa<MapOp>(user) && user->use_empty()) ||
          (user->getBlock() == &block && isa<ConvOp>(user) && use->getOperandNumber() == 0 &&
           narrowConv(cast<ConvOp>(user), history)))
        continue;
      auto read = dyn_cast<ReadOp>(use->getOwner());
      auto taps = read && user->getBlock() == &block ? findTaps(read, history.axis) : std::nullopt;
      if (taps && (read.getGuards().empty() || isInside(taps->first, extent)))
        reads.emplace_back(read, taps->first, taps->second);
      else
        needed += getSmallest(extent);
    }
    for (const auto &[read, taps, tap] : reads)
      needed += getSmallest(taps.getSize());
    if (2 * needed > getSmallest(extent) && !isa<mlir::BlockArgument>(tensor))
      return;
    for (auto [read, taps, tap] : reads) {
      moveBefore(read->getParentOp(), read.getLoc());
      Exprs position(read.getPosition());
      position[history.axis] += tap * (taps.getPitch() - taps.dilation) - taps.first;
      read.getTensorMutable().assign(takeTaps(tensor, history, taps));
      read.setPosition(position);
    }
  }

  static bool isInside(const Taps &taps, const Expr &extent) {
    return taps.first.isNonNegative() && (extent - taps.getEnd()).isNonNegative();
  }

  /// Even where it needs all of its input, that is then put together with channels innermost.
  bool narrowConv(ConvOp conv, const History &history) {
    Value input = conv.getInput();
    int64_t axis = history.axis;
    if (axis == 0 || axis == getTensorType(input).getRank() - 1)
      return false;
    moveBefore(conv, conv.getLoc());
    SmallVector<int64_t> strides(conv.getStrides());
    SmallVector<int64_t> dilations(conv.getDilations());
    int64_t stride = strides[axis - 1];
    const Expr &outputs = getShape(conv)[axis];
    Taps taps{0, maximum((outputs - 1) * stride + 1, 0),
              getShape(conv.getFilter())[axis - 1].getConstantTerm(), dilations[axis - 1]};
    Expr pitch = taps.getPitch();
    if (conv.getPadding()[axis - 1] != 0 || !isInside(taps, getShape(input)[axis]) ||
        taps.count > maxRuns || pitch == 0 ||
        (!pitch.isConstant() && getSmallest(pitch) * minFreeGapRatio > taps.dilation)) {
      conv.getInputMutable().assign(takeTaps(input, history, {0, getShape(input)[axis]}));
      return true;
    }

    Value compact = takeTaps(input, history, taps);
    dilations[axis - 1] = pitch.asConstant().value_or(1);
    if (!pitch.isConstant()) {
      // A dilation is a constant, so a view lists the taps of each output.
      Exprs shape(getShape(input));
      shape[axis] = outputs * taps.count;
      compact = builder.view(compact, shape, [&](Exprs at) {
        at[axis] = floorDiv(at[axis], taps.count) * stride + mod(at[axis], taps.count) * pitch;
        return at;
      });
      strides[axis - 1] = taps.count;
    }
    conv.getInputMutable().assign(compact);
    conv.setStrides(strides);
    conv.setDilations(dilations);
    return true;
  }

  /// The tensor without the gaps between the taps. Where taps overlap, the one that meets the block
  /// keeps the elements that they share, so that the block stays in one piece.
  Value takeTaps(Value tensor, const History &history, const Taps &taps) {
    auto takeRuns = [&](Runs runs) {
      return take(tensor, selectAlong(tensor, history.axis, std::move(runs)));
    };
    Expr pitch = taps.getPitch();
    if (taps.count == 1 || pitch == taps.dilation)
      return takeRuns({taps.first, taps.getSize()});
    Runs others{taps.first, pitch, taps.count - 1, taps.dilation};
    if (!history.window->shift.isInFront)
      return join({takeRuns(others), takeRuns({taps.getEnd() - taps.span, taps.span})},
                  history.axis);
    others.first += taps.dilation + taps.span - pitch;
    return join({takeRuns({taps.first, taps.span}), takeRuns(others)}, history.axis);
  }

  Value join(const Values &parts, int64_t axis) {
    return parts.size() == 1 ? parts[0] : builder.concat(parts, axis);
  }

  /// Computes the selection from what the tensor is made of, as far back as the windows.
  Value take(Value tensor, const Selection &wanted) {
    auto *history = histories.find(tensor);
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
      auto *history = histories.find(read.getTensor());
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

  mlir::Block &block;
  SmallVector<SlidingWindow> windows;
  llvm::MapVector<Value, History> histories; ///< In the order of the ops.
  Builder builder;
  int64_t takenOps = 0; ///< For the current reader.
};

class SlideWindowsPass : public Pass<SlideWindowsPass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SlideWindowsPass)
  static constexpr llvm::StringLiteral name = "slide-windows";
  static constexpr llvm::StringLiteral summary =
      "Read only the needed runs of a sliding window, and update it on its own";

  void runOnOperation() override { WindowSlider(getOperation()).run(); }
};

} // namespace

std::unique_ptr<mlir::Pass> createSlideWindowsPass() {
  return std::make_unique<SlideWindowsPass>();
}

} // namespace tencast::passes
