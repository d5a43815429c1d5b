// Prices the uses of live ranges as the score does.
#include "llvm/regalloc/Occupancy.h"

#include "llvm/regalloc/Score.h"

#include "llvm/CodeGen/MachineRegisterInfo.h"

namespace tencast::regalloc {

using namespace llvm;

/// Stands for infinity.
constexpr float unspillableWeight = 1e12F;

const OccupancyMeter::Uses &OccupancyMeter::getUses(Register virtualRegister) {
  auto [entry, isNew] = known.try_emplace(virtualRegister);
  Uses &uses = entry->second;
  if (!isNew)
    return uses;
  SmallPtrSet<const MachineInstr *, 8> seen;
  for (const MachineInstr &instruction : registers.reg_nodbg_instructions(virtualRegister)) {
    if (!seen.insert(&instruction).second)
      continue;
    auto [reads, writes] = instruction.readsWritesVirtualRegister(virtualRegister);
    auto cost = float(frequencies.getBlockFreqRelativeToEntryBlock(instruction.getParent()) *
                      ((reads ? loadCost : 0) + (writes ? storeCost : 0)));
    uses.inOrder.push_back({intervals.getInstructionIndex(instruction).getRegSlot(), cost});
    uses.cost += cost;
  }
  std::ranges::sort(uses.inOrder, std::less(), &Use::place);
  return uses;
}

Occupancy OccupancyMeter::measure(ArrayRef<const LiveInterval *> ranges,
                                  const LiveInterval &needy) {
  Occupancy result{.ranges = float(ranges.size())};
  SlotIndex start = needy.beginIndex();
  for (const LiveInterval *range : ranges) {
    const Uses &uses = getUses(range->reg());
    result.spillWeight = std::max(result.spillWeight, std::min(range->weight(), unspillableWeight));
    result.spillCost += uses.cost;
    const Use *use = std::ranges::upper_bound(uses.inOrder, start, std::less(), &Use::place);
    if (use != uses.inOrder.end()) {
      float distance = float(start.distance(use->place)) / float(SlotIndex::InstrDist);
      result.nextUse = result.nextUse == 0 ? distance : std::min(result.nextUse, distance);
    }
    for (; use != uses.inOrder.end() && use->place <= needy.endIndex(); ++use)
      if (needy.liveAt(use->place.getPrevSlot()))
        result.overlapCost += use->cost;
  }
  return result;
}

} // namespace tencast::regalloc
