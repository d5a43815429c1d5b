// A few rows take the zero and the scale out of the sum:
//
//     for columns in this task's, for row:
//       for block in the depth:
//         for k in the block:  sums += x[k] * code[k];  inputs += x[k]
//         totals += (sums - zero * inputs) * scale
//       epilogue(totals)
#include "codegen/Codes.h"

#include "schedule/Tasks.h"

namespace tencast::codegen {
namespace {

using Id = Formula::Id;
using Point = Formula::Point;
using schedule::codesPerRun;

/// A word's codes are masked where they lie in its halves, so that a word takes one shift.
constexpr int64_t halfBits = 16;
/// A longer block is summed in parts.
constexpr int64_t maxBlockLength = 128;
/// Scales and zeros are read too slowly for the hardware to see a stream. In bytes.
constexpr int64_t scalesAhead = 512;

} // namespace

CodeProducts::CodeProducts(Emitter &e, const Kernel &kernel, Operation *contraction)
    : Products(e, kernel, contraction) {
  if (std::optional<Terms> found = findTerms())
    std::tie(terms, hasCodes) = std::pair(*found, true);
}

bool CodeProducts::isUniform(Id id, int64_t span) const {
  Exprs box = shape.batch;
  llvm::append_range(box, llvm::concat<const Expr>(shape.rows, shape.taps));
  box.append({shape.depth, shape.columns});
  Exprs indices = getIndices(box);
  int64_t moving = std::ssize(box);
  indices[shape.getDepthAxis()] =
      Expr::index(moving + 1, ceilDiv(shape.depth, span)) * span + Expr::index(moving, span);
  return formula.isUniform(id, indices, moving);
}

std::optional<CodeProducts::Terms> CodeProducts::findTerms() const {
  auto getOperand = [&](Id id, size_t index) { return formula[id].operands[index]; };
  if (!tiling.scaleBlock || tiling.scaleBlock % codesPerRun != 0 || product(shape.taps) != 1 ||
      mod(shape.depth, codesPerRun) != 0 || !element.isF32() ||
      !llvm::isa_and_present<arith::MulFOp>(formula[rhs].op))
    return std::nullopt;
  int64_t length = std::min(tiling.scaleBlock, maxBlockLength);
  Terms found{getOperand(rhs, 0), getOperand(rhs, 1)};
  if (llvm::isa_and_present<arith::SubFOp>(formula[found.code].op))
    found = {getOperand(found.code, 0), found.scale, getOperand(found.code, 1)};
  if (!llvm::isa_and_present<arith::SIToFPOp>(formula[found.code].op) ||
      !isUniform(found.scale, length) || (found.zero && !isUniform(*found.zero, length)))
    return std::nullopt;

  // `(word >> bits * (k % (32 / bits))) & (2^bits - 1)`
  Id masked = getOperand(found.code, 0);
  if (!llvm::isa_and_present<arith::AndIOp>(formula[masked].op))
    return std::nullopt;
  Id shifted = getOperand(masked, 0);
  auto mask = dyn_cast_or_null<arith::ConstantIntOp>(formula[getOperand(masked, 1)].op);
  if (!mask || !llvm::is_contained({15, 255}, mask.value()) || !mask.getType().isInteger(32) ||
      !llvm::isa_and_present<arith::ShRUIOp>(formula[shifted].op) ||
      !llvm::isa_and_present<arith::TruncIOp>(formula[getOperand(shifted, 1)].op))
    return std::nullopt;
  found.word = getOperand(shifted, 0);
  found.bits = llvm::bit_width(uint64_t(mask.value()));
  int64_t perWord = 2 * halfBits / found.bits;
  const Formula::Node &place = formula[getOperand(getOperand(shifted, 1), 0)];
  bool fits =
      place.kind == Formula::Node::Index && isUniform(found.word, perWord) &&
      place.exprs[0] == found.bits * mod(Expr::index(shape.getDepthAxis(), shape.depth), perWord);
  return fits ? std::optional(found) : std::nullopt;
}

int32_t CodeProducts::getPlace(int64_t index) const { return 1 << (terms.bits * index % halfBits); }

Exprs CodeProducts::getSummed(const Expr &step) const {
  Exprs summed(shape.taps.size());
  summed.push_back(step);
  return summed;
}

void CodeProducts::decode(const Tile &tile, const Expr &start, const Expr &count,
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
        if (terms.bits * (index + 1) % (2 * halfBits) == 0)
          known.erase(terms.word);
      }
    }
  });
}

