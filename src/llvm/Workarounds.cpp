// One function for each fault.
#include "llvm/Workarounds.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"

namespace tencast::native {
namespace {

/// Where both operands are known to be zero in a lane, LLVM 22's x86 back end takes their quotient
/// for zero too, and drops the mask that was to clear its NaN. A fence costs nothing at run time.
void fenceDivisions(llvm::Function &function) {
  for (llvm::Instruction &division : llvm::make_early_inc_range(llvm::instructions(function))) {
    if (division.getOpcode() != llvm::Instruction::FDiv || !division.getType()->isVectorTy())
      continue;
    llvm::CallInst *fence = llvm::IRBuilder<>(division.getNextNode())
                                .CreateArithmeticFence(&division, division.getType());
    division.replaceAllUsesWith(fence);
    fence->setArgOperand(0, &division);
  }
}

/// LLVM 22 takes a masked load or store of one lane for an instruction of Helium's, and then fails.
void branchOnSingleLanes(llvm::Function &function) {
  for (llvm::Instruction *instruction :
       llvm::to_vector(llvm::make_pointer_range(llvm::instructions(function)))) {
    auto *access = llvm::dyn_cast<llvm::IntrinsicInst>(instruction);
    bool isLoad = access && access->getIntrinsicID() == llvm::Intrinsic::masked_load;
    if (!isLoad && (!access || access->getIntrinsicID() != llvm::Intrinsic::masked_store))
      continue;
    llvm::Value *mask = access->getArgOperand(isLoad ? 1 : 2);
    if (llvm::cast<llvm::FixedVectorType>(mask->getType())->getNumElements() != 1)
      continue;
    llvm::BasicBlock *before = access->getParent();
    llvm::IRBuilder<> builder(access);
    builder.SetInsertPoint(llvm::SplitBlockAndInsertIfThen(
        builder.CreateExtractElement(mask, uint64_t(0)), access, /*Unreachable=*/false));
    llvm::Value *address = access->getArgOperand(isLoad ? 0 : 1);
    llvm::MaybeAlign alignment = access->getParamAlign(isLoad ? 0 : 1);
    if (isLoad) {
      llvm::LoadInst *loaded = builder.CreateAlignedLoad(access->getType(), address, alignment);
      llvm::PHINode *result = llvm::IRBuilder<>(access).CreatePHI(access->getType(), 2);
      result->addIncoming(loaded, loaded->getParent());
      result->addIncoming(access->getArgOperand(2), before);
      access->replaceAllUsesWith(result);
    } else {
      builder.CreateAlignedStore(access->getArgOperand(0), address, alignment);
    }
    access->eraseFromParent();
  }
}

} // namespace

void avoidBackEndFaults(llvm::Module &module) {
  if (module.getTargetTriple().isX86())
    llvm::for_each(module, fenceDivisions);
  if (module.getTargetTriple().isArmMClass())
    llvm::for_each(module, branchOnSingleLanes);
}

} // namespace tencast::native
