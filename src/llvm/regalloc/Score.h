// What an allocation costs.
#pragma once

#include <cstdint>
#include <functional>

namespace llvm {
class MachineFunction;
class TargetPassConfig;
} // namespace llvm

namespace tencast::regalloc {

// The weights with which LLVM's own policies are trained.
constexpr double loadCost = 4;
constexpr double storeCost = 1;
constexpr double copyCost = 0.2;
constexpr double dearRematerializationCost = 1;

struct Score {
  /// Loads, stores, copies and rematerialisations, weighed by how often their blocks run.
  double total = 0;
  double ofSpills = 0; ///< The part of `total` that goes to spill slots.
  int64_t spills = 0;  ///< Instructions that load from those or store to them.
};

using ScoreHandler = std::function<void(const llvm::MachineFunction &, const Score &)>;

/// Has each function scored as soon as its registers are allocated. Only for the architectures that
/// `getArchitecture` names: others allocate in several rounds.
void addScoring(llvm::TargetPassConfig &config, ScoreHandler handler);

} // namespace tencast::regalloc
