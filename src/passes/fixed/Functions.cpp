// Finds functions of one scalar, samples them, and fits polynomials to the samples.
#include "passes/fixed/Functions.h"

#include "interpreter/Scalar.h"

#include <array>
#include <set>

namespace tencast::passes::fixed {

using interpreter::Bits;

namespace {

/// Every value of 16 bits is a sample.
constexpr int64_t maxSampleSteps = 1 << 16;
/// Each takes 16 bytes. This many give tanh the precision of float32.
constexpr int64_t maxPieces = 256;
/// The share of a sample that is only the rounding of its float32 formula.
constexpr double sampleNoise = 0x1p-22;

bool isLiteral(Value scalar) { return scalar.getDefiningOp<arith::ConstantOp>(); }

/// Whether the op makes a number from something other than the floats of its map.
bool isSource(Operation *op) {
  return isa<graph::ReadOp, graph::IndexOp, graph::WithinOp, arith::ConstantOp, arith::SIToFPOp,
             arith::UIToFPOp>(op);
}

Function::Kind getKind(Operation *op) {
  if (isa<arith::AddFOp, arith::SubFOp, arith::NegFOp, arith::FPToSIOp, arith::FPToUIOp>(op))
    return Function::Linear;
  if (isa<math::RoundEvenOp>(op) || (isa<arith::DivFOp>(op) && isLiteral(op->getOperand(1))))
    return Function::Linear;
  if (isa<arith::MulFOp, arith::MaximumFOp, arith::MinimumFOp>(op))
    return llvm::any_of(op->getOperands(), isLiteral) ? Function::Linear : Function::Algebraic;
  return isa<math::AbsFOp, arith::SelectOp, arith::CmpFOp>(op) ? Function::Algebraic
                                                               : Function::Other;
}

struct Samples {
  std::vector<int64_t> points;
  std::vector<double> values;

  double getSlope(size_t first, size_t last) const {
    return first == last ? 0
                         : (values[last] - values[first]) / double(points[last] - points[first]);
  }

  double getMagnitude(size_t first, size_t last) const {
    double most = 0;
    for (size_t at = first; at <= last; ++at)
      most = std::max(most, std::abs(values[at]));
    return most;
  }

  /// Whether the samples between two lie on the line through those.
  bool isStraight(size_t first, size_t last, double error) const {
    double slope = getSlope(first, last);
    return llvm::all_of(llvm::seq(first, last), [&](size_t at) {
      double line = values[first] + slope * double(points[at] - points[first]);
      return std::abs(values[at] - line) <= error + sampleNoise * std::abs(line);
    });
  }

  /// The sample nearest to `limit` up to which they are straight from `end`.
  size_t findBend(size_t end, size_t limit, double error) const {
    size_t straight = end;
    for (size_t bent = limit; std::max(straight, bent) - std::min(straight, bent) > 1;) {
      size_t middle = (straight + bent) / 2;
      (isStraight(std::min(end, middle), std::max(end, middle), error) ? straight : bent) = middle;
    }
    return straight;
  }
};

/// Pieces of 2^bits integers each. A piece is a polynomial in its own fraction, from 0 to 1.
struct Spline {
  int bits = 0;
  std::array<std::vector<double>, 4> coefficients; ///< By the power, then by the piece.
  double error = HUGE_VAL;
  double magnitude = 0; ///< Of every step of Horner's rule.
};

class Interpolator {
public:
  Interpolator(const Function &function, double unit) : function(function), unit(unit) {}

  /// Nothing if a value is not finite.
  std::optional<Samples> sample(Interval range) const {
    Samples samples;
    int64_t steps = std::clamp<int64_t>(range.max - range.min, 1, maxSampleSteps);
    std::vector<double> inputs;
    for (int64_t step = 0; step <= steps; ++step) {
      samples.points.push_back(range.min + (range.max - range.min) * step / steps);
      inputs.push_back(double(samples.points.back()) * unit);
    }
    samples.values = function.evaluate(inputs);
    bool isFinite = llvm::all_of(samples.values, [](double y) { return std::isfinite(y); });
    return isFinite && !samples.values.empty() ? std::optional(std::move(samples)) : std::nullopt;
  }

