// Emits NAME_checkpoint, and the calls of it.
#include "codegen/Checkpoints.h"

#include "codegen/Call.h"
#include "codegen/Entry.h"

namespace tencast::codegen {
namespace {

/// `void checkpoint(call)`. It is cold, and writes no memory that its caller uses, so a loop keeps
/// its values in registers around it.
LLVM::LLVMFuncOp getCheckpointFunction(Emitter &caller) {
  auto module = caller.getBlock()->getParentOp()->getParentOfType<mlir::ModuleOp>();
  program::EntryOp entry = *module.getOps<program::EntryOp>().begin();
  std::string name = (entry.getSymName() + "_checkpoint").str();
  if (auto known = module.lookupSymbol<LLVM::LLVMFuncOp>(name))
    return known;

  LLVM::LLVMFuncOp function = declareFunction(entry, name, nullptr, caller.getPointerType());
  function.setPassthroughAttr(caller.getStrArrayAttr({"cold"}));
  using enum LLVM::ModRefInfo;
  function.setMemoryEffectsAttr(LLVM::MemoryEffectsAttr::get(
      entry.getContext(), /*other=*/NoModRef, /*argMem=*/Ref, /*inaccessibleMem=*/ModRef,
      /*errnoMem=*/NoModRef, /*targetMem0=*/NoModRef, /*targetMem1=*/NoModRef));
  Zeros zeros(module);
  CallEmitter e(function, zeros);
  e.passCheckpoint();
  LLVM::ReturnOp::create(e, ValueRange());
  return function;
}

} // namespace

void passCheckpoint(Emitter &e, Value call) {
  LLVM::CallOp::create(e, getCheckpointFunction(e), call);
}

Checkpoints::Checkpoints(Emitter &e, Value call, int32_t period)
    : call(call), period(period), turns(e.allocate(e.getI32Type(), 1)) {
  e.store(e.constant(e.getI32IntegerAttr(0)), turns, 0);
}

void Checkpoints::countTurn(Emitter &e) const {
  auto int32 = [&](int32_t value) { return e.constant(e.getI32IntegerAttr(value)); };
  Value count = e.op<arith::AddIOp>(e.load(turns, 0), int32(1));
  e.store(count, turns, 0);
  Value phase = e.op<arith::AndIOp>(count, int32(period - 1));
  e.when(e.op<arith::CmpIOp>(arith::CmpIPredicate::eq, phase, int32(0)),
         [&] { passCheckpoint(e, call); });
}

} // namespace tencast::codegen
