// What the functions between the C ABI and the kernels are written with.
#pragma once

#include "codegen/CallField.h"
#include "codegen/Emitter.h"

namespace tencast::codegen {

using Field = CallField;

/// A failure travels as one i32: the check's index above the status. Success is 0.
constexpr int statusBits = 8;

/// Reads a `tencast_call`, in any function that has its address.
class CallFields {
public:
  CallFields(Emitter &e, Value call) : e(e), call(call) {}

  /// Pointers may be narrower on the target than here.
  Value getAddress(Field field) const {
    constexpr auto firstPointer = int64_t(Field::Constants);
    Value start = e.getAddress({call, e.getI64Type()}, std::min(int64_t(field), firstPointer));
    if (field <= Field::Constants)
      return start;
    return e.op<LLVM::GEPOp>(e.getPointerType(), e.getPointerType(), start,
                             ValueRange(e.materialize(int64_t(field) - firstPointer)));
  }
  Value load(Field field) const {
    return e.op<LLVM::LoadOp>(e.getPointerType(), getAddress(field));
  }
  /// Whether the caller's struct reaches as far as the start of `end`.
  Value hasAllBefore(Field end) const {
    Value offset = CallFields(e, e.op<LLVM::ZeroOp>(e.getPointerType())).getAddress(end);
    Value needed = e.op<LLVM::PtrToIntOp>(e.getI64Type(), offset);
    Value size = e.load({getAddress(Field::Size), e.getI64Type()}, 0);
    return e.op<arith::CmpIOp>(arith::CmpIPredicate::uge, size, needed);
  }
  /// Null if the caller's struct ends before it.
  Value loadOptional(Field field) const {
    return e.when(hasAllBefore(Field(int(field) + 1)), e.op<LLVM::ZeroOp>(e.getPointerType()),
                  [&] { return Values{load(field)}; })[0];
  }

private:
  Emitter &e;
  Value call;
};

/// An Emitter for a function whose first argument is the `tencast_call`.
class CallEmitter : public Emitter {
public:
  using Emitter::Emitter;

  Value getSlot(Value array, const Expr &index) {
    return op<LLVM::GEPOp>(getPointerType(), getPointerType(), array,
                           ValueRange(materialize(index)));
  }
  Value loadPointer(Value array, const Expr &index) {
    return op<LLVM::LoadOp>(getPointerType(), getSlot(array, index));
  }
  Value getFieldAddress(Value call, Field field) {
    return CallFields(*this, call).getAddress(field);
  }
  Value getField(Field field) { return CallFields(*this, getArgument(0)).load(field); }
  Value hasFieldsBefore(Field end) { return CallFields(*this, getArgument(0)).hasAllBefore(end); }

  /// The first operand is the function, which has no result.
  void callPointer(ValueRange operands) {
    auto type = LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(getContext()),
                                            llvm::to_vector(operands.drop_front().getTypes()));
    LLVM::CallOp::create(*this, type, operands);
  }
  Value getOptionalField(Field field) {
    return CallFields(*this, getArgument(0)).loadOptional(field);
  }
  /// Gives the JIT the chance to end the call here.
  void passCheckpoint() {
    Value checkpoint = getOptionalField(Field::Checkpoint);
    when(negate(isNull(checkpoint)), [&] { callPointer({checkpoint, getField(Field::Pool)}); });
  }

  Value int32(int64_t value) { return constant(getI32IntegerAttr(int32_t(value))); }
  Value toInteger(Value pointer) { return op<LLVM::PtrToIntOp>(getI64Type(), pointer); }
  Value compare(arith::CmpIPredicate predicate, Value lhs, Value rhs) {
    return op<arith::CmpIOp>(predicate, lhs, rhs);
  }
  Value isNull(Value pointer) {
    return compare(arith::CmpIPredicate::eq, toInteger(pointer), materialize(0));
  }
  Value isMisaligned(Value pointer, int64_t alignment) {
    Value low = op<arith::AndIOp>(toInteger(pointer), materialize(alignment - 1));
    return compare(arith::CmpIPredicate::ne, low, materialize(0));
  }
  Value negate(Value condition) { return op<arith::XOrIOp>(condition, getTrue()); }
  Value isSuccess(Value failure) { return compare(arith::CmpIPredicate::eq, failure, int32(0)); }

  /// `failure` if it is one, or else that of `next`.
  Value then(Value failure, llvm::function_ref<Value()> next) {
    if (failure == int32(0))
      return next();
    return when(isSuccess(failure), failure, [&] { return Values{next()}; })[0];
  }
};

} // namespace tencast::codegen
