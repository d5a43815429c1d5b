// The advisor inside clang, llc or lld. Its policy is in the folder that it was loaded from. Its
// options are for `tencast mlgo` alone.
#include "llvm/regalloc/Export.h"
#include "llvm/regalloc/plugin/Recorder.h"

#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Pass.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Target/RegisterTargetPassConfigCallback.h"

#include <dlfcn.h>

namespace tencast::regalloc {
namespace {

using namespace llvm;

cl::opt<Decider> decider("tencast-decider", cl::Hidden, cl::init(Decider::Policy),
                         cl::values(clEnumValN(Decider::Policy, "policy", ""),
                                    clEnumValN(Decider::Default, "default", ""),
                                    clEnumValN(Decider::Replay, "replay", "")));
cl::opt<std::string> logPath("tencast-log", cl::Hidden);
/// Sets of weights, one after the other, in place of the exported one. See `Recorder`.
cl::opt<std::string> weightsPath("tencast-weights", cl::Hidden);
cl::opt<unsigned> stepLimit("tencast-steps", cl::Hidden);
cl::list<std::string> onlyFunctions("tencast-only", cl::Hidden);

std::string getPath(StringRef file) {
  Dl_info self;
  dladdr(&decider, &self);
  return (sys::path::parent_path(self.dli_fname) + "/" + file).str();
}

Expected<std::string> read(const std::string &path) {
  auto buffer = MemoryBuffer::getFile(path);
  if (!buffer)
    return makeError("cannot read '{0}': {1}", path, buffer.getError().message());
  return (*buffer)->getBuffer().str();
}

struct Exported {
  std::string architecture;
  std::vector<Policy> policies;
};

Expected<Exported> load() {
  TENCAST_TRY(std::string summary, read(getPath(exported::summary)));
  TENCAST_TRY(std::string constants, read(getPath(exported::constants)));
  TENCAST_TRY(std::string weights,
              read(weightsPath.empty() ? getPath(exported::weights) : weightsPath));
  auto [architecture, digits] = StringRef(summary).trim().split(' ');
  size_t size = 0;
  if (digits.getAsInteger(10, size) || size == 0 || weights.empty() || weights.size() % size != 0)
    return makeError("the policy's weights are damaged; export it again");
  void *library = dlopen(getPath(exported::network).c_str(), RTLD_NOW);
  auto lookup = [&](StringRef name) -> Expected<void *> {
    if (void *address = library ? dlsym(library, name.str().c_str()) : nullptr)
      return address;
    return makeError("{0}", dlerror());
  };
  Exported result{architecture.str()};
  for (StringRef rest = weights; !rest.empty(); rest = rest.drop_front(size)) {
    TENCAST_TRY(Policy policy, Policy::load(lookup, constants, rest.take_front(size)));
    result.policies.push_back(std::move(policy));
  }
  return result;
}

[[noreturn]] void fail(Error error) {
  reportFatalUsageError(withContext("Tencast's register allocation plugin", std::move(error)));
}

ArrayRef<Policy> getPolicies(const Triple &triple) {
  static const Exported loaded = [] {
    Expected<Exported> result = load();
    if (!result)
      fail(result.takeError());
    return std::move(*result);
  }();
  if (getArchitecture(triple.str()) != loaded.architecture)
    fail(makeError("the policy is for {0}, and this code is for {1}", loaded.architecture,
                   triple.getArchName()));
  return loaded.policies;
}

/// Empties the functions that a rollout does not need. They stay defined, so that calls of them are
/// compiled as before.
class EmptyOthersPass : public ModulePass {
public:
  static inline char ID = 0; // NOLINT(readability-identifier-naming): LLVM's convention.
  EmptyOthersPass() : ModulePass(ID) {}

  bool runOnModule(Module &module) override {
    for (Function &function : module.getFunctionDefs()) {
      if (is_contained(onlyFunctions, function.getName()))
        continue;
      function.dropAllReferences();
      new UnreachableInst(module.getContext(),
                          BasicBlock::Create(module.getContext(), "", &function));
    }
    return true;
  }
};

void configure(TargetMachine &machine, legacy::PassManagerBase &passes, TargetPassConfig *config) {
  const Triple &triple = machine.getTargetTriple();
  if (logPath.empty())
    return addAdvisor(passes, createGreedyChooser(getPolicies(triple).front()));

  StringRef architecture = getArchitecture(triple.str());
  if (architecture.empty())
    fail(makeError("there are no policies for {0}", triple.getArchName()));
  if (!onlyFunctions.empty())
    passes.add(new EmptyOthersPass());
  auto recorder = std::make_shared<Recorder>(Recording{decider, logPath, stepLimit}, architecture,
                                             decider == Decider::Policy ? getPolicies(triple)
                                                                        : ArrayRef<Policy>());
  addAdvisor(passes, recorder);
  addScoring(*config, [recorder](const MachineFunction &function, const Score &score) {
    recorder->finish(function.getName(), score);
  });
}

const RegisterTargetPassConfigCallback callback(configure);

} // namespace
} // namespace tencast::regalloc
