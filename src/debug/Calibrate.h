// `tencast calibrate`, and what `tencast check` says of a lower precision.
#pragma once

#include "debug/Workload.h"

namespace tencast::debug {

struct Calibration {
  std::vector<LayerRange> layers;
  int64_t samples = 0;
};

/// Each array holds an input's samples along its first axis: the input's own, or one more.
Expected<Calibration> calibrate(const driver::EntryPoint &model,
                                const driver::CompileOptions &options,
                                std::vector<NamedTensor> arrays, int32_t threads);

} // namespace tencast::debug
