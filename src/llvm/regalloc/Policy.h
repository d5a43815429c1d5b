// A policy that Tencast has compiled, and how to ask it.
#pragma once

#include "support/Error.h"
#include "llvm/regalloc/Observation.h"

#include "tencast.h"

#include <vector>

namespace tencast::regalloc {

/// The name of the bundle, and so the prefix of its symbols.
constexpr llvm::StringLiteral networkName = "policy";

/// "x86-64" or "aarch64"; empty for a triple that no policy can serve.
llvm::StringRef getArchitecture(llvm::StringRef triple);

/// Bytes that are aligned as a bundle's regions must be.
class Region {
public:
  explicit Region(size_t size = 0) : lines(size / sizeof(Line) + 1) {}
  explicit Region(llvm::StringRef bytes) : Region(bytes.size()) { llvm::copy(bytes, get()); }

  char *get() { return lines.front().bytes; }
  const char *get() const { return lines.front().bytes; }

private:
  struct alignas(TENCAST_ALIGNMENT) Line {
    char bytes[TENCAST_ALIGNMENT];
  };
  std::vector<Line> lines;
};

/// Threads may share one.
struct Policy {
  /// `lookup` finds a symbol in the network's code, which must outlive the policy.
  static Expected<Policy> load(llvm::function_ref<Expected<void *>(llvm::StringRef)> lookup,
                               llvm::StringRef constants, llvm::StringRef weights);

  int32_t (*run)(const tencast_call *);
  size_t activationsSize;
  Region constants;
  Region weights;
};

/// Serves one thread.
class Network {
public:
  using Logits = std::array<float, choiceCount>;

  explicit Network(const Policy &policy) : policy(policy), activations(policy.activationsSize) {}

  /// The first of the best legal choices. -1 if the network fails, or gives NaN for all of them.
  int choose(const Observation &observation);

private:
  const Policy &policy;
  Region activations;
};

} // namespace tencast::regalloc
