// How work is split into tasks. The split never depends on the number of threads.
#pragma once

#include <algorithm>
#include <cstdint>

namespace tencast::cpu {

/// A task of fewer vector instructions than this, about 2 us, costs more to hand out than it saves.
constexpr int64_t minTaskWork = 6000;
/// A call can be interrupted between tasks, so one takes at most about a tenth of a second.
constexpr int64_t maxTaskWork = 200'000'000;
/// Enough tasks to balance a few dozen cores.
constexpr int64_t wantedTasks = 64;

/// How many of `items`, each `itemWork` vector instructions, make one task.
inline int64_t getItemsPerTask(int64_t items, int64_t itemWork) {
  itemWork = std::max<int64_t>(itemWork, 1);
  return std::clamp(items / wantedTasks, minTaskWork / itemWork + 1, maxTaskWork / itemWork + 1);
}

} // namespace tencast::cpu
