// Inlines kernels, and then clears away what would keep their buffers in memory.
#include "llvm/Flatten.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Verifier.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Transforms/Utils/Cloning.h"

namespace tencast::native {
namespace {

using llvm::dyn_cast;
using llvm::Value;

/// Leaves each access of a tiny kernel at a constant offset, under a constant mask.
constexpr llvm::StringLiteral unrolling =
    "sroa,early-cse,simplifycfg,loop(indvars,loop-unroll-full),instsimplify,simplifycfg";
constexpr llvm::StringLiteral promotion =
    "sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,sroa,"
    "loop-mssa(loop-rotate,licm),gvn,instcombine<no-verify-fixpoint>,adce,simplifycfg";

/// The lanes that are on, if a mask is known.
std::optional<llvm::SmallVector<unsigned>> getLanes(Value *mask) {
  auto *bits = dyn_cast<llvm::Constant>(mask);
  llvm::SmallVector<unsigned> lanes;
  for (unsigned lane : llvm::seq(cast<llvm::FixedVectorType>(mask->getType())->getNumElements())) {
    auto *bit =
        bits ? llvm::dyn_cast_or_null<llvm::ConstantInt>(bits->getAggregateElement(lane)) : nullptr;
    if (!bit)
      return std::nullopt;
    if (bit->isOne())
      lanes.push_back(lane);
  }
  return lanes;
}

/// A masked load or store, a gather or a scatter, which neither SROA nor GVN sees through.
class MaskedAccess {
public:
  MaskedAccess(llvm::IntrinsicInst &call, bool isStore)
      : call(call), builder(&call), isStore(isStore), address(call.getArgOperand(isStore)),
        vector(call.getArgOperand(isStore ? 0 : 2)),
        type(cast<llvm::FixedVectorType>(vector->getType())),
        alignment(llvm::commonAlignment(call.getParamAlign(isStore).valueOrOne(),
                                        type->getScalarSizeInBits() / 8)) {}

  /// Replaces it with plain accesses to the same elements, if it is known which those are.
  void unmask() {
    std::optional<llvm::SmallVector<unsigned>> lanes = getLanes(call.getArgOperand(isStore + 1));
    if (!lanes || lanes->empty())
      return;
    if (isContiguous() && !isWithinLocal(*lanes) &&
        lanes->back() - lanes->front() + 1 == lanes->size())
      accessRun(lanes->front(), lanes->size());
    else
      llvm::for_each(*lanes, [&](unsigned lane) { accessRun(lane, 1); });
    if (!isStore)
      call.replaceAllUsesWith(vector);
    call.eraseFromParent();
  }

  bool isSlowRun(const llvm::TargetTransformInfo &cpu) const {
    return isContiguous() && type->getScalarSizeInBits() < 32 &&
           !cpu.isLegalMaskedLoad(type, alignment, /*AddressSpace=*/0);
  }

private:
  bool isContiguous() const { return !address->getType()->isVectorTy(); }

  bool isWithinLocal(llvm::ArrayRef<unsigned> lanes) const {
    llvm::APInt offset(call.getDataLayout().getIndexTypeSizeInBits(address->getType()), 0);
    return llvm::isa<llvm::AllocaInst>(address->stripAndAccumulateConstantOffsets(
               call.getDataLayout(), offset, /*AllowNonInbounds=*/true)) &&
           lanes.size() > 16;
  }

  /// Goes through a vector of addresses down to its base, so that constant offsets stay constants.
  Value *getLane(Value *value, unsigned lane) {
    if (!value->getType()->isVectorTy())
      return value;
    auto *offsets = dyn_cast<llvm::GetElementPtrInst>(value);
    if (!offsets)
      return builder.CreateExtractElement(value, lane);
    auto operands = llvm::map_to_vector<2>(offsets->operand_values(),
                                           [&](Value *operand) { return getLane(operand, lane); });
    return builder.CreateGEP(offsets->getSourceElementType(), operands.front(),
                             llvm::ArrayRef(operands).drop_front());
  }

