// What `tencast check` reports about the accuracy that a lower precision costs.
#pragma once

#include "debug/Workload.h"

namespace tencast::debug {

/// How far the workload's `outputs` are from those at its model's own precision, and which layers
/// lose the most when each alone is lowered.
Expected<std::string> describeLosses(const Workload &workload, const Tensors &outputs);

} // namespace tencast::debug
