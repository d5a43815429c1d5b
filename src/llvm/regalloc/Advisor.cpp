// LLVM's learned advisor computes the features and knows which evictions are legal, but asks a
// model that must be built into LLVM. Ours wraps it, and puts a `Chooser` in that model's place.
#include "llvm/regalloc/Advisor.h"

#include "llvm/regalloc/Occupancy.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/Analysis/MLModelRunner.h"
#include "llvm/CodeGen/LiveInterval.h"
#include "llvm/CodeGen/LiveRegMatrix.h"
#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/MachineRegisterInfo.h"
#include "llvm/CodeGen/RegAllocEvictionAdvisor.h"
#include "llvm/CodeGen/RegisterClassInfo.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"

#include <cmath>

static_assert(LLVM_VERSION_MAJOR == 22, "see ProviderLayout");

namespace tencast::regalloc {
namespace {

using namespace llvm;

/// The members of what `createReleaseModeAdvisorProvider` makes, whose class is in no header.
struct ProviderLayout {
  alignas(RegAllocEvictionAdvisorProvider) char base[sizeof(RegAllocEvictionAdvisorProvider)];
  std::vector<TensorSpec> features;
  std::unique_ptr<MLModelRunner> runner;

  bool isAsExpected() const {
    return !runner && features.size() == llvmFeatureCount &&
           all_of(enumerate(features), [](auto feature) {
             size_t count = feature.index() + 1 == llvmFeatureCount ? 1 : choiceCount;
             return feature.value().name() == featureNames[feature.index()] &&
                    feature.value().getElementCount() == count;
           });
  }
};

/// Holds the features that LLVM fills in, and passes its question on.
class Runner : public MLModelRunner {
public:
  Runner(LLVMContext &context, ArrayRef<TensorSpec> features)
      : MLModelRunner(context, Kind::Release, features.size()), features(features) {
    for (auto [index, feature] : enumerate(features))
      setUpBufferForTensor(index, feature, nullptr);
  }

  void read(Observation &observation) const {
    for (auto [index, feature] : enumerate(features)) {
      bool isInteger = feature.isElementType<int64_t>();
      for (int choice = 0; choice < choiceCount; ++choice) {
        int at = feature.getElementCount() == 1 ? 0 : choice;
        float value =
            isInteger ? float(getTensor<int64_t>(index)[at]) : getTensor<float>(index)[at];
        // LLVM divides by the largest, and a range that cannot spill has an infinite weight.
        observation.values[choice][index] = std::isfinite(value) ? value : 1;
      }
    }
  }

  function_ref<int()> ask;

private:
  void *evaluateUntyped() override {
    answer = ask();
    return &answer;
  }

  ArrayRef<TensorSpec> features;
  int64_t answer = 0;
};

class Advisor : public RegAllocEvictionAdvisor {
public:
  Advisor(const MachineFunction &function, const RAGreedy &allocator,
          const MachineBlockFrequencyInfo &frequencies,
          std::unique_ptr<RegAllocEvictionAdvisor> learned, Runner &runner, Chooser &chooser)
      : RegAllocEvictionAdvisor(function, allocator), learned(std::move(learned)),
        byDefault(std::make_unique<DefaultEvictionAdvisor>(function, allocator)), runner(runner),
        chooser(chooser), meter(*MRI, *LIS, frequencies),
        rangeCount(float(function.getRegInfo().getNumVirtRegs())) {}

  MCRegister tryFindEvictionCandidate(const LiveInterval &range, const AllocationOrder &order,
                                      uint8_t costLimit,
                                      const SmallVirtRegSet &fixed) const override {
    auto askDefault = [&] {
      return byDefault->tryFindEvictionCandidate(range, order, costLimit, fixed);
    };
    // With a limit, the range has a register, and LLVM only looks for one with a shorter encoding.
    if (costLimit != UINT8_MAX)
      return askDefault();
    SmallVector<MCPhysReg, choiceCount> registers = listRegisters(range.reg());
    if (registers.size() > evictNothing)
      return askDefault();

    bool isDecided = false;
    auto ask = [&] {
      Observation observation = observe(range, registers);
      int choice = chooser.choose(MF.getFunction(), observation, [&] {
        MCRegister chosen = askDefault();
        return chosen ? int(find(registers, chosen.id()) - registers.begin()) : evictNothing;
      });
      isDecided = observation.isLegal(choice);
      // LLVM crashes on an illegal answer, even one that is not used. It asks only if some is
      // legal.
      if (!isDecided)
        for (choice = evictNothing; !observation.isLegal(choice);)
          --choice;
      return choice;
    };
    runner.ask = ask;
    MCRegister chosen = learned->tryFindEvictionCandidate(range, order, costLimit, fixed);
    return isDecided ? chosen : askDefault();
  }

