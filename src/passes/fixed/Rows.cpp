// Softmax and the norms. Each divides a row by a sum of any size, and has a result that is bounded
// only because the dividend is part of that sum, so the rules for single ops cannot serve them.
#include "passes/RowMatcher.h"
#include "passes/fixed/Tensors.h"

#include "mlir/IR/Matchers.h"

namespace tencast::passes::fixed {

using namespace graph;

namespace {

/// A softmax's powers are at most 2^30, and the one of this argument rounds to 0.
constexpr double lastPower = 21.5;
/// With longer rows, the sums of 64 bits would have no room left for precision.
constexpr int64_t maxRowLength = 1 << 24;
/// The relative error of `RowSums::inverseRoots`: a few roundings to 27 bits.
constexpr double rootError = 0x1p-26;
/// How many maps may lie between a row's sum and its use.
constexpr int maxRowSteps = 6;

/// For a positive `i64` in each row, which is `x * 2^(63 - shift)` with `x` from 1/4 to 1.
struct RowSums {
  RowSums(Builder &builder, Value terms, ReduceOp rows, double addend) {
    Value sums = builder.reduce<arith::AddIOp>(terms, rows.getAxes(), builder.getI64IntegerAttr(0));
    auto readSum = [&](Body &body) {
      return Scalar(body, body.readBroadcast(sums), ElementType::Int64) + addend;
    };
    shifts = builder.map(getShape(sums), [&](Body &body) {
      Scalar zeros = readSum(body).apply<math::CountLeadingZerosOp>().to(ElementType::Int32);
      return ((zeros - 1) & -2).getValue();
    });
    inverseRoots = builder.map(getShape(sums), [&](Body &body) {
      Scalar shift(body, body.readBroadcast(shifts), ElementType::Int32);
      Scalar x = shiftRight(shiftLeft(readSum(body), shift.to(ElementType::Int64)), 32)
                     .to(ElementType::Int32);
      // This line errs by 12%, and four of Newton's steps leave 10^-12.
      Scalar y = std::round(2.2 * 0x1p29) - rescale(x, 1.25 * 0x1p29);
      for (int step = 0; step < 4; ++step)
        y = y + rescale(shiftLeft(0x1p27 - rescale(rescale(y, y), x), 3), y);
      return y.getValue();
    });
  }

  Value shifts;       ///< Even.
  Value inverseRoots; ///< `2^29 / sqrt(x)`.
};

/// The reduction that a scalar of a row comes from, through maps that read nothing else.
ReduceOp findRows(Value scalar) {
  auto read = scalar.getDefiningOp<ReadOp>();
  for (int step = 0; read && step < maxRowSteps; ++step) {
    auto map = read.getTensor().getDefiningOp<MapOp>();
    if (!map)
      return read.getTensor().getDefiningOp<ReduceOp>();
    read = getReads(map).size() == 1 ? getReads(map)[0] : nullptr;
  }
  return nullptr;
}

double getRowLength(ReduceOp rows) {
  return double(product(permute(getShape(rows.getInputs()[0]), rows.getAxes())).getRange().max);
}

/// Matches `x / sqrt(weight * sum(x * x) + epsilon)`, however the quotient is written.
class NormMatcher : public RowMatcher {
public:
  using RowMatcher::RowMatcher;

  bool match(Operation *op, Value element, Value divisor) {
    if (isa<arith::MulFOp>(op)) {
      if (auto inverseRoot = find<math::RsqrtOp>(divisor))
        return matchVariance(element, inverseRoot.getOperand());
      auto inverse = find<arith::DivFOp>(divisor);
      if (!inverse || getLiteral(inverse.getLhs()) != 1)
        return false;
      divisor = inverse.getRhs();
    }
    auto root = find<math::SqrtOp>(divisor);
    return root && matchVariance(element, root.getOperand());
  }

  double weight = 1;
  double epsilon = 0;

private:
  /// NaN if it is none.
  static double getLiteral(Value scalar) {
    llvm::APFloat literal(0.0);
    return mlir::matchPattern(scalar, mlir::m_ConstantFloat(&literal)) ? literal.convertToDouble()
                                                                       : NAN;
  }

