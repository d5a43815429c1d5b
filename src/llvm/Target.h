// An instruction set, as LLVM describes it. How fast a CPU runs it is the back end's knowledge.
#pragma once

#include "support/Error.h"

#include <string>
#include <vector>

namespace tencast {

struct Probe;

struct Target {
  std::string triple;
  std::string cpu;      ///< As `--cpu` takes it, features included; never "native".
  std::string features; ///< LLVM's "+a,-b" list, applied on top of `getProcessor`'s.

  int64_t vectorBytes = 0;     ///< 4 where there is no vector unit.
  int64_t vectorRegisters = 0; ///< Or the floating-point registers, where there is no vector unit.
  bool hasFma = false;
  bool hasMaskedMemory = false; ///< Masked loads and stores are single instructions.

  /// An empty `triple` is this machine's. `cpu` is "native", or a name that LLVM knows; an empty
  /// one is "native" with no triple, and otherwise the baseline. A CPU of another
  /// architecture, given without a triple, selects that architecture's Linux triple.
  static Expected<Target> get(llvm::StringRef triple, llvm::StringRef cpu);
  /// One for each of the comma-separated `cpus`, with the most features first.
  static Expected<std::vector<Target>> getVariants(llvm::StringRef triple, llvm::StringRef cpus);
  static const Target &getHost();

  /// Whether the CPU has a feature of its architecture's, given as LLVM's "+name".
  bool has(llvm::StringRef feature) const;
  /// The CPU for code that must run before anyone knows whether this one is present.
  Target getBaseline() const;
  /// The rows of `llvm/Probes.h` that a CPU must pass to run code made for the target.
  std::vector<const Probe *> getProbes() const;
  /// Fails, naming what is missing, unless this machine can run code made for the target.
  Error checkRunsOnHost() const;
};

/// Registers LLVM's back ends. Safe to call often, and from several threads.
void initializeLLVMTargets();

} // namespace tencast
