// Emits both sides of a kernel's call, and NAME_dispatch, which hands its tasks to the thread hook.
#include "backends/cpu/CpuLauncher.h"

#include "codegen/Entry.h"

namespace tencast::cpu {

using namespace codegen;

namespace {

/// The dimensions and the `tencast_call`.
constexpr unsigned extraPointers = 2;

/// One task over buffers this small takes a millisecond at most, and seldom a microsecond.
constexpr int64_t maxBriefElements = 16 << 10;

/// Whether a call can do without the dispatcher and its checkpoint, which take a few nanoseconds. A
/// loop needs a checkpoint in each turn.
bool isBrief(program::CallOp call, const EmittedKernel &kernel) {
  return kernel.tasks == 1 && !call->getParentOfType<program::LoopOp>() &&
         llvm::all_of(call.getOperands(), [](Value buffer) {
           Expr count = program::getBufferType(buffer).getTensor().getElementCount();
           return count.getRange().max <= maxBriefElements;
         });
}

void storeArguments(CallEmitter &e, program::CallOp call, Launcher::GetPointer getPointer,
                    Value data) {
  int64_t slot = 0;
  for (Value buffer : call.getOperands())
    LLVM::StoreOp::create(e, getPointer(buffer), e.getSlot(data, slot++));
  LLVM::StoreOp::create(e, e.getArgument(1), e.getSlot(data, slot));
  LLVM::StoreOp::create(e, e.getArgument(0), e.getSlot(data, slot + 1));
}

/// The array of pointers is the call's own, so it vanishes once LLVM has inlined.
void emitInlinedCall(CallEmitter &e, program::CallOp call, Launcher::GetPointer getPointer,
                     const EmittedKernel &kernel) {
  Value data = e.allocate(e.getI64Type(), call.getNumOperands() + extraPointers).pointer;
  storeArguments(e, call, getPointer, data);
  e.loop(kernel.tasks, [&](const Expr &task) {
    Value index = e.op<arith::TruncIOp>(e.getI32Type(), e.materialize(task));
    LLVM::CallOp::create(e, kernel.function, ValueRange{data, index, e.int32(0)})
        .setAlwaysInline(true);
  });
}

/// `void dispatch(call, kernel, data, int64_t count)`. It runs a single task itself, unless a tool
/// is to see every call.
LLVM::LLVMFuncOp emitDispatch(program::EntryOp entry, bool announcesCalls, Zeros &zeros) {
  Type pointer = LLVM::LLVMPointerType::get(entry.getContext());
  auto dispatch =
      declareFunction(entry, entry.getSymName() + "_dispatch", nullptr,
                      {pointer, pointer, pointer, mlir::IntegerType::get(entry.getContext(), 64)});
  CallEmitter e(dispatch, zeros);
  Expr count = e.define(e.getArgument(3), Expr::unboundedDim);
  auto narrow = [&](const Expr &value) {
    return e.op<arith::TruncIOp>(e.getI32Type(), e.materialize(value));
  };
  e.passCheckpoint();
  Value hook = e.getField(Field::ParallelFor);
  Value isSerial = e.op<arith::OrIOp>(e.isNull(hook), e.holds((announcesCalls ? 2 : count) <= 1));
  e.when(isSerial, [&] {
    e.loop(count, [&](const Expr &task) {
      e.callPointer({e.getArgument(1), e.getArgument(2), narrow(task), e.int32(0)});
    });
  });
  e.when(e.negate(isSerial), [&] {
    e.callPointer(
        {hook, e.getField(Field::Pool), e.getArgument(1), e.getArgument(2), narrow(count)});
  });
  LLVM::ReturnOp::create(e, ValueRange());
  return dispatch;
}

} // namespace

LLVM::LLVMFuncOp declareTask(program::KernelOp op) {
  Type int32 = mlir::IntegerType::get(op.getContext(), 32);
  return declareFunction(op, op.getSymName(), nullptr,
                         {LLVM::LLVMPointerType::get(op.getContext()), int32, int32});
}

void loadArguments(Emitter &e, const DimValues &slots, Kernel &kernel) {
  int32_t slot = 0;
  auto loadNextPointer = [&] {
    Type pointer = e.getPointerType();
    return e.op<LLVM::LoadOp>(pointer, e.op<LLVM::GEPOp>(pointer, pointer, e.getArgument(0),
                                                         ArrayRef<LLVM::GEPArg>{slot++}));
  };
  for (Value tensor : kernel.getTensors())
    kernel.buffers[tensor].pointer = loadNextPointer();
  kernel.task = e.op<arith::ExtUIOp>(e.getI64Type(), e.getArgument(1));
  if (int64_t stride = kernel.op.getScratchStride()) {
    Value row = e.op<arith::ExtUIOp>(e.getI64Type(), e.getArgument(2));
    if (kernel.op.getMaxTasks()) {
      Value owners = e.materialize(kernel.op.getScratchOwners());
      row = e.select(e.op<arith::CmpIOp>(arith::CmpIPredicate::ult, row, owners), row,
                     e.op<arith::AddIOp>(owners, kernel.task));
    }
    kernel.scratch = e.getAddress({loadNextPointer(), e.getI8Type()},
                                  e.define(row, Expr::unboundedDim) * stride);
  }
  e.bindDims(slots, loadNextPointer(), /*fixed=*/true);
  kernel.call = loadNextPointer();
}

CpuLauncher::CpuLauncher(program::EntryOp entry, llvm::StringMap<EmittedKernel> kernels,
                         SmallLoops small, bool announcesCalls, Zeros &zeros)
    : kernels(std::move(kernels)), small(std::move(small)), announcesCalls(announcesCalls),
      dispatch(emitDispatch(entry, announcesCalls, zeros)) {
  if (announcesCalls)
    for (auto call : program::getAll<program::CallOp>(entry))
      callPositions.try_emplace(call, callPositions.size());
}

Value CpuLauncher::launch(CallEmitter &e, program::CallOp call, GetPointer getPointer,
                          bool isInSmallLoop) {
  const EmittedKernel &kernel = kernels.at(call.getKernel());
  if (isInSmallLoop && small.inlined.contains(call.getKernel())) {
    emitInlinedCall(e, call, getPointer, kernel);
    return e.int32(0);
  }
  // One array serves all the calls of a function.
  Operation *function = e.getArgument(0).getParentBlock()->getParentOp();
  auto &[array, size] = arguments[function];
  if (size < call.getNumOperands() + extraPointers) {
    size = std::max(2 * size, call.getNumOperands() + extraPointers);
    array = e.allocate(e.getI64Type(), size + announcesCalls).pointer;
  }
  Value data = array;
  if (announcesCalls) {
    LLVM::StoreOp::create(e, e.int32(callPositions.at(call)), array);
    data = e.getSlot(array, 1);
  }
  storeArguments(e, call, getPointer, data);
  if (!announcesCalls && isBrief(call, kernel))
    LLVM::CallOp::create(e, kernel.function, ValueRange{data, e.int32(0), e.int32(0)});
  else
    LLVM::CallOp::create(e, dispatch,
                         ValueRange{e.getArgument(0), e.op<LLVM::AddressOfOp>(kernel.function),
                                    data, e.materialize(kernel.tasks)});
  return e.int32(0);
}

Value CpuLauncher::copy(CallEmitter &e, Value target, Value source, Value bytes) {
  LLVM::MemcpyOp::create(e, target, source, bytes, /*isVolatile=*/false);
  return e.int32(0);
}

Launcher::Read CpuLauncher::readScalar(CallEmitter &e, const Buffer &buffer) {
  return {e.load(buffer, 0), e.int32(0)};
}

Value CpuLauncher::writeScalar(CallEmitter &e, Value value, const Buffer &buffer) {
  e.store(value, buffer, 0);
  return e.int32(0);
}

const SmallLoop *CpuLauncher::findSmallLoop(program::LoopOp loop) const {
  auto found = small.loops.find(loop);
  return found == small.loops.end() ? nullptr : &found->second;
}

} // namespace tencast::cpu
