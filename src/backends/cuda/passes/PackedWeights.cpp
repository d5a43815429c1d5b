// Packs floats, small integers, and the codes, scales and zero points of quantised weights.
#include "backends/cuda/passes/PackedWeights.h"

#include "graph/Action.h"
#include "graph/Ranges.h"
#include "passes/Bodies.h"
#include "passes/NarrowWeights.h"

#include <numeric>

namespace tencast::cuda {

using namespace graph;
using namespace passes;

namespace {

constexpr int64_t pieceLines = tileColumns / 2;
constexpr int64_t floatsPerAccess = accessBytes / sizeof(float);
/// A lane's words of codes for this many steps fill an access.
constexpr int64_t stepsPerCodeLoad = 4;

/// A quantised weight, from an element of each of its parts.
Value decodeWeight(Body &body, const QuantizedParts &parts, bool scalesSums, Value word,
                   Value scale, Value zero) {
  auto number = [&](double value) { return body.floatConstant(body.getF32Type(), value); };
  auto integer = [&](int64_t value) { return body.intConstant(body.getI32Type(), value); };
  // Codes count in this unit, so that the sum of a step cannot overflow before it is scaled.
  double unit = scalesSums ? std::ldexp(1.0, -int(parts.bits)) / 16 : 1;
  // A code in the last bits of this number is a float at once. A conversion is 8 times slower.
  auto bias = float(std::ldexp(unit, 23));
  auto addBias = [&](Value code) {
    return body.op<arith::BitcastOp>(
        body.getF32Type(), body.op<arith::OrIOp>(code, integer(std::bit_cast<int32_t>(bias))));
  };
  Value code = body.op<arith::ShRUIOp>(word, parts.getShift(body));
  code = body.op<arith::AndIOp>(code, integer((1 << parts.bits) - 1));
  if (parts.codebook) {
    Value entry = parts.lookUp(body, code);
    return body.op<arith::MulFOp>(entry, partToFloat(body, scale));
  }
  Value centered = addBias(code);
  if (parts.hasByteZeros) {
    zero = zero ? addBias(body.op<arith::ExtUIOp>(body.getI32Type(), zero))
                : number(bias + unit * double(parts.commonZero));
  } else {
    centered = body.op<arith::SubFOp>(centered, number(bias));
    zero = zero ? partToFloat(body, zero) : number(double(parts.commonZero));
  }
  centered = body.op<arith::SubFOp>(centered, zero);
  scale = partToFloat(body, scale);
  if (!scalesSums)
    return body.op<arith::MulFOp>(centered, scale);
  Value weight = body.op<arith::MulFOp>(centered, body.op<arith::MulFOp>(scale, number(1 / unit)));
  weight.getDefiningOp()->setDiscardableAttr(scalesMark, body.getUnitAttr());
  return weight;
}

class WeightPacker {
public:
  WeightPacker(Operation *op, Constants &constants, ProductFormat &format)
      : op(op), constants(constants), builder(op), format(format),
        factor(getScalarType(op->getContext(), format.instruction->factor)),
        stepLength(stepBytes / getByteWidth(factor)) {}

  std::optional<int64_t> run() {
    Value weights = op->getOperand(1);
    if (format.instruction->sumsIntegers)
      packNumbers(narrowIntegers(weights));
    else if (Value narrow = getUnwidenedWeights(op, constants))
      packNumbers(narrow);
    else if (constants.contains(weights))
      packNumbers(weights);
    else if (auto parts = factor.isF32() ? splitQuantized(op, constants) : std::nullopt)
      packCodes(*parts);
    else
      return std::nullopt;
    return addedChannels;
  }

private:
  Value narrowIntegers(Value weights) {
    Type type = fitsSigned(getValueRange(weights), 8) ? builder.getI8Type() : factor;
    Value narrow = builder.map(getShape(weights), [&](Body &body) {
      return convertNumber(body, body.readBroadcast(weights), type);
    });
    constants.inlineWideReads(narrow.getDefiningOp<MapOp>());
    narrow.getDefiningOp<MapOp>().setPinned(true);
    return narrow;
  }

  /// Three colours become four, so that a pixel is one access.
  int64_t countAddedChannels() const {
    auto conv = dyn_cast<ConvOp>(op);
    if (!conv || conv.getGroups() != 1 || product(Contraction(op).taps) == 1)
      return 0;
    int64_t depth = getShape(conv.getFilter()).end()[-2].getConstantTerm();
    auto added = int64_t(llvm::alignTo(depth, floatsPerAccess)) - depth;
    return 3 * added <= depth ? added : 0;
  }

  /// How a part lies: [batch..., tile, taps..., group of runs, column, place in the run, run].
  struct Layout {
    int64_t run = 1;
    int64_t runs = 1;
    /// Whether the even columns come before the odd ones, since each are a piece.
    bool partsColumns = true;
  };

  Value pack(Value part, Layout layout) {
    Contraction shape(op);
    size_t tileAxis = shape.batch.size();
    const Expr &length = getShape(part).end()[-2];
    Exprs packedShape = shape.batch;
    packedShape.push_back(ceilDiv(shape.columns, tileColumns));
    llvm::append_range(packedShape, shape.taps);
    packedShape.append(
        {ceilDiv(length, layout.run * layout.runs), tileColumns, layout.run, layout.runs});
    Value packed = builder.map(packedShape, [&](Body &body) {
      ArrayRef<Expr> at = body.getPosition();
      ArrayRef<Expr> inner = at.take_back(4);
      Expr k = (inner[0] * layout.runs + inner[3]) * layout.run + inner[2];
      Expr column =
          at[tileAxis] * tileColumns +
          (layout.partsColumns ? mod(inner[1], pieceLines) * 2 + floorDiv(inner[1], pieceLines)
                               : inner[1]);
      Exprs indices(at.take_front(tileAxis));
      indices.append(shape.rows.size(), 0);
      llvm::append_range(indices, at.slice(tileAxis + 1, shape.taps.size()));
      indices.append({k, column});
      return body.read(part, compose(shape.rhsPosition, indices),
                       {length - 1 - k, shape.columns - 1 - column});
    });
    packed.getDefiningOp<MapOp>().setPinned(true);
    inlineViews(packed.getDefiningOp<MapOp>());
    return packed;
  }

