// The sums of a depthwise convolution's tile, which is a few pixels of one vector of channels.
#pragma once

#include "backends/cpu/kernels/Products.h"

namespace tencast::cpu {

/// An input of integers may be a view that widens stored numbers and takes a zero point off them.
/// That zero point is the same everywhere, and fits their type.
class DepthwiseWindow : protected Products {
protected:
  DepthwiseWindow(Emitter &e, const Kernel &kernel, graph::ConvOp conv,
                  const DepthwiseSchedule &tiling);

  /// One sum for each pixel, starting from `getBiases`.
  Values addWindow(const Tile &tile);
  /// The Load of the input's stored numbers, or null if it is computed in another way.
  const Formula::Node *findInputLoad() const { return formula.findLoad(widened); }

private:
  /// The taps along the grouped axis that lie inside the input.
  struct TapRange {
    Expr first;
    Expr last;
  };
  /// Up to an instruction's depth of neighbouring taps.
  struct TapGroup {
    Exprs summed; ///< Of the first: its taps, and its channel within a group of channels.
    int64_t count;
  };
  using AddLine = llvm::function_ref<Values(ArrayRef<TapGroup>, ValueRange sums)>;

  /// The instruction, unless a skipped rewrite has left an operand unfit for it.
  const MatrixInstruction *findTapInstruction(StringRef name) const;
  /// Whether an instruction's groups go down the window, rather than along the line.
  bool groupsLines() const { return group > 1 && groupedAxis + 1 < shape.taps.size(); }
  /// The guards against padding along the axis of the taps, over the contraction's box.
  Exprs getGuards(size_t axis) const;
  TapRange findTapRange(const Tile &tile);

  /// Loops over a box of the window, but leaves the groups along a line to `addLine`. It skips
  /// padding, except along the line and along the grouped axis.
  Values forEachLine(const Tile &tile, const Exprs &starts, const Exprs &counts, ValueRange initial,
                     AddLine addLine);
  /// The extents of that box when it is the whole window.
  Exprs getLinesShape() const;
  Values addLine(const Tile &tile, ArrayRef<TapGroup> line, const TapRange &inside, Values sums);

  /// These two give operands for `multiplyAdd`.
  Value loadWeights(const Tile &tile, const TapGroup &taps, const TapRange &inside);
  Value loadInputs(const Tile &tile, int64_t pixel, const TapGroup &taps, const TapRange &inside);
  /// The input at one tap, less its zero point.
  Value loadCentered(Formula::Point point);
  /// One vector of stored numbers for each tap of a group, as the instruction takes them.
  Value interleave(Values taps);
  Value multiplyAdd(Value inputs, Value weights, Value sum);

  int64_t stride;   ///< Along the line.
  int64_t dilation; ///< Along the line.
  size_t groupedAxis;
  Formula::Id widened; ///< The input before its zero point is taken off.
  std::optional<Formula::Id> zeroPoint;
  const MatrixInstruction *instruction = nullptr;
  int64_t group = 1;
  int64_t unrolledTaps; ///< Of a line, at once.
};

} // namespace tencast::cpu
