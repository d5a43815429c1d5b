// The register-tile emitter, for dots and for all convolutions but depthwise ones.
//
//     for panel in this task's panels:
//       for block in the sum's blocks:
//         for tile in this task's rows:
//           for tap, for k:  sums[row, vector] += broadcast(lhs[row, tap, k]) * rhs[tap, k, vector]
//           epilogue(sums + what the earlier blocks left in the result)
//
// Narrow numbers go two or four steps at once: 32 bits hold a group of them from each operand.
// Each sum is added up in one fixed order, so the bits depend neither on the tile nor on threads.
#include "backends/cpu/kernels/QuantizedWeights.h"
#include "codegen/InPlace.h"

namespace tencast::cpu {
namespace {

using Point = Formula::Point;

/// A sum this short is unrolled whole: that of a first layer, over three colours.
constexpr int64_t maxUnrolledDepth = 4;
/// A step with fewer FMAs than this is emitted twice in the loop, to hide the loop's own work.
constexpr int64_t minFmasPerIteration = 16;

/// The part of the sum that one pass over the tiles covers.
struct Block {
  Exprs starts; ///< For each summed axis.
  Exprs extents;
  Expr index = 0;
  Expr count = 1;
};

class TileEmitter : QuantizedProducts {
public:
  TileEmitter(Emitter &e, const Kernel &kernel, Operation *contraction)
      : QuantizedProducts(e, kernel, contraction), rows(product(shape.rows)),
        panels(ceilDiv(shape.columns, tiling.getPanelWidth())), instruction(findInstruction()) {}

  Expr emit() {
    if (!isQuantized)
      return emitManyRows();
    Expr few = 0;
    Expr many = 0;
    e.when(rows < tiling.tileRows, [&] { few = emitFewRows(); });
    e.when(rows >= tiling.tileRows, [&] { many = emitManyRows(); });
    Expr isMany = maximum(minimum(rows + 1 - tiling.tileRows, 1), 0);
    return isMany * many + (1 - isMany) * few;
  }

private:
  Expr emitManyRows() {
    Exprs grid = shape.batch;
    grid.append({ceilDiv(panels, tiling.taskPanels), ceilDiv(rows, tiling.taskRows)});
    if (tiling.rowsOutermost)
      std::swap(grid.end()[-2], grid.back());
    Exprs task = e.definePosition(e.define(kernel.task, product(grid)), grid);
    if (tiling.rowsOutermost)
      std::swap(task.end()[-2], task.back());
    taskStart = task.pop_back_val() * tiling.taskRows;
    Expr firstPanel = task.pop_back_val() * tiling.taskPanels;

    e.loop(minimum(tiling.taskPanels, panels - firstPanel), [&](const Expr &index) {
      forColumns(task, e.define(firstPanel + index, panels), tiling.getPanelWidth(),
                 [&](const Tile &tile) { emitBlocks(tile); });
    });
    return product(grid);
  }

  /// The schedule's matrix instruction, unless a skipped rewrite has left an operand unfit for it.
  const MatrixInstruction *findInstruction() const {
    const MatrixInstruction *chosen = getInstruction(tiling.instruction);
    const Formula::Node *scalars = formula.findLoad(lhs);
    const Formula::Node *weights = formula.findLoad(rhs);
    if (!chosen || chosen->columns != tiling.lanes ||
        graph::getByteWidth(element) != sizeof(int32_t) || !scalars || !weights ||
        scalars->buffer->element != graph::getScalarType(e.getContext(), chosen->lhs) ||
        graph::getByteWidth(weights->buffer->element) > getInfo(chosen->rhs).bytes ||
        scalars->exprs[0].getStride(shape.getDepthAxis()) != Expr(1))
      return nullptr;
    Exprs first(shape.getColumnAxis() + 1);
    Exprs next = first;
    next[shape.getDepthAxis()] = 1;
    bool areGroupsPacked = weights->exprs[0].compose(next) == weights->exprs[0].compose(first) + 1;
    return areGroupsPacked && isWidenedAs(lhs, chosen->lhs) && isWidenedAs(rhs, chosen->rhs)
               ? chosen
               : nullptr;
  }

  /// Whether the operand's stored numbers mean what they would as elements of that type.
  bool isWidenedAs(Formula::Id id, ElementType type) const {
    Operation *widening = formula[id].op;
    if (getInfo(type).kind == ElementKind::Float)
      return formula.findLoad(id)->buffer->element == graph::getScalarType(e.getContext(), type);
    return getInfo(type).kind == ElementKind::Unsigned
               ? llvm::isa_and_present<arith::ExtUIOp>(widening)
               : llvm::isa_and_present<arith::ExtSIOp>(widening);
  }

