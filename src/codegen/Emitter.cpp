// The emitters' integers, control flow and vectors.
#include "codegen/Emitter.h"

#include "codegen/LanePattern.h"
#include "codegen/MatrixInstruction.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace tencast::codegen {

namespace scf = mlir::scf;
namespace vector = mlir::vector;
using Predicate = arith::CmpIPredicate;

namespace {

/// Lanes that differ by less than this are compared and divided as i32, with room to spare.
constexpr int64_t maxLaneStep = int64_t(1) << 29;

/// Terms that outer loops decide are added first, so that their sum can leave the inner loops.
int64_t getInnermostIndex(const Term &term) {
  int64_t innermost = -1;
  Expr::fromTerm(term).walk([&](const Atom &atom) {
    if (atom.kind == Atom::Index)
      innermost = std::max(innermost, atom.id);
  });
  return innermost;
}

bool isNarrowScalar(const Emitter &e, const Expr &expr) {
  Interval range = expr.getRange();
  return llvm::isInt<32>(range.min) && llvm::isInt<32>(range.max) && !e.differsBetweenLanes(expr);
}

} // namespace

Emitter::Emitter(LLVM::LLVMFuncOp function, Zeros &zeros)
    : ImplicitLocOpBuilder(function.getLoc(), function.getContext()), zeros(zeros), scopes(1) {
  entry = function.addEntryBlock(*this);
  setInsertionPointToEnd(entry);
}

void Emitter::bindDims(const DimValues &slots, Value array, bool fixed) {
  dimSlots = &slots;
  dimArray = array;
  areDimsFixed = fixed;
}

Value Emitter::loadDim(StringRef name) {
  auto loadSlot = [&] { return load({dimArray, getI64Type()}, dimSlots->at(name)); };
  if (!areDimsFixed)
    return loadSlot();
  Value &value = fixedDims[name];
  if (!value) {
    InsertionGuard guard(*this);
    setInsertionPointAfterValue(dimArray);
    value = loadSlot();
  }
  return value;
}

Expr Emitter::makeIndex(Value value, const Expr &extent) {
  indices.push_back(value);
  return Expr::index(std::ssize(indices) - 1, extent);
}

Expr Emitter::define(Value value, const Expr &extent) { return makeIndex(value, extent); }

Expr Emitter::define(const Expr &value, const Expr &extent) {
  return value.isConstant() ? value : makeIndex(materialize(value), extent);
}

Exprs Emitter::definePosition(const Expr &offset, ArrayRef<Expr> extents) {
  Exprs position = delinearize(offset, extents);
  for (auto [index, extent] : llvm::zip_equal(position, extents))
    index = define(index, extent);
  return position;
}

/// No CPU divides vectors of i64. So the shared part is divided once, and what the lanes add to its
/// remainder is divided as i32 by a constant, or else as f64, which is exact for such numbers.
Value Emitter::divideLanes(const Atom &atom) {
  auto [shared, rest] = splitOffset(atom.lhs);
  Interval range = rest.getRange();
  std::optional<int64_t> fixed = atom.rhs.asConstant();
  if (rest == 0 || differsBetweenLanes(atom.rhs) || range.min < -maxLaneStep ||
      range.max > maxLaneStep || (fixed && (llvm::isPowerOf2_64(*fixed) || *fixed > maxLaneStep)))
    return nullptr;
  if (!fixed && !dividesAsFloats)
    return nullptr;
  Value steps = materialize(rest - range.min);
  auto type = cast<mlir::VectorType>(steps.getType());
  if (type.getNumElements() == 1)
    return nullptr;
  Expr divisor = maximum(atom.rhs, 1);
  Value remainder = materialize(mod(shared + range.min, divisor));
  auto repeat = [&](Value scalar) { return broadcast(scalar, type.getNumElements()); };
  Type narrow = type.clone(getI32Type());

  Value carry = op<arith::TruncIOp>(narrow, steps);
  if (fixed) {
    carry = op<arith::AddIOp>(carry, repeat(op<arith::TruncIOp>(getI32Type(), remainder)));
    carry = op<arith::DivUIOp>(carry, repeat(constant(getI32IntegerAttr(int32_t(*fixed)))));
  } else {
    auto repeatReal = [&](Value x) { return repeat(op<arith::SIToFPOp>(getF64Type(), x)); };
    carry = op<arith::SIToFPOp>(type.clone(getF64Type()), carry);
    carry = op<arith::AddFOp>(carry, repeatReal(remainder));
    carry = op<arith::DivFOp>(carry, repeatReal(materialize(divisor)));
    carry = op<arith::FPToSIOp>(narrow, carry);
  }
  carry = op<arith::ExtUIOp>(type, carry);
  if (atom.kind == Atom::FloorDiv)
    return op<arith::AddIOp>(carry, repeat(materialize(floorDiv(shared + range.min, divisor))));
  Value sum = op<arith::AddIOp>(steps, repeat(remainder));
  return op<arith::SubIOp>(sum, op<arith::MulIOp>(carry, repeat(materialize(divisor))));
}

