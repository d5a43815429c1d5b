// A rule for each scalar op, and tables for the functions that have none.
#include "passes/fixed/Formula.h"

#include "graph/Contraction.h"
#include "graph/Maps.h"
#include "graph/Ranges.h"
#include "interpreter/Interpreter.h"
#include "passes/fixed/FloatBits.h"
#include "support/Literal.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

namespace tencast::passes::fixed {

using namespace graph;

namespace {

constexpr Interval allWords{INT32_MIN, INT32_MAX};
/// Keeps the search short in a long chain of sums.
constexpr int maxRangeDepth = 8;
/// Near the end of float32's range, the float formula may overflow where integers do not.
constexpr double maxReal = 0x1p100;
/// An approximation aims for this many bits more than the quantised result has.
constexpr unsigned guardBits = 10;
/// float32 itself is no better.
constexpr unsigned maxApproximatedBits = 22;

double getLargestMagnitude(Interval range) { return double(std::max(-range.min, range.max)); }

/// The largest sum of magnitudes in a column of the weights, or infinity if they are not constant.
double sumMagnitudes(Operation *contraction, Value weights) {
  Builder builder(contraction);
  Value sizes = builder.map(getShape(weights), [&](Body &body) {
    Value weight = body.op<arith::ExtSIOp>(body.getI64Type(), body.readBroadcast(weights));
    return body.op<math::AbsIOp>(weight);
  });
  int64_t rank = getTensorType(weights).getRank();
  auto summed = llvm::to_vector(llvm::seq(isa<DotOp>(contraction) ? rank - 2 : 0, rank - 1));
  std::optional<HostTensor> sums = llvm::expectedToOptional(interpreter::evaluateConstant(
      builder.reduce<arith::AddIOp>(sizes, summed, builder.getI64IntegerAttr(0))));
  double most = sums ? 0 : HUGE_VAL;
  for (int64_t column = 0; sums && column < sums->getElementCount(); ++column)
    most = std::max(most, loadNumber(*sums, column));
  return most;
}

/// The float that a conversion rounds with ties away from zero, by first adding nearly a half of
/// its sign. Null unless it does that, and is then clamped to the range of a quantised type.
Value findRoundedAway(Operation *toInteger) {
  auto getOnlyUser = [](Operation *op) { return op->hasOneUse() ? *op->user_begin() : nullptr; };
  auto raised = dyn_cast_or_null<arith::MaxSIOp>(getOnlyUser(toInteger));
  auto clamped = raised ? dyn_cast_or_null<arith::MinSIOp>(getOnlyUser(raised)) : nullptr;
  auto sum = toInteger->getOperand(0).getDefiningOp<arith::AddFOp>();
  auto half = sum ? sum.getRhs().getDefiningOp<arith::SelectOp>() : nullptr;
  auto test = half ? half.getCondition().getDefiningOp<arith::CmpFOp>() : nullptr;
  auto isHalf = [](Value scalar, float sign) {
    llvm::APFloat literal(0.0);
    return mlir::matchPattern(scalar, mlir::m_ConstantFloat(&literal)) &&
           literal.isExactlyValue(sign * std::nextafter(0.5F, 0.0F));
  };
  bool matches =
      clamped && test && isa<arith::FPToSIOp>(toInteger) && sum.getType().isF32() &&
      clamped.getType().isInteger(32) && fitsSigned(getScalarRange(raised.getRhs()), 17) &&
      fitsSigned(getScalarRange(clamped.getRhs()), 17) &&
      test.getPredicate() == arith::CmpFPredicate::OLT && test.getLhs() == sum.getLhs() &&
      mlir::matchPattern(test.getRhs(), mlir::m_AnyZeroFloat()) &&
      isHalf(half.getTrueValue(), -1) && isHalf(half.getFalseValue(), 1);
  return matches ? sum.getLhs() : nullptr;
}

} // namespace

double Facts::getLargestSum(Operation *contraction, Value lhs, Value rhs) {
  double input = getLargestMagnitude(getValueRange(lhs));
  double bound = input * getLargestMagnitude(getValueRange(rhs)) *
                 double(product(Contraction(contraction).getSummedExtents()).getRange().max);
  // Reading the weights is slow, and gains two or three bits.
  return bound <= maxInteger ? bound : std::min(bound, input * sumMagnitudes(contraction, rhs));
}

Interval Facts::getTensorRange(Value tensor) {
  if (auto known = codes.find(tensor); known != codes.end())
    return known->second.range;
  Operation *op = tensor.getDefiningOp();
  if (!isContraction(op))
    return getValueRange(tensor);
  double most = getLargestSum(op, op->getOperand(0), op->getOperand(1));
  return codes[tensor].range =
             most > INT32_MAX ? allWords : Interval{-int64_t(most), int64_t(most)};
}

Interval Facts::getRange(Value scalar, int depth) {
  Interval range = getScalarRange(scalar);
  Operation *op = scalar.getDefiningOp();
  if (!scalar.getType().isInteger(32) || range.max - range.min < UINT32_MAX ||
      depth == maxRangeDepth)
    return range;
  if (auto read = dyn_cast<ReadOp>(op)) {
    std::optional<Table> table = isFixed(read.getTensor()) && read.getDynamic().empty()
                                     ? Table::evaluate(scalar)
                                     : std::nullopt;
    range = table ? Interval{int64_t(table->getLeast()), int64_t(table->getMost())}
                  : getTensorRange(read.getTensor());
    if (!read.getGuards().empty())
      range = {std::min<int64_t>(range.min, 0), std::max<int64_t>(range.max, 0)};
  } else if (isa<arith::AddIOp, arith::SubIOp, arith::SelectOp>(op)) {
    Interval lhs = getRange(op->getOperands().end()[-2], depth + 1);
    Interval rhs = getRange(op->getOperands().back(), depth + 1);
    range = isa<arith::AddIOp>(op) ? Interval{lhs.min + rhs.min, lhs.max + rhs.max}
            : isa<arith::SubIOp>(op)
                ? Interval{lhs.min - rhs.max, lhs.max - rhs.min}
                : Interval{std::min(lhs.min, rhs.min), std::max(lhs.max, rhs.max)};
  }
  return fitsSigned(range, 32) ? range : allWords;
}

Value compareIntegers(Body &body, arith::CmpFPredicate predicate, Value lhs, Value rhs) {
  using enum arith::CmpFPredicate;
  using enum arith::CmpIPredicate;
  struct Row {
    arith::CmpFPredicate ordered;
    arith::CmpFPredicate unordered;
    arith::CmpIPredicate integer;
  };
  for (Row row : {Row{OEQ, UEQ, eq}, Row{ONE, UNE, ne}, Row{OLT, ULT, slt}, Row{OLE, ULE, sle},
                  Row{OGT, UGT, sgt}, Row{OGE, UGE, sge}})
    if (predicate == row.ordered || predicate == row.unordered)
      return body.op<arith::CmpIOp>(row.integer, lhs, rhs);
  return body.intConstant(body.getI1Type(), predicate == ORD || predicate == AlwaysTrue);
}

Formula::Formula(MapOp map, Facts &facts, bool keepsCodes)
    : body(map.getLoc(), map.getBody(), map.getShape()), facts(facts), keepsCodes(keepsCodes) {
  body.setInsertionPoint(map.getBody()->getTerminator());
}

bool Formula::isFixed(Value scalar) {
  if (auto known = fixedScalars.find(scalar); known != fixedScalars.end())
    return known->second;
  auto read = scalar.getDefiningOp<ReadOp>();
  bool is = (!read || facts.isFixed(read.getTensor())) &&
            llvm::all_of(read ? read.getDynamic() : scalar.getDefiningOp()->getOperands(),
                         [&](Value operand) { return isFixed(operand); });
  return fixedScalars[scalar] = is;
}

/// Such a constant would grow as a table.
bool Formula::readsNarrowMatrix(Value scalar) const {
  return llvm::any_of(collectOps(scalar), [&](Operation *op) {
    auto read = dyn_cast<ReadOp>(op);
    return read && read.getType().isInteger() && getByteWidth(read.getType()) <= 2 &&
           (keepsCodes || Table::findAxes(read).size() > 1);
  });
}

std::optional<Table> Formula::findTable(Value scalar) {
  llvm::APFloat literal(0.0);
  if (mlir::matchPattern(scalar, mlir::m_ConstantFloat(&literal)))
    return literal.isNaN() ? std::nullopt : std::optional<Table>(literal.convertToDouble());
  if (!isFixed(scalar) || readsNarrowMatrix(scalar))
    return std::nullopt;
  std::optional<Table> table = Table::evaluate(scalar);
  return table && table->isFinite() ? table : std::nullopt;
}

std::optional<Integer> Formula::translateConversion(Operation *toFloat) {
  Value source = toFloat->getOperand(0);
  unsigned bits = source.getType().getIntOrFloatBitWidth();
  bool isSigned = isa<arith::SIToFPOp>(toFloat);
  Value word = bits < 32 || (bits == 32 && isSigned) ? translateInteger(source) : nullptr;
  if (!word)
    return std::nullopt;
  if (bits < 32)
    word = isSigned ? body.op<arith::ExtSIOp>(body.getI32Type(), word)
                    : body.op<arith::ExtUIOp>(body.getI32Type(), word);
  Integer integer{word, facts.getRange(word)};
  return integer.range.min > INT32_MIN ? std::optional(integer) : std::nullopt;
}

std::optional<Formula::Lookup> Formula::findLookup(const Function &function) {
  std::optional<Affine> x = function.ops.empty() ? std::nullopt : translate(function.variable);
  if (!x || x->terms.size() != 1 || !x->error.is(0) || x->isClamped())
    return std::nullopt;
  const auto &[integer, factor] = x->terms[0];
  if (integer.range.max - integer.range.min > UINT8_MAX || !factor.isUniform() ||
      !x->offset.isUniform())
    return std::nullopt;
  std::vector<double> inputs;
  for (int64_t code : llvm::seq_inclusive(integer.range.min, integer.range.max))
    inputs.push_back(double(code) * factor.getMost() + x->offset.getMost());
  Lookup lookup{function.evaluate(inputs), arithmetic.use(integer) - double(integer.range.min)};
  return lookup.values.empty() ? std::nullopt : std::optional(lookup);
}

std::optional<Affine> Formula::translate(Value real) {
  if (auto known = reals.find(real); known != reals.end())
    return known->second;
  auto find = [&]() -> std::optional<Affine> {
    if (std::optional<Table> table = findTable(real))
      return Affine{.offset = *table};
    if (!real.getType().isF32() && !real.getType().isF64())
      return std::nullopt;
    Function function(real);
    if (function.kind == Function::Linear)
      return translateOp(real.getDefiningOp());
    if (std::optional<Lookup> lookup = findLookup(function)) {
      if (!llvm::all_of(lookup->values, [](double y) { return std::isfinite(y); }))
        return std::nullopt;
      auto [least, most] = std::ranges::minmax(lookup->values);
      double unit = roundUpToPowerOfTwo(std::max(-least, most) / maxInteger).getMost();
      for (double &value : lookup->values)
        value = std::nearbyint(value / unit);
      Interval range{std::llrint(least / unit), std::llrint(most / unit)};
      return Scaled{
          {arithmetic.lookUp(lookup->values, lookup->index).getValue(), range}, unit, unit / 2};
    }
    if (function.kind == Function::Algebraic)
      if (std::optional<Affine> direct = translateOp(real.getDefiningOp()))
        return direct;
    std::optional<Affine> x = translate(function.variable);
    int bits = int(std::min(facts.resultBits + guardBits, maxApproximatedBits));
    return x ? interpolate(arithmetic, function, *x, std::ldexp(1.0, -bits)) : std::nullopt;
  };
  std::optional<Affine> found = find();
  // An infinite constant is of use only as a bound, which `translateOp` takes from its table.
  if (found && !(found->getMagnitude().isFinite() && found->getMagnitude().getMost() <= maxReal &&
                 found->least.getMost() <= maxReal && found->most.getLeast() >= -maxReal))
    found.reset();
  return reals[real] = found;
}

std::optional<Affine> Formula::translateOp(Operation *op) {
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(op)) {
    std::optional<Integer> integer = translateConversion(op);
    auto read = op->getOperand(0).getDefiningOp<ReadOp>();
    double error = read ? facts.codes.lookup(read.getTensor()).error : 0;
    return integer ? std::optional<Affine>(Scaled{*integer, 1, error}) : std::nullopt;
  }
  if (auto select = dyn_cast<arith::SelectOp>(op))
    return translateSelect(select);
  if (isa<ReadOp>(op) || op->getNumOperands() == 0 || !isReal(op->getOperand(0)))
    return std::nullopt;

