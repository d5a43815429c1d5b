// The register-tile emitter, for dots and for all convolutions but depthwise ones.
//
//     for panel in this task's panels:
//       for block in the sum's blocks:
//         for tile in this task's rows:
//           for tap, for k:  sums[row, vector] += broadcast(lhs[row, tap, k]) * rhs[tap, k, vector]
//           epilogue(sums + what the earlier blocks left in the result)
//
// This file has the tasks and the blocks, and `TileSums.cpp` the loops within a tile.
// Each sum is added up in one fixed order, so the bits depend neither on the tile nor on threads.
#include "backends/cpu/kernels/Stages.h"
#include "backends/cpu/kernels/TileSums.h"
#include "codegen/InPlace.h"

namespace tencast::cpu {
namespace {

using Point = Formula::Point;

/// A tile of this many rows takes hardly longer than its weights take to come from L2.
constexpr int64_t fewRows = 4;

class TileEmitter : TileSums {
public:
  TileEmitter(Emitter &e, const Kernel &kernel, Operation *contraction)
      : TileSums(e, kernel, contraction), rows(product(shape.rows)),
        panels(ceilDiv(shape.columns, tiling.getPanelWidth())) {}

  Expr emit() {
    if (tiling.stripTiles)
      return emitStrips();
    if (!isQuantized)
      return emitManyRows();
    Expr few = 0;
    Expr many = 0;
    e.when(rows < tiling.tileRows, [&] { few = emitFewRows(); });
    e.when(rows >= tiling.tileRows, [&] { many = emitManyRows(); });
    Expr isMany = maximum(minimum(rows + 1 - tiling.tileRows, 1), 0);
    return isMany * many + (1 - isMany) * few;
  }

  void emitRun(const PixelRun &run) {
    SumBlock whole = getWholeSum();
    e.loops(shape.batch, {}, [&](const Exprs &batch, ValueRange) {
      e.loop(panels, [&](const Expr &panel) {
        forColumns(batch, panel, tiling.getPanelWidth(), [&](Tile tile) {
          forEachTile(e, run, shape.rows.back(), tiling.tileRows,
                      [&](const Expr &first, int64_t pixels) {
                        tile.firstPosition = run.line;
                        tile.firstPosition.push_back(first);
                        tile.rows = pixels;
                        emitTile(tile, whole);
                      });
        });
      });
      return Values();
    });
  }

  void emitPanelOfEachItem(const RowRun &run, const Expr &panel) {
    own = sharing = run;
    panelsToNextBlock = panels;
    e.loops(shape.batch, {}, [&](const Exprs &batch, ValueRange) {
      forColumns(batch, panel, tiling.getPanelWidth(),
                 [&](const Tile &tile) { emitRows(tile, getWholeSum()); });
      return Values();
    });
  }

private:
  Expr emitStrips() {
    Strips strips(shape.rows.back(), tiling.tileRows, tiling.stripTiles);
    Exprs box(ArrayRef(shape.rows).drop_back());
    box.push_back(strips.getCount());
    return kernel.forEachInTask(e, box, tiling.taskStrips, [&](const Exprs &at) {
      emitRun(strips.get(e, Exprs(ArrayRef(at).drop_back()), at.back()));
    });
  }

  Expr emitManyRows() {
    // Blocks of rows are equal, so that few tasks are left empty.
    Expr rowTasks = ceilDiv(rows, tiling.taskRows);
    Expr rowBlocks = tiling.blockTasks ? maximum(ceilDiv(rowTasks, tiling.blockTasks), 1) : Expr(1);
    Expr blockTasks = ceilDiv(rowTasks, rowBlocks);
    Exprs grid = shape.batch;
    grid.append({rowBlocks, ceilDiv(panels, tiling.taskPanels), blockTasks});
    if (tiling.rowsOutermost)
      std::swap(grid.end()[-2], grid.back());
    Exprs task = e.definePosition(e.define(kernel.task, product(grid)), grid);
    if (tiling.rowsOutermost)
      std::swap(task.end()[-2], task.back());
    Expr rowTask = task.pop_back_val();
    Expr firstPanel = task.pop_back_val() * tiling.taskPanels;
    Expr firstOfBlock = task.pop_back_val() * blockTasks;
    sharing = {firstOfBlock * tiling.taskRows, rows};
    if (rowBlocks != 1)
      sharing.count = minimum(blockTasks * tiling.taskRows, rows - sharing.first);

    e.when(firstOfBlock + rowTask < rowTasks, [&] {
      own.first = e.define(firstOfBlock + rowTask, rowTasks) * tiling.taskRows;
      own.count = minimum(tiling.taskRows, rows - own.first);
      e.loop(minimum(tiling.taskPanels, panels - firstPanel), [&](const Expr &index) {
        forColumns(task, e.define(firstPanel + index, panels), tiling.getPanelWidth(),
                   [&](const Tile &tile) { emitBlocks(tile); });
      });
    });
    return product(grid);
  }

