// Deals tasks out in contiguous shares, as the runtime's pool does, within one parallel region.
#include "support/OpenMpTeam.h"

#include "tencast.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>

namespace tencast {
namespace {

struct TeamRegion {
  /// Two cache lines, because CPUs fetch them in pairs.
  struct alignas(128) Share {
    int32_t next;
    int32_t end;
  };

  /// The runtime may start fewer threads than it was asked for, so each visits every share.
  static void work(void *self) {
    auto &region = *static_cast<TeamRegion *>(self);
    int32_t worker = region.team.getThreadNumber();
    if (worker >= region.workers)
      return;
    // The bits must not depend on which thread runs a task.
    femode_t own;
    fegetmode(&own);
    fesetmode(&region.mode);
    for (int32_t step = 0; step < region.workers; ++step) {
      Share &share = region.shares[(worker + step) % region.workers];
      std::atomic_ref next(share.next);
      while (next.load(std::memory_order_relaxed) < share.end)
        if (int32_t index = next.fetch_add(1, std::memory_order_relaxed); index < share.end)
          region.task(region.data, index, worker);
    }
    fesetmode(&own);
  }

  const OpenMpTeam &team;
  tencast_task task;
  void *data;
  int32_t workers;
  Share *shares;
  femode_t mode{};
};

} // namespace

void OpenMpTeam::parallelFor(void *team, Task task, void *data, int32_t count) {
  const auto &self = *static_cast<const OpenMpTeam *>(team);
  int32_t workers = std::min({self.size, count, int32_t(TENCAST_MAX_WORKERS)});
  if (workers <= 1) {
    for (int32_t index = 0; index < count; ++index)
      task(data, index, 0);
    return;
  }
  std::array<TeamRegion::Share, TENCAST_MAX_WORKERS> shares;
  for (int64_t worker = 0; worker < workers; ++worker)
    shares[worker] = {int32_t(worker * count / workers), int32_t((worker + 1) * count / workers)};
  TeamRegion region{self, task, data, workers, shares.data()};
  fegetmode(&region.mode);
  // Always the whole team: GCC's runtime ends the threads that a region leaves out.
  self.runRegion(TeamRegion::work, &region, self.size, 0);
}

} // namespace tencast