  bool isMaximum = isa<arith::MaximumFOp, arith::MaxNumFOp>(op);
  bool isMinimum = isa<arith::MinimumFOp, arith::MinNumFOp>(op);
  std::optional<Affine> x = translate(op->getOperand(0));
  if (x && (isMaximum || isMinimum))
    if (std::optional<Table> bound = findTable(op->getOperand(1)))
      return isMaximum ? x->atLeast(*bound) : x->atMost(*bound);
  std::optional<Affine> y = x ? translate(op->getOperands().back()) : std::nullopt;
  if (!y)
    return std::nullopt;
  auto negate = [&](const Affine &number) { return arithmetic.scale(number, -1); };
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return x;
  if (isa<arith::NegFOp>(op))
    return negate(*x);
  if (isa<arith::AddFOp, arith::SubFOp>(op))
    return arithmetic.add(*x, isa<arith::AddFOp>(op) ? *y : negate(*y));
  if (isa<arith::MulFOp>(op))
    return arithmetic.multiply(*x, *y);
  if (isa<arith::DivFOp>(op) && y->isConstant() && y->error.is(0) && (1 / y->offset).isFinite())
    return arithmetic.scale(*x, 1 / y->offset);
  if (isMaximum || isa<math::AbsFOp>(op))
    return arithmetic.maximum(*x, isMaximum ? *y : negate(*y));
  if (isMinimum)
    return negate(arithmetic.maximum(negate(*x), negate(*y)));
  if (isa<math::RoundEvenOp>(op))
    if (std::optional<Integer> whole = arithmetic.quantize(*x, 0, allWords))
      return Scaled{*whole, 1};
  return std::nullopt;
}

