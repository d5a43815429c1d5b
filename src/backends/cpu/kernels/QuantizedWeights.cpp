// A few rows take the scale out of the sum. The zero stays in it: taken out, it would cancel
// against the codes, and a large input would spoil the columns in which its weight is zero.
//
//     for row, for columns in this task's:
//       for block in the depth:
//         for k in the block:  sums += x[k] * (code[k] - zero)
//         totals += sums * scale
//       epilogue(totals)
//
// Where the CPU multiplies bytes, most blocks' sums are taken in integers, as Digits.h describes.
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
/// How far ahead a single stream is prefetched, in bytes: measured on Zen 5.
constexpr int64_t streamAhead = 2 * pageBytes;

} // namespace

QuantizedProducts::QuantizedProducts(Emitter &e, const Kernel &kernel, Operation *contraction)
    : Products(e, kernel, contraction, getSchedule<TileSchedule>(contraction).getTile()),
      tiling(getSchedule<TileSchedule>(contraction)) {
  // If a rewrite was skipped, another kernel decodes the weights, and the marks are there.
  std::optional<Id> word = findMarked(unpacksMark, 0);
  std::optional<Id> scale = findMarked(scalesMark, 1);
  isQuantized = tiling.weightBits && word && scale;
  if (!isQuantized)
    return;
  terms = {*word, *scale, findMarked(centersMark, 1)};
  if (std::optional<Id> entry = findMarked(scalesMark, 0); entry && formula[*entry].buffer)
    codebook.emplace(e, *formula[*entry].buffer, tiling.codebookInstruction, tiling.lanes);
}

std::optional<Id> QuantizedProducts::findMarked(StringRef mark, size_t operand) const {
  for (Id id = lhs + 1; id <= rhs; ++id)
    if (Operation *op = formula[id].op; op && op->hasAttr(mark))
      return formula[id].operands[operand];
  return std::nullopt;
}

void QuantizedProducts::prefetchStreams(Formula::Id id, Formula::Point point, int64_t bytes) {
  const Formula::Node *load = formula.findLoad(id);
  if (!tiling.prefetchStreams || !load)
    return;
  point.indices.back() += -point.lanes.getIndex();
  if (tiling.prefetchStreams == 1 || pageBytes % bytes != 0) {
    Value start = e.getAddress(*load->buffer, load->exprs[0].compose(point.indices));
    for (int64_t line = 0; line < bytes; line += cacheLineBytes)
      e.prefetch(start, streamAhead + line);
    return;
  }
  // While one window of pages is read in order, the next is fetched a piece of each page in turn.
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
  int64_t perWord = codeWordBits / tiling.weightBits;
  e.loop(floorDiv(count, codesPerRun), [&](const Expr &run) {
    Expr first = run * codesPerRun;
    prefetchScales(tile, start + first);
    for (int64_t index = 0; index < codesPerRun; index += perWord)
      prefetchStreams(terms.word, getPoint(tile, 0, 0, getSummed(start + first + index)),
                      tiling.getPanelWidth() * sizeof(int32_t));
    for (size_t vector = 0; vector < tile.vectors.size(); ++vector) {
      Point point = getPoint(tile, 0, vector, getSummed(start + first));
      Value scale = e.broadcast(formula.evaluate(e, terms.scale, point), tiling.lanes);
      Value zero =
          terms.zero ? e.broadcast(formula.evaluate(e, *terms.zero, point), tiling.lanes) : nullptr;
      Value word;
      for (int64_t index = 0; index < codesPerRun; ++index) {
        Value code = loadCodes(getPoint(tile, 0, vector, getSummed(start + first + index)), index,
                               zero, word);
        Expr offset = (first + index) * tiling.getPanelWidth() + int64_t(vector) * tiling.lanes;
        e.store(e.op<arith::MulFOp>(code, scale), target, offset + lanes.getIndex(), lanes);
      }
    }
  });
}

Expr QuantizedProducts::emitFewRows() {
  int64_t width = tiling.fewRowsPanels * tiling.getPanelWidth();
  Buffer inputs = e.allocate(element, getBlockLength());
  if (const MatrixInstruction *instruction = getInstruction(tiling.digitsInstruction))
    digits.emplace(e, *instruction, tiling.weightBits,
                   ceilDiv(shape.depth, digitsBlockLength).getConstantTerm());
  Expr groups = ceilDiv(shape.columns, width);
  Exprs box = shape.batch;
  box.push_back(ceilDiv(groups, tiling.fewRowsGroups));
  return kernel.forEachInTask(e, box, 1, [&](Exprs at) {
    Expr first = at.pop_back_val() * tiling.fewRowsGroups;
    e.loop(product(shape.rows), [&](const Expr &row) {
      if (digits)
        storeDigits({.batch = at, .firstRow = row, .vectors = {Lanes()}});
      e.loop(minimum(tiling.fewRowsGroups, groups - first), [&](const Expr &index) {
        forColumns(at, e.define(first + index, groups), width, [&](Tile tile) {
          tile.firstRow = row;
          emitEpilogue(tile, addRow(tile, inputs));
        });
      });
    });
  });
}

int64_t QuantizedProducts::getBlockLength() const {
  return std::min(tiling.scaleBlock,
                  tiling.digitsInstruction.empty() ? maxBlockLength : digitsBlockLength);
}

