// Calls a policy's network through the C ABI.
#include "llvm/regalloc/Policy.h"

#include "llvm/TargetParser/Triple.h"

#include <cmath>

namespace tencast::regalloc {

using llvm::StringRef;

StringRef getArchitecture(StringRef triple) {
  llvm::Triple::ArchType architecture = llvm::Triple(triple).getArch();
  if (architecture == llvm::Triple::x86_64)
    return "x86-64";
  return architecture == llvm::Triple::aarch64 ? "aarch64" : "";
}

Expected<Policy> Policy::load(llvm::function_ref<Expected<void *>(StringRef)> lookup,
                              StringRef constants, StringRef weights) {
  TENCAST_TRY(void *run, lookup((networkName + "_run").str()));
  TENCAST_TRY(void *check, lookup((networkName + "_check").str()));
  TENCAST_TRY(void *descriptor, lookup((networkName + "_descriptor").str()));
  Policy policy{reinterpret_cast<decltype(Policy::run)>(run),
                static_cast<const tencast_descriptor *>(descriptor)->activations_size,
                Region(constants), Region(weights)};
  int32_t status = reinterpret_cast<int32_t (*)(const void *, size_t)>(check)(
      policy.constants.get(), constants.size());
  if (status == TENCAST_BAD_CPU)
    return makeError("the policy was exported for a newer CPU; export it again, with --cpu");
  if (status != TENCAST_OK)
    return makeError("the policy's constants are damaged; export it again");
  return policy;
}

int Network::choose(const Observation &observation) {
  Logits logits;
  std::array<const void *, 3> placeholders = {&observation, policy.weights.get(), &logits};
  tencast_call call{.size = sizeof(call),
                    .constants = policy.constants.get(),
                    .activations = activations.get(),
                    .placeholders = const_cast<void *const *>(placeholders.data())};
  if (policy.run(&call) != TENCAST_OK)
    return -1;
  int best = -1;
  for (int choice = 0; choice < choiceCount; ++choice)
    if (observation.isLegal(choice) && logits[choice] > (best < 0 ? -INFINITY : logits[best]))
      best = choice;
  return best;
}

} // namespace tencast::regalloc