std::optional<Affine> Formula::translateSelect(arith::SelectOp select) {
  // A leaky Relu is continuous, so an error in its condition does no harm.
  Value x = select.getFalseValue();
  auto test = select.getCondition().getDefiningOp<arith::CmpFOp>();
  auto leak = select.getTrueValue().getDefiningOp<arith::MulFOp>();
  if (test && leak && test.getPredicate() == arith::CmpFPredicate::OLT && test.getLhs() == x &&
      mlir::matchPattern(test.getRhs(), mlir::m_AnyZeroFloat()) && leak.getLhs() == x) {
    std::optional<Table> slope = findTable(leak.getRhs());
    if (std::optional<Affine> input = slope ? translate(x) : std::nullopt) {
      Affine once = arithmetic.compute(*input);
      return arithmetic.add(once.atLeast(0),
                            arithmetic.scale(arithmetic.compute(once.atMost(0)), *slope));
    }
  }
  Value condition = translateInteger(select.getCondition());
  std::optional<Affine> yes = condition ? translate(select.getTrueValue()) : std::nullopt;
  std::optional<Affine> no = yes ? translate(x) : std::nullopt;
  return no ? std::optional(arithmetic.choose(condition, *yes, *no)) : std::nullopt;
}

/// Only numbers that have one unit compare as their floats do.
Value Formula::translateComparison(arith::CmpFOp comparison) {
  std::optional<Affine> lhs = translate(comparison.getLhs());
  std::optional<Affine> rhs = lhs ? translate(comparison.getRhs()) : std::nullopt;
  auto isPlain = [](const Affine &x) { return x.terms.size() <= 1 && x.offset.is(0); };
  if (!rhs || !isPlain(*lhs) || !isPlain(*rhs) ||
      (!lhs->isConstant() && !rhs->isConstant() &&
       !(lhs->terms[0].factor - rhs->terms[0].factor).is(0)))
    return nullptr;
  std::optional<Scaled> difference =
      arithmetic.computeExactly(arithmetic.add(*lhs, arithmetic.scale(*rhs, -1)));
  return difference ? compareIntegers(body, comparison.getPredicate(), difference->integer.value,
                                      body.intConstant(body.getI32Type(), 0))
                    : nullptr;
}

