// Rewrites addresses, some operations on vectors, and calls that would need the C library.
#include "llvm/WasmTuning.h"

#include "llvm/WasmShuffles.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/Analysis/ScalarEvolution.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/IntrinsicsWebAssembly.h"
#include "llvm/Pass.h"
#include "llvm/Transforms/Utils/Local.h"
#include "llvm/Transforms/Utils/LowerMemIntrinsics.h"

namespace tencast::native {
namespace {

/// Values that may have lost their last use.
using Replaced = llvm::SmallVector<llvm::WeakTrackingVH>;

/// The same value, through empty assembly, so that LLVM cannot fold what made it into what uses it.
llvm::Value *conceal(llvm::IRBuilder<> &builder, llvm::Value *value) {
  auto *type = llvm::FunctionType::get(value->getType(), value->getType(), /*isVarArg=*/false);
  return builder.CreateCall(llvm::InlineAsm::get(type, "", "=r,0", /*hasSideEffects=*/false),
                            value);
}

/// The operand of a load or a store, and its distance from that of the first in its group.
struct GroupedAddress {
  llvm::Use *use;
  int64_t offset;
};
using AddressGroup = llvm::SmallVector<GroupedAddress>;

/// By their object, the groups of a block's addresses that lie at constant distances.
auto groupAddresses(llvm::BasicBlock &block, llvm::ScalarEvolution &evolution) {
  llvm::MapVector<const llvm::SCEV *, std::vector<AddressGroup>> objects;
  auto add = [&](llvm::Use &use) {
    const llvm::SCEV *address = evolution.getSCEV(use);
    std::vector<AddressGroup> &groups = objects[evolution.getPointerBase(address)];
    for (AddressGroup &group : groups)
      if (auto distance =
              evolution.computeConstantDifference(address, evolution.getSCEV(*group.front().use)))
        return group.push_back({&use, distance->getSExtValue()});
    groups.push_back({{&use, 0}});
  };
  for (llvm::Instruction &access : block)
    if (llvm::isa<llvm::LoadInst, llvm::StoreInst>(access))
      add(access.getOperandUse(llvm::isa<llvm::StoreInst>(access) ? 1 : 0));
  return objects;
}

/// A load or a store adds its offset without wrapping, so LLVM gives it one only where the sum is
/// known not to wrap, which it forgets in loops. But a group's lowest address lies in memory, as
/// all the others do. So they can count from it.
void foldOffsets(const AddressGroup &group, Replaced &replaced) {
  auto [lowest, highest] = std::ranges::minmax(group, {}, &GroupedAddress::offset);
  llvm::Value *first = *group.front().use;
  // LLVM knows that offsets into these do not wrap.
  if (lowest.offset == highest.offset ||
      llvm::isa<llvm::Constant, llvm::AllocaInst>(first->stripInBoundsConstantOffsets()))
    return;
  llvm::IRBuilder<> builder(llvm::cast<llvm::Instruction>(group.front().use->getUser()));
  auto getDistance = [&](int64_t bytes) { return builder.getInt32(uint32_t(bytes)); };
  llvm::Value *start = conceal(builder, builder.CreatePtrAdd(first, getDistance(lowest.offset)));
  for (auto [use, offset] : group) {
    replaced.emplace_back(use->get());
    use->set(builder.CreatePtrAdd(start, getDistance(offset - lowest.offset), "",
                                  llvm::GEPNoWrapFlags::noUnsignedWrap()));
  }
}

/// Joins the results of `compute(take)` for each run of `lanes`. `take` gives that run of a vector.
llvm::Value *computeInParts(llvm::IRBuilder<> &builder, unsigned allLanes, unsigned lanes,
                            auto compute) {
  llvm::SmallVector<llvm::Value *> parts;
  for (unsigned first = 0; first < allLanes; first += lanes)
    parts.push_back(compute([&](llvm::Value *whole) {
      return builder.CreateShuffleVector(whole, llvm::createSequentialMask(first, lanes, 0));
    }));
  return parts.size() == 1 ? parts.front() : llvm::concatenateVectors(builder, parts);
}

/// `a < b ? b : a` is `pmax(a, b)`. Against a zero, LLVM would make it a comparison and a mask.
/// Gives the new value, or null.
llvm::Value *selectExtremum(llvm::SelectInst &select) {
  constexpr unsigned vectorBits = 128;
  auto *test = llvm::dyn_cast<llvm::FCmpInst>(select.getCondition());
  auto *type = llvm::dyn_cast<llvm::FixedVectorType>(select.getType());
  if (!test || !type || type->getPrimitiveSizeInBits() % vectorBits != 0)
    return nullptr;
  std::pair compared(test->getOperand(0), test->getOperand(1));
  if (test->getPredicate() == llvm::CmpInst::FCMP_OGT)
    std::swap(compared.first, compared.second);
  else if (test->getPredicate() != llvm::CmpInst::FCMP_OLT)
    return nullptr;
  llvm::Value *kept = select.getFalseValue();
  llvm::Value *other = select.getTrueValue();
  bool isMaximum = compared == std::pair(kept, other);
  if (!isMaximum && compared != std::pair(other, kept))
    return nullptr;

  llvm::IRBuilder<> builder(&select);
  return computeInParts(builder, type->getNumElements(), vectorBits / type->getScalarSizeInBits(),
                        [&](auto take) {
                          return builder.CreateBinaryIntrinsic(
                              isMaximum ? llvm::Intrinsic::wasm_pmax : llvm::Intrinsic::wasm_pmin,
                              take(kept), take(other));
                        });
}

/// Takes eight bytes at a time through 16 bits. LLVM would shuffle each four into place instead.
/// Gives the new value, or null.
llvm::Value *widenInSteps(llvm::CastInst &cast) {
  constexpr unsigned lanes = 8;
  bool isSigned = llvm::isa<llvm::SExtInst, llvm::SIToFPInst>(cast);
  auto *type = llvm::dyn_cast<llvm::FixedVectorType>(cast.getSrcTy());
  if ((!isSigned && !llvm::isa<llvm::ZExtInst, llvm::UIToFPInst>(cast)) || !type ||
      !type->isIntOrIntVectorTy(8) || type->getNumElements() % lanes != 0 ||
      cast.getType()->getScalarSizeInBits() != 32)
    return nullptr;
  llvm::IRBuilder<> builder(&cast);
  auto extend = [&](llvm::Value *vector, unsigned bits) {
    return builder.CreateIntCast(vector, vector->getType()->getWithNewBitWidth(bits), isSigned);
  };
  llvm::Value *words = computeInParts(builder, type->getNumElements(), lanes, [&](auto take) {
    return extend(conceal(builder, extend(take(cast.getOperand(0)), 16)), 32);
  });
  return cast.getType()->isIntOrIntVectorTy() ? words : builder.CreateSIToFP(words, cast.getType());
}

/// Packs eight words into bytes. LLVM would shuffle them, in a pattern that no engine knows. Gives
/// the new value, or null.
llvm::Value *narrowInSteps(llvm::TruncInst &trunc) {
  llvm::IRBuilder<> builder(&trunc);
  auto getType = [&](unsigned lanes, unsigned bits) {
    return llvm::FixedVectorType::get(builder.getIntNTy(bits), lanes);
  };
  if (trunc.getSrcTy() != getType(8, 32) || trunc.getType() != getType(8, 8))
    return nullptr;
  auto take = [&](llvm::Value *whole, unsigned first, unsigned lanes) {
    return builder.CreateShuffleVector(whole, llvm::createSequentialMask(first, lanes, 0));
  };
  // These saturate, so the other bits go first.
  llvm::Value *words = builder.CreateAnd(trunc.getOperand(0), UINT8_MAX);
  llvm::Value *halves =
      builder.CreateIntrinsic(getType(8, 16), llvm::Intrinsic::wasm_narrow_unsigned,
                              {take(words, 0, 4), take(words, 4, 4)});
  return take(builder.CreateIntrinsic(getType(16, 8), llvm::Intrinsic::wasm_narrow_unsigned,
                                      {halves, halves}),
              0, 8);
}

void chooseVectorInstructions(llvm::BasicBlock &block, Replaced &replaced) {
  for (llvm::Instruction &instruction : block) {
    llvm::Value *better = nullptr;
    if (auto *select = llvm::dyn_cast<llvm::SelectInst>(&instruction))
      better = selectExtremum(*select);
    else if (auto *shuffle = llvm::dyn_cast<llvm::ShuffleVectorInst>(&instruction))
      better = completeShuffle(*shuffle);
    else if (auto *trunc = llvm::dyn_cast<llvm::TruncInst>(&instruction))
      better = narrowInSteps(*trunc);
    else if (auto *cast = llvm::dyn_cast<llvm::CastInst>(&instruction))
      better = widenInSteps(*cast);
    if (better) {
      instruction.replaceAllUsesWith(better);
      replaced.emplace_back(&instruction);
    }
  }
}

/// With no instruction for these, LLVM would call the C library.
void expandMemoryCalls(llvm::Function &function) {
  llvm::SmallVector<llvm::MemIntrinsic *> calls;
  for (llvm::Instruction &instruction : llvm::instructions(function))
    if (auto *call = llvm::dyn_cast<llvm::MemIntrinsic>(&instruction))
      calls.push_back(call);
  llvm::TargetTransformInfo costs(function.getDataLayout());
  for (llvm::MemIntrinsic *call : calls) {
    if (auto *copy = llvm::dyn_cast<llvm::MemCpyInst>(call))
      llvm::expandMemCpyAsLoop(copy, costs);
    else if (auto *move = llvm::dyn_cast<llvm::MemMoveInst>(call))
      llvm::expandMemMoveAsLoop(move, costs);
    else
      llvm::expandMemSetAsLoop(llvm::cast<llvm::MemSetInst>(call));
    call->eraseFromParent();
  }
}

class WasmTuningPass : public llvm::FunctionPass {
public:
  WasmTuningPass() : FunctionPass(id) {}

  void getAnalysisUsage(llvm::AnalysisUsage &usage) const override {
    usage.addRequired<llvm::ScalarEvolutionWrapperPass>();
  }

  bool runOnFunction(llvm::Function &function) override {
    // By now, the back end has spelled out all of the CPU's features here.
    llvm::StringRef features = function.getFnAttribute("target-features").getValueAsString();
    llvm::ScalarEvolution &evolution = getAnalysis<llvm::ScalarEvolutionWrapperPass>().getSE();
    Replaced replaced;
    for (llvm::BasicBlock &block : function) {
      for (const auto &[object, groups] : groupAddresses(block, evolution))
        for (const AddressGroup &group : groups)
          foldOffsets(group, replaced);
      if (features.contains("+simd128"))
        chooseVectorInstructions(block, replaced);
    }
    llvm::RecursivelyDeleteTriviallyDeadInstructionsPermissive(replaced);
    if (!features.contains("+bulk-memory-opt"))
      expandMemoryCalls(function);
    return true;
  }

private:
  static inline char id = 0;
};

} // namespace

llvm::Pass *createWasmTuningPass() { return new WasmTuningPass; }

} // namespace tencast::native
