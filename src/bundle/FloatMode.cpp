// Reads and writes each architecture's control register.
#include "bundle/FloatMode.h"

#include "support/FloatMode.h"
#include "llvm/Triples.h"

#include "llvm/IR/IntrinsicsAArch64.h"
#include "llvm/IR/IntrinsicsARM.h"
#include "llvm/IR/IntrinsicsX86.h"

namespace tencast::bundle {
namespace {

namespace intrinsic = llvm::Intrinsic;
using llvm::Value;

} // namespace

Expected<llvm::Function *> addFlushingCaller(llvm::Function *run, const Target &target) {
  llvm::Triple triple(target.triple);
  bool hasArmFpu = isArm32(triple) && target.has("+fpregs");
  if (!triple.isX86() && !triple.isAArch64() && !hasArmFpu)
    return makeError("code for {0} has no mode that flushes denormals; leave out --flush-denormals",
                     target.triple);

  FunctionWriter f(*run->getParent(), run->getFunctionType()->params());
  // x86 moves its register only through memory.
  Value *slot = triple.isX86() ? f.CreateAlloca(f.getInt32Ty()) : nullptr;
  auto read = [&]() -> Value * {
    if (!slot)
      return f.CreateIntrinsic(hasArmFpu ? intrinsic::ID(intrinsic::arm_get_fpscr)
                                         : intrinsic::ID(intrinsic::aarch64_get_fpcr),
                               {});
    f.CreateIntrinsic(intrinsic::x86_sse_stmxcsr, slot);
    return f.CreateLoad(f.getInt32Ty(), slot);
  };
  auto write = [&](Value *mode) {
    if (!slot)
      return f.CreateIntrinsic(hasArmFpu ? intrinsic::ID(intrinsic::arm_set_fpscr)
                                         : intrinsic::ID(intrinsic::aarch64_set_fpcr),
                               mode);
    f.CreateStore(mode, slot);
    return f.CreateIntrinsic(intrinsic::x86_sse_ldmxcsr, slot);
  };
  Value *callers = read();
  write(f.CreateOr(callers, slot ? x86FlushBits : armFlushBit));
  Value *status = f.CreateCall(run, f.getArgument(0));
  write(callers);
  f.CreateRet(status);
  return f.get();
}

} // namespace tencast::bundle