Values Emitter::materializeAlike(ArrayRef<Expr> exprs) {
  Values values = llvm::map_to_vector<4>(exprs, [&](const Expr &x) { return materialize(x); });
  if (prefersNarrow && llvm::all_of(exprs, [&](const Expr &x) { return isNarrowScalar(*this, x); }))
    for (Value &value : values)
      value = op<arith::TruncIOp>(getI32Type(), value);
  unify(values);
  return values;
}

Value Emitter::widenIndex(Value value) {
  return value.getType().isInteger(32) ? op<arith::ExtSIOp>(getI64Type(), value) : value;
}

Value Emitter::materializeAtom(const Atom &atom) {
  if (atom.kind == Atom::Symbol)
    return loadDim(atom.name);
  if (atom.kind == Atom::Index)
    return indices[atom.id];

  bool divides = atom.kind == Atom::FloorDiv || atom.kind == Atom::Mod;
  if (Value divided = divides ? divideLanes(atom) : nullptr)
    return divided;
  // A divisor is zero only where a tensor is empty, and the quotient then goes unused.
  Values operands = materializeAlike({atom.lhs, divides ? maximum(atom.rhs, 1) : atom.rhs});
  auto [lhs, rhs] = std::pair(operands[0], operands[1]);
  if (!divides)
    return widenIndex(atom.kind == Atom::Min ? op<arith::MinSIOp>(lhs, rhs)
                                             : op<arith::MaxSIOp>(lhs, rhs));
  if (atom.lhs.isNonNegative())
    return widenIndex(atom.kind == Atom::Mod ? op<arith::RemUIOp>(lhs, rhs)
                                             : op<arith::DivUIOp>(lhs, rhs));
  // For a negative x, floor(x / d) is ~(~x / d).
  Type type = mlir::getElementTypeOrSelf(lhs);
  operands = {lhs, constant(getIntegerAttr(type, type.getIntOrFloatBitWidth() - 1))};
  unify(operands);
  Value sign = op<arith::ShRSIOp>(lhs, operands[1]);
  Value quotient = op<arith::XOrIOp>(op<arith::DivUIOp>(op<arith::XOrIOp>(lhs, sign), rhs), sign);
  return widenIndex(
      atom.kind == Atom::Mod ? op<arith::SubIOp>(lhs, op<arith::MulIOp>(quotient, rhs)) : quotient);
}

Value Emitter::remember(const Expr &key, llvm::function_ref<Value()> compute) {
  for (auto &scope : scopes)
    if (auto found = scope.find(key); found != scope.end())
      return found->second;
  Value value = compute();
  return scopes.back()[key] = value;
}

Emitter::Halves Emitter::halve(const Expr &expr) {
  if (expr.getConstantTerm() == 0 && expr.getTerms().size() == 1) {
    Term term = expr.getTerms().front();
    Expr last = Expr::fromAtom(term.factors.pop_back_val());
    return {last, Expr::fromTerm(term), /*isSum=*/false};
  }
  Expr last = expr.getConstantTerm();
  if (last == 0)
    last = Expr::fromTerm(*llvm::max_element(expr.getTerms(), [](const Term &a, const Term &b) {
      return getInnermostIndex(a) < getInnermostIndex(b);
    }));
  return {expr - last, last, /*isSum=*/true};
}

Value Emitter::materialize(const Expr &expr) {
  if (expr.isConstant())
    return integer(expr.getConstantTerm());
  return remember(expr, [&] {
    if (const Atom *atom = expr.asAtom())
      return materializeAtom(*atom);
    Halves halves = halve(expr);
    Values operands{materialize(halves.lhs), materialize(halves.rhs)};
    if (prefersNarrow && isNarrowScalar(*this, expr))
      for (Value &operand : operands)
        operand = op<arith::TruncIOp>(getI32Type(), operand);
    unify(operands);
    return widenIndex(halves.isSum ? op<arith::AddIOp>(operands[0], operands[1])
                                   : op<arith::MulIOp>(operands[0], operands[1]));
  });
}

