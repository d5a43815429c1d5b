// `tencast calibrate`: the range of each layer's input over samples, for quantisation.
#pragma once

#include "debug/Workload.h"

namespace tencast::debug {

struct Calibration {
  std::vector<LayerRange> layers;
  int64_t samples = 0;
};

/// Each array holds an input's samples along its first axis, which is either the input's batch axis
/// or an extra one.
Expected<Calibration> calibrate(const driver::EntryPoint &model,
                                const driver::CompileOptions &options,
                                std::vector<NamedTensor> arrays);

} // namespace tencast::debug
