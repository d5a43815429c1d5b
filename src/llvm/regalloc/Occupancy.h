// What it would cost to take a register from the ranges that hold it.
#pragma once

#include "llvm/ADT/DenseMap.h"
#include "llvm/CodeGen/LiveIntervals.h"
#include "llvm/CodeGen/MachineBlockFrequencyInfo.h"

namespace tencast::regalloc {

/// Describes some live ranges, as they stand in the way of one that needs a register.
struct Occupancy {
  /// The largest. LLVM's `use_def_density` divides it by another, which an infinite one ruins.
  float spillWeight = 0;
  /// What the score would gain if they were spilled at every use.
  float spillCost = 0;
  /// The part of that where the needy range is live, which no split avoids.
  float overlapCost = 0;
  /// Instructions from the start of the needy range to their next use; 0 if there is none.
  float nextUse = 0;
  float ranges = 0;
};

/// Serves the allocation of one function.
class OccupancyMeter {
public:
  OccupancyMeter(const llvm::MachineRegisterInfo &registers, const llvm::LiveIntervals &intervals,
                 const llvm::MachineBlockFrequencyInfo &frequencies)
      : registers(registers), intervals(intervals), frequencies(frequencies) {}

  Occupancy measure(llvm::ArrayRef<const llvm::LiveInterval *> ranges,
                    const llvm::LiveInterval &needy);

private:
  struct Use {
    llvm::SlotIndex place;
    float cost;
  };
  struct Uses {
    llvm::SmallVector<Use, 4> inOrder;
    float cost = 0;
  };

  /// A split makes new registers, so what is known of one stays nearly true.
  const Uses &getUses(llvm::Register virtualRegister);

  const llvm::MachineRegisterInfo &registers;
  const llvm::LiveIntervals &intervals;
  const llvm::MachineBlockFrequencyInfo &frequencies;
  llvm::DenseMap<llvm::Register, Uses> known;
};

} // namespace tencast::regalloc
