// A few rows take the scale out of the sum. The zero stays in it: taken out, it would cancel
// against the codes, and a large input would spoil the columns in which its weight is zero.
//
//     for columns in this task's, for row:
//       for block in the depth:
//         for k in the block:  sums += x[k] * (code[k] - zero)
//         totals += sums * scale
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
/// The layout of a float32.
constexpr int32_t fractionBits = 23;
constexpr int32_t exponentBias = 127;
constexpr int32_t exponentMask = 0xFF << fractionBits;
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

  if (found.zero) {
    Operation *zero = formula[*found.zero].op;
    auto constant = dyn_cast_or_null<arith::ConstantFloatOp>(zero);
    found.isZeroWhole =
        constant ? constant.value().isInteger() : llvm::isa_and_present<arith::SIToFPOp>(zero);
  }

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
  Buffer inputs = e.allocate(element, std::min(tiling.scaleBlock, maxBlockLength));
  Exprs box = shape.batch;
  box.push_back(ceilDiv(shape.columns, width));
  int64_t perTask = schedule::getItemsPerTask(kernel.likely(product(box)),
                                              kernel.likely(shape.depth) * width / tiling.lanes);
  return kernel.forEachInTask(e, box, perTask, [&](Exprs at) {
    Expr index = at.pop_back_val();
    forColumns(at, index, width, [&](Tile tile) {
      e.loop(product(shape.rows), [&](const Expr &row) {
        tile.firstRow = row;
        emitEpilogue(tile, addRow(tile, inputs));
      });
    });
  });
}

Values CodeProducts::addRow(const Tile &tile, const Buffer &inputs) {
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

void CodeProducts::prepareInputs(const Tile &tile, const Expr &start, const Expr &runs,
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
      int64_t perWord = 2 * halfBits / terms.bits;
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

Value CodeProducts::loadCodes(Point point, int64_t index, Value zero, Value &word) {
  auto splat = [&](int32_t x) {
    return e.broadcast(e.constant(e.getI32IntegerAttr(x)), tiling.lanes);
  };
  int64_t firstBit = terms.bits * index % (2 * halfBits);
  if (firstBit == 0)
    word = e.broadcast(formula.evaluate(e, terms.word, point), tiling.lanes);
  else if (firstBit == halfBits)
    word = e.op<arith::ShRUIOp>(word, splat(halfBits));

  // One mask keeps the code's bits, and an exponent at which they count as whole numbers. That
  // gives the float `power + code`, so one exact subtraction both converts and centres it.
  auto place = int32_t(firstBit % halfBits);
  int32_t exponent = (exponentBias + fractionBits - place) << fractionBits;
  Value bits = e.op<arith::AndIOp>(e.op<arith::OrIOp>(word, splat(exponentMask)),
                                   splat(exponent | ((1 << terms.bits) - 1) << place));
  Value number = e.op<arith::BitcastOp>(mlir::VectorType::get(tiling.lanes, element), bits);
  Value power = e.splat(llvm::bit_cast<float>(exponent), tiling.lanes);
  if (zero && terms.isZeroWhole)
    return e.op<arith::SubFOp>(number, e.op<arith::AddFOp>(power, zero));
  Value code = e.op<arith::SubFOp>(number, power);
  return zero ? e.op<arith::SubFOp>(code, zero) : code;
}

} // namespace tencast::codegen
