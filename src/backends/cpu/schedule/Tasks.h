// How work is split into tasks. The split never depends on the number of threads.
#pragma once

#include <algorithm>
#include <cstdint>

namespace tencast::cpu {

// Work is counted in vector instructions, of which a core does about 6,000 in a microsecond.

/// Waking the other threads takes a microsecond, so a kernel is split only if it has this twice.
constexpr int64_t minTaskWork = 6000;
/// Taking a task from one's own share, and finding where its data lies.
constexpr int64_t taskOverhead = 200;
/// A larger task saves nothing more, and leaves too few if a free size turns out small.
constexpr int64_t usualTaskWork = 48'000;
/// Enough tasks to balance a few dozen cores.
constexpr int64_t wantedTasks = 64;
/// Tasks are cut to deal out evenly to this many threads, and so to any power of two below.
constexpr int64_t plannedThreads = 16;
/// A plan may take this much longer on one thread, if it then takes no time on `plannedThreads`.
constexpr double parallelWeight = 0.125;

/// What a plan of tasks is judged by: mostly the `work` of them all, and partly that of the busiest
/// of `plannedThreads`.
inline double rateTasks(double work, int64_t tasks, double largestTaskWork) {
  int64_t rounds = (tasks + plannedThreads - 1) / plannedThreads;
  return work + double(tasks * taskOverhead) +
         parallelWeight * double(plannedThreads * rounds) * (largestTaskWork + taskOverhead);
}

/// The length of each of the fewest equal pieces of `total` that are no longer than `limit`.
inline int64_t balance(int64_t total, int64_t limit) {
  limit = std::max<int64_t>(limit, 1);
  int64_t pieces = std::max<int64_t>((total + limit - 1) / limit, 1);
  return (total + pieces - 1) / pieces;
}

/// How many of `items`, each `itemWork` vector instructions, make one task.
inline int64_t getItemsPerTask(int64_t items, int64_t itemWork) {
  itemWork = std::max<int64_t>(itemWork, 1);
  double work = double(items) * double(itemWork);
  if (work < 2 * minTaskWork)
    return 2 * minTaskWork / itemWork + 1;
  auto rate = [&](int64_t count) {
    return rateTasks(work, (items + count - 1) / count, double(count) * double(itemWork));
  };
  int64_t best = std::max<int64_t>(std::min(usualTaskWork / itemWork, items), 1);
  for (int64_t rounds = 1; rounds <= wantedTasks / plannedThreads * 2; ++rounds) {
    int64_t count = (items + rounds * plannedThreads - 1) / (rounds * plannedThreads);
    if (count < best && rate(count) < rate(best))
      best = count;
  }
  return best;
}

} // namespace tencast::cpu