  /// In a map that is shaped like the operand.
  Value readPacked(Body &body, Value packed, int64_t span, Layout layout) const {
    Contraction shape(op);
    Exprs at = body.getPosition();
    Expr column = at.pop_back_val();
    Expr k = floorDiv(at.pop_back_val(), span);
    if (isa<ConvOp>(op)) {
      at.insert(at.begin(), floorDiv(column, shape.columns));
      column = mod(column, shape.columns);
    }
    at.insert(at.begin() + shape.batch.size(), floorDiv(column, tileColumns));
    column = layout.partsColumns
                 ? mod(column, 2) * pieceLines + mod(floorDiv(column, 2), pieceLines)
                 : mod(column, tileColumns);
    at.append({floorDiv(k, layout.run * layout.runs), column, mod(k, layout.run),
               mod(floorDiv(k, layout.run), layout.runs)});
    return body.read(packed, at);
  }

  /// The longest run, up to `most` elements, that no step starts in the middle of.
  int64_t fitRun(int64_t most) const {
    Contraction shape(op);
    return product(shape.taps) == 1 ? most
                                    : std::gcd(most, shape.depth.getConstantTerm() + addedChannels);
  }

  void packNumbers(Value weights) {
    if (int64_t added = countAddedChannels(); added && rewrite(op, "pad-channels"))
      addedChannels = added;
    Exprs shape(getShape(weights));
    shape.end()[-2] += addedChannels;
    Layout layout{fitRun(stepLength)};
    if (addedChannels) {
      weights = builder.map(shape, [&](Body &body) {
        const Exprs &at = body.getPosition();
        return body.read(weights, at, getBoundsGuards(at, getShape(weights)));
      });
      weights.getDefiningOp<MapOp>().setPinned(true);
    }
    Value packed = pack(weights, layout);
    Type wide = getElementType(op->getOperand(1));
    Value view = builder.map(shape, [&](Body &body) {
      return convertNumber(body, readPacked(body, packed, 1, layout), wide);
    });
    op->setOperand(1, markOperand(view));
    format.rhsBits = 8 * getByteWidth(getElementType(packed));
    format.convertsRhs = getElementType(packed) != factor;
  }

  void packCodes(const QuantizedParts &parts) {
    int64_t groupLength = stepsPerCodeLoad * stepLength;
    format.stepsPerLoad = fitRun(groupLength) == groupLength ? stepsPerCodeLoad : 1;
    format.rhsBits = parts.bits;
    format.convertsRhs = true;
    int64_t block = parts.scales.span;
    format.scalesSums = parts.hasByteZeros && fitRun(stepLength) == stepLength &&
                        (block % stepLength == 0 || Contraction(op).depth == block);
    Layout words{stepLength / parts.codes.span, format.stepsPerLoad};
    Layout blocks{.run =
                      groupLength % block == 0 && format.stepsPerLoad > 1 ? groupLength / block : 1,
                  .partsColumns = false};
    Value codes = pack(parts.codes.tensor, words);
    Value scales = pack(parts.scales.tensor, blocks);
    Value zeros = parts.zeros ? pack(parts.zeros->tensor, blocks) : nullptr;

    Value decoded = builder.map(getShape(op->getOperand(1)), [&](Body &body) {
      return decodeWeight(body, parts, format.scalesSums,
                          readPacked(body, codes, parts.codes.span, words),
                          readPacked(body, scales, block, blocks),
                          zeros ? readPacked(body, zeros, block, blocks) : nullptr);
    });
    op->setOperand(1, markOperand(decoded));
  }

  Operation *op;
  Constants &constants;
  Builder builder;
  ProductFormat &format;
  Type factor;
  int64_t stepLength;
  int64_t addedChannels = 0;
};

} // namespace

std::optional<int64_t> packWeights(Operation *contraction, Constants &constants,
                                   ProductFormat &format) {
  if (!constants.isFixed(contraction->getOperand(1)) || !rewrite(contraction, "pack"))
    return std::nullopt;
  return WeightPacker(contraction, constants, format).run();
}

Value markOperand(Value operand) {
  operand.getDefiningOp()->setDiscardableAttr(operandMark,
                                              mlir::UnitAttr::get(operand.getContext()));
  return operand;
}

Value convertNumber(Body &body, Value number, Type type) {
  Type from = number.getType();
  if (from == type)
    return number;
  if (from.isInteger() != type.isInteger())
    return from.isInteger() ? body.op<arith::SIToFPOp>(type, number)
                            : body.op<arith::FPToSIOp>(type, number);
  bool widens = getByteWidth(from) < getByteWidth(type);
  if (from.isInteger())
    return widens ? body.op<arith::ExtSIOp>(type, number) : body.op<arith::TruncIOp>(type, number);
  return widens ? body.op<arith::ExtFOp>(type, number) : body.op<arith::TruncFOp>(type, number);
}

} // namespace tencast::cuda
