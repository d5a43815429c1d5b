// Chooses the unit of each result, emits its integer operations, and adds up their errors.
#include "passes/fixed/Arithmetic.h"

#include "graph/Ranges.h"

namespace tencast::passes::fixed {
namespace {

/// A quantisation whose error might be more steps than this stays in floats. The bound holds for
/// the worst operands at every op at once; usual errors are a hundred times smaller.
constexpr double maxStepError = 0.125;
/// A layer takes the cheapest form if that errs by no more steps than this. float32 itself errs by
/// 2^-16 of a step, or more where the terms of a sum cancel.
constexpr double maxLayerError = 0x1p-13;
/// A sum that can be more steps than this would leave too few bits for its fraction.
constexpr double maxUnclampedSteps = 0x1p21;
/// A sum multiplies numbers of this size by rounded factors, which leaves it 22 bits.
constexpr double maxPlainOperand = 256;
/// A ratio of two factors counts as whole within the rounding of a few doubles. An offset does so
/// within that of float32, in which a model scales its integer biases.
constexpr double factorNoise = 0x1p-44;
constexpr double offsetNoise = 0x1p-22;
/// With a larger denominator, a factor gives a tie too seldom to matter.
constexpr double maxTyingDenominator = 0x1p16;

bool isWhole(const Table &table, double noise) {
  return llvm::all_of(table.getValues(), [&](double x) {
    return std::isinf(x) || std::abs(x - std::nearbyint(x)) <= noise * std::abs(x);
  });
}

/// Euclid's algorithm finds the inverse of the denominator.
bool isSimpleFraction(double factor) {
  double divisor = 1;
  for (double rest = std::fmod(factor, 1); rest > factorNoise * maxTyingDenominator;)
    rest = std::fmod(std::exchange(divisor, rest), rest);
  return divisor * maxTyingDenominator >= 1;
}

/// How far an integer can be shifted to the left.
int getHeadroom(const Integer &integer) {
  return 30 - std::ilogb(std::max(integer.getMagnitude(), 1.0));
}

/// Of the terms and the offset, with no clamp. `sign` is 1 for the greatest, and -1 for the least.
Table getExtreme(const Affine &x, double sign) {
  Table sum = x.offset;
  for (const Term &term : x.terms)
    sum = sum + term.factor.map([&](double factor) {
      return factor * double(factor * sign > 0 ? term.integer.range.max : term.integer.range.min);
    });
  return sum;
}

/// Also of the bounds, where those lie beyond every sum.
Table getClampedMagnitude(const Affine &x) {
  return larger(x.getMagnitude(), larger(x.least, 0 - x.most));
}

std::optional<Table> findExactUnit(ArrayRef<Affine> numbers, const Needs &needs) {
  Table inverse = 0;
  for (const Affine &x : numbers)
    for (const Term &term : x.terms)
      inverse = larger(inverse, term.factor.map([](double f) { return f ? 1 / std::abs(f) : 0; }));
  inverse = inverse.getMostAlong(needs.sharedAxes).map([](double x) { return x ? x : 1; });
  auto fits = [&](const Affine &x) {
    return llvm::all_of(x.terms,
                        [&](const Term &t) { return isWhole(t.factor * inverse, factorNoise); }) &&
           isWhole(x.offset * inverse, offsetNoise) && isWhole(x.least * inverse, offsetNoise) &&
           isWhole(x.most * inverse, offsetNoise) &&
           nearest(getClampedMagnitude(x) * inverse).getMost() <= needs.most;
  };
  return llvm::all_of(numbers, fits) ? std::optional(1 / inverse) : std::nullopt;
}

} // namespace

Table Affine::getMagnitude() const {
  Table sum = magnitude(offset);
  for (const Term &term : terms)
    sum = sum + magnitude(term.factor) * term.integer.getMagnitude();
  return sum;
}

Affine Affine::atLeast(const Table &bound) const {
  if (isConstant())
    return {.offset = larger(offset, bound), .error = error};
  return {terms, offset, larger(least, bound), larger(most, bound), error};
}

Affine Affine::atMost(const Table &bound) const {
  if (isConstant())
    return {.offset = smaller(offset, bound), .error = error};
  return {terms, offset, smaller(least, bound), smaller(most, bound), error};
}

Scalar shiftToEven(const Scalar &x, const Scalar &bits) {
  Scalar belowHalf = shiftRight(shiftLeft(x.constant(1), bits), 1) - 1;
  return shiftRight(x + belowHalf + (shiftRight(x, bits) & 1), bits);
}

Value Arithmetic::lookUp(ArrayRef<double> values, const Scalar &index, Type type) const {
  Value table = makeConstant(body, std::ssize(values), values, type);
  return body.read(table, Expr::operand(0, std::ssize(values)), {},
                   index.to(ElementType::Int64).getValue());
}

Affine Arithmetic::scale(const Affine &x, const Table &factor) {
  // Factors along rows and along columns, as in a resizing, would give a table of all pixels.
  auto crosses = [&](const Term &term) {
    size_t own = std::max(term.factor.getAxes().size(), factor.getAxes().size());
    return llvm::SmallSetVector<int64_t, 4>(
               llvm::from_range, llvm::concat<int64_t>(term.factor.getAxes(), factor.getAxes()))
               .size() > own;
  };
  Affine y = llvm::any_of(x.terms, crosses) ? compute(x, {getAllAxes()}) : x;
  for (Term &term : y.terms)
    term.factor = term.factor * factor;
  llvm::erase_if(y.terms, [](const Term &term) { return term.factor.is(0); });
  y.offset = y.offset * factor;
  y.error = y.error * magnitude(factor);
  if (y.isClamped()) {
    auto times = [](double bound, double by) { return by == 0 ? 0 : bound * by; };
    Table first = y.least.zip(factor, times);
    Table second = y.most.zip(factor, times);
    y.least = smaller(first, second);
    y.most = larger(first, second);
    // Terms may have cancelled, as in `x - x`. A constant has no bounds of its own.
    if (y.isConstant())
      return {.offset = smaller(larger(y.offset, y.least), y.most), .error = y.error};
  }
  return y;
}

Affine Arithmetic::add(const Affine &lhs, const Affine &rhs) {
  if (lhs.isConstant() && !rhs.isConstant())
    return add(rhs, lhs);
  Affine sum = lhs.isClamped() && !rhs.isConstant() ? compute(lhs) : lhs;
  Affine other = rhs.isClamped() ? compute(rhs) : rhs;
  for (const Term &term : other.terms) {
    Term *same = llvm::find_if(
        sum.terms, [&](const Term &own) { return own.integer.value == term.integer.value; });
    if (same == sum.terms.end())
      sum.terms.push_back(term);
    else
      same->factor = same->factor + term.factor;
  }
  for (Table *shifted : {&sum.offset, &sum.least, &sum.most})
    *shifted = *shifted + other.offset;
  sum.error = sum.error + other.error;
  return sum;
}

Affine Arithmetic::multiply(const Affine &lhs, const Affine &rhs) {
  if (lhs.isConstant() && lhs.error.is(0))
    return scale(rhs, lhs.offset);
  if (rhs.isConstant() && rhs.error.is(0))
    return scale(lhs, rhs.offset);
  Scaled a = compute(lhs);
  Scaled b = compute(rhs);
  Table error = a.error * (b.unit * b.integer.getMagnitude() + b.error) +
                b.error * a.unit * a.integer.getMagnitude();
  double most = a.integer.getMagnitude() * b.integer.getMagnitude();
  if (most <= maxInteger) {
    Value product = (use(a.integer) * use(b.integer)).getValue();
    return Scaled{{product, {-int64_t(most), int64_t(most)}}, a.unit * b.unit, error};
  }
  // The high half of the product. The multiplier hands its sign to the other operand.
  if (b.integer.range.min < 0)
    std::swap(a, b);
  int bitsOfA = getHeadroom(a.integer);
  int bitsOfB = getHeadroom(b.integer);
  Scalar value = shiftLeft(use(a.integer), bitsOfA);
  Scalar multiplier = shiftLeft(use(b.integer), bitsOfB);
  if (b.integer.range.min < 0) {
    value = select(multiplier < 0, -value, value);
    multiplier = importer::abs(multiplier);
  }
  double step = std::ldexp(1.0, 31 - bitsOfA - bitsOfB);
  auto bound = int64_t(std::ceil(most / step));
  Table unit = a.unit * b.unit * step;
  return Scaled{{rescale(value, multiplier).getValue(), {-bound, bound}}, unit, error + unit * 0.5};
}

Affine Arithmetic::maximum(const Affine &lhs, const Affine &rhs) {
  if (lhs.isConstant() && lhs.error.is(0))
    return rhs.atLeast(lhs.offset);
  if (rhs.isConstant() && rhs.error.is(0))
    return lhs.atLeast(rhs.offset);
  SmallVector<Scaled, 2> x = computeAlike({lhs, rhs});
  Interval range{std::max(x[0].integer.range.min, x[1].integer.range.min),
                 std::max(x[0].integer.range.max, x[1].integer.range.max)};
  return Scaled{{max(use(x[0].integer), use(x[1].integer)).getValue(), range},
                x[0].unit,
                larger(x[0].error, x[1].error)};
}

Affine Arithmetic::choose(Value condition, const Affine &yes, const Affine &no) {
  SmallVector<Scaled, 2> x = computeAlike({yes, no});
  Interval range{std::min(x[0].integer.range.min, x[1].integer.range.min),
                 std::max(x[0].integer.range.max, x[1].integer.range.max)};
  return Scaled{
      {body.op<arith::SelectOp>(condition, x[0].integer.value, x[1].integer.value), range},
      x[0].unit,
      larger(x[0].error, x[1].error)};
}

std::optional<Scaled> Arithmetic::computeExactly(const Affine &x, const Needs &needs) {
  if (!x.error.is(0))
    return std::nullopt;
  if (x.isConstant())
    return recoverBytes(x.offset, needs);
  return findExactUnit(x, needs) ? std::optional(compute(x, needs)) : std::nullopt;
}

std::optional<Scaled> Arithmetic::recoverBytes(const Table &constants, const Needs &needs) {
  if (std::ssize(constants.getValues()) > graph::Builder::maxInlineElements)
    return std::nullopt;
  // Tries each code for the largest constant, and keeps the least that fits the others.
  Table largest =
      magnitude(constants).getMostAlong(needs.sharedAxes).map([](double x) { return x ? x : 1; });
  Table unit = 0;
  for (int code = UINT8_MAX; code > 0; --code) {
    Table misses =
        (constants / largest * code).map([](double x) { return !isWhole(x, offsetNoise); });
    unit = larger(unit, (1 - misses.getMostAlong(needs.sharedAxes)) * largest / code);
  }
  if (unit.getLeast() == 0)
    return std::nullopt;
  Table codes = nearest(constants / unit);
  Interval range{int64_t(codes.getLeast()), int64_t(codes.getMost())};
  Value narrow = codes.read(body, body.getIntegerType(graph::fitsSigned(range, 8) ? 8 : 16));
  return Scaled{{body.op<arith::ExtSIOp>(body.getI32Type(), narrow), range}, unit};
}

SmallVector<Scaled, 2> Arithmetic::computeAlike(ArrayRef<Affine> numbers, const Needs &needs) {
  std::optional<Table> exact = findExactUnit(numbers, needs);
  Table most = 0;
  for (const Affine &x : numbers)
    most = larger(most, getClampedMagnitude(x));
  // Each term's rounding may add to the magnitude, by much less than this share.
  constexpr double slack = 1 + 0x1p-10;
  Table unit = exact.value_or(
      roundUpToPowerOfTwo(most.getMostAlong(needs.sharedAxes) * (slack / needs.most)));
  return llvm::map_to_vector<2>(numbers, [&](const Affine &x) {
    Scaled result = computeIn(x, unit);
    if (exact)
      result.error = x.error;
    return result;
  });
}

Scalar Arithmetic::emitTerm(const Integer &integer, const Table &factor, bool mayBeCoarse,
                            Table &error) {
  double most = integer.getMagnitude();
  if (isWhole(factor, factorNoise) || most == 0 || (mayBeCoarse && most <= maxPlainOperand)) {
    error = error + (isWhole(factor, factorNoise) ? 0 : magnitude(factor - nearest(factor)) * most);
    return nearest(factor).is(1) ? use(integer) : use(integer) * read(most ? nearest(factor) : 0);
  }
  // The shifted integer reaches `maxInteger`, and the result does not, so the multiplier fits.
  int bits = getHeadroom(integer);
  Table signs = factor.map([](double x) { return x < 0 ? -1 : 1; });
  Table multiplier = smaller(nearest(magnitude(factor) * std::ldexp(1.0, 31 - bits)), INT32_MAX);
  error = error + 1.5;
  return rescale(signs.is(1) ? shiftLeft(use(integer), bits)
                             : use(integer) * read(signs * std::ldexp(1.0, bits)),
                 read(multiplier));
}

Scaled Arithmetic::computeIn(const Affine &x, const Table &unit) {
  Table offset = nearest(x.offset / unit);
  Table error = magnitude(x.offset / unit - offset);
  std::optional<Scalar> sum;
  for (const Term &term : x.terms) {
    Scalar own = emitTerm(term.integer, term.factor / unit, x.terms.size() > 1, error);
    sum = sum ? *sum + own : own;
  }
  if (!sum || !offset.is(0))
    sum = sum ? *sum + read(offset) : read(offset);
  // The sum is whole, so a bound may be rounded to the nearest.
  Interval range{std::llround((getExtreme(x, -1) / unit - error).getLeast()),
                 std::llround((getExtreme(x, 1) / unit + error).getMost())};
  Integer clamped =
      emitClamp({sum->getValue(), range}, nearest(x.least / unit), nearest(x.most / unit));
  return {clamped, unit, x.error + (x.isClamped() ? larger(error, 0.5) : error) * unit};
}

Integer Arithmetic::emitClamp(Integer x, const Table &least, const Table &most) {
  if (least.getMost() > double(x.range.min)) {
    Table bound = larger(least, double(x.range.min));
    x = {max(use(x), read(bound)).getValue(),
         {int64_t(bound.getLeast()), std::max(x.range.max, int64_t(bound.getMost()))}};
  }
  if (most.getLeast() < double(x.range.max)) {
    Table bound = smaller(most, double(x.range.max));
    x = {min(use(x), read(bound)).getValue(),
         {std::min(x.range.min, int64_t(bound.getLeast())), int64_t(bound.getMost())}};
  }
  return x;
}

/// A layer's usual form: a bias, and one multiplication that rounds once. With no shift, a small
/// factor has few bits, but those suffice for the sums that do not saturate. Ties go upwards.
std::optional<Scalar> Arithmetic::rescaleOnce(const Affine &steps) {
  if (steps.terms.size() != 1 || !steps.error.is(0))
    return std::nullopt;
  const auto &[integer, factor] = steps.terms[0];
  if (factor.getLeast() <= 0 || factor.getMost() > 0.5 ||
      llvm::any_of(factor.getValues(), isSimpleFraction))
    return std::nullopt;
  Table bias = nearest(steps.offset / factor);
  Table multiplier = nearest(factor * 0x1p31);
  Table largest = magnitude(bias) + integer.getMagnitude();
  Table unsaturated = (larger(magnitude(steps.least), magnitude(steps.most)) + 1) / factor;
  Table error = smaller(largest, unsaturated) * magnitude(factor - multiplier * 0x1p-31) +
                magnitude(steps.offset - bias * factor);
  if (largest.getMost() > maxInteger || error.getMost() > maxLayerError)
    return std::nullopt;
  return rescale(bias.is(0) ? use(integer) : use(integer) + read(bias), read(multiplier));
}

/// The integer of a lone term, clamped to just beyond where the bounds take over.
Integer Arithmetic::dropSaturated(const Affine &steps) {
  const auto &[integer, factor] = steps.terms[0];
  if (magnitude(factor).getLeast() == 0)
    return integer;
  Table first = (steps.least - steps.error - steps.offset) / factor;
  Table second = (steps.most + steps.error - steps.offset) / factor;
  auto limit = [&](double end) {
    return std::clamp(end, double(integer.range.min), double(integer.range.max));
  };
  return emitClamp(integer, limit(std::floor(smaller(first, second).getLeast())),
                   limit(std::ceil(larger(first, second).getMost())));
}

std::optional<Integer> Arithmetic::quantize(const Affine &steps, const Table &zero,
                                            Interval limits) {
  Affine bounded = steps.atLeast(double(limits.min) - zero).atMost(double(limits.max) - zero);
  if (bounded.terms.size() == 1 && bounded.getMagnitude().getMost() > maxUnclampedSteps)
    bounded.terms[0].integer = dropSaturated(bounded);
  Affine sum{.terms = bounded.terms, .offset = bounded.offset, .error = bounded.error};
  double most = sum.getMagnitude().getMost();
  if (!(most + magnitude(zero).getMost() < maxInteger / 2) || !isWhole(zero, 0))
    return std::nullopt;

  std::optional<Scalar> rounded;
  Table error = sum.error;
  if (isWhole(sum.offset, factorNoise) &&
      llvm::all_of(sum.terms, [](const Term &term) { return isWhole(term.factor, factorNoise); }))
    rounded = use(computeIn(sum, 1).integer);
  else
    rounded = rescaleOnce(bounded);
  if (!rounded) {
    int bits = 29 - std::ilogb(std::max(most, 1.0));
    Scaled fraction = computeIn(sum, std::ldexp(1.0, -bits));
    error = fraction.error;
    rounded = shiftToEven(use(fraction.integer), bits);
  }
  if (!(error.getMost() <= maxStepError))
    return std::nullopt;
  Interval range{std::llround((getExtreme(sum, -1) + zero - 2 * maxStepError).getLeast()),
                 std::llround((getExtreme(sum, 1) + zero + 2 * maxStepError).getMost())};
  return emitClamp({(zero.is(0) ? *rounded : *rounded + read(zero)).getValue(), range},
                   nearest(bounded.least) + zero, nearest(bounded.most) + zero);
}

} // namespace tencast::passes::fixed