  SumBlock getWholeSum() const {
    Exprs extents = shape.getSummedExtents();
    return {Exprs(extents.size()), extents};
  }

  void emitBlocks(const Tile &tile) {
    SumBlock block = getWholeSum();
    size_t axis = 0;
    while (axis + 1 < block.extents.size() && block.extents[axis] == 1)
      ++axis;
    Expr length = block.extents[axis];
    // The blocks' sums are added one after another, so there must not be too many.
    Expr blockLength = tiling.blockLength;
    // Partial sums wait in the result, which must be able to hold them.
    if (tiling.blockLength && formula[epilogue.place].buffer->element == element) {
      blockLength *= maximum(ceilDiv(length, tiling.blockLength * codegen::LongSums::maxSteps), 1);
      block.count = maximum(ceilDiv(length, blockLength), 1);
    }

    e.loop(block.count, [&](const Expr &index) {
      if (block.count != 1) {
        block.index = index;
        block.starts[axis] = index * blockLength;
        block.extents[axis] = minimum(blockLength, length - block.starts[axis]);
      }
      int64_t room = std::min(length.getRange().max,
                              block.count == 1 ? INT64_MAX : blockLength.getRange().max);
      if (isQuantized && tiling.blockLength % codesPerRun == 0 &&
          room <= maxDecodedBytes / (tiling.getPanelWidth() * int64_t(sizeof(float)))) {
        decoded = decoded ? decoded : e.allocate(element, room * tiling.getPanelWidth());
        decode(tile, block.starts.back(), block.extents.back(), *decoded);
      }
      // Only whole tiles read the copy.
      if (tiling.widensWeights)
        widenWeights(tile, block,
                     room * product(ArrayRef(block.extents).drop_front(axis + 1)).getRange().max,
                     rows >= tiling.tileRows);
      emitRows(tile, block);
    });
  }

  void emitRows(Tile tile, const SumBlock &block) {
    int64_t height = tiling.tileRows;
    auto emitTiles = [&](const Expr &start, const Expr &tiles, int64_t tileRows) {
      e.loop(tiles, [&](const Expr &index) {
        tile.firstRow = start + index * tileRows;
        tile.rows = tileRows;
        emitTile(tile, block);
      });
    };
    emitTiles(own.first, floorDiv(own.count, height), height);

    // Only the last task has rows left over.
    Expr rest = mod(rows, height);
    if (rest == 0)
      return;
    e.when(own.first + own.count >= rows, [&] {
      if (rest.isConstant())
        return emitTiles(rows - rest, 1, rest.getConstantTerm());
      // Each tile goes through the weights again, so a few rows are better off in one.
      int64_t small = tiling.prefetchStreams ? std::clamp<int64_t>(height - 1, 2, fewRows) : 2;
      tile.mayOverhang = small > 2;
      Expr smallTiles = floorDiv(rest + small - 2, small);
      emitTiles(floorDiv(rows, height) * height, smallTiles, small);
      tile.mayOverhang = false;
      emitTiles(rows - 1, ceilDiv(rest, small) - smallTiles, 1);
    });
  }

  void emitTile(const Tile &tile, const SumBlock &block) {
    auto forEachSum = [&](Values &sums, llvm::function_ref<void(Value &, Point)> visit) {
      for (auto [index, value] : llvm::enumerate(sums))
        visit(value,
              getPoint(tile, int64_t(index / tile.vectors.size()), index % tile.vectors.size()));
    };
    if (tiling.prefetchResult)
      prefetchResult(tile);
    Lookahead next{.bytes = getPrefetchBytes(block)};
    next.weights = getNextWeights(tile, block, next.bytes);
    bool areBiased = element.isInteger() && block.count == 1;
    Values sums = addBlock(tile, block, next, areBiased ? getBiases(tile) : getZeroSums(tile));
    sums = e.when(block.index > 0, sums, [&] {
      Values totals = sums;
      forEachSum(totals, [&](Value &value, Point point) {
        Value earlier = e.broadcast(formula.evaluate(e, epilogue.place, point), tiling.lanes);
        value = element.isInteger() ? e.op<arith::AddIOp>(earlier, value)
                                    : e.op<arith::AddFOp>(earlier, value);
      });
      return totals;
    });

    e.when(block.index < block.count - 1, [&] {
      forEachSum(sums, [&](Value &value, const Point &point) {
        formula.store(e, value, epilogue.place, point);
      });
    });
    e.when(block.index >= block.count - 1, [&] { emitEpilogue(tile, sums, areBiased); });
  }

