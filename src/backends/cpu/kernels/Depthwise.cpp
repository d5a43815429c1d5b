// The emitter of depthwise convolutions, and of those in groups of a few channels.
//
//     for line in this task's part of a column, which is a strip of pixels by a block of channels:
//       for tile in the strip:
//         for vector in the block:
//           epilogue(the sums over each pixel's window)
#include "backends/cpu/kernels/DepthwiseWindow.h"
#include "backends/cpu/kernels/Stages.h"

namespace tencast::cpu {
namespace {

/// A line with no more tiles than this gets code for each, with no test for padding.
constexpr int64_t maxPeeledTiles = 2;
/// Enough for a stride of 2 along both axes.
constexpr int64_t maxPrefetchesPerPixel = 4;

class DepthwiseEmitter : DepthwiseWindow {
public:
  DepthwiseEmitter(Emitter &e, const Kernel &kernel, graph::ConvOp conv,
                   const DepthwiseSchedule &tiling)
      : DepthwiseWindow(e, kernel, conv, tiling), tiling(tiling), strides(conv.getStrides()),
        vectors(ceilDiv(shape.columns, tiling.lanes)),
        blockVectors(tiling.blockVectors ? Expr(tiling.blockVectors) : maximum(vectors, 1)) {}

  Expr emit() {
    const Expr &height = shape.rows.end()[-2];
    Strips strips(shape.rows.back(), tiling.tilePixels, tiling.stripTiles);
    Expr bands = maximum(ceilDiv(height, tiling.blockLines), 1);
    Expr bandLines = tiling.blockLines == 1 ? 1 : ceilDiv(height, bands);
    Expr blocks = ceilDiv(vectors, blockVectors);
    Exprs box(ArrayRef(shape.rows).drop_back(2));
    box.append({bands, strips.getCount(), blocks, bandLines});

    Expr tasks = ceilDiv(product(box), tiling.taskLines);
    Expr first = e.define(kernel.task, tasks) * tiling.taskLines;
    auto emitColumn = [&](Exprs at, const Expr &start, const Expr &count) {
      Expr block = at.pop_back_val();
      PixelRun run = strips.get(e, {}, at.pop_back_val());
      Expr firstLine = at.pop_back_val() * bandLines + start;
      firstVector = block * blockVectors;
      // The next column is the next block, or else the next strip's first.
      Expr isLast = floorDiv(block + 1, blocks);
      ahead = {0, e.define(isLast * run.count, Expr::unboundedDim),
               ((1 - isLast) * blockVectors - isLast * firstVector) * tiling.lanes};
      e.loop(minimum(count, height - firstLine), [&](const Expr &index) {
        run.line = at;
        run.line.push_back(e.define(firstLine + index, height));
        emitRun(run);
      });
    };
    forEachRun(e, box, first, minimum(first + tiling.taskLines, product(box)), emitColumn);
    return tasks;
  }

  void emitStage(const PixelRun &run) {
    blockVectors = vectors;
    ahead = {1, 0, 0};
    emitRun(run);
  }

private:
  void emitRun(const PixelRun &run) {
    auto emitPixels = [&](const Expr &first, int64_t pixels) {
      Tile tile{.firstPosition = run.line, .rows = pixels};
      tile.firstPosition.push_back(first);
      emitTile(tile);
    };
    std::optional<int64_t> count = run.count.asConstant();
    if (!count || *count > maxPeeledTiles * tiling.tilePixels)
      return forEachTile(e, run, shape.rows.back(), tiling.tilePixels, emitPixels);
    for (int64_t start = 0; start < *count; start += tiling.tilePixels)
      emitPixels(run.first + start, std::min(tiling.tilePixels, *count - start));
  }

  void emitTile(Tile tile) {
    auto emitVector = [&](const Expr &firstChannel, const Lanes &lanes) {
      tile.firstColumn = firstChannel;
      tile.vectors = {lanes};
      // Few CPUs can mask narrow numbers, so a last vector rather repeats some channels.
      if (!tiling.instruction.empty() && lanes.count != lanes.width &&
          provablyLess(lanes.width, shape.columns)) {
        tile.firstColumn = shape.columns - lanes.width;
        tile.vectors = {e.makeLanes(lanes.width, lanes.width)};
      }
      if (tiling.prefetches)
        prefetch(tile);
      emitEpilogue(tile, addWindow(tile), /*areBiased=*/true);
    };
    forEachVector(e, shape.columns, tiling.lanes, firstVector, blockVectors, emitVector);
  }

  /// The tile that lies `ahead` of this one fetches its outputs, and a stride of inputs for each.
  /// Hardware does not foresee loads that step from pixel to pixel.
  void prefetch(const Tile &tile) {
    auto fetch = [&](const Formula::Node *load, int64_t pixel, const Exprs &taps) {
      if (!load || load->buffer->ringLines)
        return;
      Exprs at = getPoint(tile, pixel, 0, taps).indices;
      at.back() = tile.firstColumn + ahead[2];
      at[shape.rows.size() - 2] += ahead[0];
      at[shape.rows.size() - 1] += ahead[1];
      e.prefetch(e.getAddress(*load->buffer, load->exprs[0].compose(at)), 0);
    };
    int64_t lineStride = strides.size() > 1 ? strides.end()[-2] : 1;
    for (int64_t pixel = 0; pixel < tile.rows; ++pixel) {
      fetch(&formula[epilogue.place], pixel, {});
      // The window's last taps are those that no earlier output has read.
      for (int64_t back = 0; back < lineStride * strides.back(); ++back) {
        Exprs taps = llvm::map_to_vector<4>(shape.taps, [](const Expr &size) { return size - 1; });
        taps.back() += -(back % strides.back());
        if (taps.size() > 1)
          taps.end()[-2] += -(back / strides.back());
        if (llvm::all_of(taps, std::mem_fn(&Expr::isNonNegative)) && back < maxPrefetchesPerPixel)
          fetch(findInputLoad(), pixel, taps);
      }
    }
  }

  DepthwiseSchedule tiling;
  ArrayRef<int64_t> strides;
  Expr vectors;
  // The channels that the tiles are at.
  Expr firstVector = 0;
  Expr blockVectors;
  Exprs ahead; ///< How far, in lines, pixels and channels, the tile to prefetch is.
};

} // namespace

Expr emitDepthwiseConv(Emitter &e, const Kernel &kernel, Operation *conv) {
  return DepthwiseEmitter(e, kernel, cast<graph::ConvOp>(conv),
                          getSchedule<DepthwiseSchedule>(conv))
      .emit();
}

void emitDepthwiseStage(Emitter &e, const Kernel &stage, Operation *conv, const PixelRun &run) {
  DepthwiseEmitter(e, stage, cast<graph::ConvOp>(conv), getSchedule<DepthwiseSchedule>(conv))
      .emitStage(run);
}

} // namespace tencast::cpu