std::optional<SmallVector<int64_t>> Emitter::tabulateLanes(const Expr &expr) const {
  Expr rest = splitOffset(expr).second;
  int64_t lane = -1;
  rest.walk([&](const Atom &atom) {
    if (atom.kind == Atom::Index && laneIds.contains(atom.id))
      lane = atom.id;
  });
  if (lane < 0)
    return std::nullopt;
  auto steps = tabulate(rest, lane, cast<mlir::VectorType>(indices[lane].getType()).getDimSize(0));
  auto isSmall = [](int64_t step) { return step >= -maxLaneStep && step <= maxLaneStep; };
  return steps && llvm::all_of(*steps, isSmall) ? steps : std::nullopt;
}

Value Emitter::compareSteps(const Expr &shared, ArrayRef<int64_t> steps) {
  auto [least, most] = std::ranges::minmax(steps);
  Value bound = materialize(maximum(minimum(-shared, most + 1), least));
  return op<arith::CmpIOp>(Predicate::sge,
                           constant(getI32VectorAttr(llvm::to_vector_of<int32_t>(steps))),
                           broadcast(op<arith::TruncIOp>(getI32Type(), bound), std::ssize(steps)));
}

Value Emitter::holds(const Condition &condition) {
  Value all;
  for (const Expr &guard : condition.guards) {
    Value one;
    Values operands;
    if (std::optional<SmallVector<int64_t>> steps = tabulateLanes(guard)) {
      one = compareSteps(splitOffset(guard).first, *steps);
    } else {
      operands = materializeAlike({guard - guard.getConstantTerm(), -guard.getConstantTerm()});
      one = op<arith::CmpIOp>(Predicate::sge, operands[0], operands[1]);
    }
    operands = {all ? all : one, one};
    unify(operands);
    all = all ? op<arith::AndIOp>(operands[0], operands[1]) : one;
  }
  return all ? all : constant(getBoolAttr(true));
}

void Emitter::enter(mlir::Block *block, llvm::function_ref<void()> emit) {
  InsertionGuard guard(*this);
  block->clear();
  setInsertionPointToEnd(block);
  scopes.emplace_back();
  emit();
  scopes.pop_back();
}

Values Emitter::loop(const Expr &extent, ValueRange initial, Carried body) {
  if (extent.getRange().max <= 0)
    return initial;
  if (extent == 1)
    return body(0, initial);
  Values bounds = materializeAlike({0, extent, 1});
  auto loop = scf::ForOp::create(*this, bounds[0], bounds[1], bounds[2], initial);
  enter(loop.getBody(), [&] {
    Expr index = makeIndex(widenIndex(loop.getInductionVar()), extent);
    scf::YieldOp::create(*this, body(index, loop.getRegionIterArgs()));
  });
  return loop.getResults();
}

void Emitter::loop(const Expr &extent, llvm::function_ref<void(const Expr &)> body) {
  loop(extent, {}, [&](const Expr &index, ValueRange) {
    body(index);
    return Values();
  });
}

Values Emitter::loopWhile(ValueRange initial, llvm::function_ref<Value(ValueRange)> condition,
                          llvm::function_ref<Values(ValueRange)> body) {
  auto loop = scf::WhileOp::create(*this, initial.getTypes(), initial, nullptr, nullptr);
  enter(loop.getBeforeBody(), [&] {
    ValueRange carried = loop.getBeforeArguments();
    scf::ConditionOp::create(*this, condition(carried), carried);
  });
  enter(loop.getAfterBody(), [&] { scf::YieldOp::create(*this, body(loop.getAfterArguments())); });
  return loop.getResults();
}

Values Emitter::loops(ArrayRef<Expr> extents, ValueRange initial,
                      llvm::function_ref<Values(const Exprs &, ValueRange)> body) {
  if (extents.empty())
    return body({}, initial);
  return loops(extents.drop_back(), initial, [&](const Exprs &outer, ValueRange carried) {
    return loop(extents.back(), carried, [&](const Expr &index, ValueRange innerCarried) {
      Exprs position = outer;
      position.push_back(index);
      return body(position, innerCarried);
    });
  });
}

