// Inlines a tensor's formula into one map, and translates contractions and reductions.
#include "passes/fixed/Tensors.h"

#include "graph/Contraction.h"
#include "graph/Maps.h"
#include "graph/Ranges.h"
#include "passes/Bodies.h"
#include "passes/RowMatcher.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/SaveAndRestore.h"

namespace tencast::passes::fixed {

using namespace graph;

namespace {

/// A formula stops growing at this cost, and reads stored integers instead.
constexpr int64_t maxFormulaCost = 256;
/// So many stored tensors may lie between two quantised ones. It also bounds the recursion.
constexpr int maxStandInDepth = 48;
/// An operand of a contraction has at most 16 bits, less a zero point.
constexpr double maxOperand = 0x1p16;
/// A comparison may err by this share of the largest possible operand, which is less than float32.
constexpr double maxOrderError = 0x1p-26;

/// Whether a map of integers only widens, adds and subtracts, as for zero points and biases.
bool isCentering(MapOp map) {
  return map.getType().getElementType().isInteger(32) &&
         llvm::all_of(map.getBody()->without_terminator(), [](Operation &op) {
           return isa<ReadOp, arith::ConstantOp, arith::ExtSIOp, arith::ExtUIOp, arith::AddIOp,
                      arith::SubIOp>(op);
         });
}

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

bool Tensors::isDequantized(Value tensor) const {
  for (int steps = 0; steps < maxStandInDepth; ++steps) {
    if (getElementType(tensor).isInteger() && getByteWidth(getElementType(tensor)) <= 2)
      return true;
    auto map = tensor.getDefiningOp<MapOp>();
    SmallVector<ReadOp> reads = map ? getReads(map) : SmallVector<ReadOp>();
    llvm::erase_if(reads, [&](ReadOp read) { return facts.isFixed(read.getTensor()); });
    if (reads.size() != 1)
      return false;
    tensor = reads[0].getTensor();
  }
  return false;
}

bool Tensors::isShared(Value tensor) const {
  llvm::SmallPtrSet<Operation *, 4> consumers;
  for (Operation *consumer : llvm::map_range(tensor.getUsers(), getConsumer))
    if (!drafts.contains(consumer))
      consumers.insert(consumer);
  return consumers.size() > 1;
}

MapOp Tensors::makeDraft(Value tensor, Operation *anchor) {
  auto draft = Builder(anchor)
                   .view(tensor, getShape(tensor), [](const Exprs &at) { return at; })
                   .getDefiningOp<MapOp>();
  drafts.insert(draft);
  return draft;
}

/// Replaces a read of floats by a step of their formula. False if there is none.
bool Tensors::expandRead(ReadOp read) {
  Value tensor = read.getTensor();
  if (tensor.getDefiningOp<ConcatOp>() && isUnconditional(read)) {
    inlineConcat(read);
    return true;
  }
  auto map = tensor.getDefiningOp<MapOp>();
  Value standIn = map ? findRowFormula(map) : nullptr;
  bool isCheap = recomputed.contains(tensor) || isDequantized(tensor) ||
                 (!isShared(tensor) && getCost(read->getParentOp()) < maxFormulaCost);
  if (standIn || !isCheap || !canInline(read)) {
    standIn = standIn ? standIn : getStandIn(tensor);
    if (!standIn)
      return false;
    read.getTensorMutable().assign(standIn);
  }
  if (!canInline(read))
    return false;
  inlineRead(read);
  return true;
}

bool Tensors::flatten(MapOp draft) {
  for (bool hasChanged = true; hasChanged;) {
    hasChanged = false;
    for (ReadOp read : getReads(draft)) {
      Value tensor = read.getTensor();
      if (isReal(read) && !facts.isFixed(tensor)) {
        if (!expandRead(read))
          return false;
        hasChanged = true;
      } else if (auto map = tensor.getDefiningOp<MapOp>();
                 canInline(read) && !facts.codes.contains(tensor) &&
                 (isReal(read) || isCentering(map) || getViewRead(map) ||
                  (read.getType().isInteger(32) && facts.isFixed(tensor))) &&
                 getCost(draft) < 2 * maxFormulaCost) {
        inlineRead(read);
        hasChanged = true;
      }
    }
    simplifyBody(draft);
  }
  return true;
}

Value Tensors::finishDraft(MapOp draft, Rewrite rewrite, bool keepsCodes) {
  Formula formula(draft, facts, keepsCodes);
  Value result = rewrite(formula, draft.getYielded());
  if (!result)
    return nullptr;
  draft.getBody()->getTerminator()->setOperand(0, result);
  draft.getResult().setType(TensorType::get(draft.getShape(), result.getType()));
  eraseDeadOps(*draft.getBody());
  simplifyBody(draft);
  return draft;
}

Value Tensors::rewriteFormula(Value tensor, Operation *anchor, Rewrite rewrite, bool keepsCodes) {
  MapOp draft = makeDraft(tensor, anchor);
  ReadOp read = getViewRead(draft);
  if (!read)
    return nullptr;
  // A map that is its own anchor is the one to translate, whoever shares it.
  if (tensor.getDefiningOp() == anchor && isa<MapOp>(anchor))
    inlineRead(read);
  return flatten(draft) ? finishDraft(draft, rewrite, keepsCodes) : nullptr;
}

Value Tensors::rewriteBody(MapOp map, Rewrite rewrite) {
  auto draft = cast<MapOp>(Builder(map).clone(*map));
  drafts.insert(draft);
  return finishDraft(draft, rewrite, /*keepsCodes=*/false);
}

Value Tensors::mapReals(Value tensor, Operation *anchor, Finish finish, bool keepsCodes) {
  auto rewrite = [&](Formula &formula, Value yielded) {
    std::optional<Affine> x = formula.translate(yielded);
    return x ? finish(formula.arithmetic, *x) : Value();
  };
  return rewriteFormula(tensor, anchor, rewrite, keepsCodes);
}

std::optional<Tensors::Stored> Tensors::store(Value tensor, Operation *anchor, const Needs &needs) {
  Stored stored;
  stored.codes = mapReals(tensor, anchor, [&](Arithmetic &arithmetic, const Affine &x) {
    Scaled whole = arithmetic.compute(x, needs);
    stored.unit = whole.unit;
    stored.facts = {whole.integer.range, (whole.error / whole.unit).getMost()};
    return whole.integer.value;
  });
  return stored.codes ? std::optional(stored) : std::nullopt;
}

Value Tensors::dequantize(Operation *anchor, ArrayRef<Stored> terms, Type scaleType) {
  Value reals = Builder(anchor).map(getShape(terms[0].codes), [&](Body &body) {
    Value sum;
    for (const Stored &term : terms) {
      Value code = body.readBroadcast(term.codes);
      if (code.getType().isInteger(32))
        facts.codes[term.codes] = term.facts;
      Value real = body.op<arith::MulFOp>(body.op<arith::SIToFPOp>(scaleType, code),
                                          term.unit.read(body, scaleType));
      sum = sum ? body.op<arith::AddFOp>(sum, real) : real;
    }
    return sum.getType().isF32() ? sum : body.op<arith::TruncFOp>(body.getF32Type(), sum);
  });
  recomputed.insert(reals);
  return reals;
}

Value Tensors::getStandIn(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  if (auto known = standIns.find(tensor); known != standIns.end())
    return known->second;
  if (!op || !getElementType(tensor).isF32() || depth == maxStandInDepth)
    return nullptr;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  Value standIn;
  auto map = dyn_cast<MapOp>(op);
  if (auto reduce = dyn_cast<ReduceOp>(op)) {
    Values picked = pickIntegers(reduce);
    standIn = picked.empty() ? sumAlong(reduce) : picked[0];
  } else if (map ? !map.getPinned() : isa<ConcatOp>(op)) {
    if (std::optional<Stored> stored = store(tensor, op, {}))
      standIn = dequantize(op, *stored, Builder(op).getF64Type());
  }
  return standIns[tensor] = standIn;
}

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

ConcatOp Tensors::distribute(MapOp map) {
  auto isJoined = [](ReadOp read) {
    return isReal(read) && read.getTensor().getDefiningOp<ConcatOp>();
  };
  SmallVector<ReadOp> reads = llvm::filter_to_vector(getReads(map), isJoined);
  if (reads.size() != 1 || !isUnconditional(reads[0]) || map.getPinned())
    return nullptr;
  auto concat = reads[0].getTensor().getDefiningOp<ConcatOp>();
  Exprs indices = getIndices(map.getShape());
  const Expr &joined = reads[0].getPosition()[concat.getAxis()];
  int64_t axis = llvm::find(indices, joined) - indices.begin();
  if (joined.isConstant() || axis == std::ssize(indices) ||
      map.getShape()[axis] != getShape(concat)[concat.getAxis()])
    return nullptr;

  Builder builder(map);
  Values parts;
  Expr start = 0;
  for (Value input : concat.getInputs()) {
    Exprs shape(map.getShape());
    shape[axis] = getShape(input)[concat.getAxis()];
    auto part = builder
                    .view(map, shape,
                          [&](Exprs at) {
                            at[axis] += start;
                            return at;
                          })
                    .getDefiningOp<MapOp>();
    drafts.insert(part);
    if (!getViewRead(part))
      return nullptr;
    inlineRead(getViewRead(part));
    llvm::for_each(llvm::filter_to_vector(getReads(part), isJoined), inlineConcat);
    simplifyBody(part);
    parts.push_back(part);
    start += shape[axis];
  }
  return builder.concat(parts, axis).getDefiningOp<ConcatOp>();
}

} // namespace tencast::passes::fixed