  void accessRun(unsigned first, unsigned count) {
    Value *start = isContiguous()
                       ? builder.CreateConstGEP1_32(type->getElementType(), address, first)
                       : getLane(address, first);
    if (isStore) {
      builder.CreateAlignedStore(
          count == 1
              ? builder.CreateExtractElement(vector, first)
              : builder.CreateShuffleVector(vector, llvm::createSequentialMask(first, count, 0)),
          start, alignment);
    } else if (count == 1) {
      vector = builder.CreateInsertElement(
          vector, builder.CreateAlignedLoad(type->getElementType(), start, alignment), first);
    } else {
      unsigned width = type->getNumElements();
      Value *run = builder.CreateAlignedLoad(
          llvm::FixedVectorType::get(type->getElementType(), count), start, alignment);
      Value *wide =
          builder.CreateShuffleVector(run, llvm::createSequentialMask(0, count, width - count));
      llvm::SmallVector<int, 16> picks = llvm::createSequentialMask(0, width, 0);
      for (unsigned lane : llvm::seq(count))
        picks[first + lane] = int(width + lane);
      vector = builder.CreateShuffleVector(vector, wide, picks);
    }
  }

  llvm::IntrinsicInst &call;
  llvm::IRBuilder<> builder;
  bool isStore;
  Value *address; ///< Or one for each lane.
  Value *vector;  ///< What is stored, or what a load has so far.
  llvm::FixedVectorType *type;
  llvm::Align alignment;
};

void forEachMasked(llvm::Function &function, llvm::function_ref<void(MaskedAccess &)> visit) {
  using namespace llvm::Intrinsic;
  for (llvm::Instruction &instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    auto *call = dyn_cast<llvm::IntrinsicInst>(&instruction);
    ID id = call ? call->getIntrinsicID() : not_intrinsic;
    bool isStore = id == masked_store || id == masked_scatter;
    if (isStore || id == masked_load || id == masked_gather) {
      MaskedAccess access(*call, isStore);
      visit(access);
    }
  }
}

} // namespace

void unmaskNarrowRuns(llvm::Function &function, llvm::FunctionAnalysisManager &analyses) {
  forEachMasked(function, [&](MaskedAccess &access) {
    if (access.isSlowRun(analyses.getResult<llvm::TargetIRAnalysis>(function)))
      access.unmask();
  });
}

Error flattenCallers(llvm::Module &module, llvm::PassBuilder &builder,
                     llvm::FunctionAnalysisManager &analyses) {
  llvm::SmallVector<llvm::CallBase *> calls;
  llvm::SetVector<llvm::Function *> callers;
  llvm::SetVector<llvm::Function *> callees;
  for (llvm::Function &function : module.getFunctionDefs())
    for (llvm::User *user : function.users())
      if (auto *call = dyn_cast<llvm::CallBase>(user);
          call && call->getCalledFunction() == &function &&
          call->hasFnAttr(llvm::Attribute::AlwaysInline)) {
        calls.push_back(call);
        callers.insert(call->getFunction());
        callees.insert(&function);
      }
  for (llvm::CallBase *call : calls) {
    llvm::InlineFunctionInfo unused;
    if (llvm::InlineResult result = llvm::InlineFunction(*call, unused); !result.isSuccess())
      return makeError("LLVM cannot inline a kernel: {0}", result.getFailureReason());
  }
  for (llvm::Function *callee : callees) {
    if (callee->use_empty() && callee->hasLocalLinkage()) {
      analyses.clear(*callee, callee->getName());
      callee->eraseFromParent();
    }
  }

  auto run = [&](llvm::StringRef pipeline, llvm::Function &function) -> Error {
    llvm::FunctionPassManager passes;
    TENCAST_CHECK(builder.parsePassPipeline(passes, pipeline));
    analyses.invalidate(function, llvm::PreservedAnalyses::none());
    passes.run(function, analyses);
    return Error::success();
  };
  for (llvm::Function *caller : callers) {
    TENCAST_CHECK(run(unrolling, *caller));
    forEachMasked(*caller, [](MaskedAccess &access) { access.unmask(); });
    if (llvm::verifyFunction(*caller))
      return makeError("'{0}' is not valid once its kernels are inlined", caller->getName());
    TENCAST_CHECK(run(promotion, *caller));
  }
  return Error::success();
}

} // namespace tencast::native
