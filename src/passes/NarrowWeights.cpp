// Reads the maps that widen or dequantise weights.
#include "passes/NarrowWeights.h"

#include "graph/Action.h"
#include "graph/Contraction.h"
#include "graph/Maps.h"
#include "graph/Ranges.h"
#include "passes/Bodies.h"

namespace tencast::passes {

using namespace graph;

namespace {

constexpr int64_t minScaleBlock = 8;
constexpr int64_t maxScaleBlock = 1024;

/// Scalars in the body of one map: its element is `(code - zero) * scale`, or `codebook[code] *
/// scale`.
struct Terms {
  Value code;
  Value zero; ///< Or null. An integer, or a float.
  Value scale;
  Value codebook = nullptr; ///< A tensor, or null.
};

/// The i32 by which the scalar is read from a codebook, or null.
Value findLookedUpCode(Value scalar) {
  auto read = scalar.getDefiningOp<ReadOp>();
  if (!read || !read.getTensor().getDefiningOp<ConstantOp>() || !read.getGuards().empty() ||
      getShape(read.getTensor()) != ArrayRef(Expr(codebookSize)) ||
      read.getPosition()[0] != Expr::operand(0, codebookSize))
    return nullptr;
  auto index = read.getDynamic()[0].getDefiningOp<arith::ExtSIOp>();
  bool fits = index && index.getIn().getType().isInteger(32) &&
              fitsUnsigned(getScalarRange(index.getIn()), 4);
  return fits ? index.getIn() : Value();
}

std::optional<Terms> matchTerms(MapOp map) {
  auto scaled = map.getYielded().getDefiningOp<arith::MulFOp>();
  if (!scaled)
    return std::nullopt;
  Terms terms{scaled.getLhs(), nullptr, scaled.getRhs()};
  if (auto widened = terms.scale.getDefiningOp<arith::ExtFOp>())
    terms.scale = widened.getIn();
  if (Value code = findLookedUpCode(terms.code))
    return Terms{code, nullptr, terms.scale, terms.code.getDefiningOp<ReadOp>().getTensor()};
  if (auto centered = terms.code.getDefiningOp<arith::SubFOp>())
    std::tie(terms.code, terms.zero) = std::pair(centered.getLhs(), centered.getRhs());
  auto converted = terms.code.getDefiningOp<arith::SIToFPOp>();
  if (!converted || !converted.getIn().getType().isInteger(32))
    return std::nullopt;
  terms.code = converted.getIn();
  if (auto centered = terms.code.getDefiningOp<arith::SubIOp>(); centered && !terms.zero)
    std::tie(terms.code, terms.zero) = std::pair(centered.getLhs(), centered.getRhs());
  Interval range = getScalarRange(terms.code);
  return range.max - range.min <= UINT8_MAX ? std::optional(terms) : std::nullopt;
}

/// Whether the scalar stays the same while the index `id` moves in `position`.
bool staysUniform(Value scalar, ArrayRef<Expr> position, int64_t id) {
  if (!scalar)
    return true;
  Operation *op = scalar.getDefiningOp();
  if (auto read = dyn_cast<ReadOp>(op))
    return isUnconditional(read) && !getDenseOffset(read).compose(position).usesIndex(id);
  if (auto index = dyn_cast<IndexOp>(op))
    return !index.getExpr().compose(position).usesIndex(id);
  return !isa<WithinOp>(op) && llvm::all_of(op->getOperands(), [&](Value operand) {
    return staysUniform(operand, position, id);
  });
}

/// The longest run along the depth with one scale and zero, or 0 if that is too short to pay.
int64_t findBlock(const Terms &terms, ArrayRef<Expr> shape) {
  int64_t id = std::ssize(shape);
  int64_t depth = shape.end()[-2].getConstantTerm();
  auto fits = [&](int64_t block) {
    Exprs position = getIndices(shape);
    position.end()[-2] =
        Expr::index(id + 1, ceilDiv(depth, block)) * block + Expr::index(id, block);
    return staysUniform(terms.scale, position, id) && staysUniform(terms.zero, position, id);
  };
  if (depth >= minScaleBlock && fits(depth))
    return depth;
  for (int64_t block = maxScaleBlock; block >= minScaleBlock; block /= 2)
    if (block < depth && fits(block))
      return block;
  return 0;
}

/// A constant with an element for each `span` along the depth. `compute` can read the scalar at any
/// distance from the start of that span; past the end it is 0.
WeightPart makePart(Operation *anchor, Value scalar, int64_t span,
                    llvm::function_ref<Value(Body &, llvm::function_ref<Value(int64_t)>)> compute) {
  Value source = extractScalar(scalar, anchor);
  Exprs shape(getShape(source));
  shape.end()[-2] = ceilDiv(shape.end()[-2], span);
  Value part = Builder(anchor).map(shape, [&](Body &body) {
    return compute(body, [&](int64_t distance) {
      Exprs at = body.getPosition();
      at.end()[-2] = at.end()[-2] * span + distance;
      return body.read(source, at, getBoundsGuards(at, getShape(source)));
    });
  });
  for (ReadOp read : getReads(part.getDefiningOp<MapOp>()))
    if (canInline(read))
      inlineRead(read);
  simplifyBody(part.getDefiningOp<MapOp>());
  return {part, span};
}

Value subtractAmount(Body &body, Value number, int64_t amount) {
  Type type = number.getType();
  return type.isInteger()
             ? body.op<arith::SubIOp>(number, body.intConstant(type, amount))
             : body.op<arith::SubFOp>(number, body.floatConstant(type, double(amount)));
}

/// Stored codes are `base` less than the model's, and so not negative.
WeightPart storeCodes(Operation *anchor, Value code, int64_t base, int64_t bits) {
  return makePart(anchor, code, codeWordBits / bits, [&](Body &body, auto read) {
    Value word = body.intConstant(body.getI32Type(), 0);
    for (int64_t index = 0; index < codeWordBits / bits; ++index) {
      Value shift = body.intConstant(body.getI32Type(), bits * index);
      Value shifted = body.op<arith::ShLIOp>(subtractAmount(body, read(index), base), shift);
      word = body.op<arith::OrIOp>(word, shifted);
    }
    return word;
  });
}

} // namespace

SmallVector<WeightPart, 3> QuantizedParts::getAll() const {
  SmallVector<WeightPart, 3> all{codes, scales};
  if (zeros)
    all.push_back(*zeros);
  return all;
}

Value QuantizedParts::getShift(Body &body) const {
  Value place = body.index(bits * mod(body.getPosition().end()[-2], codes.span));
  return body.op<arith::TruncIOp>(body.getI32Type(), place);
}

Value QuantizedParts::lookUp(Body &body, Value code) const {
  return body.read(codebook, Expr::operand(0, codebookSize), {},
                   body.op<arith::ExtUIOp>(body.getI64Type(), code));
}

std::optional<QuantizedParts> splitQuantized(Operation *contraction, const Constants &constants) {
  Value weights = contraction->getOperand(1);
  if (!getElementType(weights).isF32() || !constants.isFixed(weights) ||
      constants.contains(weights) || Contraction(contraction).isDepthwise)
    return std::nullopt;
  auto whole = Builder(contraction)
                   .view(weights, getShape(weights), [](const Exprs &at) { return at; })
                   .getDefiningOp<MapOp>();
  constants.inlineWideReads(whole);
  simplifyBody(whole);
  std::optional<Terms> terms = matchTerms(whole);
  int64_t block = terms ? findBlock(*terms, whole.getShape()) : 0;
  if (!terms || block == 0) {
    note({contraction}, "the weights are computed in each run: they are not quantised in blocks");
    return std::nullopt;
  }
  if (!rewrite(contraction, "store-codes"))
    return std::nullopt;

  Interval range = getScalarRange(terms->code);
  int64_t bits = range.max - range.min < 16 ? 4 : 8;
  int64_t base = terms->codebook ? 0 : range.min;
  bool isWhole = !terms->zero || terms->zero.getType().isInteger();
  Interval zeros = terms->zero && isWhole ? getScalarRange(terms->zero) : Interval{0, 0};
  zeros = {zeros.min - base, zeros.max - base};
  QuantizedParts parts{.codes = storeCodes(contraction, terms->code, base, bits),
                       .bits = bits,
                       .scales = makePart(contraction, terms->scale, block,
                                          [](Body &, auto read) { return read(0); }),
                       .hasWholeZeros = isWhole,
                       .hasByteZeros = isWhole && !terms->codebook && fitsUnsigned(zeros, 8),
                       .codebook = terms->codebook};
  if (isWhole && zeros.min == zeros.max)
    parts.commonZero = zeros.min;
  else
    parts.zeros = makePart(contraction, terms->zero, block, [&](Body &body, auto read) {
      Value zero = subtractAmount(body, read(0), base);
      return parts.hasByteZeros ? body.op<arith::TruncIOp>(body.getI8Type(), zero) : zero;
    });
  return parts;
}

Value partToFloat(Body &body, Value number) {
  Type type = body.getF32Type();
  if (number.getType().isInteger(8))
    number = body.op<arith::ExtUIOp>(body.getI32Type(), number);
  if (number.getType().isInteger())
    return body.op<arith::SIToFPOp>(type, number);
  return number.getType() == type ? number : body.op<arith::ExtFOp>(type, number);
}

Operation *findWidening(Value tensor) {
  ReadOp view = getViewRead(tensor.getDefiningOp());
  auto map = (view ? view.getTensor() : tensor).getDefiningOp<MapOp>();
  Operation *last = map ? map.getYielded().getDefiningOp() : nullptr;
  return isWidening(last) ? last : nullptr;
}

Value getUnwidenedWeights(Operation *contraction, Constants &constants) {
  Value weights = contraction->getOperand(1);
  Operation *widening = findWidening(weights);
  auto read = widening ? widening->getOperand(0).getDefiningOp<ReadOp>() : nullptr;
  if (!read || !isUnconditional(read) || !constants.contains(read.getTensor()))
    return nullptr;
  ReadOp view = getViewRead(weights.getDefiningOp());
  Value source =
      Builder(contraction).view(read.getTensor(), getShape(weights), [&](const Exprs &position) {
        return compose(read.getPosition(), view ? view.getPosition() : position);
      });
  constants.update(source.getDefiningOp());
  return source;
}

} // namespace tencast::passes
