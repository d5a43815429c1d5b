// The emitters' loads and stores. Each is sorted, by how its offset moves from lane to lane, into
// a broadcast, a contiguous vector, a shuffle of a few, or a gather or scatter.
#include "codegen/Emitter.h"

#include "tencast.h"

namespace tencast::codegen {
namespace {

/// Booleans take a byte in memory.
Type getStoredType(Type element) {
  return element.isInteger(1) ? mlir::IntegerType::get(element.getContext(), 8) : element;
}

Type withElement(Type type, Type element) {
  auto vector = dyn_cast<mlir::VectorType>(type);
  return vector ? vector.clone(element) : element;
}

/// Lanes that pick their elements from a short span, in a way that is known at compile time: every
/// second one, each one twice, or backwards.
struct Pattern {
  int64_t first = 0;
  int64_t span = 0;
  SmallVector<int64_t> picks; ///< For each lane, counted from `first`.
};

std::optional<Pattern> findPattern(const Expr &offset, const Lanes &lanes) {
  // Beyond this many vectors, loading and shuffling them costs as much as a gather.
  constexpr int64_t maxVectors = 4;
  bool isKnown = lanes.count.isConstant() && lanes.count.getConstantTerm() > 1;
  offset.walk([&](const Atom &atom) {
    isKnown &= !atom.isVariable() || (atom.kind == Atom::Index && atom.id == lanes.id);
  });
  if (!isKnown)
    return std::nullopt;
  Pattern pattern;
  for (int64_t lane = 0; lane < lanes.width; ++lane)
    pattern.picks.push_back(offset.evaluate(
        [&](const Atom &) { return std::min(lane, lanes.count.getConstantTerm() - 1); }));
  pattern.first = *llvm::min_element(pattern.picks);
  for (int64_t &pick : pattern.picks)
    pick -= pattern.first;
  pattern.span = *llvm::max_element(pattern.picks) + 1;
  return pattern.span <= maxVectors * lanes.width ? std::optional(pattern) : std::nullopt;
}

} // namespace

Value Zeros::getAddress(mlir::ImplicitLocOpBuilder &builder, int64_t bytes) {
  size = std::max(size, bytes);
  auto type = LLVM::LLVMArrayType::get(builder.getI8Type(), size);
  if (!global) {
    auto outside = mlir::OpBuilder::atBlockBegin(module.getBody());
    global = LLVM::GlobalOp::create(outside, module.getLoc(), type, /*isConstant=*/true,
                                    LLVM::Linkage::Private, "zeros", nullptr, TENCAST_ALIGNMENT);
  }
  global.setGlobalType(type);
  global.setValueAttr(builder.getStringAttr(std::string(size, '\0')));
  return LLVM::AddressOfOp::create(builder, global);
}

bool Emitter::differsBetweenLanes(const Expr &expr) const {
  bool differs = false;
  expr.walk([&](const Atom &atom) {
    differs |= atom.kind == Atom::Index && isa<mlir::VectorType>(indices[atom.id].getType());
  });
  return differs;
}

std::pair<Expr, Expr> Emitter::splitOffset(const Expr &offset) const {
  Expr rest = 0;
  for (const Term &term : offset.getTerms())
    if (Expr part = Expr::fromTerm(term); differsBetweenLanes(part))
      rest += part;
  return {offset - rest, rest};
}

Value Emitter::getAddress(const Buffer &buffer, const Expr &offset) {
  // The constant goes last, where it becomes part of the instruction.
  Value address = buffer.pointer;
  for (const Expr &part : {offset - offset.getConstantTerm(), Expr(offset.getConstantTerm())})
    if (part != 0)
      address = op<LLVM::GEPOp>(getPointerType(), getStoredType(buffer.element), address,
                                ValueRange(materialize(part)));
  return address;
}

Value Emitter::getAddresses(const Buffer &buffer, const Expr &shared, const Expr &rest) {
  Value offsets = materialize(rest);
  return op<LLVM::GEPOp>(withElement(offsets.getType(), getPointerType()),
                         getStoredType(buffer.element), getAddress(buffer, shared),
                         ValueRange(offsets));
}

Value Emitter::getGuardedAddress(const Buffer &buffer, const Expr &offset, ArrayRef<Expr> guards,
                                 int64_t count) {
  Value address = getAddress(buffer, offset);
  Exprs open = llvm::filter_to_vector<4>(guards, std::not_fn(&Expr::isNonNegative));
  if (open.empty())
    return address;
  return op<LLVM::SelectOp>(holds({open}), address,
                            zeros.getAddress(*this, count * graph::getByteWidth(buffer.element)));
}

Value Emitter::load(const Buffer &buffer, const Expr &offset, const Lanes &lanes,
                    ArrayRef<Expr> guards) {
  Exprs sharedGuards;
  Exprs laneGuards;
  for (const Expr &guard : guards) {
    if (provablyLess(guard, 0))
      return constant(getZeroAttr(buffer.element));
    if (!guard.isNonNegative())
      (differsBetweenLanes(guard) ? laneGuards : sharedGuards).push_back(guard);
  }

  Type stored = getStoredType(buffer.element);
  auto vectorType = mlir::VectorType::get(lanes.width, stored);
  auto alignment = unsigned(graph::getByteWidth(stored));
  auto [shared, rest] = splitOffset(offset);
  auto getMaskUnder = [&](ArrayRef<Expr> conditions) {
    Value mask = broadcast(holds({Exprs(conditions)}), lanes.width);
    Value used = getMask(lanes);
    return used ? op<arith::AndIOp>(mask, used) : mask;
  };
  auto getZeros = [&] { return broadcast(constant(getZeroAttr(stored)), lanes.width); };

  Value value;
  if (rest == 0 && laneGuards.empty()) {
    // No lane at all may be in use, and the element then need not exist.
    sharedGuards.push_back(lanes.count - 1);
    value = op<LLVM::LoadOp>(stored, getGuardedAddress(buffer, offset, sharedGuards, 1), alignment);
  } else if (rest != 0 && rest == lanes.getIndex()) {
    Value address = getGuardedAddress(buffer, shared, sharedGuards, lanes.width);
    bool isAllReadable =
        lanes.count == lanes.width ||
        (shared.isNonNegative() && provablyLess(shared + lanes.width - 1, buffer.readable));
    if (laneGuards.empty() && isAllReadable)
      value = op<LLVM::LoadOp>(vectorType, address, alignment);
    else
      value = op<LLVM::MaskedLoadOp>(vectorType, address, getMaskUnder(laneGuards), getZeros(),
                                     alignment);
  } else if (auto pattern = laneGuards.empty() ? findPattern(rest, lanes) : std::nullopt) {
    Lanes span = makeLanes(int64_t(llvm::alignTo(pattern->span, lanes.width)), pattern->span);
    Value all = load(buffer, shared + pattern->first + span.getIndex(), span, sharedGuards);
    return shuffle(all, pattern->picks);
  } else {
    llvm::append_range(laneGuards, sharedGuards);
    if (rest == 0)
      rest = define(broadcast(integer(0), lanes.width), 2);
    value = op<LLVM::masked_gather>(vectorType, getAddresses(buffer, shared, rest),
                                    getMaskUnder(laneGuards), ValueRange(getZeros()), alignment);
  }
  if (stored == buffer.element)
    return value;
  Values operands{value, constant(getZeroAttr(stored))};
  unify(operands);
  return op<arith::CmpIOp>(arith::CmpIPredicate::ne, operands[0], operands[1]);
}

void Emitter::store(Value value, const Buffer &buffer, const Expr &offset, const Lanes &lanes) {
  Type stored = getStoredType(buffer.element);
  auto alignment = unsigned(graph::getByteWidth(stored));
  if (stored != buffer.element)
    value = op<arith::ExtUIOp>(withElement(value.getType(), stored), value);
  auto [shared, rest] = splitOffset(offset);
  if (rest == 0) {
    when(lanes.count > 0, [&] {
      LLVM::StoreOp::create(*this, slice(value, 0, 1), getAddress(buffer, offset), alignment);
    });
    return;
  }

  value = broadcast(value, lanes.width);
  Value mask = getMask(lanes);
  if (rest != lanes.getIndex())
    LLVM::masked_scatter::create(*this, value, getAddresses(buffer, shared, rest),
                                 mask ? mask : broadcast(getTrue(), lanes.width), alignment);
  else if (mask)
    LLVM::MaskedStoreOp::create(*this, value, getAddress(buffer, shared), mask, alignment);
  else
    LLVM::StoreOp::create(*this, value, getAddress(buffer, shared), alignment);
}

void Emitter::prefetch(Value pointer, const Expr &bytes) {
  LLVM::Prefetch::create(*this, getAddress({pointer, getI8Type()}, bytes), /*rw=*/0, /*hint=*/2,
                         /*cache=*/1);
}

Buffer Emitter::allocate(Type element, int64_t count) {
  Value size = integer(count);
  InsertionGuard guard(*this);
  setInsertionPointAfterValue(size);
  return {op<LLVM::AllocaOp>(getPointerType(), getStoredType(element), size, TENCAST_ALIGNMENT),
          element,
          {},
          count};
}

} // namespace tencast::codegen