  void emitBlocks(const Tile &tile) {
    Block block{.extents = shape.getSummedExtents()};
    block.starts.resize(block.extents.size());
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
      emitRows(tile, block);
    });
  }

  void emitRows(Tile tile, const Block &block) {
    int64_t height = tiling.tileRows;
    Expr count = minimum(tiling.taskRows, rows - taskStart);
    auto emitRun = [&](const Expr &start, const Expr &tiles, int64_t tileRows) {
      e.loop(tiles, [&](const Expr &index) {
        tile.firstRow = start + index * tileRows;
        tile.rows = tileRows;
        emitTile(tile, block);
      });
    };
    emitRun(taskStart, floorDiv(count, height), height);

    // Only the last task has rows left over.
    Expr rest = mod(rows, height);
    if (rest == 0)
      return;
    e.when(taskStart + tiling.taskRows >= rows, [&] {
      if (rest.isConstant())
        return emitRun(rows - rest, 1, rest.getConstantTerm());
      emitRun(floorDiv(rows, height) * height, floorDiv(rest, 2), 2);
      emitRun(rows - 1, mod(rest, 2), 1);
    });
  }

  void emitTile(const Tile &tile, const Block &block) {
    auto forEachSum = [&](Values &sums, llvm::function_ref<void(Value &, Point)> visit) {
      for (auto [index, value] : llvm::enumerate(sums))
        visit(value,
              getPoint(tile, int64_t(index / tile.vectors.size()), index % tile.vectors.size()));
    };
    if (tiling.prefetchResult)
      prefetchResult(tile);
    Values sums =
        addPieces(tile, block.extents, getGroup(), [&](const Exprs &starts, const Exprs &counts) {
          auto addTap = [&](Exprs at, ValueRange partial) {
            for (auto [index, start] : llvm::zip_first(at, starts))
              index += start;
            at.push_back(0);
            return emitTap(tile, block, at, starts.back(), counts.back(), partial);
          };
          return e.loops(ArrayRef(counts).drop_back(), getZeroSums(tile), addTap);
        });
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
    e.when(block.index >= block.count - 1, [&] { emitEpilogue(tile, sums); });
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

  /// How many neighbours along the depth one step takes.
  int64_t getGroup() const { return instruction ? instruction->depth : 1; }

  /// The loop over `count` of the block's depth, from `first` on. `at` is the position in the
  /// block, with a depth of 0.
  Values emitTap(const Tile &tile, const Block &block, const Exprs &at, const Expr &first,
                 const Expr &count, ValueRange initial) {
    Expr firstStep = getOffset(at, getDenseStrides(block.extents));
    Exprs summed = at;
    for (auto [index, start] : llvm::zip_equal(summed, block.starts))
      index += start;
    SmallVector<Buffer> lhsRows = getGuardedRows(tile, summed);
    Expr prefetchBytes = getPrefetchBytes(block);
    Value nextWeights = getNextWeights(tile, block, prefetchBytes);

    int64_t group = getGroup();
    auto emitStep = [&](const Expr &k, Values &sums) {
      summed.back() = block.starts.back() + k;
      for (int64_t line = 0; nextWeights && line < tiling.prefetchBytes; line += cacheLineBytes)
        e.prefetch(nextWeights, (firstStep + k) * prefetchBytes + line);
      if (const Formula::Node *load = formula.findLoad(rhs); load && !nextWeights)
        prefetchStreams(rhs, getPoint(tile, 0, 0, summed),
                        tiling.getPanelWidth() * group *
                            graph::getByteWidth(load->buffer->element));
      Values weights;
      for (size_t vector = 0; vector < tile.vectors.size(); ++vector)
        weights.push_back(loadWeights(getPoint(tile, 0, vector, summed), k, int64_t(vector)));
      auto getScalar = [&](int64_t row) {
        if (instruction)
          return e.load({e.getAddress(lhsRows[row], k), e.getI32Type()}, 0);
        return lhsRows.empty() ? loadLhs(tile, row, summed) : e.load(lhsRows[row], k);
      };
      addOuterProduct(e, getScalar, weights, sums, instruction);
    };

    Expr depth = floorDiv(block.extents.back(), group);
    int64_t unroll = 1;
    if (depth.isConstant() && depth.getConstantTerm() <= maxUnrolledDepth)
      unroll = std::max<int64_t>(depth.getConstantTerm(), 1);
    else if (std::ssize(initial) < minFmasPerIteration && mod(depth, 2) == 0)
      unroll = 2;
    return e.loop(floorDiv(count, group * unroll), initial,
                  [&](const Expr &index, ValueRange partial) {
                    Values sums = partial;
                    for (int64_t step = 0; step < unroll; ++step)
                      emitStep(first + (index * unroll + step) * group, sums);
                    return sums;
                  });
  }

  /// `step` counts from the start of the block.
  Value loadWeights(Point point, const Expr &step, int64_t vector) {
    if (!decoded && !instruction)
      return formula.evaluate(e, rhs, point);
    // A panel is padded, so all lanes can be read.
    int64_t count = tiling.lanes * (decoded ? 1 : instruction->depth);
    Lanes all = e.makeLanes(count, count);
    if (decoded)
      return e.load(*decoded, step * tiling.getPanelWidth() + vector * count + all.getIndex(), all);
    const Formula::Node &load = *formula.findLoad(rhs);
    point.indices.back() += -point.lanes.getIndex();
    Value groups = e.load(*load.buffer, load.exprs[0].compose(point.indices) + all.getIndex(), all);
    Type type = formula.findLoad(lhs)->buffer->element;
    return load.buffer->element == type
               ? groups
               : e.op<arith::ExtSIOp>(mlir::VectorType::get(count, type), groups);
  }

  /// For groups, or a padded convolution: each row's channels at this tap, or zeros for padding.
  /// The border then costs nothing in the innermost loop.
  SmallVector<Buffer> getGuardedRows(const Tile &tile, ArrayRef<Expr> summed) {
    const Formula::Node &load = instruction ? *formula.findLoad(lhs) : formula[lhs];
    if (!instruction && (shape.lhsGuards.empty() || load.kind != Formula::Node::Load ||
                         load.exprs[0].getStride(shape.getDepthAxis()) != Expr(1)))
      return {};
    SmallVector<Buffer> buffers;
    for (int64_t row = 0; row < tile.rows; ++row) {
      Exprs indices = getPoint(tile, row, 0, summed).indices;
      buffers.push_back(
          {e.getGuardedAddress(*load.buffer, load.exprs[0].compose(indices),
                               compose(shape.lhsGuards, indices), shape.depth.getConstantTerm()),
           load.buffer->element});
    }
    return buffers;
  }

  /// With a free number of rows, the tiles that there are share the next block between them.
  Expr getPrefetchBytes(const Block &block) {
    const Formula::Node *weights = formula.findLoad(rhs);
    if (rows.isConstant() || !tiling.prefetchBytes || !weights)
      return tiling.prefetchBytes;
    Expr sharing = block.count == 1 ? rows : minimum(tiling.taskRows, rows - taskStart);
    Expr share = ceilDiv(tiling.getPanelWidth() * graph::getByteWidth(weights->buffer->element),
                         maximum(floorDiv(sharing, tiling.tileRows), 1));
    return e.define(minimum(share, tiling.prefetchBytes), Expr::unboundedDim);
  }

  /// Where this tile's share of the next block of packed weights starts, if it is prefetched.
  Value getNextWeights(const Tile &tile, const Block &block, const Expr &prefetchBytes) {
    const Formula::Node *load = formula.findLoad(rhs);
    if (!tiling.prefetchBytes || !load || tile.rows != tiling.tileRows)
      return nullptr;
    Exprs indices = getPoint(tile, 0, 0, block.starts).indices;
    indices.back() = tile.firstColumn;
    Expr steps = product(block.extents);
    Value next = e.getAddress(*load->buffer,
                              load->exprs[0].compose(indices) + steps * tiling.getPanelWidth());
    Expr share = floorDiv(block.count == 1 ? tile.firstRow : tile.firstRow - taskStart, tile.rows);
    return e.getAddress({next, e.getI8Type()}, share * steps * prefetchBytes);
  }

  Expr rows;
  Expr panels;
  const MatrixInstruction *instruction; ///< Or null.
  std::optional<Buffer> decoded;        ///< The block of weights that the tiles are at.
  Expr taskStart;                       ///< The task's first row.
};

} // namespace

Expr emitTiles(Emitter &e, const Kernel &kernel, Operation *contraction) {
  return TileEmitter(e, kernel, contraction).emit();
}

bool tilesMayOverwrite(const Kernel &kernel, Operation *contraction, Value argument, Value result) {
  // Between blocks, partial sums wait in the result.
  return getSchedule<TileSchedule>(contraction).blockLength == 0 &&
         isReadOnlyWhereWritten(kernel, argument, result);
}

} // namespace tencast::cpu
