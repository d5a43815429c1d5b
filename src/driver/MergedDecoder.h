// Recognising a merged decoder: one branch for the first step, and one that extends a cache.
#pragma once

#include "driver/Import.h"

#include <array>

namespace tencast::driver {

struct CacheSwitch {
  Placeholder input; ///< That chooses between the branches.
  /// When it is false, and when it is true: the indices of the inputs whose elements go unread.
  std::array<std::vector<size_t>, 2> unread;
};

/// Nothing if the model is no such decoder.
std::optional<CacheSwitch> findCacheSwitch(const Source &source, const ImportOptions &importOptions,
                                           const Signature &declared);

} // namespace tencast::driver