std::optional<Formula::Quantization> Formula::matchQuantization(Operation *toInteger) {
  unsigned bits = toInteger->getResult(0).getType().getIntOrFloatBitWidth();
  if (!isa<arith::FPToSIOp, arith::FPToUIOp>(toInteger) || bits > 16)
    return std::nullopt;
  Quantization found{toInteger->getOperand(0), 0,
                     isa<arith::FPToSIOp>(toInteger)
                         ? Interval{llvm::minIntN(bits), llvm::maxIntN(bits)}
                         : Interval{0, int64_t(llvm::maxUIntN(bits))}};
  // A type of fewer bits has bounds of its own.
  for (Operation *op = found.steps.getDefiningOp(); isa<arith::MaximumFOp, arith::MinimumFOp>(op);
       op = found.steps.getDefiningOp()) {
    std::optional<Table> bound = findTable(op->getOperand(1));
    double value = bound ? bound->getMost() : NAN;
    if (value != std::floor(value) || !bound->isUniform() || value < double(found.limits.min) ||
        value > double(found.limits.max))
      return std::nullopt;
    (isa<arith::MaximumFOp>(op) ? found.limits.min : found.limits.max) = int64_t(value);
    found.steps = op->getOperand(0);
  }
  if (Operation *op = found.steps.getDefiningOp(); isa<arith::AddFOp, arith::SubFOp>(op)) {
    std::optional<Table> zero = findTable(op->getOperand(1));
    if (!zero || !(*zero - nearest(*zero)).is(0) || magnitude(*zero).getMost() > UINT16_MAX)
      return std::nullopt;
    found.zero = isa<arith::AddFOp>(op) ? *zero : 0 - *zero;
    found.steps = op->getOperand(0);
  }
  auto rounding = found.steps.getDefiningOp<math::RoundEvenOp>();
  if (!rounding || !rounding.getType().isF32())
    return std::nullopt;
  found.steps = rounding.getOperand();
  return found;
}

