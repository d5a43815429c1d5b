// The pass that scores an allocation.
#include "llvm/regalloc/Score.h"

#include "llvm/CodeGen/MachineBlockFrequencyInfo.h"
#include "llvm/CodeGen/MachineFrameInfo.h"
#include "llvm/CodeGen/Passes.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetPassConfig.h"

namespace tencast::regalloc {
namespace {

using namespace llvm;

double getCost(const MachineInstr &instruction, const TargetInstrInfo &info) {
  if (instruction.isDebugInstr() || instruction.isKill() || instruction.isInlineAsm())
    return 0;
  if (instruction.isCopy())
    return copyCost;
  if (info.isTriviallyReMaterializable(instruction))
    return instruction.getDesc().isAsCheapAsAMove() ? copyCost : dearRematerializationCost;
  return (instruction.mayLoad() ? loadCost : 0) + (instruction.mayStore() ? storeCost : 0);
}

bool usesSpillSlot(const MachineInstr &instruction, const MachineFrameInfo &frame) {
  return any_of(instruction.memoperands(), [&](const MachineMemOperand *access) {
    const auto *slot = dyn_cast_or_null<FixedStackPseudoSourceValue>(access->getPseudoValue());
    return slot && frame.isSpillSlotObjectIndex(slot->getFrameIndex());
  });
}

class ScoringPass : public MachineFunctionPass {
public:
  static inline char ID = 0; // NOLINT(readability-identifier-naming): LLVM's convention.

  explicit ScoringPass(ScoreHandler handler)
      : MachineFunctionPass(ID), handler(std::move(handler)) {}

  StringRef getPassName() const override { return "Tencast's register allocation score"; }

  void getAnalysisUsage(AnalysisUsage &usage) const override {
    usage.setPreservesAll();
    usage.addRequired<MachineBlockFrequencyInfoWrapperPass>();
    MachineFunctionPass::getAnalysisUsage(usage);
  }

  bool runOnMachineFunction(MachineFunction &function) override {
    const auto &frequencies = getAnalysis<MachineBlockFrequencyInfoWrapperPass>().getMBFI();
    Score score;
    for (const MachineBasicBlock &block : function) {
      double frequency = frequencies.getBlockFreqRelativeToEntryBlock(&block);
      for (const MachineInstr &instruction : block) {
        double cost = frequency * getCost(instruction, *function.getSubtarget().getInstrInfo());
        score.total += cost;
        if (usesSpillSlot(instruction, function.getFrameInfo())) {
          score.ofSpills += cost;
          ++score.spills;
        }
      }
    }
    handler(function, score);
    return false;
  }

private:
  ScoreHandler handler;
};

} // namespace

void addScoring(TargetPassConfig &config, ScoreHandler handler) {
  config.insertPass(&VirtRegRewriterID, new ScoringPass(std::move(handler)));
}

} // namespace tencast::regalloc
