// What a library that hosts sessions, as PyTorch does, asks about its own memory.
#include "api/Api.h"
#include "support/Digest.h"
#include "support/MemoryDigest.h"

namespace tencast::api {

std::vector<std::string> digestMemory(std::span<const std::string_view> ranges, bool mayBePinned,
                                      const OpenMpTeam &team) {
  struct Work {
    std::span<const std::string_view> ranges;
    bool mayBePinned;
    std::vector<std::string> digests;
  } work{ranges, mayBePinned, std::vector<std::string>(ranges.size())};
  auto digestOne = [](void *data, int32_t index, int32_t) {
    auto &[ranges, mayBePinned, digests] = *static_cast<Work *>(data);
    digests[index] = mayBePinned ? getDigest(ranges[index]) : getDigestOfLiveMemory(ranges[index]);
  };
  OpenMpTeam threads = team;
  OpenMpTeam::parallelFor(&threads, digestOne, &work, int32_t(ranges.size()));
  return std::move(work.digests);
}

} // namespace tencast::api
