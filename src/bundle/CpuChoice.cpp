// Turns a target's probes into code.
#include "bundle/CpuChoice.h"

#include "bundle/Function.h"
#include "llvm/Probes.h"

#include "llvm/IR/InlineAsm.h"

namespace tencast::bundle {
namespace {

using llvm::Value;

Value *callAssembly(FunctionWriter &f, llvm::Type *result, llvm::StringRef text,
                    llvm::StringRef constraints, llvm::ArrayRef<Value *> operands = {}) {
  llvm::SmallVector<llvm::Type *> types(operands.size(), f.getInt32Ty());
  return f.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(result, types, false), text,
                                           constraints, /*hasSideEffects=*/true),
                      operands);
}

Value *readCpuid(FunctionWriter &f, const IdRegister &source) {
  llvm::Type *results = llvm::StructType::get(
      f.getContext(), llvm::SmallVector<llvm::Type *>(IdRegister::Edx + 1, f.getInt32Ty()));
  return f.CreateExtractValue(callAssembly(f, results, "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}",
                                           {f.getInt32(source.leaf), f.getInt32(source.subleaf)}),
                              source.kind);
}

Value *readSysctl(FunctionWriter &f, llvm::StringRef name) {
  llvm::Type *pointer = f.getPtrTy();
  llvm::FunctionCallee sysctl = f.get()->getParent()->getOrInsertFunction(
      "sysctlbyname", f.getInt32Ty(), pointer, pointer, pointer, pointer, f.getInt64Ty());
  // The call leaves the answer alone if it fails.
  Value *answer = f.CreateAlloca(f.getInt32Ty());
  Value *size = f.CreateAlloca(f.getInt64Ty());
  f.CreateStore(f.getInt32(0), answer);
  f.CreateStore(f.getInt64(sizeof(int32_t)), size);
  f.CreateCall(sysctl, {f.CreateGlobalString(name), answer, size,
                        llvm::Constant::getNullValue(pointer), f.getInt64(0)});
  return f.CreateLoad(f.getInt32Ty(), answer);
}

Value *read(FunctionWriter &f, const IdRegister &source) {
  if (source.kind == IdRegister::Sysctl)
    return readSysctl(f, source.name);
  if (source.kind == IdRegister::System)
    return callAssembly(
        f, f.getInt64Ty(),
        llvm::formatv("mrs $0, S3_0_C0_C{0}_{1}", source.leaf, source.subleaf).str(), "=r");
  if (source.kind == IdRegister::Xcr0)
    return callAssembly(f, f.getInt32Ty(), "xgetbv", "={ax},{cx},~{dx}", f.getInt32(0));
  // The first leaf of the basic range, and of the extended one, gives the range's last.
  constexpr uint32_t rangeMask = 0x80000000;
  Value *last = readCpuid(f, {IdRegister::Eax, source.leaf & rangeMask});
  return f.CreateSelect(f.CreateICmpUGE(last, f.getInt32(source.leaf)), readCpuid(f, source),
                        f.getInt32(0));
}

/// `int32_t ()`: whether the CPU passes each of the target's probes.
llvm::Function *addProbing(llvm::Module &module, const Entry &variant) {
  FunctionWriter f(module, {});
  f.get()->setName(variant.prefix + ".probe");
  std::map<IdRegister, Value *> known;
  for (const Probe *probe : variant.target.getProbes()) {
    Value *&bits = known[probe->source];
    if (!bits)
      bits = f.CreateZExt(read(f, probe->source), f.getInt64Ty());
    Value *field = f.CreateAnd(f.CreateLShr(bits, probe->shift), (1U << probe->width) - 1);
    f.returnIf(f.CreateICmpULT(field, f.getInt64(probe->minimum)), 0);
  }
  f.CreateRet(f.getInt32(1));
  return f.get();
}

} // namespace

llvm::Function *addCpuTest(llvm::Module &module, const Entry &variant) {
  if (variant.target.getProbes().empty())
    return nullptr;
  FunctionWriter f(module, {});
  f.get()->setName(variant.prefix + ".fits");
  // The answer plus one, or 0 before the first call. Threads that race store the same value.
  auto *saved = new llvm::GlobalVariable(module, f.getInt32Ty(), /*isConstant=*/false,
                                         llvm::GlobalValue::InternalLinkage, f.getInt32(0),
                                         variant.prefix + ".answer");
  llvm::LoadInst *earlier = f.CreateLoad(f.getInt32Ty(), saved);
  earlier->setAtomic(llvm::AtomicOrdering::Monotonic);
  f.when(f.CreateIsNotNull(earlier), [&] { f.CreateRet(f.CreateSub(earlier, f.getInt32(1))); });
  Value *answer = f.CreateCall(addProbing(module, variant));
  f.CreateStore(f.CreateAdd(answer, f.getInt32(1)), saved)
      ->setAtomic(llvm::AtomicOrdering::Monotonic);
  f.CreateRet(answer);
  return f.get();
}

} // namespace tencast::bundle
