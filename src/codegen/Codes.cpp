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
using schedule::codesPerWord;

/// A word's codes are masked where they lie in its halves, so that one shift serves four.
constexpr int64_t codesPerHalf = codesPerWord / 2;

} // namespace

CodeProducts::CodeProducts(Emitter &e, const Kernel &kernel, Operation *contraction)
    : Products(e, kernel, contraction), terms(findTerms()) {}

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
  if (!tiling.scaleBlock || tiling.scaleBlock % codesPerWord != 0 || product(shape.taps) != 1 ||
      mod(shape.depth, codesPerWord) != 0 || !element.isF32() ||
      !llvm::isa_and_present<arith::MulFOp>(formula[rhs].op))
    return std::nullopt;
  Terms found{getOperand(rhs, 0), getOperand(rhs, 1)};
  if (llvm::isa_and_present<arith::SubFOp>(formula[found.code].op))
    found = {getOperand(found.code, 0), found.scale, getOperand(found.code, 1)};
  if (!llvm::isa_and_present<arith::SIToFPOp>(formula[found.code].op) ||
      !isUniform(found.scale, tiling.scaleBlock) ||
      (found.zero && !isUniform(*found.zero, tiling.scaleBlock)))
    return std::nullopt;

  // `(word >> 4 * (k % 8)) & 15`
  Id masked = getOperand(found.code, 0);
  if (!llvm::isa_and_present<arith::AndIOp>(formula[masked].op))
    return found;
  Id shifted = getOperand(masked, 0);
  auto mask = dyn_cast_or_null<arith::ConstantIntOp>(formula[getOperand(masked, 1)].op);
  if (!mask || mask.value() != 15 || !mask.getType().isInteger(32) ||
      !llvm::isa_and_present<arith::ShRUIOp>(formula[shifted].op) ||
      !llvm::isa_and_present<arith::TruncIOp>(formula[getOperand(shifted, 1)].op))
    return found;
  const Formula::Node &place = formula[getOperand(getOperand(shifted, 1), 0)];
  if (place.kind == Formula::Node::Index && isUniform(getOperand(shifted, 0), codesPerWord) &&
      place.exprs[0] == 4 * mod(Expr::index(shape.getDepthAxis(), shape.depth), codesPerWord))
    found.word = getOperand(shifted, 0);
  return found;
}

Exprs CodeProducts::getSummed(const Expr &step) const {
  Exprs summed(shape.taps.size());
  summed.push_back(step);
  return summed;
}

void CodeProducts::decode(const Tile &tile, const Expr &start, const Expr &count,
                          const Buffer &target) {
  if (!terms)
    return;
  SmallVector<Id, 3> shared{terms->scale};
  for (std::optional<Id> id : {terms->zero, terms->word})
    if (id)
      shared.push_back(*id);
  Lanes lanes = e.makeLanes(tiling.lanes, tiling.lanes);
  e.loop(floorDiv(count, codesPerWord), [&](const Expr &run) {
    for (size_t vector = 0; vector < tile.vectors.size(); ++vector) {
      Formula::Emitted known;
      for (int64_t index = 0; index < codesPerWord; ++index) {
        Expr step = run * codesPerWord + index;
        Point point = getPoint(tile, 0, vector, getSummed(start + step));
        point.values = known;
        Expr offset = step * tiling.getPanelWidth() + int64_t(vector) * tiling.lanes;
        e.store(formula.evaluate(e, rhs, point), target, offset + lanes.getIndex(), lanes);
        for (Id id : shared)
          known[id] = point.values[id];
      }
    }
  });
}

Expr CodeProducts::emitFewRows() {
  // Several panels at once give enough independent sums, and several streams from memory.
  int64_t most = std::min(schedule::sumsInFlight, kernel.target.vectorRegisters * 3 / 8);
  int64_t width = std::max<int64_t>(most / tiling.tileVectors, 1) * tiling.getPanelWidth();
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
          return terms ? addBlock(tile, *terms, block * tiling.scaleBlock, totals) : Values(totals);
        };
        emitEpilogue(tile, e.loop(ceilDiv(shape.depth, tiling.scaleBlock), getZeroSums(tile), add));
      });
    });
  });
}

Values CodeProducts::addBlock(const Tile &tile, const Terms &parts, const Expr &start,
                              ValueRange totals) {
  Values sums = getZeroSums(tile);
  sums.push_back(sums.back());
  Expr runs = floorDiv(minimum(tiling.scaleBlock, shape.depth - start), codesPerWord);
  sums = e.loop(runs, sums, [&](const Expr &run, ValueRange partial) {
    return addRun(tile, parts, start + run * codesPerWord, partial);
  });
  Value negated = e.op<arith::NegFOp>(sums.pop_back_val());
  for (auto [vector, sum] : llvm::enumerate(sums)) {
    Point point = getPoint(tile, 0, vector, getSummed(start));
    if (parts.zero)
      sum = e.multiplyAdd(formula.evaluate(e, *parts.zero, point), negated, sum);
    sum = e.multiplyAdd(formula.evaluate(e, parts.scale, point), sum, totals[vector]);
  }
  return sums;
}

/// The last of `sums` is that of the inputs.
Values CodeProducts::addRun(const Tile &tile, const Terms &parts, const Expr &start, Values sums) {
  auto splat = [&](mlir::Attribute number) {
    return e.broadcast(e.constant(number), tiling.lanes);
  };
  Values words(tile.vectors.size());
  for (int64_t index = 0; index < codesPerWord; ++index) {
    Exprs summed = getSummed(start + index);
    Value input = e.broadcast(loadLhs(tile, 0, summed), tiling.lanes);
    sums.back() = e.op<arith::AddFOp>(sums.back(), input);
    int32_t place = 1 << (4 * (index % codesPerHalf));
    if (parts.word && place != 1)
      input = e.op<arith::MulFOp>(input, splat(e.getF32FloatAttr(1 / float(place))));
    for (auto [vector, word] : llvm::enumerate(words)) {
      Point point = getPoint(tile, 0, vector, summed);
      if (parts.word && index == 0)
        word = e.broadcast(formula.evaluate(e, *parts.word, point), tiling.lanes);
      else if (parts.word && index == codesPerHalf)
        word = e.op<arith::ShRUIOp>(word, splat(e.getI32IntegerAttr(16)));
      Value code = parts.word
                       ? e.op<arith::SIToFPOp>(
                             input.getType(),
                             e.op<arith::AndIOp>(word, splat(e.getI32IntegerAttr(15 * place))))
                       : formula.evaluate(e, parts.code, point);
      sums[vector] = e.multiplyAdd(input, code, sums[vector]);
    }
  }
  return sums;
}

} // namespace tencast::codegen
