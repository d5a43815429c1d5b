// Adds the advisor to code generation, and compares its allocations with the default's.
#include "llvm/Allocation.h"

#include "support/Interruption.h"
#include "llvm/WasmTuning.h"
#include "llvm/regalloc/Advisor.h"
#include "llvm/regalloc/Score.h"

#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/Passes.h"
#include "llvm/CodeGen/StackProtector.h"
#include "llvm/CodeGen/TargetPassConfig.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Pass.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/Utils/Cloning.h"

namespace tencast::native {
namespace {

constexpr llvm::StringLiteral learnedMark = "tencast-learned-allocation";

using Scores = llvm::StringMap<regalloc::Score>;

/// LLVM offers its `TargetPassConfig` only to callbacks that are global, but adds it as a pass too.
class CodePassManager : public llvm::legacy::PassManager {
public:
  /// `scores` may be null.
  explicit CodePassManager(Scores *scores) : scores(scores) {}

  void add(llvm::Pass *pass) override {
    if (pass->getPassID() == &llvm::TargetPassConfig::ID)
      configure(*static_cast<llvm::TargetPassConfig *>(pass));
    // No pass on the IR follows this one.
    if (isForWasm && pass->getPassID() == &llvm::StackProtector::ID)
      PassManager::add(createWasmTuningPass());
    PassManager::add(pass);
  }

private:
  void configure(llvm::TargetPassConfig &config) {
    isForWasm = config.getTM<llvm::TargetMachine>().getTargetTriple().isWasm();
    // For AMD's CPUs, LLVM schedules again after allocating registers. That takes 7% of its
    // time, and they reorder instructions themselves.
    if (config.getTM<llvm::TargetMachine>().getTargetTriple().isX86())
      config.disablePass(&llvm::PostRASchedulerID);
    if (scores)
      regalloc::addScoring(config,
                           [this](const llvm::MachineFunction &function, regalloc::Score score) {
                             (*scores)[function.getName()] = score;
                           });
  }

  Scores *scores;
  bool isForWasm = false;
};

/// Runs after each function's code. LLVM's passes cannot be stopped, but they generate none for a
/// function that is said to be available elsewhere.
class SkipWhenInterrupted : public llvm::FunctionPass {
public:
  SkipWhenInterrupted() : FunctionPass(id) {}

  bool runOnFunction(llvm::Function &function) override {
    if (!isInterrupted())
      return false;
    auto later = llvm::make_range(std::next(function.getIterator()), function.getParent()->end());
    if (auto next = llvm::find_if_not(later, std::mem_fn(&llvm::Function::isDeclaration));
        next != later.end())
      next->setLinkage(llvm::GlobalValue::AvailableExternallyLinkage);
    return true;
  }

private:
  static inline char id = 0;
};

Expected<std::string> run(llvm::Module &module, llvm::TargetMachine &machine,
                          llvm::CodeGenFileType kind, const regalloc::Policy *policy,
                          Scores *scores) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  CodePassManager passes(scores);
  passes.add(new llvm::TargetLibraryInfoWrapperPass(machine.getTargetTriple()));
  auto isMarked = [](const llvm::Function &function) {
    return function.hasFnAttribute(learnedMark);
  };
  if (policy)
    regalloc::addAdvisor(passes, regalloc::createGreedyChooser(*policy, isMarked));
  if (machine.addPassesToEmitFile(passes, stream, nullptr, kind))
    return makeError("LLVM cannot write objects for '{0}'", machine.getTargetTriple().str());
  passes.add(new SkipWhenInterrupted);
  passes.run(module);
  TENCAST_CHECK(checkInterruption());
  return std::string(bytes);
}

} // namespace

Error markLearned(llvm::Module &module, llvm::TargetMachine &machine,
                  const regalloc::Policy &policy, bool keepsBest) {
  for (llvm::Function &function : module.getFunctionDefs())
    function.addFnAttr(learnedMark);
  if (!keepsBest)
    return Error::success();

  Scores byDefault;
  Scores learned;
  TENCAST_CHECK(
      run(*llvm::CloneModule(module), machine, llvm::CodeGenFileType::Null, nullptr, &byDefault)
          .takeError());
  llvm::ValueToValueMapTy copies;
  std::unique_ptr<llvm::Module> spilling =
      llvm::CloneModule(module, copies, [&](const llvm::GlobalValue *value) {
        return !llvm::isa<llvm::Function>(value) || byDefault.lookup(value->getName()).spills > 0;
      });
  TENCAST_CHECK(
      run(*spilling, machine, llvm::CodeGenFileType::Null, &policy, &learned).takeError());
  for (llvm::Function &function : module.getFunctionDefs()) {
    auto found = learned.find(function.getName());
    if (found == learned.end() || found->second.total >= byDefault[function.getName()].total)
      function.removeFnAttr(learnedMark);
  }
  return Error::success();
}

Expected<std::string> generateCode(llvm::Module &module, llvm::TargetMachine &machine,
                                   llvm::CodeGenFileType kind, const regalloc::Policy *policy) {
  return run(module, machine, kind, policy, nullptr);
}

} // namespace tencast::native