  /// Each piece meets the function at its ends and its quarters, which are Chebyshev's points.
  Spline fit(const Samples &samples, int bits) const {
    Spline spline{bits};
    int64_t first = samples.points.front();
    double width = std::ldexp(1.0, bits);
    for (int64_t start = first; start <= samples.points.back(); start += int64_t(width)) {
      auto at = [&](double fraction) { return (double(start) + fraction * width) * unit; };
      std::vector<double> y = function.evaluate({at(0), at(0.25), at(0.75), at(1)});
      std::array<double, 4> own{y[0], (-19 * y[0] + 24 * y[1] - 8 * y[2] + 3 * y[3]) / 3,
                                (32 * y[0] - 56 * y[1] + 40 * y[2] - 16 * y[3]) / 3,
                                (-16 * y[0] + 32 * y[1] - 32 * y[2] + 16 * y[3]) / 3};
      double sum = 0;
      for (auto [list, coefficient] : llvm::zip_equal(spline.coefficients, own)) {
        list.push_back(coefficient);
        sum += std::abs(coefficient);
      }
      if (!std::isfinite(sum))
        return spline;
      spline.magnitude = std::max(spline.magnitude, sum);
    }
    spline.error = 0;
    for (auto [point, wanted] : llvm::zip_equal(samples.points, samples.values)) {
      int64_t piece = (point - first) >> bits;
      double fraction = double(point - first) / width - double(piece);
      double found = 0;
      for (const std::vector<double> &list : llvm::reverse(spline.coefficients))
        found = found * fraction + list[piece];
      spline.error = std::max(spline.error, std::abs(found - wanted));
    }
    return spline;
  }

