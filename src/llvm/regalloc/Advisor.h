// Takes the place of LLVM's eviction advisor, in a stock LLVM 22.
#pragma once

#include "llvm/regalloc/Policy.h"

#include <functional>
#include <memory>

namespace llvm {
class Function;
namespace legacy {
class PassManagerBase;
} // namespace legacy
} // namespace llvm

namespace tencast::regalloc {

/// Decides for one pass manager, and so on one thread.
class Chooser {
public:
  virtual ~Chooser() = default;

  /// If not, LLVM's default advisor does all the work, and computes no features.
  virtual bool advises(const llvm::Function &function) { return true; }
  /// Where the answer is not a legal choice, the default advisor decides.
  virtual int choose(const llvm::Function &function, const Observation &observation,
                     llvm::function_ref<int()> askDefault) = 0;
};

using FunctionFilter = std::function<bool(const llvm::Function &)>;

/// Takes the policy's best choice, in the functions that `filter` accepts, or else in all.
std::shared_ptr<Chooser> createGreedyChooser(const Policy &policy, FunctionFilter filter = {});

/// Call it before the passes of code generation are added.
void addAdvisor(llvm::legacy::PassManagerBase &passes, std::shared_ptr<Chooser> chooser);

} // namespace tencast::regalloc