  bool canEvictHintInterference(const LiveInterval &range, MCRegister hint,
                                const SmallVirtRegSet &fixed) const override {
    return byDefault->canEvictHintInterference(range, hint, fixed);
  }

private:
  /// What `AllocationOrder`, which is in no header either, goes through.
  SmallVector<MCPhysReg, choiceCount> listRegisters(Register needy) const {
    ArrayRef<MCPhysReg> order = RegClassInfo.getOrder(MRI->getRegClass(needy));
    SmallVector<MCPhysReg, choiceCount> registers;
    if (!TRI->getRegAllocationHints(needy, order, registers, MF, VRM, Matrix)) {
      size_t hintCount = registers.size();
      for (MCPhysReg next : order)
        if (!is_contained(ArrayRef(registers).take_front(hintCount), next))
          registers.push_back(next);
    }
    return registers;
  }

  SmallVector<const LiveInterval *> listInterference(const LiveInterval &range,
                                                     MCRegister wanted) const {
    SmallSetVector<const LiveInterval *, 8> others;
    for (MCRegUnit unit : TRI->regunits(wanted))
      others.insert_range(Matrix->query(range, unit).interferingVRegs());
    return SmallVector<const LiveInterval *>(others.getArrayRef());
  }

  Observation observe(const LiveInterval &range, ArrayRef<MCPhysReg> registers) const {
    Observation observation{};
    runner.read(observation);
    auto bytes = float(TRI->getSpillSize(*MRI->getRegClass(range.reg())));
    float length = float(range.getSize()) / float(SlotIndex::InstrDist);
    float crowding = float(evictionCount++) / rangeCount;
    for (auto [choice, values] : enumerate(observation.values)) {
      Occupancy holders;
      if (choice == evictNothing)
        holders = meter.measure(&range, range);
      else if (observation.isLegal(int(choice)))
        holders = meter.measure(listInterference(range, registers[choice]), range);
      std::array<float, featureNames.size() - llvmFeatureCount> ours = {bytes,
                                                                        length,
                                                                        crowding,
                                                                        holders.spillWeight,
                                                                        holders.spillCost,
                                                                        holders.overlapCost,
                                                                        holders.nextUse,
                                                                        holders.ranges};
      copy(ours, values.begin() + llvmFeatureCount);
    }
    return observation;
  }

  std::unique_ptr<RegAllocEvictionAdvisor> learned;
  std::unique_ptr<RegAllocEvictionAdvisor> byDefault;
  Runner &runner;
  Chooser &chooser;
  mutable OccupancyMeter meter;
  float rangeCount;
  mutable int64_t evictionCount = 0;
};

class AdvisorProvider : public RegAllocEvictionAdvisorProvider {
public:
  AdvisorProvider(LLVMContext &context, Chooser &chooser)
      : RegAllocEvictionAdvisorProvider(AdvisorMode::Release, context),
        learned(createReleaseModeAdvisorProvider(context)), chooser(chooser) {
    auto &layout = *reinterpret_cast<ProviderLayout *>(learned.get());
    if (!layout.isAsExpected())
      reportFatalUsageError("this build of LLVM has another eviction advisor than Tencast knows");
    layout.runner.reset(runner = new Runner(context, layout.features));
  }

  std::unique_ptr<RegAllocEvictionAdvisor> getAdvisor(const MachineFunction &function,
                                                      const RAGreedy &allocator,
                                                      MachineBlockFrequencyInfo *frequencies,
                                                      MachineLoopInfo *loops) override {
    if (!chooser.advises(function.getFunction()))
      return std::make_unique<DefaultEvictionAdvisor>(function, allocator);
    return std::make_unique<Advisor>(function, allocator, *frequencies,
                                     learned->getAdvisor(function, allocator, frequencies, loops),
                                     *runner, chooser);
  }

private:
  std::unique_ptr<RegAllocEvictionAdvisorProvider> learned;
  Runner *runner;
  Chooser &chooser;
};

/// The allocator finds it under its base class's ID, and so makes no default one.
class AdvisorAnalysis : public RegAllocEvictionAdvisorAnalysisLegacy {
public:
  explicit AdvisorAnalysis(std::shared_ptr<Chooser> chooser)
      : RegAllocEvictionAdvisorAnalysisLegacy(AdvisorMode::Release), chooser(std::move(chooser)) {}

  bool doInitialization(Module &module) override {
    Provider = std::make_unique<AdvisorProvider>(module.getContext(), *chooser);
    return false;
  }

private:
  std::shared_ptr<Chooser> chooser;
};

class GreedyChooser : public Chooser {
public:
  GreedyChooser(const Policy &policy, FunctionFilter filter)
      : network(policy), filter(std::move(filter)) {}

  bool advises(const Function &function) override { return !filter || filter(function); }
  int choose(const Function &, const Observation &observation, function_ref<int()>) override {
    return network.choose(observation);
  }

private:
  Network network;
  FunctionFilter filter;
};

} // namespace

std::shared_ptr<Chooser> createGreedyChooser(const Policy &policy, FunctionFilter filter) {
  return std::make_shared<GreedyChooser>(policy, std::move(filter));
}

void addAdvisor(legacy::PassManagerBase &passes, std::shared_ptr<Chooser> chooser) {
  passes.add(new AdvisorAnalysis(std::move(chooser)));
}

} // namespace tencast::regalloc
