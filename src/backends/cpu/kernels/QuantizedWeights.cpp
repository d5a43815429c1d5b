// A few rows take the scale out of the sum. The zero stays in it: taken out, it would cancel
// against the codes, and a large input would spoil the columns in which its weight is zero.
//
//     for columns in this task's, for row:
//       for block in the depth:
//         for k in the block:  sums += x[k] * (code[k] - zero)
//         totals += sums * scale
//       epilogue(totals)
#include "backends/cpu/kernels/QuantizedWeights.h"

namespace tencast::cpu {
namespace {

using Id = Formula::Id;
using Point = Formula::Point;

/// A word's codes are masked where they lie in its halves, so that a word takes one shift.
constexpr int64_t halfBits = codeWordBits / 2;
/// The layout of a float32.
constexpr int32_t fractionBits = 23;
constexpr int32_t exponentBias = 127;
constexpr int32_t exponentMask = 0xFF << fractionBits;
/// A longer block is summed in parts.
constexpr int64_t maxBlockLength = 128;
/// Scales and zeros are read too slowly for the hardware to see a stream. In bytes.
constexpr int64_t scalesAhead = 512;
/// The hardware follows a stream of loads only within a page of this size.
constexpr int64_t pageBytes = 4096;

} // namespace

QuantizedProducts::QuantizedProducts(Emitter &e, const Kernel &kernel, Operation *contraction)
    : Products(e, kernel, contraction, getSchedule<TileSchedule>(contraction).getTile()),
      tiling(getSchedule<TileSchedule>(contraction)) {
  // If a rewrite was skipped, another kernel decodes the weights, and the marks are there.
  std::optional<Id> word = findMarked(unpacksMark, 0);
  std::optional<Id> scale = findMarked(scalesMark, 1);
  isQuantized = tiling.weightBits && word && scale;
  if (isQuantized)
    terms = {*word, *scale, findMarked(centersMark, 1)};
}

std::optional<Id> QuantizedProducts::findMarked(StringRef mark, size_t operand) const {
  for (Id id = lhs + 1; id <= rhs; ++id)
    if (Operation *op = formula[id].op; op && op->hasAttr(mark))
      return formula[id].operands[operand];
  return std::nullopt;
}

void QuantizedProducts::prefetchStreams(Formula::Id id, Formula::Point point, int64_t bytes) {
  const Formula::Node *load = formula.findLoad(id);
  if (!tiling.prefetchStreams || !load || pageBytes % bytes != 0)
    return;
  // While one window of pages is read in order, the next is fetched a piece of each page in turn.
  point.indices.back() += -point.lanes.getIndex();
  Expr offset = load->exprs[0].compose(point.indices) * graph::getByteWidth(load->buffer->element);
  Expr piece = e.define(floorDiv(offset, bytes), Expr::unboundedDim);
  int64_t pages = tiling.prefetchStreams;
  int64_t perPage = pageBytes / bytes;
  Expr page = (floorDiv(piece, pages * perPage) + 1) * pages + mod(piece, pages);
  Value start = e.getAddress({load->buffer->pointer, e.getI8Type()},
                             page * pageBytes + mod(floorDiv(piece, pages), perPage) * bytes);
  for (int64_t line = 0; line < bytes; line += cacheLineBytes)
    e.prefetch(start, line);
}

Exprs QuantizedProducts::getSummed(const Expr &step) const {
  Exprs summed(shape.taps.size());
  summed.push_back(step);
  return summed;
}

void QuantizedProducts::decode(const Tile &tile, const Expr &start, const Expr &count,
                               const Buffer &target) {
  Lanes lanes = e.makeLanes(tiling.lanes, tiling.lanes);
  e.loop(floorDiv(count, codesPerRun), [&](const Expr &run) {
    for (size_t vector = 0; vector < tile.vectors.size(); ++vector) {
      Formula::Emitted known;
      for (int64_t index = 0; index < codesPerRun; ++index) {
        Expr step = run * codesPerRun + index;
        Point point = getPoint(tile, 0, vector, getSummed(start + step));
        point.values = known;
        Expr offset = step * tiling.getPanelWidth() + int64_t(vector) * tiling.lanes;
        e.store(formula.evaluate(e, rhs, point), target, offset + lanes.getIndex(), lanes);
        for (Id id : {terms.scale, terms.zero.value_or(terms.scale), terms.word})
          known[id] = point.values[id];
        if (tiling.weightBits * (index + 1) % codeWordBits == 0)
          known.erase(terms.word);
      }
    }
  });
}

Expr QuantizedProducts::emitFewRows() {
  int64_t width = tiling.fewRowsPanels * tiling.getPanelWidth();
  Buffer inputs = e.allocate(element, std::min(tiling.scaleBlock, maxBlockLength));
  Exprs box = shape.batch;
  box.push_back(ceilDiv(shape.columns, width));
  return kernel.forEachInTask(e, box, tiling.fewRowsGroups, [&](Exprs at) {
    Expr index = at.pop_back_val();
    forColumns(at, index, width, [&](Tile tile) {
      e.loop(product(shape.rows), [&](const Expr &row) {
        tile.firstRow = row;
        emitEpilogue(tile, addRow(tile, inputs));
      });
    });
  });
}

Values QuantizedProducts::addRow(const Tile &tile, const Buffer &inputs) {
  auto addAll = [&](const Expr &count, Emitter::Carried add) {
    return addPieces(tile, count, 1, [&](const Exprs &starts, const Exprs &counts) {
      return e.loop(counts[0], getZeroSums(tile), [&](const Expr &index, ValueRange totals) {
        return add(starts[0] + index, totals);
      });
    });
  };
  int64_t length = std::min(tiling.scaleBlock, maxBlockLength);
  Values sums = addAll(ceilDiv(shape.depth, length), [&](const Expr &block, ValueRange totals) {
    Expr start = block * length;
    Expr runs = floorDiv(minimum(length, shape.depth - start), codesPerRun);
    return addBlock(tile, start, runs, inputs, totals);
  });
  // A block's sum may have overflowed for want of its scale. Decoded weights have that in them.
  return e.when(e.anyNonFinite(sums), sums, [&] {
    return addAll(shape.depth, [&](const Expr &step, Values totals) {
      Values weights;
      for (size_t vector = 0; vector < tile.vectors.size(); ++vector) {
        Point point = getPoint(tile, 0, vector, getSummed(step));
        weights.push_back(formula.evaluate(e, rhs, point));
      }
      addOuterProduct(
          e, [&](int64_t) { return loadLhs(tile, 0, getSummed(step)); }, weights, totals);
      return totals;
    });
  });
}

void QuantizedProducts::prepareInputs(const Tile &tile, const Expr &start, const Expr &runs,
                                      const Buffer &inputs) {
  Lanes lanes = e.makeLanes(codesPerRun, codesPerRun);
  e.loop(runs, [&](const Expr &run) {
    Expr step = run * codesPerRun + lanes.getIndex();
    Point point = getPoint(tile, 0, 0, getSummed(start + step));
    point.lanes = lanes;
    point.guards = compose(shape.lhsGuards, point.indices);
    e.store(formula.evaluate(e, lhs, point), inputs, step, lanes);
  });
}

Values QuantizedProducts::addBlock(const Tile &tile, const Expr &start, const Expr &runs,
                                   const Buffer &inputs, ValueRange totals) {
  for (size_t vector = 0; tiling.prefetchStreams && vector < tile.vectors.size(); ++vector) {
    Point point = getPoint(tile, 0, vector, getSummed(start));
    point.indices.back() += -point.lanes.getIndex();
    for (Id id : {terms.scale, terms.zero.value_or(terms.scale)}) {
      while (!formula[id].operands.empty())
        id = formula[id].operands[0];
      if (const Formula::Node *load = formula.findLoad(id))
        e.prefetch(e.getAddress(*load->buffer, load->exprs[0].compose(point.indices)), scalesAhead);
    }
  }
  prepareInputs(tile, start, runs, inputs);
  Values zeros(tile.vectors.size());
  for (size_t vector = 0; terms.zero && vector < zeros.size(); ++vector) {
    Point point = getPoint(tile, 0, vector, getSummed(start));
    zeros[vector] = e.broadcast(formula.evaluate(e, *terms.zero, point), tiling.lanes);
  }
  Values sums = e.loop(runs, getZeroSums(tile), [&](const Expr &run, ValueRange partial) {
    Values words(tile.vectors.size());
    Values next = partial;
    for (int64_t index = 0; index < codesPerRun; ++index) {
      Expr step = run * codesPerRun + index;
      // A burst of prefetches would stall, so the panels take turns.
      int64_t perWord = codeWordBits / tiling.weightBits;
      for (size_t vector = 0; vector < words.size(); vector += tiling.tileVectors)
        if (int64_t(vector) * perWord / std::ssize(words) == index % perWord)
          prefetchStreams(terms.word, getPoint(tile, 0, vector, getSummed(start + step)),
                          tiling.getPanelWidth() * sizeof(int32_t));
      Values codes;
      for (auto [vector, word] : llvm::enumerate(words))
        codes.push_back(loadCodes(getPoint(tile, 0, vector, getSummed(start + step)), index,
                                  zeros[vector], word));
      addOuterProduct(e, [&](int64_t) { return e.load(inputs, step); }, codes, next);
    }
    return next;
  });
  for (auto [vector, sum] : llvm::enumerate(sums)) {
    Point point = getPoint(tile, 0, vector, getSummed(start));
    sum = e.multiplyAdd(formula.evaluate(e, terms.scale, point), sum, totals[vector]);
  }
  return sums;
}

Value QuantizedProducts::loadCodes(Point point, int64_t index, Value zero, Value &word) {
  auto splat = [&](int32_t x) {
    return e.broadcast(e.constant(e.getI32IntegerAttr(x)), tiling.lanes);
  };
  int64_t firstBit = tiling.weightBits * index % codeWordBits;
  if (firstBit == 0)
    word = e.broadcast(formula.evaluate(e, terms.word, point), tiling.lanes);
  else if (firstBit == halfBits)
    word = e.op<arith::ShRUIOp>(word, splat(halfBits));

  // One mask keeps the code's bits, and an exponent at which they count as whole numbers. That
  // gives the float `power + code`, so one exact subtraction both converts and centres it.
  auto place = int32_t(firstBit % halfBits);
  int32_t exponent = (exponentBias + fractionBits - place) << fractionBits;
  Value bits = e.op<arith::AndIOp>(e.op<arith::OrIOp>(word, splat(exponentMask)),
                                   splat(exponent | ((1 << tiling.weightBits) - 1) << place));
  Value number = e.op<arith::BitcastOp>(mlir::VectorType::get(tiling.lanes, element), bits);
  Value power = e.splat(llvm::bit_cast<float>(exponent), tiling.lanes);
  if (zero && tiling.hasWholeZeroPoints)
    return e.op<arith::SubFOp>(number, e.op<arith::AddFOp>(power, zero));
  Value code = e.op<arith::SubFOp>(number, power);
  return zero ? e.op<arith::SubFOp>(code, zero) : code;
}

} // namespace tencast::cpu
