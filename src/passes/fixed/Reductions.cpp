// Moves sums, maxima and contractions to integers, whose unit then follows them.
#include "graph/Contraction.h"
#include "graph/Ranges.h"
#include "passes/RowMatcher.h"
#include "passes/fixed/Tensors.h"

#include "mlir/IR/IRMapping.h"

namespace tencast::passes::fixed {

using namespace graph;

namespace {

/// An operand of a contraction has at most 16 bits, less a zero point.
constexpr double maxOperand = 0x1p16;
/// A comparison may err by this share of the largest possible operand, which is less than float32.
constexpr double maxOrderError = 0x1p-26;

/// Whether a reduction's body does nothing with its first input but to compare and to pick.
bool onlyPicks(ReduceOp reduce) {
  return llvm::none_of(reduce.getInputs().drop_front(), holdsReals) &&
         llvm::all_of(reduce.getBody()->without_terminator(), [](Operation &op) {
           return isa<arith::CmpFOp, arith::SelectOp, arith::MaximumFOp, arith::MinimumFOp>(op) ||
                  (llvm::none_of(op.getOperands(), isReal) &&
                   llvm::none_of(op.getResults(), isReal));
         });
}

/// That body, on integers.
Values pickAmong(Body &body, ReduceOp reduce, ValueRange lhs, ValueRange rhs) {
  mlir::IRMapping values;
  values.map(reduce.getBody()->getArguments().take_front(lhs.size()), lhs);
  values.map(reduce.getBody()->getArguments().take_back(rhs.size()), rhs);
  auto getOperands = [&](Operation &op) {
    return llvm::map_to_vector<4>(op.getOperands(), [&](Value x) { return values.lookup(x); });
  };
  for (Operation &op : reduce.getBody()->without_terminator()) {
    Values x = getOperands(op);
    if (auto comparison = dyn_cast<arith::CmpFOp>(op))
      values.map(op.getResult(0), compareIntegers(body, comparison.getPredicate(), x[0], x[1]));
    else if (isa<arith::SelectOp>(op))
      values.map(op.getResult(0), body.op<arith::SelectOp>(x[0], x[1], x[2]));
    else if (isa<arith::MaximumFOp>(op))
      values.map(op.getResult(0), body.op<arith::MaxSIOp>(x[0], x[1]));
    else if (isa<arith::MinimumFOp>(op))
      values.map(op.getResult(0), body.op<arith::MinSIOp>(x[0], x[1]));
    else
      body.clone(op, values);
  }
  return getOperands(reduce.getBody()->back());
}

} // namespace

Value Tensors::sumAlong(ReduceOp reduce) {
  Value input = reduce.getInputs()[0];
  auto count = double(product(permute(getShape(input), reduce.getAxes())).getRange().max);
  if (!RowMatcher::reducesBy<arith::AddFOp>(reduce) || count == 0 || count > maxInteger / 2)
    return nullptr;
  std::optional<Stored> sums = store(input, reduce, {Axes(reduce.getAxes()), maxInteger / count});
  if (!sums)
    return nullptr;
  Builder builder(reduce);
  sums->codes =
      builder.reduce<arith::AddIOp>(sums->codes, reduce.getAxes(), builder.getI32IntegerAttr(0));
  auto [least, most] = sums->facts.range;
  sums->facts = {
      {std::min<int64_t>(least, 0) * int64_t(count), std::max<int64_t>(most, 0) * int64_t(count)},
      sums->facts.error * count};
  return fitsSigned(sums->facts.range, 32) ? dequantize(reduce, *sums, builder.getF64Type())
                                           : nullptr;
}

Values Tensors::pickIntegers(ReduceOp reduce) {
  Value input = reduce.getInputs()[0];
  auto identity = dyn_cast<mlir::FloatAttr>(reduce.getIdentities()[0]);
  if (!getElementType(input).isF32() || !identity.getValue().isInfinity() || !onlyPicks(reduce) ||
      !provablyLess(0, product(permute(getShape(input), reduce.getAxes()))))
    return {};

  // Numbers of 8 or 16 bits are picked as that, less what brings them into the signed type.
  Stored picked;
  int64_t shift = 0;
  mlir::IntegerAttr neutral;
  picked.codes = rewriteFormula(input, reduce, [&](Formula &formula, Value yielded) -> Value {
    Body &body = formula.body;
    // A pool's padding is the identity.
    auto padded = yielded.getDefiningOp<arith::SelectOp>();
    auto fill = padded ? padded.getFalseValue().getDefiningOp<arith::ConstantOp>() : nullptr;
    bool isPadded =
        fill && fill.getValue() == identity && padded.getCondition().getDefiningOp<WithinOp>();
    std::optional<Affine> x = formula.translate(isPadded ? padded.getTrueValue() : yielded);
    if (!x)
      return nullptr;
    Scaled whole = formula.arithmetic.compute(*x, {Axes(reduce.getAxes())});
    Interval range = whole.integer.range;
    picked = {nullptr, whole.unit, {range, (whole.error / whole.unit).getMost()}};
    if (reduce.getNumResults() > 1 &&
        picked.facts.error > maxOrderError * whole.integer.getMagnitude())
      return nullptr;
    unsigned bits = picked.facts.error > 0 || range.max - range.min > UINT16_MAX ? 32
                    : range.max - range.min > UINT8_MAX                          ? 16
                                                                                 : 8;
    Type type = body.getIntegerType(bits);
    shift = bits == 32 ? 0 : range.min - llvm::minIntN(bits);
    neutral = body.getIntegerAttr(type, identity.getValue().isNegative() ? range.min - shift
                                                                         : range.max - shift);
    Value code = (formula.arithmetic.use(whole.integer) + double(-shift)).getValue();
    code = bits == 32 ? code : body.op<arith::TruncIOp>(type, code);
    return isPadded ? body.op<arith::SelectOp>(padded.getCondition(), code,
                                               body.op<arith::ConstantOp>(neutral))
                    : code;
  });
  if (!picked.codes)
    return {};

  Builder builder(reduce);
  Values inputs = reduce.getInputs();
  auto identities = llvm::to_vector(reduce.getIdentities());
  std::tie(inputs[0], identities[0]) = std::pair(picked.codes, neutral);
  Values results = builder.reduce(inputs, reduce.getAxes(), identities,
                                  [&](Body &body, ValueRange lhs, ValueRange rhs) {
                                    return pickAmong(body, reduce, lhs, rhs);
                                  });
  picked.codes = results[0];
  if (!neutral.getType().isInteger(32))
    picked.codes = builder.map(getShape(results[0]), [&](Body &body) {
      Value wide = body.op<arith::ExtSIOp>(body.getI32Type(), body.readBroadcast(results[0]));
      return body.op<arith::SubIOp>(wide, body.intConstant(wide.getType(), -shift));
    });
  results[0] = dequantize(reduce, picked, builder.getF64Type());
  // Readers inline the widening.
  if (!neutral.getType().isInteger(32))
    facts.codes.erase(picked.codes);
  return results;
}

/// Where a sum could overflow, the wider operand's two bytes each get a contraction.
bool Tensors::appendProducts(Operation *contraction, const Stored &lhs, const Stored &rhs,
                             SmallVector<Stored> &products) {
  Builder builder(contraction);
  if (double most = Facts::getLargestSum(contraction, lhs.codes, rhs.codes); most <= INT32_MAX) {
    Operation *copy = builder.clone(*contraction);
    copy->setOperands({lhs.codes, rhs.codes});
    Value sums = copy->getResult(0);
    sums.setType(TensorType::get(getShape(sums), builder.getI32Type()));
    Table unit = lhs.unit * rhs.unit;
    products.push_back({sums, unit, {{-int64_t(most), int64_t(most)}}});
    return unit.getLeast() >= std::numeric_limits<float>::min() &&
           unit.getMost() <= std::numeric_limits<float>::max();
  }
  auto getWidth = [](const Stored &x) { return x.facts.range.max - x.facts.range.min; };
  bool splitsLhs = getWidth(lhs) >= getWidth(rhs);
  const Stored &wide = splitsLhs ? lhs : rhs;
  // Bytes with a zero point need nine bits.
  if (getWidth(wide) < 512)
    return false;
  return llvm::all_of(std::array{true, false}, [&](bool isHigh) {
    Value codes = builder.map(getShape(wide.codes), [&](Body &body) {
      Scalar x(body, body.readBroadcast(wide.codes), ElementType::Int32);
      Scalar raised = x - double(wide.facts.range.min >> 8 << 8);
      // The masks show later passes how few the bits are.
      return (isHigh ? (shiftRight(raised, 8) & 511) - double(-(wide.facts.range.min >> 8))
                     : x & 255)
          .getValue();
    });
    Stored part{codes, wide.unit * (isHigh ? 256 : 1), {{0, 255}}};
    return appendProducts(contraction, splitsLhs ? part : lhs, splitsLhs ? rhs : part, products);
  });
}

Value Tensors::sumIntegers(Operation *contraction) {
  Value result = contraction->getResult(0);
  if (!getElementType(result).isF32())
    return nullptr;
  std::array<Stored, 2> operands;
  for (auto [index, stored] : llvm::enumerate(operands)) {
    Value operand = contraction->getOperand(index);
    // A scale for each output channel can follow the sum.
    bool hasColumns = index == 1 || (Contraction(contraction).isDepthwise &&
                                     getShape(operand).back() == getShape(result).back());
    Needs needs{llvm::to_vector(llvm::seq(getTensorType(operand).getRank() - (hasColumns ? 1 : 0))),
                maxOperand};
    auto finish = [&](Arithmetic &arithmetic, const Affine &x) {
      std::optional<Scaled> whole = arithmetic.computeExactly(x, needs);
      if (!whole)
        return Value();
      stored.unit = whole->unit.withRank(getTensorType(result).getRank());
      stored.facts = {whole->integer.range};
      // Later passes find ranges through fewer ops than this one.
      Interval seen = getScalarRange(whole->integer.value);
      auto [least, most] = whole->integer.range;
      if (seen.max - seen.min <= 2 * (most - least))
        return whole->integer.value;
      double mask = double(llvm::NextPowerOf2(most - least) - 1);
      return (((arithmetic.use(whole->integer) - double(least)) & mask) - double(-least))
          .getValue();
    };
    stored.codes = mapReals(operand, contraction, finish, /*keepsCodes=*/true);
    if (!stored.codes)
      return nullptr;
  }
  SmallVector<Stored> products;
  if (!appendProducts(contraction, operands[0], operands[1], products))
    return nullptr;
  return dequantize(contraction, products, getElementType(result));
}

} // namespace tencast::passes::fixed