Values
Emitter::loopVectors(const Expr &count, int64_t width, ValueRange initial,
                     llvm::function_ref<Values(const Expr &, const Lanes &, ValueRange)> body) {
  Expr whole = floorDiv(count, width);
  Values carried = loop(whole, initial, [&](const Expr &index, ValueRange values) {
    Lanes lanes = makeLanes(width, width);
    return body(index * width + lanes.getIndex(), lanes, values);
  });
  Expr rest = mod(count, width);
  return when(rest > 0, carried, [&] {
    Lanes lanes = makeLanes(width, rest);
    return body(whole * width + lanes.getIndex(), lanes, carried);
  });
}

void Emitter::loopRuns(int64_t count, int64_t length,
                       llvm::function_ref<void(const Expr &, int64_t)> body) {
  loop(count / length, [&](const Expr &index) { body(index * length, length); });
  if (int64_t rest = count % length)
    body(count - rest, rest);
}

Values Emitter::when(const Condition &condition, ValueRange otherwise,
                     llvm::function_ref<Values()> body) {
  if (llvm::any_of(condition.guards, [](const Expr &guard) { return provablyLess(guard, 0); }))
    return otherwise;
  Condition open{llvm::filter_to_vector<4>(condition.guards, std::not_fn(&Expr::isNonNegative))};
  return open.guards.empty() ? body() : when(holds(open), otherwise, body);
}

Values Emitter::when(Value condition, ValueRange otherwise, llvm::function_ref<Values()> body) {
  return branch(condition, otherwise.getTypes(), body, [&] { return Values(otherwise); });
}

Values Emitter::branch(Value condition, mlir::TypeRange types, llvm::function_ref<Values()> ifTrue,
                       llvm::function_ref<Values()> ifFalse) {
  auto choice = scf::IfOp::create(*this, types, condition, /*withElseRegion=*/true);
  enter(choice.thenBlock(), [&] { scf::YieldOp::create(*this, ifTrue()); });
  enter(choice.elseBlock(), [&] { scf::YieldOp::create(*this, ifFalse()); });
  return choice.getResults();
}

void Emitter::when(const Condition &condition, llvm::function_ref<void()> body) {
  when(condition, {}, [&] {
    body();
    return Values();
  });
}

void Emitter::when(Value condition, llvm::function_ref<void()> body) {
  when(condition, {}, [&] {
    body();
    return Values();
  });
}

Lanes Emitter::makeLanes(int64_t width, const Expr &count) {
  auto steps = llvm::to_vector(llvm::seq(width));
  indices.push_back(constant(getI64VectorAttr(steps)));
  laneIds.insert(std::ssize(indices) - 1);
  return {width, count, std::ssize(indices) - 1};
}

Value Emitter::getMask(const Lanes &lanes) {
  if (lanes.count == lanes.width)
    return nullptr;
  // Narrow integers take one register and one comparison.
  auto steps = llvm::to_vector(llvm::seq(int32_t(lanes.width)));
  Value count = op<arith::TruncIOp>(getI32Type(), materialize(maximum(lanes.count, 0)));
  return op<arith::CmpIOp>(Predicate::slt, constant(getI32VectorAttr(steps)),
                           broadcast(count, lanes.width));
}

Value Emitter::constant(mlir::Attribute scalar) {
  Value &value = constants[scalar];
  if (!value) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(entry);
    value = op<arith::ConstantOp>(cast<mlir::TypedAttr>(scalar));
  }
  return value;
}

Value Emitter::broadcast(Value value, int64_t width) {
  if (isa<mlir::VectorType>(value.getType()))
    return value;
  auto type = mlir::VectorType::get(width, value.getType());
  if (auto scalar = value.getDefiningOp<arith::ConstantOp>())
    return constant(mlir::DenseElementsAttr::get(type, mlir::Attribute(scalar.getValue())));
  return op<vector::BroadcastOp>(type, value);
}

void Emitter::unify(llvm::MutableArrayRef<Value> values) {
  for (Value value : values)
    if (auto type = dyn_cast<mlir::VectorType>(value.getType()))
      for (Value &other : values)
        other = broadcast(other, type.getNumElements());
}

Value Emitter::select(Value condition, Value ifTrue, Value ifFalse) {
  Values operands{ifTrue, ifFalse, condition};
  unify(llvm::MutableArrayRef(operands).drop_back(!isa<mlir::VectorType>(condition.getType())));
  return op<arith::SelectOp>(condition, operands[0], operands[1]);
}