  /// The coarsest spline that errs by no more than `error`, or else the finest.
  Spline fitWithin(const Samples &samples, double error) const {
    int64_t span = samples.points.back() - samples.points.front();
    int bits = llvm::bit_width(uint64_t(span));
    Spline spline = fit(samples, bits);
    while (spline.error > error && bits > 0 && span >> (bits - 1) < maxPieces)
      spline = fit(samples, --bits);
    return spline;
  }

private:
  const Function &function;
  double unit;
};

/// `x` counts from the spline's start.
Scaled emitSpline(Arithmetic &arithmetic, const Spline &spline, const Scalar &x) {
  double unit = roundUpToPowerOfTwo(2 * spline.magnitude / maxInteger).getMost();
  Scalar piece = shiftRight(x, spline.bits);
  Scalar fraction = shiftLeft(x, 31 - spline.bits) & INT32_MAX;
  std::optional<Scalar> sum;
  for (std::vector<double> list : llvm::reverse(spline.coefficients)) {
    for (double &coefficient : list)
      coefficient = std::nearbyint(coefficient / unit);
    Scalar own = arithmetic.lookUp(list, piece);
    sum = sum ? rescale(*sum, fraction) + own : own;
  }
  // Half a unit for each coefficient and each product.
  constexpr int64_t roundings = 4;
  int64_t most = int64_t(spline.magnitude / unit) + roundings;
  return {{sum->getValue(), {-most, most}}, unit, spline.error + roundings * unit};
}

} // namespace

Function::Function(Value result) : result(result), variable(result) {
  // Goes backwards through the ops, and notes each time that one value is all that is needed.
  auto isLater = [](Operation *lhs, Operation *rhs) { return rhs->isBeforeInBlock(lhs); };
  std::set<Operation *, decltype(isLater)> needed{result.getDefiningOp()};
  SmallVector<Operation *> passed;
  while (!needed.empty() && !isSource(*needed.begin())) {
    passed.push_back(needed.extract(needed.begin()).value());
    for (Value operand : passed.back()->getOperands())
      if (!isLiteral(operand))
        needed.insert(operand.getDefiningOp());
    if (needed.size() == 1 && (*needed.begin())->getResult(0).getType().isF32()) {
      variable = (*needed.begin())->getResult(0);
      ops.assign(passed.rbegin(), passed.rend());
    }
  }
  for (Operation *op : ops)
    kind = std::max(kind, getKind(op));
}

std::vector<double> Function::evaluate(ArrayRef<double> inputs) const {
  struct Step {
    interpreter::ScalarFunction compute;
    std::array<size_t, interpreter::maxScalarOperands> operands{};
    size_t result = 0;
  };
  std::vector<Bits> registers;
  llvm::DenseMap<Value, size_t> places;
  auto locate = [&](Value value) {
    auto [place, isNew] = places.try_emplace(value, registers.size());
    auto literal = value.getDefiningOp<arith::ConstantOp>();
    if (isNew)
      registers.push_back(literal ? interpreter::getBits(literal.getValue()).value_or(0) : 0);
    return place->second;
  };
  size_t input = locate(variable);
  std::vector<Step> steps;
  for (Operation *op : ops) {
    Step &step = steps.emplace_back(interpreter::decodeScalar(op->getOpResult(0)));
    if (!step.compute || op->getNumResults() != 1)
      return {};
    for (auto [place, operand] : llvm::zip(step.operands, op->getOperands()))
      place = locate(operand);
    step.result = locate(op->getResult(0));
  }

  Type type = result.getType();
  if (!type.isF32() && !type.isInteger())
    return {};
  size_t output = locate(result);
  std::vector<double> results;
  for (double value : inputs) {
    registers[input] = llvm::bit_cast<uint32_t>(float(value));
    for (const auto &[compute, from, to] : steps)
      registers[to] = compute(registers[from[0]], registers[from[1]], registers[from[2]]);
    Bits bits = registers[output];
    results.push_back(type.isF32()
                          ? double(llvm::bit_cast<float>(uint32_t(bits)))
                          : double(llvm::SignExtend64(bits, type.getIntOrFloatBitWidth())));
  }
  return results;
}

std::optional<Affine> interpolate(Arithmetic &arithmetic, const Function &function, const Affine &x,
                                  double tolerance) {
  Scaled input = arithmetic.compute(x, {arithmetic.getAllAxes(), maxInteger / 2});
  Interval range = input.integer.range;
  Interpolator interpolator(function, input.unit.getMost());
  std::optional<Samples> all = interpolator.sample(range);
  if (!all || range.min == range.max)
    return std::nullopt;

  // A layer's sums could be far larger than they ever are, and an activation function is straight
  // out there. Its size is that of the bend, which the first round finds roughly.
  size_t end = all->points.size() - 1;
  size_t first = 0;
  size_t last = end;
  double error = 0;
  for (int round = 0; round < 2; ++round) {
    error = tolerance * all->getMagnitude(first, last);
    last = all->findBend(end, 0, error);
    first = all->findBend(0, last, error);
  }
  Interval bend{all->points[first], all->points[last]};
  std::optional<Samples> samples = interpolator.sample(bend);
  Spline spline = samples ? interpolator.fitWithin(*samples, error) : Spline();
  if (!std::isfinite(spline.error))
    return std::nullopt;

  Scalar whole = arithmetic.use(input.integer);
  Scalar inside = clamp(whole, double(bend.min), double(bend.max)) - double(bend.min);
  Affine y = emitSpline(arithmetic, spline, inside);
  double steepest = 0;
  for (size_t at = 1; at < samples->points.size(); ++at)
    steepest = std::max(steepest, std::abs(samples->getSlope(at - 1, at)));
  auto addLine = [&](double slope, const Scalar &beyond, Interval extent) {
    steepest = std::max(steepest, std::abs(slope));
    if (std::abs(slope) * double(extent.max - extent.min) > error)
      y.terms.push_back({{beyond.getValue(), extent}, slope});
  };
  addLine(all->getSlope(0, first), min(whole - double(bend.min), 0), {range.min - bend.min, 0});
  addLine(all->getSlope(last, end), max(whole - double(bend.max), 0), {0, range.max - bend.max});
  y.error = y.error + 2 * error + input.error / input.unit * steepest;
  return y;
}

} // namespace tencast::passes::fixed
