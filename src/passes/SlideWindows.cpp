// The pass `slide-windows`.
#include "graph/Action.h"
#include "graph/Builder.h"
#include "graph/Maps.h"
#include "graph/Pass.h"
#include "passes/Histories.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// Each run is placed in a concatenation by a proof of its own.
constexpr int64_t maxWindowRuns = 1024;
/// With a free block, dropping the gaps between taps costs a convolution its stride of 1. That pays
/// if the smallest block needs at most this fraction of the distance between them.
constexpr int64_t minFreeGapRatio = 4;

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
    if (*stride > taps.dilation && shape[axis].isConstant() &&
        provablyLess(shape[axis], maxWindowRuns))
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
    histories = findHistories(block, windows);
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
  }

  void addUpdate(const SlidingWindow &window) {
    mlir::OpOperand &output = getOutput(window);
    const WindowShift &shift = window.shift;
    moveBefore(output.getOwner(), output.get().getLoc());
    const Expr &length = getShape(window.input)[shift.axis];
    Value arrivals = takeRuns(builder, histories, output.get(), shift.axis,
                              {shift.getFirstNew(length), shift.count});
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
        taps.count > maxWindowRuns || pitch == 0 ||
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
    auto take = [&](const Runs &runs) {
      return takeRuns(builder, histories, tensor, history.axis, runs);
    };
    Expr pitch = taps.getPitch();
    if (taps.count == 1 || pitch == taps.dilation)
      return take({taps.first, taps.getSize()});
    Runs others{taps.first, pitch, taps.count - 1, taps.dilation};
    if (!history.window->shift.isInFront)
      return builder.concat({take(others), take({taps.getEnd() - taps.span, taps.span})},
                            history.axis);
    others.first += taps.dilation + taps.span - pitch;
    return builder.concat({take({taps.first, taps.span}), take(others)}, history.axis);
  }

  mlir::Block &block;
  SmallVector<SlidingWindow> windows;
  Histories histories;
  Builder builder;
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
