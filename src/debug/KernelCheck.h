// Compares each call of a compiled kernel with the interpreter, on the inputs that it really gets.
#pragma once

#include "debug/Comparator.h"

namespace tencast::debug {

/// How one kernel call compared with the interpreter.
struct Finding {
  std::string kernel;
  std::vector<std::string> nodes;
  int64_t call = 0; ///< Counts from 1, in the order that calls ran.
  Comparison comparison;
};

struct KernelReport {
  int64_t callCount = 0;             ///< How many calls were compared.
  Finding leastExact;                ///< The call that agrees with the largest error.
  std::optional<Finding> divergence; ///< The first call that differs. It ends the comparing.
  /// The first call whose results have a NaN, as the interpreter's do, while its inputs have none.
  std::optional<Finding> firstNaN;
  Tensors outputs;
  std::string runError;          ///< If the compiled model ended with a failed check.
  bool dependsOnThreads = false; ///< Whether a second run, on several threads, gave other bits.
  /// If the model has sliding windows: whether they gave the same bits as rings.
  std::optional<bool> agreesAsRings;
  /// If a CPU's program has loops, the code that a user gets may differ from what was checked,
  /// since it inlines the kernels of small loops.
  bool hasLoops = false;
  bool isOnHost = true; ///< Whether the kernels ran on the CPU.
};

/// Compiles as usual, so the kernels, their weights and their memory are those that a user gets.
/// If `nodes` is not empty, only kernels that hold one of them are compared.
Expected<KernelReport> checkKernels(const Workload &workload, Tolerance tolerance,
                                    const driver::Observers &observers = {},
                                    ArrayRef<std::string> nodes = {});

/// `kernel 'model_dot_3' (call 7)`, and a line with its source nodes.
std::string describe(const Finding &finding, StringRef verb);

} // namespace tencast::debug