  bool matchVariance(Value element, Value variance) {
    if (auto sum = find<arith::AddFOp>(variance)) {
      epsilon = getLiteral(sum.getRhs());
      variance = sum.getLhs();
    }
    if (auto mean = find<arith::DivFOp>(variance)) {
      weight = 1 / getLiteral(mean.getRhs());
      variance = mean.getLhs();
    } else if (auto scaled = find<arith::MulFOp>(variance)) {
      weight = getLiteral(scaled.getRhs());
      variance = scaled.getLhs();
    }
    Value squares = findReduced<arith::AddFOp>(variance);
    auto map = squares ? squares.getDefiningOp<MapOp>() : nullptr;
    auto square = map ? find<arith::MulFOp>(map.getYielded()) : nullptr;
    return square && readAlike(square.getLhs(), element) && readAlike(square.getRhs(), element) &&
           std::isnormal(weight) && weight > 0 && std::isfinite(epsilon) && epsilon >= 0;
  }
};

} // namespace

Value Tensors::findRowFormula(MapOp map) {
  if (auto [known, isNew] = rowFormulas.try_emplace(map); !isNew)
    return known->second;
  Operation *op = map.getYielded().getDefiningOp();
  if (!isa<arith::MulFOp, arith::DivFOp>(op) || !map.getYielded().getType().isF32())
    return nullptr;
  Value element = op->getOperand(0);
  ReduceOp rows = findRows(op->getOperand(1));
  if (!rows || getRowLength(rows) > maxRowLength || !RowFrame(rows).isPerPoint(map))
    return nullptr;
  NormMatcher matcher{RowFrame(rows)};
  Value found;
  if (Value input = matcher.findSoftmaxInput(map.getYielded()))
    found = emitSoftmax(map, input, rows);
  else if (matcher.match(op, element, op->getOperand(1)))
    found = emitNormalization(map, element, rows, matcher.weight, matcher.epsilon);
  return rowFormulas[map] = found ? Builder(map).reshape(found, map.getShape()) : nullptr;
}

Value Tensors::emitSoftmax(MapOp map, Value input, ReduceOp rows) {
  Builder builder(map);
  input = builder.reshape(input, getShape(rows.getInputs()[0]));
  drafts.insert(input.getDefiningOp());
  Needs needs{llvm::to_vector(llvm::seq(getTensorType(input).getRank())), maxInteger / 2};
  std::optional<Stored> scores = store(input, map, needs);
  if (!scores)
    return nullptr;
  Interval range = scores->facts.range;
  double unit = scores->unit.getMost();
  Value maxima = builder.reduce<arith::MaxSIOp>(scores->codes, rows.getAxes(),
                                                builder.getI32IntegerAttr(int32_t(range.min)));

  // A power is the product of those of its argument's bytes. Both users compute it, from the narrow
  // scores, so that it needs no memory.
  auto farthest = int64_t(std::min(double(range.max - range.min), std::ceil(lastPower / unit)));
  Values tables;
  auto emitPower = [&](Body &body) {
    Arithmetic arithmetic(body);
    Scalar largest = arithmetic.use(body.readBroadcast(maxima));
    Scalar distance =
        min(largest - arithmetic.use(body.readBroadcast(scores->codes)), double(farthest));
    std::optional<Scalar> power;
    for (size_t byte = 0; byte == 0 || farthest >> (8 * byte) > 0; ++byte) {
      int64_t count = std::min<int64_t>(farthest >> (8 * byte), UINT8_MAX) + 1;
      std::vector<double> powers(count);
      for (int64_t digit = 0; digit < count; ++digit)
        powers[digit] = std::round(0x1p30 * std::exp(-unit * double(digit << (8 * byte))));
      if (tables.size() == byte)
        tables.push_back(makeConstant(body, count, powers, body.getI32Type()));
      Scalar digit = (shiftRight(distance, 8.0 * double(byte)) & UINT8_MAX).to(ElementType::Int64);
      Scalar own =
          arithmetic.use(body.read(tables[byte], Expr::operand(0, count), {}, digit.getValue()));
      power = power ? shiftLeft(rescale(*power, own), 1) : own;
    }
    return *power;
  };
  auto mapPowers = [&](llvm::function_ref<Scalar(Body &, const Scalar &)> finish) {
    auto powers = builder
                      .map(getShape(input),
                           [&](Body &body) { return finish(body, emitPower(body)).getValue(); })
                      .getDefiningOp<MapOp>();
    for (ReadOp read : getReads(powers))
      if (read.getTensor() == scores->codes)
        inlineRead(read);
    return powers;
  };
  RowSums sums(builder,
               mapPowers([](Body &, const Scalar &power) { return power.to(ElementType::Int64); }),
               rows, 0);
  Value shares = mapPowers([&](Body &body, const Scalar &power) {
    Scalar root(body, body.readBroadcast(sums.inverseRoots), ElementType::Int32);
    Scalar shift(body, body.readBroadcast(sums.shifts), ElementType::Int32);
    return rescale(power, shiftLeft(rescale(root, root), 1), 32 - shift);
  });

  // An error in the scores moves a share by at most half as much. The sum is at least 1.
  constexpr double one = 0x1p28;
  double powerError = 1.5 * double(tables.size()) * 0x1p-30;
  double error =
      scores->facts.error * unit / 2 + (getRowLength(rows) + 1) * powerError + 3 * rootError;
  return dequantize(
      map, Stored{shares, 1 / one, {{0, int64_t(one * (1 + 3 * rootError))}, error * one + 1}},
      builder.getF64Type());
}

Value Tensors::emitNormalization(MapOp map, Value element, ReduceOp rows, double weight,
                                 double epsilon) {
  auto read = element.getDefiningOp<ReadOp>();
  if (!read)
    return nullptr;
  Builder builder(map);
  recomputed.insert(read.getTensor());
  Value own = extractScalar(element, map);
  Value input = builder.reshape(own, getShape(rows.getInputs()[0]));
  drafts.insert_range(std::array{own.getDefiningOp(), input.getDefiningOp()});

  // The squares and the epsilon together stay below 2^60.
  double length = getRowLength(rows);
  double limit = 0x1p29 / std::sqrt(length);
  std::optional<Stored> x =
      store(input, map, {llvm::to_vector(llvm::seq(getTensorType(input).getRank())), limit});
  if (!x)
    return nullptr;
  double largest = std::max(1.0, double(std::max(-x->facts.range.min, x->facts.range.max)));
  double unit = x->unit.getMost();
  double room = std::min(limit / largest, 0x1p29 * unit * std::sqrt(weight / epsilon));
  if (room < 1)
    return nullptr;
  int bits = std::ilogb(room);
  double exactAddend = epsilon / weight / std::pow(std::ldexp(unit, -bits), 2);
  double addend = std::max(1.0, std::round(exactAddend));
  auto mapElements = [&](llvm::function_ref<Scalar(Body &, const Scalar &)> finish) {
    auto made = builder
                    .map(getShape(input),
                         [&](Body &body) {
                           Scalar code(body, body.readBroadcast(x->codes), ElementType::Int32);
                           return finish(body, shiftLeft(code, bits)).getValue();
                         })
                    .getDefiningOp<MapOp>();
    inlineRead(getReads(made)[0]);
    return made;
  };
  Value squares = mapElements([](Body &, const Scalar &code) {
    Scalar wide = code.to(ElementType::Int64);
    return wide * wide;
  });
  RowSums sums(builder, squares, rows, addend);
  Value quotients = mapElements([&](Body &body, const Scalar &code) {
    Scalar root(body, body.readBroadcast(sums.inverseRoots), ElementType::Int32);
    Scalar shift(body, body.readBroadcast(sums.shifts), ElementType::Int32);
    return rescale(shiftLeft(code, shiftRight(shift, 1) - 1), root);
  });

  // No element is above the root of the sum. An exact row that is not all zeros has a sum of at
  // least one square.
  double one = std::exp2(28.5);
  double leastSum = addend + (x->facts.error == 0 ? std::ldexp(1.0, 2 * bits) : 0);
  double error = rootError + std::abs(addend - exactAddend) / leastSum +
                 std::ldexp(x->facts.error, bits) * (1 + std::sqrt(length)) / std::sqrt(addend);
  auto most = int64_t(one * (1 + 2 * rootError));
  return dequantize(
      map, Stored{quotients, 1 / one / std::sqrt(weight), {{-most, most}, error * one + 1}},
      builder.getF64Type());
}

} // namespace tencast::passes::fixed