Value Emitter::any(Value conditions, const Lanes &lanes) {
  auto type = dyn_cast<mlir::VectorType>(conditions.getType());
  if (!type)
    return conditions;
  if (Value mask = getMask(lanes))
    conditions = op<arith::AndIOp>(conditions, mask);
  Type bits = getIntegerType(type.getNumElements());
  return op<arith::CmpIOp>(Predicate::ne, op<LLVM::BitcastOp>(bits, conditions),
                           constant(getZeroAttr(bits)));
}

Value Emitter::anyNonFinite(ValueRange vectors) {
  // Only a finite number times zero is a number.
  Value zeros = constant(getZeroAttr(vectors.front().getType()));
  Value sum = zeros;
  for (Value vector : vectors)
    sum = multiplyAdd(vector, zeros, sum);
  return any(op<arith::CmpFOp>(arith::CmpFPredicate::UNO, sum, sum));
}

Value Emitter::multiplyAdd(Value lhs, Value rhs, Value sum) {
  Values operands{lhs, rhs, sum};
  unify(operands);
  if (cast<mlir::VectorType>(sum.getType()).getElementType().isInteger())
    return op<arith::AddIOp>(op<arith::MulIOp>(operands[0], operands[1]), sum);
  return op<vector::FMAOp>(operands[0], operands[1], sum);
}

Value Emitter::multiplyAdd(const MatrixInstruction &instruction, Value lhs, Value rhs, Value sum) {
  Values operands{sum, op<LLVM::BitcastOp>(rhs.getType(), lhs), rhs};
  Value result = op<LLVM::CallIntrinsicOp>(sum.getType(), getStringAttr(instruction.intrinsic),
                                           ArrayRef(operands).drop_front(!instruction.accumulates));
  return instruction.accumulates ? result : op<arith::AddIOp>(result, sum);
}

Value Emitter::slice(Value value, int64_t first, int64_t count) {
  if (!isa<mlir::VectorType>(value.getType()))
    return value;
  if (count == 1)
    return op<vector::ExtractOp>(value, first);
  return shuffle(value, llvm::to_vector(llvm::seq(first, first + count)));
}

Value Emitter::shuffle(Value value, ArrayRef<int64_t> picks) {
  return isa<mlir::VectorType>(value.getType()) ? op<vector::ShuffleOp>(value, value, picks)
                                                : value;
}

void Emitter::exchange(Value &even, Value &odd, int64_t length) {
  int64_t width = cast<mlir::VectorType>(even.getType()).getNumElements();
  SmallVector<int64_t> evenPicks;
  SmallVector<int64_t> oddPicks;
  for (int64_t lane = 0; lane < width; ++lane) {
    evenPicks.push_back(lane & length ? width + lane - length : lane);
    oddPicks.push_back(evenPicks.back() + length);
  }
  Value first = op<vector::ShuffleOp>(even, odd, evenPicks);
  odd = op<vector::ShuffleOp>(even, odd, oddPicks);
  even = first;
}

Values Emitter::transpose(Values rows) {
  auto type = cast<mlir::VectorType>(rows[0].getType());
  int64_t width = type.getNumElements();
  auto count = std::ssize(rows);
  // Within 128 bits, one instruction interleaves two vectors of any type.
  if (count == width && width * type.getElementTypeBitWidth() > 128) {
    // In this order, a caller that wants only the first few results leaves most shuffles dead.
    for (int64_t length = count / 2; length >= 1; length /= 2)
      for (int64_t row = 0; row < count; ++row)
        if (!(row & length))
          exchange(rows[row], rows[row + length], length);
    return rows;
  }
  for (int64_t length = 1; length < count; length *= 2) {
    Values next;
    for (int64_t row = 0; row < count; ++row) {
      auto picks = llvm::map_to_vector(llvm::seq(width), [&](int64_t lane) {
        return lane % 2 * width + (row % 2 * width + lane) / 2;
      });
      next.push_back(op<vector::ShuffleOp>(rows[row / 2], rows[(row + count) / 2], picks));
    }
    rows = next;
  }
  return rows;
}

Value Emitter::addEachRow(Values rows) {
  for (int64_t length = 1; length < std::ssize(rows); length *= 2) {
    for (int64_t row = 0; row < std::ssize(rows); row += 2 * length) {
      exchange(rows[row], rows[row + length], length);
      rows[row] = op<arith::AddFOp>(rows[row], rows[row + length]);
    }
  }
  return rows.front();
}

} // namespace tencast::codegen