Expr CodeProducts::emitFewRows() {
  // Several panels at once give enough independent sums, and several streams from memory. Words
  // and their masks take registers too.
  int64_t most = kernel.target.vectorRegisters / 4;
  int64_t width = std::max<int64_t>(most / tiling.tileVectors, 1) * tiling.getPanelWidth();
  int64_t length = std::min(tiling.scaleBlock, maxBlockLength);
  Buffer inputs = e.allocate(element, length);
  Exprs box = shape.batch;
  box.push_back(ceilDiv(shape.columns, width));
  int64_t perTask = schedule::getItemsPerTask(kernel.likely(product(box)),
                                              kernel.likely(shape.depth) * width / tiling.lanes);
  return kernel.forEachInTask(e, box, perTask, [&](Exprs at) {
    Expr index = at.pop_back_val();
    forColumns(at, index, width, [&](Tile tile) {
      e.loop(product(shape.rows), [&](const Expr &row) {
        tile.firstRow = row;
        auto add = [&](const Expr &block, ValueRange totals) {
          Expr start = block * length;
          Expr runs = floorDiv(minimum(length, shape.depth - start), codesPerRun);
          return addBlock(tile, start, runs, inputs, totals);
        };
        emitEpilogue(tile, e.loop(ceilDiv(shape.depth, length), getZeroSums(tile), add));
      });
    });
  });
}

Value CodeProducts::prepareInputs(const Tile &tile, const Expr &start, const Expr &runs,
                                  const Buffer &inputs) {
  SmallVector<float> factors;
  for (int64_t index = 0; index < codesPerRun; ++index)
    factors.push_back(1 / float(getPlace(index)));
  Lanes lanes = e.makeLanes(codesPerRun, codesPerRun);
  Value zeros = e.broadcast(e.constant(e.getZeroAttr(element)), codesPerRun);
  Value sum = e.loop(runs, zeros, [&](const Expr &run, ValueRange partial) {
    Expr step = run * codesPerRun + lanes.getIndex();
    Point point = getPoint(tile, 0, 0, getSummed(start + step));
    point.lanes = lanes;
    point.guards = compose(shape.lhsGuards, point.indices);
    Value x = e.broadcast(formula.evaluate(e, lhs, point), codesPerRun);
    e.store(e.op<arith::MulFOp>(x, e.constant(e.getF32VectorAttr(factors))), inputs, step, lanes);
    return Values{e.op<arith::SubFOp>(partial[0], x)};
  })[0];
  for (int64_t half = codesPerRun / 2; half >= 1; half /= 2) {
    Value low = e.slice(sum, 0, half);
    sum = e.op<arith::AddFOp>(low, e.slice(sum, half, half));
  }
  return sum;
}

Values CodeProducts::addBlock(const Tile &tile, const Expr &start, const Expr &runs,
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
  Value negatedSum = prepareInputs(tile, start, runs, inputs);
  Values sums = e.loop(runs, getZeroSums(tile), [&](const Expr &run, ValueRange partial) {
    Values words(tile.vectors.size());
    Values next = partial;
    for (int64_t index = 0; index < codesPerRun; ++index) {
      Expr step = run * codesPerRun + index;
      // A burst of prefetches would stall, so the panels take turns.
      int64_t perWord = 2 * halfBits / terms.bits;
      for (size_t vector = 0; vector < words.size(); vector += tiling.tileVectors)
        if (int64_t(vector) * perWord / std::ssize(words) == index % perWord)
          prefetchStreams(terms.word, getPoint(tile, 0, vector, getSummed(start + step)),
                          tiling.getPanelWidth() * sizeof(int32_t));
      Values codes;
      for (auto [vector, word] : llvm::enumerate(words))
        codes.push_back(loadCodes(getPoint(tile, 0, vector, getSummed(start + step)), index, word));
      addOuterProduct(e, [&](int64_t) { return e.load(inputs, step); }, codes, next);
    }
    return next;
  });
  for (auto [vector, sum] : llvm::enumerate(sums)) {
    Point point = getPoint(tile, 0, vector, getSummed(start));
    if (terms.zero)
      sum = e.multiplyAdd(formula.evaluate(e, *terms.zero, point), negatedSum, sum);
    sum = e.multiplyAdd(formula.evaluate(e, terms.scale, point), sum, totals[vector]);
  }
  return sums;
}

Value CodeProducts::loadCodes(Point point, int64_t index, Value &word) {
  auto splat = [&](int32_t x) {
    return e.broadcast(e.constant(e.getI32IntegerAttr(x)), tiling.lanes);
  };
  int64_t firstBit = terms.bits * index % (2 * halfBits);
  if (firstBit == 0)
    word = e.broadcast(formula.evaluate(e, terms.word, point), tiling.lanes);
  else if (firstBit == halfBits)
    word = e.op<arith::ShRUIOp>(word, splat(halfBits));
  return e.op<arith::SIToFPOp>(
      mlir::VectorType::get(tiling.lanes, element),
      e.op<arith::AndIOp>(word, splat(((1 << terms.bits) - 1) * getPlace(index))));
}

} // namespace tencast::codegen