  /// Fetches the tile's part of the result, and of the epilogue's inputs that are as large.
  void prefetchResult(const Tile &tile) {
    for (auto [id, node] : llvm::enumerate(formula.getNodes())) {
      if (id <= epilogue.input || node.kind != Formula::Node::Load || !node.operands.empty() ||
          !node.exprs[0].usesIndex(std::ssize(shape.batch) + std::ssize(shape.rows) - 1) ||
          node.exprs[0].getStride(shape.getColumnAxis()) != Expr(1))
        continue;
      int64_t bytes =
          std::ssize(tile.vectors) * tiling.lanes * graph::getByteWidth(node.buffer->element);
      for (int64_t row = 0; row < tile.rows; ++row) {
        Exprs indices = getPoint(tile, row, 0).indices;
        indices.back() = tile.firstColumn;
        Value start = e.getAddress(*node.buffer, node.exprs[0].compose(indices));
        for (int64_t line = 0; line < bytes; line += cacheLineBytes)
          e.prefetch(start, line);
      }
    }
  }

  /// The rows whose tiles prefetch the next block of weights between them.
  const RowRun &getSharers(const SumBlock &block) const { return block.count == 1 ? sharing : own; }

  /// With a free number of rows, the tiles that there are share the next block between them.
  Expr getPrefetchBytes(const SumBlock &block) {
    const Formula::Node *weights = formula.findLoad(rhs);
    if (!tiling.spreadsPrefetch || !tiling.prefetchBytes || !weights)
      return tiling.prefetchBytes;
    Expr share = ceilDiv(tiling.getPanelWidth() * graph::getByteWidth(weights->buffer->element),
                         maximum(floorDiv(getSharers(block).count, tiling.tileRows), 1));
    return e.define(minimum(share, tiling.prefetchBytes), Expr::unboundedDim);
  }

  /// Where this tile's share of the next block of packed weights starts, if it is prefetched.
  Value getNextWeights(const Tile &tile, const SumBlock &block, const Expr &prefetchBytes) {
    const Formula::Node *load = formula.findLoad(rhs);
    if (!tiling.prefetchBytes || !load || tile.rows != tiling.tileRows ||
        !tile.firstPosition.empty())
      return nullptr;
    Exprs indices = getPoint(tile, 0, 0, block.starts).indices;
    indices.back() = tile.firstColumn;
    Expr steps = product(block.extents);
    Value next =
        e.getAddress(*load->buffer, load->exprs[0].compose(indices) +
                                        steps * panelsToNextBlock * tiling.getPanelWidth());
    Expr share = floorDiv(tile.firstRow - getSharers(block).first, tile.rows);
    // More tiles than were planned for go over the same block again.
    if (!rows.isConstant() && prefetchBytes.isConstant())
      share =
          mod(share, ceilDiv(tiling.getPanelWidth() * graph::getByteWidth(load->buffer->element),
                             prefetchBytes));
    return e.getAddress({next, e.getI8Type()}, share * steps * prefetchBytes);
  }

  Expr rows;
  Expr panels;
  RowRun own;     ///< The task's.
  RowRun sharing; ///< Those that go through a panel before any go through the next.
  Expr panelsToNextBlock = 1;
};

} // namespace

Expr emitTiles(Emitter &e, const Kernel &kernel, Operation *contraction) {
  return TileEmitter(e, kernel, contraction).emit();
}

void emitTilesStage(Emitter &e, const Kernel &stage, Operation *contraction, const PixelRun &run) {
  TileEmitter(e, stage, contraction).emitRun(run);
}

void emitWinogradProductStage(Emitter &e, const Kernel &stage, Operation *dot, const RowRun &run,
                              const Expr &panel) {
  TileEmitter(e, stage, dot).emitPanelOfEachItem(run, panel);
}

bool tilesMayOverwrite(const Kernel &kernel, Operation *contraction, Value argument, Value result) {
  // Between blocks, partial sums wait in the result. The tiles of a strip may overlap.
  auto tiling = getSchedule<TileSchedule>(contraction);
  return tiling.blockLength == 0 && tiling.stripTiles == 0 &&
         isReadOnlyWhereWritten(kernel, argument, result);
}

} // namespace tencast::cpu