Value QuantizedProducts::loadInputs(const Tile &tile, const Expr &start, const Lanes &lanes) {
  Point point = getPoint(tile, 0, 0, getSummed(start + lanes.getIndex()));
  point.lanes = lanes;
  point.guards = compose(shape.lhsGuards, point.indices);
  return e.broadcast(formula.evaluate(e, lhs, point), lanes.width);
}

void QuantizedProducts::storeDigits(const Tile &tile) {
  Expr blocks = floorDiv(shape.depth, digitsBlockLength);
  e.loop(blocks, [&](const Expr &block) {
    Lanes lanes = e.makeLanes(digitsBlockLength, digitsBlockLength);
    digits->store(block, loadInputs(tile, block * digitsBlockLength, lanes));
  });
  if (mod(shape.depth, digitsBlockLength) != 0)
    digits->markUnusable(blocks);
}

Values QuantizedProducts::addRow(const Tile &tile, const Buffer &inputs) {
  auto addAll = [&](const Expr &count, Emitter::Carried add) {
    return addPieces(tile, count, 1, [&](const Exprs &starts, const Exprs &counts) {
      return e.loop(counts[0], getZeroSums(tile), [&](const Expr &index, ValueRange totals) {
        return add(starts[0] + index, totals);
      });
    });
  };
  int64_t length = getBlockLength();
  Values sums = addAll(ceilDiv(shape.depth, length), [&](const Expr &block, ValueRange totals) {
    Expr start = block * length;
    Expr runs = floorDiv(minimum(length, shape.depth - start), codesPerRun);
    prefetchScales(tile, start);
    auto addFloats = [&] { return addBlock(tile, start, runs, inputs, totals); };
    if (!digits)
      return addFloats();
    Value isUsable = digits->isUsable(block);
    Values next = e.when(isUsable, totals, [&] { return addDigits(tile, block, totals); });
    return e.when(e.op<arith::XOrIOp>(isUsable, e.getTrue()), next, addFloats);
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

void QuantizedProducts::prefetchScales(const Tile &tile, const Expr &start) {
  // A panel's scales for one block take at most two lines.
  int64_t stride = std::max<int64_t>(tiling.tileVectors / 2, 1);
  for (size_t vector = 0; tiling.prefetchStreams && vector < tile.vectors.size();
       vector += stride) {
    Point point = getPoint(tile, 0, vector, getSummed(start));
    point.indices.back() += -point.lanes.getIndex();
    for (Id id : {terms.scale, terms.zero.value_or(terms.scale)}) {
      while (!formula[id].operands.empty())
        id = formula[id].operands[0];
      if (const Formula::Node *load = formula.findLoad(id))
        e.prefetch(e.getAddress(*load->buffer, load->exprs[0].compose(point.indices)), scalesAhead);
    }
  }
}

Values QuantizedProducts::scaleSums(const Tile &tile, const Expr &start, Values sums,
                                    ValueRange totals) {
  for (auto [vector, sum] : llvm::enumerate(sums)) {
    Point point = getPoint(tile, 0, vector, getSummed(start));
    sum = e.multiplyAdd(formula.evaluate(e, terms.scale, point), sum, totals[vector]);
  }
  return sums;
}

Values QuantizedProducts::addDigits(const Tile &tile, const Expr &block, ValueRange totals) {
  Expr start = block * digitsBlockLength;
  Values zeros(tile.vectors.size());
  for (size_t vector = 0; terms.zero && vector < zeros.size(); ++vector) {
    Point point = getPoint(tile, 0, vector, getSummed(start));
    zeros[vector] =
        e.op<arith::FPToSIOp>(mlir::VectorType::get(tiling.lanes, e.getI32Type()),
                              e.broadcast(formula.evaluate(e, *terms.zero, point), tiling.lanes));
  }
  Values sums = digits->multiply(block, zeros, [&](const Expr &step) {
    Values words;
    for (size_t vector = 0; vector < tile.vectors.size(); ++vector) {
      Point point = getPoint(tile, 0, vector, getSummed(start + step));
      if (vector % tiling.tileVectors == 0)
        prefetchStreams(terms.word, point, tiling.getPanelWidth() * sizeof(int32_t));
      words.push_back(e.broadcast(formula.evaluate(e, terms.word, point), tiling.lanes));
    }
    return words;
  });
  return scaleSums(tile, start, sums, totals);
}

Values QuantizedProducts::addBlock(const Tile &tile, const Expr &start, const Expr &runs,
                                   const Buffer &inputs, ValueRange totals) {
  Lanes lanes = e.makeLanes(codesPerRun, codesPerRun);
  e.loop(runs, [&](const Expr &run) {
    Value numbers = loadInputs(tile, start + run * codesPerRun, lanes);
    e.store(numbers, inputs, run * codesPerRun + lanes.getIndex(), lanes);
  });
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
  return scaleSums(tile, start, sums, totals);
}

Value QuantizedProducts::loadCodes(Point point, int64_t index, Value zero, Value &word) {
  auto splat = [&](int32_t x) {
    return e.broadcast(e.constant(e.getI32IntegerAttr(x)), tiling.lanes);
  };
  int64_t firstBit = tiling.weightBits * index % codeWordBits;
  if (firstBit == 0)
    word = e.broadcast(formula.evaluate(e, terms.word, point), tiling.lanes);
  if (codebook)
    return codebook->lookUp(e.op<arith::ShRUIOp>(word, splat(int32_t(firstBit))), point.lanes);
  if (firstBit == halfBits)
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
