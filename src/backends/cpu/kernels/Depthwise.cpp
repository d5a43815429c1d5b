// The emitter of depthwise convolutions, and of those in groups of a few channels.
//
//     for line in this task's lines of pixels:
//       for tile in the line:
//         for vector in the channels:
//           for each tap but along the line, unless it is padding, and each channel of a group:
//             sums[pixel] += input[pixel + tap] * filter[tap]    unrolled, sharing the inputs
//           epilogue(sums)
//
// The tiles at the ends of a line test for padding; those between do not.
#include "backends/cpu/kernels/Products.h"

namespace tencast::cpu {
namespace {

using Point = Formula::Point;

/// A wider filter would not fit in registers beside the sums, and is looped over.
constexpr int64_t maxUnrolledTaps = 11;
/// A line with no more tiles than this at its borders gets code for each.
constexpr int64_t maxPeeledTiles = 3;

class DepthwiseEmitter : Products {
public:
  DepthwiseEmitter(Emitter &e, const Kernel &kernel, graph::ConvOp conv,
                   const DepthwiseSchedule &tiling)
      : Products(e, kernel, conv, tiling.getTile()), tiling(tiling),
        stride(conv.getStrides().back()), dilation(conv.getDilations().back()),
        padding(conv.getPadding().back()), inputWidth(graph::getShape(conv.getInput()).end()[-2]) {}

  Expr emit() {
    return kernel.forEachInTask(e, ArrayRef(shape.rows).drop_back(), tiling.taskLines,
                                [&](const Exprs &line) { emitLine(line); });
  }

private:
  void emitLine(const Exprs &line) {
    Expr width = shape.rows.back();
    int64_t pixels = tiling.tilePixels;
    auto emitRun = [&](const Expr &start, const Expr &tiles, int64_t count, bool isInterior) {
      e.loop(tiles, [&](const Expr &index) {
        Tile tile{.firstPosition = line, .rows = count};
        tile.firstPosition.push_back(start + index * count);
        emitTile(tile, isInterior);
      });
    };

    // The pixels in [begin, end) touch no padding.
    Expr reach = (shape.taps.back() - 1) * dilation;
    Expr begin = minimum(maximum(ceilDiv(padding, stride), 0), width);
    Expr end = minimum(floorDiv(inputWidth - 1 - reach + padding, stride) + 1, width);
    if (width.isConstant() && begin.isConstant() && end.isConstant()) {
      int64_t total = width.getConstantTerm();
      int64_t head = llvm::divideCeilSigned(begin.getConstantTerm(), pixels);
      int64_t inner = std::max<int64_t>(end.getConstantTerm() / pixels - head, 0);
      if (llvm::divideCeilSigned(total, pixels) - inner <= maxPeeledTiles) {
        for (int64_t start = 0; start < total;) {
          int64_t tiles = start == head * pixels && inner > 0 ? inner : 1;
          emitRun(start, tiles, std::min(pixels, total - start), false);
          start += tiles * pixels;
        }
        return;
      }
    }

    Expr tiles = floorDiv(maximum(end - begin, 0), pixels);
    emitRun(0, begin, 1, false);
    emitRun(begin, tiles, pixels, true);
    emitRun(begin + tiles * pixels, width - begin - tiles * pixels, 1, false);
  }

  void emitTile(Tile tile, bool isInterior) {
    e.loopVectors(
        shape.columns, tiling.lanes, {}, [&](const Expr &at, const Lanes &lanes, ValueRange) {
          tile.firstColumn = at - lanes.getIndex();
          tile.vectors = {lanes};
          Exprs taps = shape.taps;
          int64_t unroll =
              taps.back().getConstantTerm() <= maxUnrolledTaps ? taps.back().getConstantTerm() : 1;
          taps.back() = floorDiv(taps.back(), unroll);
          auto addPiece = [&](const Exprs &starts, const Exprs &counts) {
            return e.loops(counts, getZeroSums(tile), [&](Exprs tap, ValueRange sums) {
              for (auto [index, start] : llvm::zip_equal(tap, starts))
                index += start;
              Condition isInside{getGuards(getPoint(tile, 0, 0, tap), /*alongLine=*/false)};
              return e.when(isInside, sums, [&] {
                return e.loop(shape.depth, sums, [&](const Expr &channel, ValueRange partial) {
                  return emitTaps(tile, tap, channel, unroll, isInterior, partial);
                });
              });
            });
          };
          emitEpilogue(tile, addPieces(tile, taps, 1, addPiece));
          return Values();
        });
  }

  /// The guards against padding along the line, or those along the other axes.
  Exprs getGuards(const Point &point, bool alongLine) const {
    Exprs guards;
    for (const Expr &guard : shape.lhsGuards)
      if ((guard.usesIndex(std::ssize(shape.rows) - 1) ||
           guard.usesIndex(shape.getDepthAxis() - 1)) == alongLine)
        guards.push_back(guard.compose(point.indices));
    return guards;
  }

  Values emitTaps(const Tile &tile, const Exprs &firstTap, const Expr &channel, int64_t count,
                  bool isInterior, Values sums) {
    auto getTapPoint = [&](int64_t pixel, int64_t tap) {
      Exprs taps = firstTap;
      taps.back() += tap;
      taps.push_back(channel);
      return getPoint(tile, pixel, 0, taps);
    };
    Values weights;
    for (int64_t tap = 0; tap < count; ++tap) {
      Point point = getTapPoint(0, tap);
      weights.push_back(formula.evaluate(e, rhs, point));
    }

    llvm::DenseMap<int64_t, Value> inputs; // By their distance from the tile's first.
    for (int64_t pixel = 0; pixel < tile.rows; ++pixel) {
      for (int64_t tap = 0; tap < count; ++tap) {
        Point point = getTapPoint(pixel, tap);
        if (!isInterior)
          point.guards = getGuards(point, /*alongLine=*/true);
        Value &input = inputs[pixel * stride + tap * dilation];
        if (!input)
          input = formula.evaluate(e, lhs, point);
        sums[pixel] = e.multiplyAdd(input, weights[tap], sums[pixel]);
      }
    }
    return sums;
  }

  DepthwiseSchedule tiling;
  // Along the line.
  int64_t stride;
  int64_t dilation;
  Expr padding;
  Expr inputWidth;
};

} // namespace

Expr emitDepthwiseConv(Emitter &e, const Kernel &kernel, Operation *conv) {
  return DepthwiseEmitter(e, kernel, cast<graph::ConvOp>(conv),
                          getSchedule<DepthwiseSchedule>(conv))
      .emit();
}

} // namespace tencast::cpu