/// For an op that takes floats and gives an integer or a boolean.
Value Formula::leaveFloats(Operation *op) {
  Value result = op->getResult(0);
  Type type = result.getType();
  auto compute = [&]() -> Value {
    if (auto comparison = dyn_cast<arith::CmpFOp>(op))
      return translateComparison(comparison);
    std::optional<Quantization> found = matchQuantization(op);
    facts.resultBits = type.getIntOrFloatBitWidth();
    std::optional<Affine> steps = found ? translate(found->steps) : std::nullopt;
    std::optional<Integer> code =
        steps ? arithmetic.quantize(*steps, found->zero, found->limits) : std::nullopt;
    return code ? body.op<arith::TruncIOp>(type, code->value) : nullptr;
  };
  Function function(result);
  if (Value direct = function.kind == Function::Linear ? compute() : nullptr)
    return direct;
  if (std::optional<Lookup> lookup =
          getByteWidth(type) <= 4 ? findLookup(function) : std::nullopt) {
    if (!type.isInteger(1))
      return arithmetic.lookUp(lookup->values, lookup->index, type);
    return body.op<arith::TruncIOp>(
        type, arithmetic.lookUp(lookup->values, lookup->index, body.getI8Type()));
  }
  return function.kind == Function::Linear ? nullptr : compute();
}

Value Formula::translateInteger(Value integer) {
  Operation *op = integer.getDefiningOp();
  if (integer.getParentBlock() != body.getInsertionBlock())
    return integer;
  if (auto known = integers.find(integer); known != integers.end())
    return known->second;
  auto find = [&]() -> Value {
    if (llvm::any_of(op->getOperands(), isReal)) {
      std::optional<Table> table =
          isFixed(integer) && !integer.getType().isInteger(1) ? findTable(integer) : std::nullopt;
      bool isExact = table && magnitude(*table).getMost() <= INT32_MAX;
      return isExact ? table->read(body, integer.getType()) : leaveFloats(op);
    }
    mlir::IRMapping operands;
    for (Value operand : op->getOperands()) {
      Value translated = translateInteger(operand);
      if (!translated)
        return nullptr;
      if (translated != operand)
        operands.map(operand, translated);
    }
    return operands.getValueMap().empty()
               ? integer
               : body.clone(*op, operands)
                     ->getResult(cast<mlir::OpResult>(integer).getResultNumber());
  };
  Value found = find();
  return integers[integer] = found;
}

Value Formula::translateToBits(Value real) {
  Function function(real);
  std::optional<Affine> x = function.kind == Function::Other ? std::nullopt : translate(real);
  if (!x || !arithmetic.computeExactly(*x))
    if (std::optional<Lookup> lookup = findLookup(function))
      return arithmetic.lookUp(lookup->values, lookup->index, real.getType());
  // Small results need their own precision, which no approximation in fixed point gives them.
  if (!x || !x->error.is(0) || x->isConstant())
    return nullptr;
  Scaled whole = arithmetic.compute(*x);
  if (!isOrdinaryScale(whole.unit))
    return nullptr;
  return scaleToFloat(arithmetic, arithmetic.use(whole.integer), whole.unit).getValue();
}

Value Formula::quantizeBits(Value integer) {
  Operation *op = integer.getDefiningOp();
  std::optional<Quantization> found = matchQuantization(op);
  Value real = found ? found->steps : findRoundedAway(op);
  if (!real)
    return nullptr;
  Operation *scaling = real.getDefiningOp();
  std::optional<Table> scale =
      isa<arith::MulFOp, arith::DivFOp>(scaling) ? findTable(scaling->getOperand(1)) : std::nullopt;
  if (scale && !isOrdinaryScale(*scale))
    return nullptr;
  Scalar x(body, scale ? scaling->getOperand(0) : real, ElementType::Float32);
  Scalar steps = countSteps(arithmetic, x, scale.value_or(1), isa<arith::DivFOp>(scaling),
                            found ? Ties::ToEven : Ties::Away);
  if (!found)
    return select(hasNaNBits(x), 0, steps).getValue();
  Scalar code = clamp(steps + arithmetic.read(found->zero), double(found->limits.min),
                      double(found->limits.max));
  return body.op<arith::TruncIOp>(integer.getType(), select(hasNaNBits(x), 0, code).getValue());
}

} // namespace tencast::passes::fixed
