// Lists a callback's arrays on the stack, and calls it.
#include "codegen/Callback.h"

namespace tencast::codegen {

Value emitCallback(CallEmitter &e, int32_t index, ArrayRef<CallbackArray> arrays,
                   size_t operandCount, Value failure) {
  auto call = [&](Value function) {
    int64_t count = std::max<int64_t>(std::ssize(arrays), 1);
    Value pointers = e.allocate(e.getI64Type(), count).pointer;
    Buffer sizes = e.allocate(e.getI64Type(), count);
    SmallVector<std::pair<const CallbackArray *, Value>> copiedResults;
    for (auto [place, array] : llvm::enumerate(arrays)) {
      Value bytes = e.materialize(array.bytes);
      Value given = array.pointer;
      if (array.isLocal) {
        given = e.allocate(e.getI8Type(), std::max<int64_t>(array.bytes.getRange().max, 1)).pointer;
        if (place < operandCount)
          LLVM::MemcpyOp::create(e, given, array.pointer, bytes, /*isVolatile=*/false);
        else
          copiedResults.emplace_back(&array, given);
      }
      LLVM::StoreOp::create(e, given, e.getSlot(pointers, int64_t(place)));
      e.store(bytes, sizes, int64_t(place));
    }
    Values operands{function,
                    e.getField(Field::CallbackContext),
                    e.int32(index),
                    pointers,
                    sizes.pointer,
                    e.int32(int64_t(operandCount)),
                    e.int32(int64_t(arrays.size() - operandCount))};
    auto type = LLVM::LLVMFunctionType::get(
        e.getI32Type(), llvm::to_vector(ValueRange(operands).drop_front().getTypes()));
    Value status = LLVM::CallOp::create(e, type, operands).getResult();
    for (auto [array, copy] : copiedResults)
      LLVM::MemcpyOp::create(e, array->pointer, copy, e.materialize(array->bytes),
                             /*isVolatile=*/false);
    return Values{e.select(e.isSuccess(status), e.int32(0), failure)};
  };
  Value function = e.when(e.hasFieldsBefore(Field(int(Field::CallbackContext) + 1)),
                          e.op<LLVM::ZeroOp>(e.getPointerType()),
                          [&] { return Values{e.getField(Field::Callback)}; })[0];
  return e.when(e.negate(e.isNull(function)), e.int32(TENCAST_BAD_CALL),
                [&] { return call(function); })[0];
}

} // namespace tencast::codegen
